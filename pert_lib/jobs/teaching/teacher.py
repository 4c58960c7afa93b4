"""Opens the teacher and checks its labels or, if it lacks the task's head, fine-tunes it."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator, Sequence
from typing import Any

from pert_config import BertConfig
from pert_lib import fields, files, messages
from pert_lib.checkpoints import manifest, resolution, sources
from pert_lib.checkpoints.description import TEACHER_FOLDER
from pert_lib.checkpoints.sources import Source
from pert_lib.jobs import trained
from pert_lib.jobs.finetuning import cross_validation, evaluation
from pert_lib.jobs.finetuning import driver as finetuning
from pert_lib.jobs.finetuning.preparation import Job, prepare
from pert_lib.jobs.finetuning.splits import Splits, folding
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.jobs.finetuning.variation import Variation
from pert_lib.messages import UserError, log
from pert_lib.settings.common import ModelSettings
from pert_lib.tasks import saved_head, sizes
from pert_lib.tasks.features import Setup
from pert_lib.tasks.heads import HEADS
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task
from pert_lib.tasks.teaching import Teaching
from pert_lib.training.interface import Devices
from pert_lib.training.run_folder import results

# The flags of these groups describe the student. The others, such as those of the data, and these
# few, also hold for the teacher.
_STUDENTS_GROUPS = ("model", "training")
_SHARED = ("random_seed", "class_weights", "best_metric")


@dataclasses.dataclass(frozen=True)
class Teacher:
    """A model that has the task's head."""

    source: Source
    config: BertConfig
    task: Task
    setup: Setup

    def build(self, devices: Devices) -> TaskModel:
        with devices.scope():
            return trained.restore(self.source, self.config, devices.dtype_policy)


@contextlib.contextmanager
def _named_in_errors() -> Iterator[None]:
    """The code that opens and trains a model knows it as `init_checkpoint`."""
    try:
        yield
    except UserError as error:
        message = messages.spelled(str(error), {"init_checkpoint": "teacher"}, "`{}`")
        raise type(error)(message if "`teacher`" in message else f"`teacher`: {message}") from None


def open_named(settings: TaskSettings) -> Source:
    with _named_in_errors():
        source = sources.open_source(settings.teacher or "")
    folder = files.join(settings.output_dir, TEACHER_FOLDER)
    is_there = f"{files.canonical(source.name)}/".startswith(f"{files.canonical(folder)}/")
    if is_there and not has_head(source, settings):
        raise UserError(
            f"`teacher` is in {folder}, where its fine-tuned copy would go. Choose another "
            "`output_dir`."
        )
    return source


def has_head(source: Source, settings: TaskSettings) -> bool:
    return saved_head.task_of(source) == settings.TASK


def with_head(source: Source, teaching: Teaching, labels: Sequence[str]) -> Teacher:
    """Refuses a teacher whose head does not give the student's `labels`."""
    settings, head = teaching.settings, saved_head.name_in(source) or ""
    if HEADS[head].problem_type != (wanted := HEADS[teaching.task.head].problem_type):
        raise UserError(
            f"`teacher` was trained for {HEADS[head].problem_type}, but the training data is for "
            f"{wanted}. Name a model that was trained on these labels, or one without a head."
        )
    task = _settings_for(settings).make_task()
    task.continue_from(head, source.run)
    with _named_in_errors():
        if reason := saved_head.why_unusable(source, head):
            raise UserError(reason)
        config, vocabulary = resolution.resolve_with_vocabulary(ModelSettings(source.name), source)
    own_labels = _labels_of(source, head, labels)
    teaching.check_teacher(own_labels, labels, source.run)
    length = sizes.text_length(None, source.run, head, config)
    return Teacher(source, config, task, Setup(vocabulary, length, own_labels))


def _labels_of(source: Source, head: str, student_labels: Sequence[str]) -> Sequence[str]:
    """A head without names for its labels can only stand for labels that are numbers too."""
    if HEADS[head].fixed_size:
        return ()
    size = saved_head.size_in(source, head)
    if named := source.labels(size):
        return named
    numbers = [str(number) for number in range(size)]
    if size == len(student_labels) == 1 or sorted(student_labels) == sorted(numbers):
        return numbers
    raise UserError(
        f"`teacher` has {size} labels without names, so they cannot be matched with "
        f"{messages.listing(student_labels)}. Name them under id2label in its config.json."
    )


def _settings_for(settings: TaskSettings, **own: Any) -> TaskSettings:
    """The teacher's settings: its `own`, and those of the user's that are not the student's."""
    shared = {
        field.name: getattr(settings, field.name)
        for field in fields.flags_of(settings)
        if field.metadata["group"] not in _STUDENTS_GROUPS or field.name in _SHARED
        if settings.is_given(field.name)
    }
    return settings.of(shared | {"unlabelled_file": None, "do_predict": False} | own)


@dataclasses.dataclass
class _OnStudentsRows(Variation):
    devices: Devices
    splits: Splits

    def connect(self, settings: TaskSettings) -> Devices:
        return self.devices

    def read_splits(self, task: Task, settings: TaskSettings, history: History) -> Splits:
        if not self.splits.folds:
            return self.splits
        count = self.splits.folds.saved["count"]
        folds = folding.deal(task, self.splits.scored["dev"], count, history)
        return dataclasses.replace(self.splits, folds=folds)


def fine_tuned(task: Task, student: Job, splits: Splits) -> Source:
    """Fine-tunes the teacher in a folder of its own, or resumes that, and returns its best weights.

    `task` has read the student's `splits`.
    """
    folder, devices = student.folder.paths.file(TEACHER_FOLDER), student.predictor.devices
    path = files.join(folder, manifest.RUN_FILE)
    is_finished = files.is_file(path) and manifest.read(path).get("finished")
    # Once the student has begun, its own check covers the teacher and the training rows.
    if not (is_finished and student.folder.is_resumed):
        log.info("Fine-tuning the teacher, in %s.", folder)
        settings = _settings_for(
            student.settings,
            init_checkpoint=student.settings.teacher,
            output_dir=folder,
            do_train=True,
            recipe="chosen",
        )
        with _named_in_errors():
            _train(prepare(task, settings, variation=_OnStudentsRows(devices, splits)))
        gc.collect()  # A traced model has many reference cycles, so only this frees its memory.
        devices.all_gather(0)  # The chief has written the teacher's thresholds by now.
    return sources.open_source(folder)


def _train(job: Job) -> None:
    lacks_scores = job.data.folds and not results.saved_scores(job.folder.path)
    if job.description and job.description.run["finished"] and not lacks_scores:
        return
    if job.data.folds:
        job = cross_validation.scored(job, job.data.folds)
    assert job.description
    step = finetuning.train(job, job.description)
    # A dev set is scored later, for the report. These scores can only be had now.
    if job.data.folds:
        scores = evaluation.score(job, job.data.scored["dev"])
        if job.predictor.devices.is_chief:
            results.save({"global_step": step, **evaluation.as_eval(scores)}, job.folder.path)
