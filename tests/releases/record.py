"""Records what a release writes and predicts, as an archive for `test_releases.py`.

Run it with the release's checkout on the path. It uses only what the manual shows.

PYTHONPATH=CHECKOUT python tests/releases/record.py tests/fixtures/releases/VERSION.tar.xz
"""

import contextlib
import importlib
import json
import random
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

WORDS = ("the", "of", "and", "to", "in", "is", "a", "b", "ox", "cat", "bed", "42")
SHAPE = {
    "vocab_size": 96,
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "max_position_embeddings": 32,
    "type_vocab_size": 2,
    "initializer_range": 0.5,  # So that every weight shows in the predictions.
}
TRAIN = "--do_train --do_eval --num_train_steps=4 --train_batch_size=4 --learning_rate=0.01"
TUNE = f"{TRAIN} --do_predict --init_checkpoint=pretrained --max_seq_length=16"
RECORDS = "--input_file=corpus.txt --output_file=records --vocab_file=vocab.txt --max_seq_length=16"
ON_RECORDS = "--input_file=records --bert_config_file=shape.json --num_warmup_steps=1"
QUESTIONS = "--version_2_with_negative --max_query_length=4 --doc_stride=5 --n_best_size=3"


def files(name):
    return f"{TUNE} --train_file={name} --eval_file={name} --predict_file={name}"


def runs(is_first_release):
    """The script and the flags of each `output_dir`."""
    watched = "--keep_best_checkpoint --eval_every_steps=2"
    windows, least = (
        ("", "") if is_first_release else ("--long_texts=windows", "--min_confidence=0.4")
    )
    found = {
        "pretrained": ("run_pretraining", f"{TRAIN} {ON_RECORDS}"),
        "classifier": ("run_classifier", f"{files('classes.csv')} {watched} {windows}"),
        "tagger": ("run_ner", f"{files('tagged.txt')} {watched}"),
        "reader": ("run_squad", f"{files('questions.json')} {watched} {QUESTIONS}"),
        "repairer": ("run_wor", f"{files('corpus.txt')} {least}"),
    }
    if not is_first_release:
        one_file = f"{TUNE} {watched} --train_file=sets.csv --predict_file=sets.csv"
        found["multi_label"] = "run_classifier", f"{one_file} --class_weights=balanced"
        found["regression"] = "run_classifier", f"{files('scores.csv')} {watched}"
        on_text = "--input_file=corpus.txt --init_checkpoint=pretrained --eval_fraction=0.2"
        found["adapted"] = "run_pretraining", f"{TRAIN} {on_text} --num_workers=1"
    return found


def write_inputs():
    rng = random.Random(0)
    rows = [rng.choices(WORDS, k=rng.randint(3, 20)) for _ in range(24)]
    texts = [" ".join(row) for row in rows]
    tags = {"cat": "B-ANIMAL", "42": "B-NUMBER"}
    labels = {
        "classes.csv": ["home" if "cat" in row else "farm" for row in rows],
        "sets.csv": [";".join(x for x in ("cat", "ox") if x in row) for row in rows],
        "scores.csv": [round(rng.random(), 3) for _ in rows],
    }
    for name, cells in labels.items():
        Path(name).write_text("text,label\n" + "".join(map("{},{}\n".format, texts, cells)))
    paragraphs = []
    for number, text in enumerate(texts):
        answers = [{"text": "42", "answer_start": text.find("42")}] * ("42" in text)
        entry = {"id": number, "question": "a ?", "answers": answers, "is_impossible": not answers}
        paragraphs.append({"context": text, "qas": [entry]})
    Path("questions.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    lines = ("".join(f"{word} {tags.get(word, 'O')}\n" for word in row) for row in rows)
    Path("tagged.txt").write_text("\n".join(lines))
    Path("corpus.txt").write_text("".join(map("{}\n{}\n\n".format, texts[::2], texts[1::2])))
    Path("shape.json").write_text(json.dumps(SHAPE))


def run(script, flags):
    importlib.import_module(script).main(flags.split())


def answers(folder):
    """What the Python API says with the model in `folder`."""
    from pert_lib import api

    model, texts = api.load(folder), ["The cat is in bed", "42 of a b and the ox " * 3]
    ask = {
        "pretrained": lambda: model.embed(texts).tolist(),
        "adapted": lambda: model.embed(texts).tolist(),
        "tagger": lambda: model.tag(texts),
        "reader": lambda: model.answer(["a ?", "is the ox in a bed ?"], texts),
        "repairer": lambda: model.reorder(texts),
    }
    return ask.get(folder.partition(".")[0], lambda: model.classify(texts))()


def record():
    is_first_release = not hasattr(importlib.import_module("pert_lib"), "__version__")
    write_inputs()
    run("create_pretraining_data", f"{RECORDS} --dupe_factor=1 --num_workers=1")
    commands = runs(is_first_release)
    for name, (script, flags) in commands.items():
        run(script, f"{flags} --output_dir={name}")
    exports = ["classifier.tf1", "classifier.saved_model", *(f"{x}.huggingface" for x in commands)]
    exports += [] if is_first_release else ["classifier.onnx", "tagger.onnx", "reader.onnx"]
    for folder in exports:
        name, kind = folder.split(".")
        run("export_model", f"--init_checkpoint={name} --export_dir={folder} --format={kind}")
    said = {folder: answers(folder) for folder in [*commands, *exports]}
    Path("recorded.json").write_text(json.dumps({"commands": commands, "answers": said}))


def is_needed(member):
    """Summaries are named after the machine that wrote them."""
    return None if "tfevents" in member.name else member


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "w:xz") as archive, tempfile.TemporaryDirectory() as work:
        shutil.copy(Path(__file__).parent.parent / "fixtures/tf1_bert/vocab.txt", work)
        with contextlib.chdir(work):
            record()
        archive.add(work, ".", filter=is_needed)
