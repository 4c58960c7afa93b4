"""Finds the file of a split, such as train or dev."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from pert_lib import files
from pert_lib.messages import UserError, listing

_SPLIT_WORDS = {
    "dev": ("dev", "valid", "validation", "val", "eval", "testa"),
    "test": ("test", "testb"),
}
# File names that are never a split: hidden files, caches, and PERT's own outputs, which appear when
# `data_dir` is also the `output_dir`.
_IGNORED_FILES = re.compile(
    r"[.~]|cached_|eval_(results|history|jackknife|classes|confusion|confidence|errors|summary)\."
    r"|test_predictions\.|training_results\."
)


class MissingSplit(UserError):
    """No file was named for a split, and none is found."""


@dataclasses.dataclass(frozen=True)
class Split:
    """A request for examples: a file, or a split's name in a folder."""

    name: str
    path: str | None
    data_dir: str | None
    labelled: bool

    def locate(self, preferred: Sequence[str] = ()) -> str:
        if self.path:
            if not is_one_split(self.path):
                files.require_file(self.path)
            return self.path
        if self.data_dir:
            return find_split(self.data_dir, self.name, preferred)
        flag = {"train": "train_file", "dev": "eval_file"}.get(self.name, "predict_file")
        alternative = "" if self.labelled and flag == "predict_file" else f"`{flag}` or "
        raise MissingSplit(f"The {self.name} split needs {alternative}`data_dir`.")

    def require_examples(self, count: int) -> None:
        if not count:
            raise UserError(f"{self.path or self.data_dir} has no {self.name} examples.")


def is_one_split(folder: str) -> bool:
    """Whether `folder` is a single split in brat's format, which has a .ann file for each text."""
    return any(name.endswith(".ann") for name in files.names_in(folder))


def files_of(path: str) -> list[str]:
    """The files that a split is read from. In brat's format, each .ann file has its .txt."""
    names = [files.join(path, x) for x in files.names_in(path) if x.endswith(".ann")] or [path]
    return names + [x.removesuffix(".ann") + ".txt" for x in names if x.endswith(".ann")]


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
        if not _IGNORED_FILES.match(name) and files.is_file(files.join(folder, name))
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
    """Suppresses user errors such as a missing split, but lets storage failures through."""
    try:
        yield
    except files.StorageError:
        raise
    except UserError:
        pass
