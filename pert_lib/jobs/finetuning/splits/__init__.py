"""The labelled examples of a fine-tuning job: those to train on, and those to score."""

import dataclasses
import itertools
from typing import Any

from pert_lib.checkpoints.manifest import HeldOut
from pert_lib.jobs.finetuning.splits import folding, leaks, reading, setting_aside
from pert_lib.jobs.finetuning.splits.history import History
from pert_lib.jobs.finetuning.splits.setting_aside import Division
from pert_lib.messages import log
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks.split import MissingSplit
from pert_lib.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class Splits:
    training: list[Any]
    # The examples to choose decision thresholds on: held out of training, or else the dev set.
    tuning: list[Any]
    # By split name. The first split is also evaluated during training.
    scored: dict[str, list[Any]]
    repeats: dict[str, list[bool]]  # For each scored example, whether its text is trained on.
    # The whole training file, from which the labels are collected. It includes any label that
    # occurs only in held-out examples, or that `max_train_examples` left out.
    with_labels: list[Any]
    # A run saves the rest, so that a later command finds the same splits.
    held_out: HeldOut | None
    tuning_share: float
    tuning_is_capped: bool
    trained_texts: set[int]
    unsampled_texts: set[int]  # The texts that only `max_train_examples` kept out of training.
    has_unlisted_texts: bool
    # With these, the dev set is the whole training file, and so is any tuning set.
    folds: folding.Folds | None = None

    @property
    def saved_texts(self) -> list[int]:
        """The keys as `History.of` reads them."""
        return [*sorted(self.trained_texts), *sorted(self.unsampled_texts)]


def read_splits(task: Task, settings: FinetuningSettings, history: History | None = None) -> Splits:
    history = history or History()
    whole = reading.read(task, settings, "train", settings.train_file) if settings.do_train else []
    if count := folding.count(task, settings, history, whole):
        return _in_folds(task, settings, history, whole, count)
    division, scored = _read_scored(task, settings, history, whole)
    training, tuning = list(division.training) if whole else [], list[Any]()
    prepared = {name: task.prepare_examples(x, False) for name, x in scored.items()}
    own_dev = [] if division.held_out else prepared.get("dev", [])
    tunes_on_dev = setting_aside.tunes_on_dev(task, settings, own_dev, history)
    tuning_share = (
        0.0 if tunes_on_dev else setting_aside.tuning_share(task, settings, len(training), history)
    )
    is_capped = history.run.get("tuning_is_capped", not history.run)

    trained, unsampled = set(history.trained_texts | history.unsampled_texts), set[int]()
    if settings.do_train:
        if tuning_share:
            training, tuning, _ = setting_aside.tuning_set(task, training, tuning_share, is_capped)
        trained.update(map(task.key_of, training))
        tuned = set(map(task.key_of, tuning))
        aside = itertools.chain(division.aside, tuning, *scored.values())
        more = leaks.without_scored(
            task, task.extra_training_examples(), aside, trained - tuned, history
        )
        trained.update(tuned, map(task.key_of, more))
        training += more
    tuning = own_dev if tunes_on_dev else task.prepare_examples(tuning, False)
    training = task.prepare_examples(training, True)
    sample = reading.sample(training, settings.max_train_examples)
    if history.run:
        unsampled = set(history.unsampled_texts)
    elif len(sample) < len(training):
        seen = history.trained_texts.union(map(task.key_of, sample))
        unsampled = trained.intersection(map(task.key_of, training)) - seen
    trained -= unsampled

    if history.run.get("job") and not trained and not division.held_out:
        for name in scored:
            log.info("This model does not list its texts, so none of %s is known to be new.", name)
    return Splits(
        repeats={name: leaks.repeats(task, name, x, trained) for name, x in scored.items()},
        scored=prepared,
        tuning=tuning,
        training=sample,
        with_labels=whole,
        held_out=division.held_out,
        tuning_share=tuning_share,
        tuning_is_capped=is_capped,
        # A run from release 0.2 or earlier must not start saving its texts. Its next command would
        # then skip released.py, and hold out different examples.
        trained_texts=set() if history.lists_no_texts else trained,
        unsampled_texts=unsampled,
        has_unlisted_texts=history.has_unlisted_texts,
    )


def _in_folds(
    task: Task, settings: FinetuningSettings, history: History, whole: list[Any], count: int
) -> Splits:
    examples = whole or reading.read(task, settings, "train", settings.train_file)
    examples = reading.sample(examples, settings.max_train_examples)
    dev = task.prepare_examples(examples, False)
    is_tuned = settings.do_train and settings.recipe == "chosen" and task.is_tunable
    return Splits(
        training=task.prepare_examples(examples, True) if whole else [],
        tuning=dev if is_tuned else [],
        scored={"dev": dev},
        repeats={"dev": [False] * len(dev)},
        with_labels=whole,
        held_out=None,
        tuning_share=0.0,
        tuning_is_capped=True,
        trained_texts={*history.trained_texts, *map(task.key_of, examples)},
        unsampled_texts=set(),
        has_unlisted_texts=history.has_unlisted_texts,
        folds=folding.deal(task, examples, count, history),
    )


def _read_scored(
    task: Task, settings: FinetuningSettings, history: History, whole: list[Any]
) -> tuple[Division, dict[str, list[Any]]]:
    """The training file with any dev set taken out of it, and the examples to score, by split."""
    is_optional = settings.do_train and not settings.asks_for_dev
    if is_optional and settings.offers_dev:
        paths = {"dev": settings.eval_file}
    else:
        paths = reading.scored_paths(task, settings)
    wants_dev = "dev" in paths or (is_optional and task.always_holds_out_dev)
    dev_file = paths.get("dev", settings.eval_file)
    lacks_dev = wants_dev and reading.is_missing(task, settings, "dev", dev_file)
    share = _dev_share(task, settings, history, len(whole), lacks_dev)

    division, scored = Division(whole, []), {}
    try:
        if share:
            setting_aside.require_unseen(settings, history)
            examples = whole or reading.read(task, settings, "train", settings.train_file)
            setting_aside.require_enough_unseen(task, settings, examples, history)
            division = setting_aside.dev_set(task, examples, share, history)
        for name, path in paths.items():
            is_set_aside = name == "dev" and lacks_dev and division.aside
            found = division.aside if is_set_aside else reading.read(task, settings, name, path)
            scored[name] = reading.sample(found, settings.max_eval_examples)
    except MissingSplit as cause:
        if history.run.keys() & {"held_out", "folds"} and not share:
            raise MissingSplit(f"{cause} `train_file` finds the model's own again.") from None
        if not is_optional:
            raise
        log.info("The model is not scored. %s", cause if share else "There is no dev set.")
    return division, scored


def _dev_share(
    task: Task, settings: FinetuningSettings, history: History, count: int, lacks_dev: bool
) -> float:
    """The share of the training file to hold out as a dev set.

    `count` is the number of training examples that were read, which is 0 without `do_train`.
    """
    if history.run:
        has_file = count or (
            lacks_dev and not reading.is_missing(task, settings, "train", settings.train_file)
        )
        return setting_aside.earlier_share(settings, history) if has_file else 0
    is_too_small = count < setting_aside.FEWEST_TO_DIVIDE and not settings.asks_for_dev
    return settings.eval_fraction if settings.do_train and lacks_dev and not is_too_small else 0
