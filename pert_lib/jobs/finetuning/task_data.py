"""Encodes all of a fine-tuning job's data first, so that a bad test file cannot waste a run."""

import dataclasses
import hashlib
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from pert_config import BertConfig
from pert_lib.jobs.finetuning import predictions
from pert_lib.jobs.finetuning.splits import Splits
from pert_lib.jobs.finetuning.splits.folding import Folds
from pert_lib.messages import UserError
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.task import Task
from pert_lib.text.vocabulary import check_unknown_rate


@dataclasses.dataclass(frozen=True)
class EncodedData:
    training: Features
    tuning: Features
    scored: dict[str, Features]
    to_predict: predictions.Encoded | None
    repeats: dict[str, list[bool]]  # For each scored example, whether its text was trained on.
    training_texts: Set[int]  # The key of each text in a training file, sampled or not.
    folds: Folds | None  # With these, the dev set is the training file.

    @property
    def watched(self) -> Features | None:
        """The split that is evaluated during training: the first of `scored`."""
        return None if self.folds else next(iter(self.scored.values()), None)


def encode(
    task: Task, settings: FinetuningSettings, splits: Splits, setup: Setup, config: BertConfig
) -> EncodedData:

    def check(features: Features) -> None:
        if config.type_vocab_size < 2 and features.first_segment_lengths() != features.sizes():
            raise UserError("Pairs of texts need a model with a type_vocab_size of at least 2.")

    def of(examples: Sequence[Any], training: bool = False) -> Features:
        check(features := task.encode(examples, setup, training))
        if features.too_long:
            task.log_too_long(features.too_long, len(examples), setup)
        return features

    test = Split("test", settings.predict_file, settings.data_dir, labelled=False)
    data = EncodedData(
        of(splits.training, training=True),
        of(splits.tuning),
        {name: of(examples) for name, examples in splits.scored.items()},
        predictions.encode(task, test, setup, check, splits.trained_texts)
        if settings.do_predict
        else None,
        splits.repeats,
        set() if splits.folds else splits.trained_texts | splits.unsampled_texts,
        splits.folds,
    )
    is_limited = settings.recipe == "chosen" or settings.is_given("max_unknown")
    if (features := data.training if settings.do_train else data.watched) and features.ids:
        ids, most = np.concatenate(features.ids), settings.max_unknown
        unknown = int(np.sum(ids == setup.vocabulary.special.unknown))
        check_unknown_rate(unknown, len(ids), most if is_limited and settings.do_train else 1)
    return data


def digest(features: Features) -> str:
    """A hash of the encoded data, by which a resumed run checks that its data is unchanged.

    Saved runs hold this hash, so a task must not change the order of its arrays.
    """
    found = hashlib.sha256(np.concatenate(features.ids).tobytes())
    for name in features.arrays:
        for block in features.blocks_of(name):
            found.update(block.tobytes())
    return found.hexdigest()[:16]
