"""Finds the texts that are there to be scored, so that the student is taught none of them."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pert_lib import files
from pert_lib.jobs.finetuning.predictions import Encoded
from pert_lib.jobs.finetuning.splits import Splits, reading
from pert_lib.tasks.split import Split, optional_split
from pert_lib.tasks.teaching import Teaching

# This is cruder than the corpus reader's rule, so that it also divides text in lower case.
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？]")
_SHORTEST_TELLING_SENTENCE = 40  # In bytes. Unrelated texts share shorter ones, such as "Thanks."


class HeldBack:
    """Recognises a text by itself, inside a longer one, or by one of its longer sentences."""

    def __init__(self, teaching: Teaching, examples: Iterable[Any]) -> None:
        self._teaching, self._keys = teaching, set[int]()
        for example in examples:
            self._keys.add(teaching.task.key_of(example))
            telling = (
                x for x in self._parts(example) if len(x.encode()) >= _SHORTEST_TELLING_SENTENCE
            )
            self._keys.update(map(teaching.key_of_text, telling))

    def __contains__(self, example: Any) -> bool:
        keys = map(self._teaching.key_of_text, self._parts(example))
        return self._teaching.task.key_of(example) in self._keys or not self._keys.isdisjoint(keys)

    def _parts(self, example: Any) -> list[str]:
        """The lines and the sentences of a single text. A pair is only compared whole."""
        text, *others = self._teaching.task.texts_of(example)
        lines = [] if any(others) else text.splitlines()
        parts = {x.strip() for line in lines for x in (line, *_SENTENCE_END.split(line))}
        return [x for x in parts if x != text and any(map(str.isalnum, x))]


def examples(teaching: Teaching, splits: Splits, to_predict: Encoded | None) -> Iterator[Any]:
    """Yields the dev and test examples, also those that this command does not score."""
    task, usable = teaching.task, splits.trained_texts | splits.unsampled_texts
    yield from (x for x in splits.with_labels if task.key_of(x) not in usable)
    yield from itertools.chain(splits.tuning, *splits.scored.values())
    if to_predict:
        yield from (x for block in to_predict.blocks for x in block["examples"])
    for split in _unread_splits(teaching, splits):
        # `data_dir` need not have the split, but a file that is named must be readable.
        with contextlib.nullcontext() if split.path else optional_split():
            if not files.is_stream(split.locate(task.preferred_files(split.name))):
                yield from task.read(split)


def _unread_splits(teaching: Teaching, splits: Splits) -> Iterator[Split]:
    settings = teaching.settings
    paths = {"dev": settings.eval_file, **dict.fromkeys(teaching.task.extra_splits)}
    paths |= reading.scored_paths(teaching.task, settings)
    for name, path in paths.items():
        if name not in splits.scored or settings.max_eval_examples:
            yield Split(name, path, settings.data_dir, labelled=True)
    if not settings.do_predict:
        yield Split("test", settings.predict_file, settings.data_dir, labelled=False)
