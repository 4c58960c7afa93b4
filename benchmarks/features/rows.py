"""The jobs that are timed, with their files and models."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import commands
from benchmarks import labelled_data as sets
from benchmarks.commands import MINILM, TINY

SIZES = {"small": 200, "large": 4000}  # Rows. Questions are longer, so they get half as many.
SCRIPTS = {
    "classes": "run_classifier",
    "entities": "run_ner",
    "questions": "run_squad",
    "word_order": "run_wor",
}
# The work is fixed, so that both sides do the same: one pass, and nothing set aside to be scored.
_ONE_EPOCH = {"do_train": True, "do_eval": False, "num_train_epochs": 1, "train_batch_size": 32}
_ALSO_IN_TRAINING: Mapping[str, dict[str, Any]] = {
    "classes": {"pooling": "cls"},  # Or the peer would get an export with one more layer.
    "word_order": {"dupe_factor": 1},
}


class Row(NamedTuple):
    script: str | None
    flags: dict[str, Any]
    call: str | None  # A function of calls.py.
    peer: str | None  # A function of peers.py.
    output_flag: str = "output_dir"


def write_files(data: Path, folder: Path, count: int) -> dict[str, Path]:
    """Each task's labelled file, under the task's name, and a text for the other jobs."""
    folder.mkdir(parents=True, exist_ok=True)
    articles = json.loads((data / "squad/dev-v1.1.json").read_text())["data"]
    questions = [
        {"context": paragraph["context"], "qas": [question]}
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    squad = {"data": [{"paragraphs": questions[: count // 2]}]}
    (folder / "questions.json").write_text(json.dumps(squad))
    sentences = [
        (line, "") for line in (data / "corpus/pubmed.txt").read_text().splitlines() if line
    ]
    classes = sets.shuffled(sets.chemprot(data, "train"))[:count]
    diseases = sets.shuffled(sets.ncbi_disease(data, "train"))[:count]
    return {
        "classes": sets.save_table(folder / "classes.csv", classes),
        "entities": sets.save_tagged(folder / "entities.txt", diseases),
        "questions": folder / "questions.json",
        "word_order": sets.save_text(folder / "word_order.txt", sentences[:count]),
        "text": sets.save_text(folder / "text.txt", sentences[-count:]),
        "corpus": sets.save_text(folder / "corpus.txt", sentences[: 5 * count]),
    }


def trained(task: str, start: str, train_file: Path, folder: Path) -> Path:
    """A model for the rows that need one, as an export that the peer can load too."""
    if not (folder / "model.safetensors").exists():
        run = folder.with_name(f"{folder.name}-run")
        flags = {"init_checkpoint": start, "train_file": train_file, "output_dir": run}
        commands.run(SCRIPTS[task], flags | _ONE_EPOCH | _ALSO_IN_TRAINING.get(task, {}))
        commands.run("export_model", {"init_checkpoint": run, "export_dir": folder})
    return folder


def for_size(size: str, data: Path, output: Path) -> dict[str, Row]:
    written = {x: write_files(data, output / "files" / x, count) for x, count in SIZES.items()}
    inputs, small, large = written[size], written["small"], written["large"]
    # Only the large file has every class.
    for_models = small | {"classes": large["classes"]}
    models = {x: trained(x, TINY, for_models[x], output / "models" / x) for x in SCRIPTS}
    teacher = trained("entities", MINILM, small["entities"], output / "models/teacher")

    rows = {}
    for task, script in SCRIPTS.items():
        has_peer, model = task != "word_order", {"init_checkpoint": models[task]}
        unlabelled = inputs["text" if task == "entities" else task]
        training = {"init_checkpoint": TINY, "train_file": inputs[task], **_ONE_EPOCH}
        jobs = {
            "train": training | _ALSO_IN_TRAINING.get(task, {}),
            "evaluate": model | {"eval_file": inputs[task], "do_eval": True},
            "predict": model | {"predict_file": unlabelled, "do_predict": True},
        }
        for job, flags in jobs.items():
            rows[f"{job}_{task}"] = Row(script, flags, job, job if has_peer else None)

    teaching = {"init_checkpoint": TINY, "train_file": small["entities"], **_ONE_EPOCH}
    teaching |= {"teacher": teacher, "unlabelled_file": inputs["text"]}
    rows["teach"] = Row("run_ner", teaching, "train", "teach")
    texts = {"init_checkpoint": MINILM, "input_file": inputs["text"]}
    rows["embed"] = Row(None, texts, "embed", "embed")
    for name in ("huggingface", "tf1", "saved_model", "onnx"):
        flags = {"init_checkpoint": models["entities"] if size == "small" else teacher}
        peer = "export" if name in ("huggingface", "onnx") else None
        row = Row("export_model", flags | {"format": name}, "export", peer, "export_dir")
        rows[f"export_{name}"] = row
    comparison = {
        "train_file": inputs["entities"],
        "eval_file": sets.save_tagged(output / "files/dev.txt", sets.ncbi_disease(data, "dev")),
        "checkpoints": f"a={TINY},b={TINY} --learning_rate=1e-4",
        "finetuning_flags": "--num_train_epochs=1 --keep_best_checkpoint=false",
        "num_seeds": 2,
    }
    rows["compare"] = Row("run_experiments", comparison, "compare", "compare")
    vocabulary = {"input_file": inputs["corpus"], "vocab_size": 4000}
    rows["vocabulary"] = Row("create_vocabulary", vocabulary, None, "vocabulary", "output_file")
    return rows
