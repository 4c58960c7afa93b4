"""The training step that the step benchmarks give to each side. It needs only NumPy."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def shape(layers: int, width: int) -> dict[str, Any]:
    """A config that both `modeling.BertConfig` and Hugging Face's accept, with dropout 0.1."""
    return {
        "vocab_size": 30522,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
        "type_vocab_size": 2,
    }


def perlm_batch(rows: int, length: int) -> dict[str, np.ndarray]:
    """Random full rows, with 15% of the positions to predict."""
    rng = np.random.default_rng(0)
    positions = rng.random((rows, length)).argsort(1)[:, : int(length * 0.15)].astype(np.int32)
    return {
        "input_ids": rng.integers(0, 30522, (rows, length), np.int32),
        "input_mask": np.ones((rows, length), np.int32),
        "segment_ids": np.zeros((rows, length), np.int32),
        "perlm_positions": positions,
        "perlm_labels": rng.permuted(positions, axis=1),
        "perlm_weights": np.ones(positions.shape, np.float32),
    }


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """Leaves out a first call, which compiles. `work` must wait for its own result."""
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
