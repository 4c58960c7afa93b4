"""Reading records for training, with and without a fresh permutation, beside a bare parse.

python -m benchmarks.input_pipeline 'train.tfrecord*'
"""

import functools
import sys
from collections.abc import Iterator

import tensorflow as tf

from benchmarks import workload
from pert_lib.data.examples.permuter import Permuter
from pert_lib.data.records import inspection, stream

ROWS, BATCHES = 416, 25


def drain(batches: Iterator[object]) -> None:
    for _ in range(BATCHES):
        next(batches)


def main(pattern: str) -> None:
    data = inspection.inspect(pattern, "input_file", {})
    serialized = tf.data.TFRecordDataset(list(data.sidecars)).repeat().batch(ROWS)
    fresh = Permuter()
    pipelines = {
        "A bare parse": serialized.map(data.layout.parse, tf.data.AUTOTUNE),
        "Stored permutations": stream.training_batches(data, ROWS, 0),
        "Dynamic permutation": stream.training_batches(data, ROWS, 0, permuter=fresh),
    }
    print(data.layout)
    rates = []
    for name, batches in pipelines.items():
        seconds = workload.median_seconds(functools.partial(drain, iter(batches)), 5)
        rates.append(ROWS * BATCHES / seconds)
        print(f"{name}: {rates[-1]:,.0f} sequences/s, {rates[-1] / rates[0]:.2f} of a bare parse")


if __name__ == "__main__":
    main(*sys.argv[1:])
