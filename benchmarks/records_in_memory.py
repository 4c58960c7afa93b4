"""PerLM's records as NumPy arrays, and batches of them, for the benchmarks without TensorFlow."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import permutation
from permutation import Rows
from pert_lib.data.examples import serialization


def read(path: Path) -> Rows:
    """Each record has 12 bytes before it, which begin with its length, and 4 after it."""
    content = path.read_bytes()
    (size,) = struct.unpack_from("<Q", content)
    starts = range(12, len(content), size + 16)
    records = [serialization.parse(content[start : start + size]) for start in starts]
    return {
        name: np.array([x[name] for x in records], "float32" if "weights" in name else "int32")
        for name in records[0]
    }


def batches(records: Rows, size: int, rates: Iterable[float], slots: int = 0) -> Iterator[Rows]:
    """A batch for each of the selection `rates`, permuted afresh."""
    originals = {**records, "input_ids": permutation.restore(records)}
    slots, rng = slots or records["perlm_labels"].shape[1], np.random.default_rng(0)

    def shuffled() -> Iterator[np.ndarray]:
        while True:
            order = rng.permutation(len(records["input_ids"]))
            yield from order[: len(order) // size * size].reshape(-1, size)

    for rate, members in zip(rates, shuffled(), strict=False):
        rows = {name: x[members] for name, x in originals.items()}
        seed = rng.integers(2**62, size=2)
        permuted = permutation.permute(rows, slots, permutation.Options(rate), seed)[0]
        yield {name: x for name, x in permuted.items() if not name.endswith("_starts")}
