"""Helpers that the tests share."""

import importlib.util
import json
import random
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import modeling
from pert_lib import cli, fields, files
from pert_lib.checkpoints import bundle
from pert_lib.tasks.catalog import BY_SCRIPT

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests/fixtures/tf1_bert"
VOCAB = REFERENCE / "vocab.txt"
CHECKPOINT = REFERENCE / "bert_model.ckpt"
WORDS = ("the", "of", "and", "to", "in", "is", "a", "b", "c", "ox", "cat", "sing", "bed", "42")
ON_JAX = keras.backend.backend() == "jax"
_BACKEND = {"backend": "jax"} if ON_JAX else {}
_SCRIPTS_THAT_COMPUTE = ("run_", "extract_")


def documents(count, seed=0):
    rng = random.Random(seed)
    return [
        [
            " ".join(rng.choices(WORDS, k=rng.randint(2, 14))) + " ."
            for _ in range(rng.randint(1, 9))
        ]
        for _ in range(count)
    ]


def as_text(docs):
    return "\n\n".join("\n".join(document) for document in docs) + "\n"


def run(script, *arguments, **flags):
    if script.__name__.startswith(_SCRIPTS_THAT_COMPUTE):
        flags = _BACKEND | flags
    script.main(["--verbosity=1", *arguments, *fields.as_arguments(flags)])


def command(script, **flags):
    return [sys.executable, str(ROOT / f"{script}.py"), *fields.as_arguments(_BACKEND | flags)]


def refusal(capsys, script, *arguments, **flags):
    """Runs a script that must fail cleanly, and returns its message."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        run(script, *arguments, **flags)
    assert stop.value.code == 1
    output = capsys.readouterr().err
    assert output.count("Error: ") == 1
    return output.partition("Error: ")[2]


def needs(module):
    """Without importing it: PyTorch runs in a process of its own."""
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} comes with the benchmark extra.")


def results(folder, name="eval_results.txt"):
    pairs = (line.split(" = ") for line in files.read_lines(f"{folder}/{name}") if line)
    return {key: float(value) for key, value in pairs}


def task_settings(script, *arguments):
    return cli.parse(BY_SCRIPT[script.__name__], arguments)


def config_with(folder, **changes):
    path = Path(folder) / "changed_config.json"
    path.write_text(json.dumps(json.loads((REFERENCE / "bert_config.json").read_text()) | changes))
    return path


def with_run(model, folder, **changes):
    """A copy of a model's best checkpoint, with other entries in its `pert_run.json`."""
    path = shutil.copytree(model / "best", folder / "changed") / "pert_run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path.parent


def config_with_dropout(folder):
    return config_with(folder, hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)


def read_records(*paths):
    """Parses with the protobuf library, apart from the project's own reader."""
    examples = [
        tf.train.Example.FromString(record).features.feature
        for record in tf.data.TFRecordDataset(list(map(str, paths))).as_numpy_iterator()
    ]
    return {
        name: np.array(
            [list(e[name].int64_list.value or e[name].float_list.value) for e in examples]
        )
        for name in examples[0]
    }


def unpermuted(rows):
    """The definition of a label: input_ids[label] is the original token of its position."""
    original = rows["input_ids"].copy()
    row, slot = np.nonzero(rows["perlm_weights"])
    source = rows["perlm_labels"][row, slot]
    original[row, rows["perlm_positions"][row, slot]] = rows["input_ids"][row, source]
    return original


def expected():
    return np.load(REFERENCE / "expected.npz")


def pretraining_flags(records, folder, **changes):
    return {
        "input_file": records,
        "output_dir": folder,
        "init_checkpoint": CHECKPOINT,
        "do_train": True,
        "train_batch_size": 8,
        "eval_batch_size": 26,
        "learning_rate": 1e-3,
        "num_train_steps": 10,
        "num_warmup_steps": 2,
    } | changes


def with_large_weights(model):
    """Fresh weights are so small that a wrong mask or position would hardly show."""
    for name, variable in modeling.named_variables(model).items():
        noise = np.random.default_rng(list(name.encode())).normal(0, 0.3, variable.shape)
        variable.assign(variable.numpy() + noise)
    return model


def write_tagged(path, count):
    """Sentences in which each cat is an animal and each 42 a number."""
    tags = {"cat": "B-ANIMAL", "42": "B-NUMBER"}
    sentences = [sentence for document in documents(count) for sentence in document][:count]
    lines = [[f"{word} {tags.get(word, 'O')}" for word in text.split()] for text in sentences]
    path.write_text(as_text(lines))
    return path


def write_table(path, count, seed=0):
    """Texts about a cat (home) or an ox (farm), sorted by label. Returns the labels."""
    rng, labels = random.Random(seed), sorted(["farm", "home"][n % 2] for n in range(count))
    fillers = (" ".join(rng.choices(WORDS[:9], k=rng.randint(1, 12))) for _ in labels)
    rows = (f"{next(fillers)} {'cat' if label == 'home' else 'ox'},{label}\n" for label in labels)
    path.write_text("text,label\n" + "".join(rows))
    return labels


def write_questions(path, count):
    """The answer is the 42 in the context, if there is one."""
    rng, paragraphs = random.Random(count), []
    for number in range(count):
        words = rng.choices(WORDS[:9], k=rng.randint(3, 30))
        if number % 3:
            words.insert(rng.randrange(len(words)), "42")
        context = " ".join(words)
        answers = [{"text": "42", "answer_start": context.find("42")}] * ("42" in words)
        entry = {"id": number, "question": "a ?", "answers": answers, "is_impossible": not answers}
        paragraphs.append({"context": context, "qas": [entry]})
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


def state(folder, step=None):
    prefix = bundle.prefix_for(str(folder), step or bundle.steps_in(str(folder))[-1])
    return bundle.read(prefix, with_slots=True)


def assert_same_state(first, second, tolerance=0.0, step=None):
    first, second = state(first, step), state(second, step)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=0, atol=tolerance, err_msg=name)
