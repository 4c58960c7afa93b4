"""Prepares the student: its labelled rows, the unlabelled sample and its recipe, all checked."""

import array
import copy
import dataclasses

import numpy as np

from pert_config import BertConfig
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.manifest import Manifest, Taught
from pert_lib.jobs.finetuning.splits import Splits
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.jobs.finetuning.task_data import EncodedData
from pert_lib.jobs.finetuning.variation import Variation
from pert_lib.jobs.teaching import held_back, reading, recipe, sample, teacher
from pert_lib.tasks.settings import TaskSettings
from pert_lib.tasks.task import Task
from pert_lib.tasks.teaching import Teaching
from pert_lib.tasks.teachings import TEACHINGS
from pert_lib.training.interface import Devices


class Student(Variation):
    """`prepare` fills in these attributes, for the stages that follow it."""

    teachers_splits: Splits  # The student's, but that they may have folds in place of a dev set.
    teachers_task: Task  # A copy of the task from when it had read the splits.
    teaching: Teaching
    sample: sample.Sample
    examples_read: recipe.ExamplesRead
    _ready_teacher: teacher.Teacher | None = None

    owner = "the student's "

    def connect(self, settings: TaskSettings) -> Devices:
        devices = super().connect(settings)
        source = teacher.open_named(settings)
        self._replicas, self._fingerprint = devices.replicas, source.fingerprint
        self._ready_source = source if teacher.has_head(source, settings) else None
        return devices

    def read_splits(self, task: Task, settings: TaskSettings, history: History) -> Splits:
        if self._ready_source and not history.run:
            # What the teacher was trained on reaches the student, so no dev set is drawn from it.
            teachers = History.of(task, self._ready_source, is_continued=False)
            is_new = not (history.trained_texts or history.has_unlisted_texts)
            history = dataclasses.replace(
                teachers if teachers.has_unlisted_texts or is_new else history,
                trained_texts=history.trained_texts | teachers.trained_texts,
            )
        # In a small file, the teacher is cross-validated as it would be alone. The student cannot
        # be, since each fold would need a teacher of its own, so `do_eval` gets a dev set.
        may_fold = not (self._ready_source or history.run or settings.do_eval)
        alone = dataclasses.replace(settings, teacher=None, unlabelled_file=None)
        splits = super().read_splits(task, alone if may_fold else settings, history)
        self.teachers_splits, self.teachers_task = splits, copy.copy(task)
        if splits.folds:
            splits = dataclasses.replace(splits, folds=None, scored={}, repeats={}, tuning=[])
        self._splits = splits
        self.teaching = TEACHINGS[settings.TASK](task, settings, splits.training)
        return splits

    def choose(self, settings: TaskSettings, data: EncodedData, config: BertConfig) -> TaskSettings:
        teaching, task, training = self.teaching, self.teaching.task, self._splits.training
        if self._ready_source:
            labels = data.training.setup.labels
            self._ready_teacher = teacher.with_head(self._ready_source, teaching, labels)
        scored = held_back.examples(teaching, self._splits, data.to_predict)
        unwanted = held_back.HeldBack(teaching, scored)
        is_unscored = not (data.scored or task.always_holds_out_dev)
        examples = reading.read(teaching, training)
        self.sample = sample.draw(teaching, examples, training, unwanted, is_unscored)

        first = task.encode(self.sample.blocks[0], data.training.setup)
        first.counts_windows = data.training.counts_windows
        labelled = data.training.epoch_size
        taught = self.sample.count * first.epoch_size // len(first.examples)
        own, task.training_defaults = task.training_defaults, teaching.training_defaults
        self.examples_read = recipe.examples_to_read(
            labelled, taught, own, task.training_defaults, config.hidden_size
        )
        return recipe.chosen(
            settings, config, self.examples_read, labelled + taught, self._replicas
        )

    def describe(self, description: Description) -> Description:
        """Lists the taught texts as trained on, so that a later evaluation knows them."""
        keys = np.fromiter(map(self.teaching.task.key_of, self.sample), np.int64)
        new = np.setdiff1d(keys, np.fromiter(self._splits.trained_texts, np.int64))
        saved = array.array("q", new.tobytes())  # A list would take five times the memory.
        saved.extend(description.trained_texts)
        run = description.run | Manifest(
            taught=Taught(teacher=self._fingerprint, texts=self.sample.digest),
            trained_texts=len(saved),
        )
        return dataclasses.replace(description, run=run, trained_texts=saved)

    def take_ready_teacher(self) -> teacher.Teacher | None:
        """The teacher, if it came with the task's head. The caller can then free its weights."""
        ready, self._ready_teacher, self._ready_source = self._ready_teacher, None, None
        return ready
