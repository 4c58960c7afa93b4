"""Fine-tunes the teacher, has it label the text, and trains the student. Each stage resumes."""

import gc
import math
from collections.abc import Iterator
from typing import NamedTuple

from pert_lib import files
from pert_lib.jobs.finetuning import baseline_check, evaluation, trainers
from pert_lib.jobs.finetuning import driver as finetuning
from pert_lib.jobs.finetuning.preparation import Job, prepare, schedule_for
from pert_lib.jobs.teaching import labelling, reading, report, teacher
from pert_lib.jobs.teaching.mixture import Mixture
from pert_lib.jobs.teaching.student import Student
from pert_lib.messages import log
from pert_lib.prediction import on_devices
from pert_lib.tasks.features import Features
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.settings import TaskSettings
from pert_lib.training.run_folder import origin
from pert_lib.training.update import Trainer


class _Lessons(NamedTuple):
    """What is left of the teacher when the student trains."""

    labels: labelling.Labels
    blocks: int  # How many of the sample's blocks are labelled.
    teacher: report.Profile


def run(settings: TaskSettings) -> dict[str, float]:
    """Returns the student's scores, as eval_results.txt has them."""
    settings = settings.with_implied()
    if not settings.has_preset:  # No command for the original BERT has a teacher.
        settings = settings.choosing({"recipe": "chosen"})
    reading.paths(settings)  # A mistyped name is refused before any model is read.
    log.debug("Preparing the student.")
    with files.using_encoding(settings.encoding):
        job = prepare(settings.make_task(), settings, variation=(student := Student()))
    assert job.description

    lessons = _consult_teacher(job, student)
    gc.collect()  # A traced model has many reference cycles, so only this frees the teacher.
    log.info("Training the student, in %s.", job.folder.path)
    step = finetuning.train(job, job.description, _trainer(job, student, lessons))
    scores = finetuning.conclude(job, settings, step)

    teaching, sample, setup = student.teaching, student.sample, job.data.training.setup
    own = report.profile(job.model, job.task, setup, scores, teaching, sample)
    report.deliver(job, teaching, sample, lessons.teacher, own)
    return scores


def _consult_teacher(job: Job, student: Student) -> _Lessons:
    ready = student.take_ready_teacher()
    if not ready:
        source = teacher.fine_tuned(student.teachers_task, job, student.teachers_splits)
        ready = teacher.with_head(source, student.teaching, job.data.training.setup.labels)
    if job.task.is_tunable and not job.data.tuning.examples:
        student.teaching.adopt_thresholds(ready.task, job.data.training.setup.labels)
    model = ready.build(job.predictor.devices)
    scores = _score(ready, model, job)

    # A short run would never reach the later blocks.
    schedule = schedule_for(job.settings, job.data.training)
    reach = schedule.num_train_steps * schedule.train_batch_size / job.task.block_size
    blocks = min(math.ceil(reach), len(student.sample.blocks))
    labels = labelling.label(student.teaching, ready, model, student.sample, blocks, job)
    profile = report.profile(
        model, ready.task, ready.setup, scores, student.teaching, student.sample
    )
    return _Lessons(labels, blocks, profile)


def _score(ready: teacher.Teacher, model: TaskModel, job: Job) -> dict[str, float]:
    """Scores the teacher on the student's dev set, and warns if it has little to teach."""
    if not job.data.watched:
        return origin.scores_of(ready.source)
    task, examples, metric = ready.task, job.data.watched.examples, job.task.headline_metric
    features = task.encode(examples, ready.setup)
    predictor = on_devices.for_task(model, job.predictor.devices, job.settings.pack_sequences)
    predictions, _ = predictor.predict(task, features, job.settings.eval_batch_size)
    scores = task.score(examples, predictions, ready.setup)
    baseline = task.score(examples, task.baseline(features), ready.setup)
    if baseline_check.is_no_better(scores, baseline, metric, len(examples)):
        log.warning(
            "The teacher is hardly better than a rule that %s: its %s is %.4g, and the rule's "
            "%.4g. It may make the student worse.",
            task.baseline_rule, metric, scores[metric], baseline[metric],
        )  # fmt: skip
    return evaluation.as_eval({name: float(x) for name, x in scores.items() if x is not None})


def _trainer(job: Job, student: Student, lessons: _Lessons) -> Trainer:
    labelled, devices = job.data.training, job.predictor.devices

    def taught() -> Iterator[Features]:
        for block in range(lessons.blocks):
            examples, answers = student.sample.blocks[block], lessons.labels.read(block)
            yield student.teaching.encode(examples, answers, lessons.teacher.labels, labelled.setup)

    schedule = schedule_for(job.settings, labelled)
    share, size = student.examples_read.labelled_share, schedule.micro_batch_size(devices)
    mixture = Mixture(student.teaching, labelled, taught(), share, schedule, size)
    epoch_size = labelled.epoch_size + student.sample.count
    trainer = trainers.trainer_for(job, schedule, mixture.batches, epoch_size)
    trainer.steps_per_dataset = mixture.steps_per_round
    return trainer
