"""What fine-tuning, the API and the exports need of a task."""

import abc
import collections
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pydantic

from pert_lib.data import holdout
from pert_lib.messages import UserError, counted, log
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.text.vocabulary import Vocabulary

# Each block is some examples and their predictions.
Blocks = Iterable[tuple[Sequence[Any], Sequence[Any]]]
# Takes the name of an output file, and returns a function that appends to that file.
Output = Callable[[str], Callable[[str | bytes], None]]


class TaskState(pydantic.BaseModel, frozen=True):
    """What a model was trained with, beyond its `Setup`. Each field is a key of `pert_run.json`."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Builds the state from the keys of `values` that are its fields, ignoring None values."""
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
    rate: float = 1  # A multiple of the learning rate for single-label classification.
    epochs: float = 3
    wide_rate: float = 1  # The value that `rate` approaches as the model gets wider.


# Where nearly every target is negative, such as the tag O, a small model needs more steps and a
# higher learning rate to predict anything else.
FOR_SPARSE_TARGETS = TrainingDefaults(1000, 2.5)


class Task(abc.ABC):
    """Examples flow one way: `read`, `encode`, the head, `decode`, then `score` or `write`."""

    job: str  # Saved with the model.
    head: str  # The name of the task's head in `heads.py`.
    state = TaskState()
    best_metric = "f1"
    training_defaults = FOR_SPARSE_TARGETS
    baseline_rule: str  # What `baseline` does, in words.
    is_tunable = False  # Whether the training file shows that `tune` has thresholds to choose.
    # Whether the run that is resumed has its final thresholds. Only further training changes them.
    is_tuned = False
    fixed_labels: Sequence[str] = ()
    extra_splits: Sequence[str] = ()  # Scored along with dev, where the folder has them.
    # Whether the task reads its splits from files. If so, a missing dev file can be replaced by
    # examples held out from the training file.
    reads_files = True
    scores_predictions = False  # Whether `write` also scores a file that has gold answers.
    # Whether to hold out a dev set for a later evaluation, even if this run does not evaluate.
    always_holds_out_dev = False
    # How many examples are predicted at a time. The rest wait on disk, so they must be picklable.
    block_size = 2048

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        """Restores the state saved with a loaded or resumed model. Explicit settings win."""
        self.state = self.state.of({**run, **self.state.model_dump(exclude_unset=True)})

    def choose_defaults(self) -> None:
        """Sets the task's defaults for `recipe=chosen`. It is called before any file is read."""
        return

    def preferred_files(self, split: str) -> Sequence[str]:
        return ()

    @abc.abstractmethod
    def read(self, split: Split) -> Iterable[Any]:
        """Reads a split. The examples of a file to predict are streamed, not held in memory."""

    @abc.abstractmethod
    def texts_of(self, example: Any) -> tuple[str | None, ...]:
        """Returns the example's texts. Examples with equal texts go into the same split."""

    def key_of(self, example: Any) -> int:
        return holdout.key(*self.texts_of(example))

    def strata(self, examples: Sequence[Any]) -> Sequence[Hashable]:
        """A group for each example. A dev set takes the same share of each group."""
        return [None] * len(examples)

    def extra_training_examples(self) -> list[Any]:
        """Returns training examples from outside the training file. They are never held out."""
        return []

    def prepare_examples(self, examples: list[Any], training: bool) -> list[Any]:
        """Returns the examples for `encode`, made from those that were read and split.

        For example, the word order task corrupts clean sentences here.
        """
        return examples

    def labels_in(self, examples: Sequence[Any]) -> Sequence[str]:
        return self.fixed_labels

    def can_reuse_head(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        """Whether training on `data_labels` may go on from a head with `head_labels`."""
        return sorted(head_labels) == sorted(data_labels)

    def sizes(self, examples: Sequence[Any], vocabulary: Vocabulary) -> Sequence[int]:
        """Returns token counts to choose `max_seq_length` from, or () to leave it as it is."""
        return ()

    @abc.abstractmethod
    def encode(self, examples: Sequence[Any], setup: Setup, training: bool = False) -> Features: ...

    def log_too_long(self, count: int, examples: int, setup: Setup) -> None:
        """Logs a file's total of `Features.too_long`. It is called once, if the total is not 0."""
        log.info(
            "Cutting %s of %s to %s.",
            f"{count:,}",
            counted(examples, "example(s)"),
            self.kept_of_long_text(setup),
        )

    def kept_of_long_text(self, setup: Setup) -> str:
        """For a message, the part of a cut text that the model reads, as in "128 tokens"."""
        return f"{setup.max_seq_length} tokens"

    @abc.abstractmethod
    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[Any]:
        """One prediction per example."""

    @abc.abstractmethod
    def baseline(self, features: Features) -> list[Any]:
        """Returns the predictions of a trivial rule that ignores the text."""

    @property
    def headline_metric(self) -> str:
        """The score that best shows whether a model is of use on this data."""
        return self.best_metric

    def can_tune_on(self, dev: Sequence[Any]) -> bool:
        """Whether `tune` should use this dev file, in place of rows from the training file."""
        return False

    def tune(self, features: Features, logits: Sequence[np.ndarray]) -> str:
        """Stores in `state` the thresholds that score best here, and returns them as a setting."""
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
    """Returns each row's rarest label, to stratify by: a random sample might miss that label."""
    counts = collections.Counter(label for row in rows for label in row)
    return [min(row, key=counts.__getitem__, default="") for row in rows]
