"""Trains Chinese correctors, and scores them on learners' and native speakers' real errors.

python -m benchmarks.word_order PAIRS OUTPUT_DIR [--files=learners,natives] [--steps=N] [ROW...]

PAIRS is a folder from `benchmarks.word_order_data`. Rows are scored on dev.tsv, or on the tests
that --files names. Differences are from the first row. The same command resumes.
"""

import argparse
import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
import sklearn.metrics

from benchmarks import commands
from benchmarks.adaptation import equal_mlm_steps
from pert_lib import process
from pert_lib.tables.lines import numbered
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import pairs, score
from pert_lib.tasks.word_order.decode import Repair

MODEL = "google-bert/bert-base-chinese"
FILES = {
    "dev": ("dev",),
    "learners": ("test_cged2014", "test_nlpcc2018", "test_mucgec"),
    "natives": ("test_fcgec",),
}


class Row(NamedTuple):
    start: str = "untouched"  # Or the objective that it is continued with.
    head: str | None = "pointer"  # None: not fine-tuned.
    is_int8: bool = False


class TaughtRow(NamedTuple):
    """A model that also learns the repairs that another row's model makes in unlabelled.txt."""

    teacher: str
    layers: int | None  # None: the teacher itself is trained further.
    steps: int


ROWS: dict[str, Row | TaughtRow] = {
    "pointer": Row(),
    "int8": Row(is_int8=True),
    "second_round": TaughtRow("pointer", None, 300),
    "student": TaughtRow("second_round", 3, 1300),
    "tags": Row(head="tags"),
    "after_mlm": Row("mlm_no_nsp"),
    "after_perlm": Row("perlm"),
    "perlms_head": Row("perlm", "positions"),
    "not_fine_tuned": Row("perlm", None),
}


def started(objective: str, options: argparse.Namespace) -> object:
    if objective == "untouched":
        return MODEL
    folder, steps = options.output_dir / objective, options.pretraining_steps
    if objective != "perlm":
        started("perlm", options)
        steps = equal_mlm_steps(options.output_dir / "perlm")
    if not (folder / "eval_results.txt").exists():
        flags = {"input_file": options.pairs / "clean.txt", "objective": objective}
        flags |= {
            "init_checkpoint": MODEL,
            "num_hidden_layers": options.layers,
            "max_eval_steps": 25,
        }
        flags |= {"max_seq_length": 32, "train_batch_size": 16, "num_train_steps": steps}
        commands.run_here("run_pretraining", flags | {"output_dir": folder, "do_train": True})
    return folder


def fine_tune(folder: Path, options: argparse.Namespace, **flags: object) -> None:
    if not (folder / "eval_results.txt").exists():
        files = {"train_file": "train.tsv", "clean_file": "clean.txt", "eval_file": "dev.tsv"}
        flags |= {flag: options.pairs / name for flag, name in files.items()}
        commands.run_here("run_wor", flags | {"output_dir": folder, "do_train": True})


def trained(name: str, options: argparse.Namespace) -> object:
    if isinstance(row := ROWS[name], TaughtRow):
        teacher = trained(row.teacher, options)
        fine_tune(
            options.output_dir / name,
            options,
            teacher=teacher,
            unlabelled_file=options.pairs / "unlabelled.txt",
            init_checkpoint=MODEL if row.layers else teacher,
            num_hidden_layers=row.layers,
            num_train_steps=row.steps,
        )
        return options.output_dir / name

    start, folder = started(row.start, options), options.output_dir / f"{row.start}-{row.head}"
    if row.head:
        shape = {"num_hidden_layers": options.layers, "head": row.head}
        fine_tune(folder, options, init_checkpoint=start, num_train_steps=options.steps, **shape)
    if row.is_int8 and not (folder / "int8").exists():
        flags = {"init_checkpoint": folder, "export_dir": folder / "int8", "format": "onnx"}
        commands.run_here("export_model", flags | {"int8": True})
    return start if not row.head else folder / "int8" if row.is_int8 else folder


class Reading(NamedTuple):
    sentences: list[Sentence]
    repairs: list[Repair]
    per_second: float

    def outcomes(self, least: float) -> tuple[np.ndarray, np.ndarray]:
        """Which wrong sentences are restored, and which correct ones are changed."""
        repairs = [dataclasses.replace(x, least=least) for x in self.repairs]
        restored, kept = score.outcomes(self.sentences, repairs)
        return np.array(restored), ~np.array(kept)

    def detection(self) -> float:
        """ROC-AUC of `order_scores`, for the words that a correction displaces."""
        moved, move_probabilities = list[bool](), list[float]()
        for sentence, repair in zip(self.sentences, self.repairs, strict=True):
            if isinstance(sentence, pairs.WrongSentence) and (order := pairs.order_of(sentence)):
                moved += [place != word for place, word in enumerate(order)]
                move_probabilities += repair.move_probabilities
        return sklearn.metrics.roc_auc_score(moved, move_probabilities)


def reading(model_path: object, paths: list[Path]) -> Reading:
    from pert_lib import api

    read = (pairs.as_examples(pairs.from_table(str(x), numbered(str(x))), str(x)) for x in paths)
    sentences, model = [sentence for found in read for sentence in found], api.load(str(model_path))
    model.reorder([sentences[0].text])
    began = time.perf_counter()
    # What `reorder` and `order_scores` share, so that one pass serves every confidence.
    repairs = [repair for _, repair in model._repairs([x.text for x in sentences], None)]
    return Reading(sentences, repairs, len(sentences) / (time.perf_counter() - began))


def share(own: np.ndarray, first: np.ndarray) -> str:
    """With the 95% interval of its paired difference, over sentences."""
    if np.array_equal(own, first):
        return f"{100 * own.mean():.1f}"
    low, high = scipy.stats.ttest_rel(100.0 * own, 100.0 * first).confidence_interval()
    return f"{100 * own.mean():.1f} ({low:+.1f} to {high:+.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--files", default="dev", help=f"Any of {', '.join(FILES)}.")
    parser.add_argument("--min_confidence", type=float, help="Beside each model's own.")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--steps", type=int, default=1300)
    parser.add_argument("--pretraining_steps", type=int, default=1000)
    options = parser.parse_intermixed_args()
    models = {name: trained(name, options) for name in options.rows}
    print("| Files | Row | Confidence | Restored | Changed | Detection | Sentences a second |")
    print("|---" * 7 + "|")
    for title in options.files.split(","):
        paths = [options.pairs / f"{name}.tsv" for name in FILES[title]]
        found = {name: reading(model, paths) for name, model in models.items()}
        for given in dict.fromkeys([None, options.min_confidence]):
            first = None
            for name, x in found.items():
                own = x.outcomes(least := x.repairs[0].least if given is None else given)
                shares = " | ".join(map(share, own, first := first or own))
                print(
                    f"| {title} | {name} | {least:g} | {shares} | "
                    f"{x.detection():.2f} | {x.per_second:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    process.prepare()
    main()
