"""Reads the labelled examples of a fine-tuning job: those to train on, and those to score."""

import hashlib
import itertools
import random
from collections.abc import Sequence
from typing import Any

from pert_lib import fields, files
from pert_lib.checkpoints.manifest import TEXTS_FILE, HeldOut, Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.data import holdout
from pert_lib.jobs.finetuning import released_splits
from pert_lib.messages import UserError, log
from pert_lib.settings import FinetuningSettings
from pert_lib.tasks.split import MissingSplit, Split, optional_split
from pert_lib.tasks.task import Task

_FEWEST_TO_DIVIDE, _MOST_FOR_TUNING = 100, 2000


class Splits:
    """A `source` that `is_continued` is used or resumed, and keeps the dev set that it had."""

    def __init__(
        self,
        task: Task,
        settings: FinetuningSettings,
        source: Source | None = None,
        is_continued: bool = False,
    ) -> None:
        self._task, self._settings, self._source = task, settings, source
        self._run = source.run if source and is_continued else Manifest()
        self._is_released = bool(self._run) and "trained_texts" not in self._run
        is_alike = source and source.run.get("job") == task.job
        self.trained_texts = source.trained_texts() if source and is_alike else set()
        self.held_out: HeldOut | None = None
        self.scored: dict[str, list[Any]] = {}  # The first is watched during training.
        whole = self._read("train", settings.train_file) if settings.do_train else []
        training, held = self._read_scored(whole)
        self.tuning_share = self._run.get("tuning_share", 0.0)
        is_tuned = settings.recipe == "chosen" and task.is_tunable and not self._run
        if is_tuned and len(training) >= _FEWEST_TO_DIVIDE:
            self.tuning_share = min(0.1, _MOST_FOR_TUNING / len(training))
        self.tuning: list[Any] = []
        if self.tuning_share and settings.do_train:
            training, self.tuning = _parted(training, self._marks(training, self.tuning_share))
            log.info("Set aside %s more, to choose thresholds on.", f"{len(self.tuning):,}")
        if settings.do_train:
            self.trained_texts.update(map(task.key_of, training))
            more = self._unscored(task.more_to_train_on(), held)
            self.trained_texts.update(map(task.key_of, [*more, *self.tuning]))
            training += more
        self.repeats = {name: self._repeats(name, found) for name, found in self.scored.items()}
        self.scored = {name: task.made_from(found, False) for name, found in self.scored.items()}
        self.tuning = task.made_from(self.tuning, False)
        self.training = _sample(task.made_from(training, True), settings.max_train_examples)
        # A label that is set aside, or missed by a sample, is still one of the file's.
        self.with_labels = whole
        if self._is_released:  # Its next command must find the same split.
            self.trained_texts = set()

    def _read_scored(self, whole: list[Any]) -> tuple[list[Any], list[Any]]:
        """Returns the training file's examples to train on, and those that are set aside."""
        settings, training, held = self._settings, list(whole), list[Any]()
        is_unasked = settings.do_train and not settings.asks_for_dev
        is_offered = is_unasked and settings.offers_dev
        paths = {"dev": settings.eval_file} if is_offered else self._scored_paths()
        dev_file = paths.get("dev", settings.eval_file)
        is_reserved = is_unasked and self._task.always_sets_aside
        lacks_dev = ("dev" in paths or is_reserved) and self._is_missing("dev", dev_file)
        if self._run:
            can_divide = whole or (lacks_dev and not self._is_missing("train", settings.train_file))
            share = self._earlier_share() if can_divide else 0
        else:
            is_small = is_unasked and len(whole) < _FEWEST_TO_DIVIDE
            share = settings.eval_fraction * (settings.do_train and lacks_dev and not is_small)
        try:
            if share:
                examples = whole or self._read("train", settings.train_file)
                training, held = self._divide(examples, share)
            for name, path in paths.items():
                found = held if name == "dev" and lacks_dev and held else self._read(name, path)
                self.scored[name] = _sample(found, settings.max_eval_examples)
        except MissingSplit as cause:
            if "held_out" in self._run and not share:
                raise MissingSplit(f"{cause} `train_file` finds the model's own again.") from None
            if not is_unasked:
                raise
            log.info("The model is not scored. %s", cause if share else "There is no dev set.")
        return training if whole else [], held

    def _read(self, name: str, path: str | None) -> list[Any]:
        split = Split(name, path, self._settings.data_dir, labelled=True)
        split.require_examples(len(examples := list(self._task.read(split))))
        log.info("Read %s %s examples.", f"{len(examples):,}", name)
        return examples

    def _locate(self, name: str, path: str | None) -> str:
        split = Split(name, path, self._settings.data_dir, labelled=True)
        return split.locate(self._task.preferred_files(name))

    def _is_missing(self, name: str, path: str | None) -> bool:
        try:
            return self._task.reads_files and not self._locate(name, path)
        except MissingSplit:
            return True

    def _scored_paths(self) -> dict[str, str | None]:
        settings = self._settings
        usual = {"dev": settings.eval_file, "test": settings.predict_file}
        paths: dict[str, str | None] = {}
        for item in fields.comma_list(settings.eval_splits):
            name, _, path = item.partition("=")
            paths[name] = path or usual.get(name)
        if not paths and settings.asks_for_dev:
            paths["dev"] = settings.eval_file
            for name in () if settings.eval_file else self._task.extra_splits:
                with optional_split():
                    paths[name] = self._locate(name, None)
        path = settings.predict_file or ""
        if settings.do_predict and path in paths.values() and files.is_stream(path):
            raise UserError(
                f"{path} is a pipe, but is to be scored and predicted. Save it to a file."
            )
        return paths

    def _earlier_share(self) -> float:
        share = self._run["held_out"]["share"] if "held_out" in self._run else 0
        if self._source and self._is_released and not share:
            share = released_splits.unrecorded_share(self._source)
        if (
            share
            and self._settings.is_given("eval_fraction")
            and self._settings.eval_fraction != share
        ):
            raise UserError(
                f"This model was trained with `eval_fraction={share}`, so another share would hold "
                "texts that it has seen. Leave it out, or give `eval_file`."
            )
        return share

    def _marks(self, examples: Sequence[Any], share: float) -> list[bool]:
        keys = list(map(self._task.key_of, examples))
        return holdout.marks(keys, self._task.strata(examples), share)

    def _divide(self, examples: list[Any], share: float) -> tuple[list[Any], list[Any]]:
        task = self._task
        texts = (x if len(x) > 1 else x[0] for x in map(task.texts_of, examples))
        rows = list(zip(task.strata(examples), texts, strict=True))
        held_out = HeldOut(share=share, rows=hashlib.sha256(repr(rows).encode()).hexdigest()[:16])
        if self._run.get("held_out", held_out) != held_out:
            raise UserError(
                "The training file is not the one that this model was trained on. A new run needs "
                "a new `output_dir`. To score this one, pass that file, in which its dev set is "
                "found again or, without `do_train`, an `eval_file`."
            )
        if self._is_released:
            marks = released_splits.marks(task.job, examples, rows, share)
        elif self._run and not self.trained_texts:
            raise UserError(f"The model has lost its {TEXTS_FILE}. Copy it, or give `eval_file`.")
        else:
            marks = self._unseen_marks(examples, share)
        if not any(marks):
            raise MissingSplit(
                "The model was trained on every text, so none can be set aside. Pass `eval_file`."
                if self.trained_texts
                else "No label has two texts that differ, so none can be set aside. Check that "
                "the labels are in the right column, or pass `eval_file`."
            )
        log.info(
            "Set aside %s of the %s training examples as a dev set.",
            f"{sum(marks):,}", f"{len(marks):,}",
        )  # fmt: skip
        self.held_out = held_out
        return _parted(examples, marks)

    def _unseen_marks(self, examples: list[Any], share: float) -> list[bool]:
        """None is one that the model was trained on, in this run or before it."""
        is_unseen = [self._task.key_of(x) not in self.trained_texts for x in examples]
        if self._run or not any(is_unseen):
            return is_unseen
        marks = self._marks(examples, share)
        if all(itertools.compress(is_unseen, marks)):
            return marks
        unseen = list(itertools.compress(examples, is_unseen))
        among = iter(self._marks(unseen, min(share * len(examples) / len(unseen), 1)))
        return [x and next(among) for x in is_unseen]

    def _unscored(self, more: list[Any], held: list[Any]) -> list[Any]:
        if self._is_released or not more:
            return more
        key_of = self._task.key_of
        kept_keys = self.trained_texts - set(map(key_of, self.tuning))
        if self._run:
            return [x for x in more if key_of(x) in kept_keys]
        scored = set(map(key_of, itertools.chain(held, self.tuning, *self.scored.values())))
        scored -= kept_keys  # They are trained on anyway, and a resumed run would keep them.
        if dropped := len(more) - len(kept := [x for x in more if key_of(x) not in scored]):
            log.info(
                "%s further sentences are not trained on, since they are scored.", f"{dropped:,}"
            )
        return kept

    def _repeats(self, name: str, examples: list[Any]) -> list[bool]:
        marks = [self._task.key_of(x) in self.trained_texts for x in examples]
        if self._run.get("job") and not self.trained_texts and not self.held_out:
            log.info("This model does not list its texts, so none of %s is known to be new.", name)
        if any(marks):
            log.warning(
                "%s of the %s %s examples have a text that the model is trained on.",
                f"{sum(marks):,}", f"{len(marks):,}", name,
            )  # fmt: skip
        return marks


def _parted(examples: Sequence[Any], marks: Sequence[bool]) -> tuple[list[Any], list[Any]]:
    pairs = list(zip(examples, marks, strict=True))
    return [x for x, is_held in pairs if not is_held], [x for x, is_held in pairs if is_held]


def _sample(examples: list[Any], limit: int | None) -> list[Any]:
    if not limit or limit >= len(examples):
        return examples
    log.info("Using a sample of %s.", f"{limit:,}")
    return [examples[i] for i in sorted(random.Random(0).sample(range(len(examples)), limit))]
