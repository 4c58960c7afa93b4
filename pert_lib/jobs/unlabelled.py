"""Takes the file to predict through a task, with only a block of it in memory at a time."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from pert_lib.files.temporary import DiskList, blocks_of
from pert_lib.messages import log
from pert_lib.tasks.task import Features, Setup, Split, Task
from pert_lib.training import prediction
from pert_lib.training.run_folder.folder import RunFolder


class Unlabelled:
    """Reads the whole file at once, so that a fault in its last row is found before the work."""

    def __init__(self, task: Task, split: Split) -> None:
        store: Callable[[], DiskList | list[Any]] = DiskList if task.block_size else list
        self._examples, self._encoded, self._count = store(), store(), 0
        examples = task.stream(split) if task.block_size else task.read_nonempty(split)
        for block in blocks_of(examples, task.block_size):
            self._examples.append(block)
            self._count += len(block)
        if not self._count:
            raise split.refusal_as_empty()
        log.info("Read %s %s examples.", f"{self._count:,}", split.name)
        self._task = task.for_whole_file(self.examples)

    def examples(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._examples)

    def encode(self, setup: Setup) -> None:
        self._setup, too_long = setup, 0
        for block in self._examples:
            features = self._task.encode(block, setup)
            too_long += features.too_long
            # The setup, with its tokenizer, is the same for all and stays in memory.
            own = {name: x for name, x in vars(features).items() if name != "setup"}
            self._encoded.append(own if self._task.block_size else features)
        self._task.log_too_long(too_long, self._count, setup)

    def features(self) -> Iterator[Features]:
        for kept in self._encoded:
            yield Features(self._setup, **kept) if self._task.block_size else kept

    def predict(
        self, predictor: prediction.Predictor, batch_size: int, folder: RunFolder
    ) -> dict[str, float] | None:
        """Writes the task's files. Returns the scores, if the task gives any."""
        task, scores = self._task, collections.defaultdict[str, float](float)
        is_scored = all(map(task.scores_predictions, self._examples))
        results = predictor.stream(self.features, batch_size)
        with contextlib.ExitStack() as outputs, prediction.progress_bar(self._count) as bar:
            writers = {}
            join = outputs.enter_context(task.joining(self._setup, folder.journal.delivering))
            for number, (block, features) in enumerate(
                zip(self._examples, self.features(), strict=True)
            ):
                logits, done = [], bar.n
                for row, _, _ in itertools.islice(results, len(features.ids)):
                    logits.append(row)
                    # A long example has several features.
                    bar.update(done + len(block) * len(logits) // len(features.ids) - bar.n)
                predictions = task.decode(block, features, logits)
                is_last = number == len(self._examples) - 1
                for name, content in task.outputs(block, predictions, self._setup).items():
                    if name not in writers:
                        writers[name] = outputs.enter_context(folder.journal.delivering(name))
                    writers[name](task.as_part(name, content, not number, is_last))
                join(block, predictions)
                if is_scored:
                    for name, score in task.score(block, predictions, self._setup).items():
                        scores[name] += score * (len(block) / self._count)
        return scores if is_scored else None
