"""A fine-tuning step of BERT-base on a CPU, beside transformers with dynamic padding.

python -m benchmarks.finetuning_step glue/MRPC mrpc [--profile=FOLDER]

Both sides take the same batches, those of the preset's whole run, with dropout, clipping and the
update. They take turns, so that a slow spell of the machine falls on both.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator

from pert_lib import cli, fields

cli.prepare_process()

import numpy as np
import tensorflow as tf
import torch
import transformers

import run_classifier
from pert_lib.jobs.finetuning import driver, preparation
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.features import Features
from pert_lib.training import batching

MODEL = "google-bert/bert-base-uncased"
STEPS = 5


def job_for(data_dir: str, preset: str, folder: str) -> preparation.Job:
    """A preset's training run, with its data read and its weights loaded."""
    given = {"preset": preset, "init_checkpoint": MODEL, "data_dir": data_dir}
    arguments = fields.as_arguments(given | {"output_dir": folder, "do_train": True})
    return preparation.prepare(Classification(preset), cli.parse(run_classifier.Flags, arguments))


def padded(features: Features, members: np.ndarray) -> dict[str, torch.Tensor]:
    """To the longest example of the batch, as `DataCollatorWithPadding` does."""
    rows = [torch.tensor(features.ids[member]).long() for member in members]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    firsts = torch.tensor([[features.first_lengths[member]] for member in members])
    return {
        "input_ids": ids,
        "attention_mask": (ids > 0).long(),
        "token_type_ids": ((torch.arange(ids.shape[1]) >= firsts) & (ids > 0)).long(),
        "labels": torch.tensor([int(features.arrays["targets"][member]) for member in members]),
    }


def peer_step(batches: Iterator[dict[str, torch.Tensor]]) -> Callable[[], None]:
    """What `Trainer` does by default, with its fused AdamW."""
    model = transformers.BertForSequenceClassification.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    def step() -> None:
        model(**next(batches)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def main(data_dir: str, preset: str, profile: str | None) -> None:
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        job = job_for(data_dir, preset, folder)
    flags = job.settings
    trainer, features, size = (
        driver.make_trainer(job),
        job.data.training,
        flags.train_batch_size,
    )
    members = batching.plan_training(features, STEPS + 1, 1, size, flags.random_seed, False).members
    steps: dict[str, Callable[[], object]] = {
        "Ours": lambda: trainer.train(1),
        "transformers": peer_step(padded(features, batch[0]) for batch in members),
    }
    seconds = dict.fromkeys(steps, 0.0)
    for index in range(STEPS + 1):
        for name, step in steps.items():
            began = time.perf_counter()
            step()
            seconds[name] += (time.perf_counter() - began) * (index > 0)  # The first compiles.
    for name, total in seconds.items():
        print(f"{name}: {total / STEPS:.2f} s a step, {STEPS * size / total:.2f} examples/s")
    print(f"Ours: {seconds['transformers'] / seconds['Ours']:.2f} times (target: 1.5)")
    if profile:
        with tf.profiler.experimental.Profile(profile):
            trainer.train(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("preset")
    parser.add_argument("--profile", help="A folder for a trace of one step, for TensorBoard.")
    main(**vars(parser.parse_args()))
