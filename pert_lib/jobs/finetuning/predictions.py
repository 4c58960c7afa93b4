"""Encodes, predicts and writes the file to predict, with one block in memory at a time."""

import array
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Container, Generator, Sequence
from typing import Any

from pert_lib.files.temporary import DiskList, blocks_of
from pert_lib.messages import listing, log
from pert_lib.prediction.predictor import Predictor
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.task import Task
from pert_lib.training.run_folder.journal import Journal


@dataclasses.dataclass(frozen=True)
class Encoded:
    setup: Setup
    # The fields of each block's `Features`, except `setup`, which all blocks share.
    blocks: DiskList
    sizes: Sequence[int]  # The length of every feature, in tokens.
    count: int  # The number of examples.
    seen: int  # The number of examples whose text the model was trained on.


def encode(
    task: Task,
    split: Split,
    setup: Setup,
    check: Callable[[Features], None],
    trained_texts: Container[int] = (),
) -> Encoded:
    """Encodes the whole file to disk, so that an error in its last row is found before training."""
    blocks, sizes, count, too_long = DiskList(), array.array("i"), 0, 0
    seen = 0
    for examples in blocks_of(task.read(split), task.block_size):
        if task.scores_predictions:
            seen += sum(task.key_of(example) in trained_texts for example in examples)
        check(features := task.encode(examples, setup))
        blocks.append({name: x for name, x in vars(features).items() if name != "setup"})
        sizes.extend(features.sizes())
        count, too_long = count + len(examples), too_long + features.too_long
    split.require_examples(count)
    log.debug("Read %s %s examples.", f"{count:,}", split.name)
    if too_long:
        task.log_too_long(too_long, count, setup)
    return Encoded(setup, blocks, sizes, count, seen)


def predict(
    task: Task, encoded: Encoded, predictor: Predictor, batch_size: int
) -> Generator[tuple[Sequence[Any], list[Any]], None, None]:
    """Yields each block's examples and their predictions."""
    blocks = (Features(encoded.setup, **kept) for kept in encoded.blocks)
    return predictor.predict_blocks(task, blocks, encoded.sizes, encoded.count, batch_size)


def write(
    task: Task, blocks: Generator[Any, None, None], setup: Setup, journal: Journal
) -> dict[str, float] | None:
    """Writes the task's output files, and returns the scores if there are any.

    Existing files are replaced only once all the new ones are complete.
    """
    names = []
    with contextlib.ExitStack() as outputs:

        @functools.cache
        def output(name: str) -> Callable[[str | bytes], None]:
            names.append(name)
            return outputs.enter_context(journal.delivering(name))

        scores = task.write(outputs.enter_context(contextlib.closing(blocks)), setup, output)
    log.info("The predictions are in %s: %s.", journal.folder, listing(names))
    return scores
