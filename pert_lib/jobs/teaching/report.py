"""Sets the teacher and the student side by side: their scores, sizes and speeds."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pert_lib.jobs.finetuning.preparation import Job
from pert_lib.messages import log
from pert_lib.prediction import by_length
from pert_lib.tasks.features import Features
from pert_lib.tasks.model import TaskModel

SUMMARY_FILE, RESULTS_FILE = "teaching_summary.txt", "teaching_results.json"
_CHARACTERS_TO_TIME, _BATCH_SIZE = 20_000, 32
_NOT_OF_A_MODEL = ("loss", "overlap")  # A loss depends on the vocabulary, for some tasks.
Figures = dict[str, float]


def to_time(examples: Sequence[Any], sizes: Sequence[int]) -> Sequence[Any]:
    """The first few `examples`, whose texts have those `sizes`."""
    return examples[: max(_CHARACTERS_TO_TIME * len(sizes) // sum(sizes), 1)]


def size_and_speed(model: TaskModel, features: Features) -> Figures:
    """The speed is that of the model alone, on one device, in batches as the API makes them."""
    predictor = by_length.ByLength(by_length.for_logits(model))
    predictor.logits(features, _BATCH_SIZE)  # The first call also compiles.
    began = time.perf_counter()
    predictor.logits(features, _BATCH_SIZE)
    return {
        "layers": model.encoder.config.num_hidden_layers,
        "parameters": model.count_params(),
        "texts_per_second": round(len(features.examples) / (time.perf_counter() - began), 1),
    }


def deliver(job: Job, teacher: Figures, student: Mapping[str, float]) -> None:
    names = [x for x in teacher if x in student and x.removeprefix("eval_") not in _NOT_OF_A_MODEL]
    results = {"teacher": {x: teacher[x] for x in names}, "student": {x: student[x] for x in names}}
    job.folder.journal.write(RESULTS_FILE, json.dumps(results, indent=2) + "\n")

    def cell(figures: Mapping[str, float], name: str) -> str:
        return f"{figures[name]:12.4f}" if name.startswith("eval_") else f"{figures[name]:12,.0f}"

    lines = ["The student beside its teacher:", f"{'teacher':>12} {'student':>12}"]
    # The scores by type of entity, such as eval_f1_PER, are only in the JSON file.
    overall = [x for x in names if not x.startswith(tuple(f"{name}_" for name in names))]
    lines += [f"{cell(teacher, x)} {cell(student, x)}  {x}" for x in overall]
    if not job.data.scored:
        lines.append("There is no dev set, so neither is scored.")
    job.folder.journal.write(SUMMARY_FILE, "\n".join(lines) + "\n")
    log.info("%s", "\n".join(lines))
