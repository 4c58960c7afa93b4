"""What fine-tuning, the API and the exports need of a task."""

import abc
import collections
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pydantic

from pert_lib.data import holdout
from pert_lib.messages import UserError, log
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.text.vocabulary import Vocabulary

Blocks = Iterable[tuple[Sequence[Any], Sequence[Any]]]  # Some examples, and their predictions.
Output = Callable[[str], Callable[[str | bytes], None]]  # From a file's name to what adds to it.


class TaskState(pydantic.BaseModel, frozen=True):
    """What a model was trained with, beyond its `Setup`. Each field is a key of `pert_run.json`."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Takes the keys that are its own. None counts as not given."""
        try:
            return cls.model_validate({key: x for key, x in values.items() if x is not None})
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            entry = ".".join(map(str, fault["loc"]))
            raise UserError(
                f"The model's {entry} is not as PERT wrote it. {fault['msg']}."
            ) from None

    def saved(self) -> dict[str, Any]:
        return {key: x for key, x in self.model_dump().items() if x}


class TrainingDefaults(NamedTuple):
    """What a model of BERT-Tiny's size needs to learn a task. A larger one needs less."""

    fewest_steps: int = 300
    rate: float = 1  # Times that for classes.
    epochs: float = 3
    wide_rate: float = 1  # What `rate` tends to as a model gets wider.


# Where nearly every target is "no", a small model needs more to learn anything else.
FOR_SPARSE_TARGETS = TrainingDefaults(1000, 2.5)


class Task(abc.ABC):
    """Examples flow one way: `read`, `encode`, the head, `decode`, then `score` or `write`."""

    job: str  # Saved with the model.
    head: str  # Its name in `heads.py`.
    state = TaskState()
    best_metric = "f1"
    training_defaults = FOR_SPARSE_TARGETS
    baseline_rule: str  # What `baseline` does, in words.
    is_tunable = False  # It has thresholds to choose, as far as its training file shows.
    fixed_labels: Sequence[str] = ()
    extra_splits: Sequence[str] = ()  # Scored along with dev, where the folder has them.
    reads_files = True  # So a missing dev file can be made up for from the training file.
    scores_predictions = False  # `write` does, for a file that has its answers.
    always_sets_aside = False  # For a later evaluation, even where this run asks for none.
    block_size = 2048  # Examples to predict at a time. The rest wait on disk, so they must pickle.

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        """Takes up what was saved with a model that is used or resumed. What was given wins."""
        self.state = self.state.of({**run, **self.state.model_dump(exclude_unset=True)})

    def choose_defaults(self) -> None:
        """Under `recipe=chosen`, before any file is read."""
        return

    def preferred_files(self, split: str) -> Sequence[str]:
        return ()

    @abc.abstractmethod
    def read(self, split: Split) -> Iterable[Any]:
        """A file to predict is not held in memory: its examples come one at a time."""

    @abc.abstractmethod
    def texts_of(self, example: Any) -> tuple[str | None, ...]:
        """Examples that have these in common are on one side of a split."""

    def key_of(self, example: Any) -> int:
        return holdout.key(*self.texts_of(example))

    def strata(self, examples: Sequence[Any]) -> Sequence[Hashable]:
        """A group for each example. A dev set takes the same share of each group."""
        return [None] * len(examples)

    def more_to_train_on(self) -> list[Any]:
        """Examples from beside the training file, none of which is set aside."""
        return []

    def made_from(self, examples: list[Any], training: bool) -> list[Any]:
        """What `encode` is given, where examples are made from those that were read and split."""
        return examples

    def labels_in(self, examples: Sequence[Any]) -> Sequence[str]:
        return self.fixed_labels

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        """Whether training on `data_labels` may go on from a head with `head_labels`."""
        return sorted(head_labels) == sorted(data_labels)

    def sizes(self, examples: Sequence[Any], vocabulary: Vocabulary) -> Sequence[int]:
        """Their tokens, if the length of a row should follow from them."""
        return ()

    @abc.abstractmethod
    def encode(self, examples: Sequence[Any], setup: Setup, training: bool = False) -> Features: ...

    def log_too_long(self, count: int, examples: int, setup: Setup) -> None:
        """Says once for a file what `encode` counted in `Features.too_long`, if it is not 0."""
        log.info("%d of %d examples are cut to %d tokens.", count, examples, setup.max_seq_length)

    @abc.abstractmethod
    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[Any]:
        """One prediction per example."""

    @abc.abstractmethod
    def baseline(self, features: Features) -> list[Any]:
        """The predictions of a rule that reads no text."""

    @property
    def headline_metric(self) -> str:
        """The score that best shows whether a model is of use on this data."""
        return self.best_metric

    def tune(self, features: Features, logits: Sequence[np.ndarray]) -> None:
        """Puts in its state the thresholds that score best on these examples."""
        raise NotImplementedError

    @abc.abstractmethod
    def score(
        self, examples: Sequence[Any], predictions: Sequence[Any], setup: Setup
    ) -> dict[str, float]: ...

    def reports(
        self, examples: Sequence[Any], predictions: Sequence[Any], setup: Setup
    ) -> Mapping[str, str]:
        """The contents of files that explain the final scores, by name."""
        return {}

    @abc.abstractmethod
    def write(self, blocks: Blocks, setup: Setup, output: Output) -> dict[str, float] | None:
        """Writes the prediction files. It may return scores, if the file came with its answers."""


def rarest(rows: Sequence[Sequence[str]]) -> list[str]:
    """Each row's rarest label, which is the one that a sample would miss."""
    counts = collections.Counter(label for row in rows for label in row)
    return [min(row, key=counts.__getitem__, default="") for row in rows]
