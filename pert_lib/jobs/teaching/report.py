"""Sets the teacher and the student side by side: their scores, sizes and speeds."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pert_lib.jobs.finetuning import baseline_check
from pert_lib.jobs.finetuning.preparation import Job
from pert_lib.jobs.teaching.sample import Sample
from pert_lib.messages import log
from pert_lib.prediction import by_length, compiling
from pert_lib.tasks.features import Setup
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.task import Task
from pert_lib.tasks.teaching import Teaching

SUMMARY_FILE, RESULTS_FILE = "teaching_summary.txt", "teaching_results.json"
_CHARACTERS_TO_TIME, _BATCH_SIZE = 20_000, 32
# These describe the dev set or, as a loss by window does, depend on the vocabulary.
_NOT_COMPARABLE = ("loss", "eval_loss", "eval_overlap")


class Profile(NamedTuple):
    """What the report needs of a model, which can then be freed."""

    figures: Mapping[str, float]
    labels: Sequence[str]
    answers: Sequence[np.ndarray]  # For `Sample.untaught`.


def profile(
    model: TaskModel,
    task: Task,
    setup: Setup,
    scores: Mapping[str, float],
    teaching: Teaching,
    sample: Sample,
) -> Profile:
    """The speed is that of the model alone, on one device, in batches as the API makes them."""
    predictor = by_length.ByLength(compiling.for_logits(model))
    timed = task.encode(_to_time(teaching, sample), setup)
    predictor.logits(timed, _BATCH_SIZE)  # The first call also compiles.
    began = time.perf_counter()
    predictor.logits(timed, _BATCH_SIZE)
    speed = len(timed.examples) / (time.perf_counter() - began)
    figures = {
        x: y for x, y in scores.items() if x.startswith("eval_") and x not in _NOT_COMPARABLE
    }
    figures |= {
        "layers": model.encoder.config.num_hidden_layers,
        "parameters": model.count_params(),
        "texts_per_second": round(speed, 1),
    }
    if not sample.untaught:
        return Profile(figures, setup.labels, ())
    features = task.encode(sample.untaught, setup)
    logits = predictor.logits(features, _BATCH_SIZE).rows
    return Profile(figures, setup.labels, teaching.answers(task, features, logits))


def _to_time(teaching: Teaching, sample: Sample) -> Sequence[Any]:
    examples = sample.blocks[0]
    size = sum(len(text or "") for example in examples for text in teaching.texts_of(example))
    return examples[: max(_CHARACTERS_TO_TIME * len(examples) // size, 1)]


def deliver(
    job: Job, teaching: Teaching, sample: Sample, teacher: Profile, student: Profile
) -> None:
    columns = {"teacher": dict(teacher.figures), "student": dict(student.figures)}
    notes = []
    if not job.data.scored:
        notes.append("The student has no dev set, so it is not scored.")
        if teacher.figures.keys() - student.figures.keys():
            notes.append("The teacher's scores are from its own dev set or cross-validation.")
    if sample.untaught:
        columns["student"]["agreement"] = teaching.agreement(
            *(
                teaching.encode(sample.untaught, x.answers, x.labels, job.data.training.setup)
                for x in (teacher, student)
            )
        )
        notes.append(
            f"Agreement is with the teacher, on {len(sample.untaught)} texts that the student has "
            "not seen. Where they differ, either may be right."
        )
    job.folder.journal.write(RESULTS_FILE, json.dumps(columns, indent=2) + "\n")

    overall = baseline_check.overall(columns["teacher"] | columns["student"])
    rows = (" ".join(_cell(x, name) for x in columns.values()) + f"  {name}" for name in overall)
    lines = ["The student beside its teacher:", f"{'teacher':>12} {'student':>12}", *rows, *notes]
    job.folder.journal.write(SUMMARY_FILE, "\n".join(lines) + "\n")
    log.debug("%s", "\n".join(lines))
    print("\n".join(lines), flush=True)
    if not job.data.scored:
        log.info(
            "To score the student, pass only `output_dir=%s` `do_eval` `eval_file=FILE`.",
            job.settings.output_dir,
        )


def _cell(figures: Mapping[str, float], name: str) -> str:
    if name not in figures:
        return " " * 12
    is_count = name in ("layers", "parameters", "texts_per_second")
    return f"{figures[name]:12,.0f}" if is_count else f"{figures[name]:12.4f}"
