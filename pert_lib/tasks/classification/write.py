"""Writes BERT's prediction files, and the user's rows with each one's answer added."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pert_lib.tables import writer
from pert_lib.tasks.classification.problem import as_float
from pert_lib.tasks.task import Blocks, Output


def predictions(
    blocks: Blocks,
    describe: Callable[[Any], dict[str, Any]],
    labels: Sequence[str],
    shape: writer.Shape,
    output: Output,
) -> None:
    output("labels.txt")("".join(f"{label}\n" for label in labels))
    with writer.writing(shape, lambda name: contextlib.nullcontext(output(name))) as add_rows:
        for examples, rows in blocks:
            output("test_results.tsv")("".join("\t".join(map(str, row)) + "\n" for row in rows))
            answers = list(map(describe, rows))
            if "probabilities" in answers[0]:
                chosen = (x["label"] if "label" in x else ",".join(x["labels"]) for x in answers)
                output("test_labels.txt")("".join(f"{line}\n" for line in chosen))
            add_rows([example.row for example in examples], list(map(_columns, answers)))


def _columns(answer: Mapping[str, Any]) -> dict[str, Any]:
    match answer:
        case {"score": score}:
            return {"predicted_score": as_float(score)}
        case {"scores": scores}:
            return {f"predicted_{name}": as_float(x) for name, x in scores.items()}
        case {"label": label, "probabilities": probabilities}:
            return {"predicted_label": label, "probability": as_float(probabilities[label])}
    each = {f"probability_{name}": as_float(x) for name, x in answer["probabilities"].items()}
    return {"predicted_labels": answer["labels"], **each}
