"""What the fine-tuning driver needs of a task."""

import abc
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib import files
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.messages import UserError, listing, log
from pert_lib.tasks import long_texts
from pert_lib.text.vocabulary import Vocabulary

NO_TARGET = -1
_SPLIT_WORDS = {
    "dev": ("dev", "valid", "validation", "val", "eval", "testa"),
    "test": ("test", "testb"),
}
# Ours are among them, for a `data_dir` that is also the `output_dir`.
_NO_SPLIT = re.compile(
    r"[.~]|cached_|eval_(results|history|classes|confusion|confidence|errors)\.|test_predictions\."
)
# Opens a file of the `output_dir` by name, and yields what adds a piece to it.
Deliver = Callable[[str], contextlib.AbstractContextManager[Callable[[str | bytes], None]]]


class MissingSplit(UserError):
    """No file was named for a split, and none is found."""


@dataclasses.dataclass(frozen=True)
class Setup:
    """What turns a task's examples into a model's inputs."""

    vocabulary: Vocabulary
    max_seq_length: int
    labels: Sequence[str] = ()


@dataclasses.dataclass
class Features:
    """Unpadded inputs. A long example may give several."""

    setup: Setup
    ids: list[np.ndarray] = dataclasses.field(default_factory=list)
    first_lengths: list[int] = dataclasses.field(default_factory=list)  # Of `[CLS] A [SEP]`.
    targets: list[Any] = dataclasses.field(default_factory=list)
    notes: list[Any] = dataclasses.field(default_factory=list)  # Whatever `decode` needs.
    too_long: int = 0  # How many examples to tell `Task.log_too_long` of.
    # How much each target counts in the loss, in its shape. If empty, all count alike.
    weights: list[Any] = dataclasses.field(default_factory=list)
    # Whether a target has a value for each token. If it is not said, an array does.
    per_token: bool | None = None

    @property
    def has_token_targets(self) -> bool:
        return isinstance(self.targets[0], np.ndarray) if self.per_token is None else self.per_token

    def joined(self, values: Sequence[Any]) -> np.ndarray:
        """`targets` or `weights` as one array, by token or by feature, of int32 or float32."""
        array = np.concatenate(values) if self.has_token_targets else np.array(values)
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)

    def add(self, a: np.ndarray, b: np.ndarray | None, target: Any, note: Any = None) -> None:
        cls, sep = ([self.setup.vocabulary.id_of(token)] for token in ("[CLS]", "[SEP]"))
        parts = (cls, a, sep) if b is None else (cls, a, sep, b, sep)
        self.ids.append(np.concatenate(parts, dtype=np.int32))
        self.first_lengths.append(len(a) + 2)
        self.targets.append(target)
        self.notes.append(note)

    def extend(self, other: "Features", first: int = 0) -> None:
        """Adds those of `other`, from its `first`."""
        self.per_token = other.per_token
        for name in ("ids", "first_lengths", "targets", "notes", "weights"):
            getattr(self, name).extend(getattr(other, name)[first:])

    def add_texts(
        self, pairs: Sequence[tuple[str, str | None]], targets: Iterable[Any], way: str = "head"
    ) -> int:
        """Adds texts or pairs, each noted by its place among `pairs`. Returns how many were cut.

        `way` is a value of `long_texts`. The default cuts as BERT does.
        """
        tokenizer, length = self.setup.vocabulary.tokenizer, self.setup.max_seq_length
        rows = tokenizer.encode_batch([text or "" for pair in pairs for text in pair]).rows()
        cut = 0
        for index, (a, b, target) in enumerate(zip(rows[::2], rows[1::2], targets, strict=True)):
            pieces, is_cut = long_texts.pieces(a, b, length, way)
            for first, second in pieces:
                self.add(first, second if len(second) else None, target, index)
            cut += is_cut
        return cut


@dataclasses.dataclass(frozen=True)
class Split:
    """A request for examples: a file, or a split's name in a folder."""

    name: str
    path: str | None
    data_dir: str | None
    labelled: bool

    def refusal_as_empty(self) -> UserError:
        return UserError(f"{self.path or self.data_dir} has no {self.name} examples.")


class Task(abc.ABC):
    job: str  # Saved with the model.
    head: str  # Its name in `models/heads.py`.
    best_metric = "f1"
    default_length = 128
    fixed_labels: Sequence[str] = ()
    extra_splits: Sequence[str] = ()  # Scored along with dev, where the folder has them.
    held_out_share = 0.0  # Of the training file, where a dev set is needed and there is none.
    # With a size, prediction takes its examples from `stream`, and gives the other methods so many
    # at a time. Examples and notes must then pickle, and any scores must be means over examples.
    block_size: int | None = None

    def continue_from(self, head: str, run: Manifest) -> None:
        """Takes up what was saved with a model that is used or resumed, before anything is read."""
        return None

    def preferred_files(self, split: str) -> Sequence[str]:
        return ()

    def locate(self, split: Split) -> str:
        if split.path:
            files.require_file(split.path)
            return split.path
        if not split.data_dir:
            flag = {"train": "train_file", "dev": "eval_file"}.get(split.name, "predict_file")
            need = (
                "`data_dir`"
                if split.labelled and flag == "predict_file"
                else f"`{flag}` or `data_dir`"
            )
            raise MissingSplit(f"The {split.name} split needs {need}.")
        return find_split(split.data_dir, split.name, self.preferred_files(split.name))

    @abc.abstractmethod
    def read(self, split: Split) -> list[Any]: ...

    def stream(self, split: Split) -> Iterable[Any]:
        """What `read` gives, one example at a time where the task can."""
        return self.read(split)

    def for_whole_file(self, examples: Callable[[], Iterable[Any]]) -> "Task":
        """The task for each block of a file, with any choice that depends on all of it made."""
        return self

    def read_nonempty(self, split: Split) -> list[Any]:
        if not (examples := self.read(split)):
            raise split.refusal_as_empty()
        return examples

    def strata(self, examples: Sequence[Any]) -> Sequence[tuple[Hashable, Hashable]]:
        """For a `held_out_share`: each example's stratum, and what its copies have in common."""
        raise NotImplementedError

    def labels_in(self, examples: Sequence[Any]) -> Sequence[str]:
        return self.fixed_labels

    def can_keep(self, head_labels: Sequence[str], data_labels: Sequence[str]) -> bool:
        """Whether training on `data_labels` may go on from a head with `head_labels`."""
        return set(data_labels) <= set(head_labels)

    @abc.abstractmethod
    def encode(self, examples: Sequence[Any], setup: Setup, training: bool = False) -> Features: ...

    def epoch_size(self, examples: Sequence[Any], features: Features) -> int:
        """As in BERT, an epoch counts examples, however many windows they make."""
        return len(examples)

    def with_targets(self, examples: Sequence[Any], features: Features) -> Features:
        """The `features` of examples to score, if they hold the right answers, or else such."""
        return features

    def log_too_long(self, count: int, examples: int, setup: Setup) -> None:
        """Says once for a file what `encode` counted in `Features.too_long`."""
        if count:
            log.info(
                "%d of %d examples are cut to %d tokens.", count, examples, setup.max_seq_length
            )

    @abc.abstractmethod
    def decode(
        self, examples: Sequence[Any], features: Features, logits: Sequence[np.ndarray]
    ) -> list[Any]:
        """One prediction per example."""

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
    def outputs(
        self, examples: Sequence[Any], predictions: Sequence[Any], setup: Setup
    ) -> Mapping[str, str]:
        """The contents of the prediction files, by name."""

    def as_part(self, name: str, content: str, is_first: bool, is_last: bool) -> str:
        """What a block adds to the file `name`, given the `content` of its `outputs`."""
        return content

    @contextlib.contextmanager
    def joining(self, setup: Setup, deliver: Deliver) -> Iterator[Callable[[Any, Any], None]]:
        """Yields what writes a block's examples, as the user gave them, with their predictions."""
        yield lambda examples, predictions: None

    def settings(self) -> Mapping[str, Any]:
        """What to save with the model, so that the Python API predicts as the script did."""
        return {}

    def scores_predictions(self, examples: Sequence[Any]) -> bool:
        """Whether `do_predict` should also score these examples."""
        return False


def find_split(folder: str, split: str, preferred: Sequence[str] = ()) -> str:
    """The one file in `folder` that is named after `split`, like dev.tsv or eng.testa."""
    if not files.is_folder(folder):
        raise UserError(f"`data_dir`: {folder} is not a folder.")
    for name in preferred:
        if files.is_file(files.join(folder, name)):
            return files.join(folder, name)
    names = [
        name
        for name in files.names_in(folder)
        if not _NO_SPLIT.match(name) and files.is_file(files.join(folder, name))
    ]
    for pattern, word in itertools.product(
        (r"^{}\.[a-z]+(\.(gz|bz2|xz|zstd?))?$", r"(^|[\W_]){}($|[\W_])"),
        _SPLIT_WORDS.get(split, (split,)),
    ):
        found = [name for name in names if re.search(pattern.format(re.escape(word)), name, re.I)]
        if len(found) > 1:
            raise UserError(
                f"{folder} has several {split} files: {listing(found)}. Name the one that is meant."
            )
        if found:
            return files.join(folder, found[0])
    held = listing(files.names_in(folder)) or "nothing"
    raise MissingSplit(f"{folder} has no {split} file. It holds: {held}.")


@contextlib.contextmanager
def optional_split() -> Iterator[None]:
    """Passes over a split that is not there, but not over storage that does not answer."""
    try:
        yield
    except files.StorageError:
        raise
    except UserError:
        pass


def windows(length: int, capacity: int, stride: int) -> tuple[range, np.ndarray]:
    """Where sliding windows over `length` tokens begin, and the best one for each token.

    As in BERT, that is the window with the most context on the token's shorter side.
    """
    stride = min(stride, capacity)
    starts = range(0, max(length - capacity, 0) + stride, stride)
    owners, best = np.zeros(length, np.int64), np.full(length, -1.0)
    for index, start in enumerate(starts if len(starts) > 1 else ()):
        size = min(capacity, length - start)
        context = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.01 * size
        better = start + np.flatnonzero(context > best[start : start + size])
        owners[better], best[better] = index, context[better - start]
    return starts, owners
