"""Reads the labelled examples of a fine-tuning job: those to train on, and those to score."""

import collections
import hashlib
import random
from collections.abc import Hashable, Sequence
from typing import Any

from pert_lib import fields, files
from pert_lib.checkpoints.manifest import HeldOut, Manifest
from pert_lib.messages import UserError, log
from pert_lib.settings import FinetuningSettings
from pert_lib.tasks.split import MissingSplit, Split, optional_split
from pert_lib.tasks.task import Task

_FEWEST_TO_DIVIDE, _MOST_FOR_TUNING = 100, 2000


class Splits:
    """`continued` is the run of a model that is used or resumed. Its dev set stays the same."""

    def __init__(self, task: Task, settings: FinetuningSettings, continued: Manifest) -> None:
        self._task, self._settings, earlier = task, settings, continued.get("held_out")
        self.held_out: HeldOut | None = None
        training = self._read("train", settings.train_file) if settings.do_train else []
        # A dev set that the user did not ask for is used only where there can be one.
        is_offered = settings.do_train and settings.recipe == "chosen"
        is_offered = is_offered and not (settings.asks_for_dev or settings.is_given("do_eval"))
        paths = {"dev": settings.eval_file} if is_offered else self._scored_paths()
        lacks_dev = "dev" in paths and self._is_missing("dev", paths["dev"])
        if settings.do_train:
            is_wanted = lacks_dev and not continued and not (is_offered and _is_small(training))
            share = earlier["share"] if earlier else task.held_out_share * is_wanted
        else:  # Only rows that the model has not seen can stand in for a dev set.
            has_rows = earlier and lacks_dev and not self._is_missing("train", settings.train_file)
            share = earlier["share"] if earlier and has_rows else 0
        # A label that is set aside with all its rows is still one of the file's.
        self.with_labels, held = training, list[Any]()
        # The first is the one that is watched during training.
        self.scored: dict[str, list[Any]] = {}
        try:
            if share:
                whole = training or self._read("train", settings.train_file)
                training, held = self._divide(whole, share, earlier)
            for name, path in paths.items():
                found = held if name == "dev" and lacks_dev and share else self._read(name, path)
                self.scored[name] = _sample(found, settings.max_eval_examples)
        except MissingSplit:
            if not is_offered:
                raise
            log.info("There is no dev set, so the model is not scored.")
        self.tuning_share = continued.get("tuning_share", 0.0)
        if settings.recipe == "chosen" and task.is_tunable and not continued:
            self.tuning_share = _tuning_share(training)
        self.tuning: list[Any] = []
        if self.tuning_share and settings.do_train:
            training, self.tuning = _parted(
                training, stratified(task.strata(training), self.tuning_share)
            )
            log.info("Set aside %s more, to choose thresholds on.", f"{len(self.tuning):,}")
        self.training = _sample(training, settings.max_train_examples) if settings.do_train else []
        if settings.max_train_examples:
            self.with_labels = self.training and [*self.training, *self.tuning, *held]

    def _read(self, name: str, path: str | None) -> list[Any]:
        split = Split(name, path, self._settings.data_dir, labelled=True)
        split.require_examples(len(examples := list(self._task.read(split))))
        log.info("Read %s %s examples.", f"{len(examples):,}", name)
        return examples

    def _locate(self, name: str, path: str | None) -> str:
        split = Split(name, path, self._settings.data_dir, labelled=True)
        return split.locate(self._task.preferred_files(name))

    def _is_missing(self, name: str, path: str | None) -> bool:
        if not self._task.held_out_share:  # Other tasks may find their examples in other ways.
            return False
        try:
            self._locate(name, path)
        except MissingSplit:
            return True
        return False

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

    def _divide(
        self, examples: list[Any], share: float, earlier: HeldOut | None
    ) -> tuple[list[Any], list[Any]]:
        keys = self._task.strata(examples)
        held_out = HeldOut(share=share, rows=hashlib.sha256(repr(keys).encode()).hexdigest()[:16])
        if earlier and earlier != held_out:
            raise UserError(
                "The training file is not the one that this model was trained on, so its dev set "
                "cannot be found again. Pass that file or, without `do_train`, an `eval_file`. A "
                "new run needs a new `output_dir`."
            )
        marks = stratified(keys, share)
        if not any(marks):
            raise MissingSplit(
                "No label has two texts, so none can be set aside. Check that the labels are in "
                "the right column, or pass `eval_file`."
            )
        log.info(
            "Set aside %s of the %s training examples as a dev set, the same share of each label.",
            f"{sum(marks):,}", f"{len(marks):,}",
        )  # fmt: skip
        self.held_out = held_out
        return _parted(examples, marks)


def _parted(examples: Sequence[Any], marks: Sequence[bool]) -> tuple[list[Any], list[Any]]:
    pairs = list(zip(examples, marks, strict=True))
    return [x for x, is_held in pairs if not is_held], [x for x, is_held in pairs if is_held]


def _is_small(training: Sequence[Any]) -> bool:
    return len(training) < _FEWEST_TO_DIVIDE


def _tuning_share(training: Sequence[Any]) -> float:
    return 0 if _is_small(training) else min(0.1, _MOST_FOR_TUNING / len(training))


def stratified(keys: Sequence[tuple[Hashable, Hashable]], share: float) -> list[bool]:
    """Which examples to set aside, given the stratum and the text of each.

    Copies of a text stay together. A stratum of two or more texts is on both sides.
    """
    first_strata: dict[Hashable, Hashable] = {}
    for stratum, text in keys:
        first_strata.setdefault(text, stratum)
    texts = collections.defaultdict(list)
    for text, stratum in first_strata.items():
        texts[stratum].append(text)
    rng, held = random.Random(0), set[Hashable]()
    for group in texts.values():
        held.update(rng.sample(group, min(max(round(share * len(group)), 1), len(group) - 1)))
    return [text in held for _, text in keys]


def _sample(examples: list[Any], limit: int | None) -> list[Any]:
    if not limit or limit >= len(examples):
        return examples
    log.info("Using a sample of %s.", f"{limit:,}")
    return [examples[i] for i in sorted(random.Random(0).sample(range(len(examples)), limit))]
