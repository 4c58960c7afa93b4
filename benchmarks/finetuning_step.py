"""A fine-tuning step of BERT-base on a CPU, beside transformers at its best.

python -m benchmarks.finetuning_step glue/MRPC mrpc [--batch_size=N] [--profile=FOLDER]

Every side has dropout, clipping and the update, and the processor's precisions are taken in turn.
Our targets: 1.5 times the best peer, and 60% of the peak.
"""

import argparse
import tempfile
from collections.abc import Sequence

from pert_lib import process

process.prepare()

import numpy as np
import tensorflow as tf
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks import contest, torch_peer
from pert_lib import hardware
from pert_lib.jobs.finetuning import preparation, trainers
from pert_lib.tasks.classification.settings import ClassificationSettings
from pert_lib.tasks.features import Features
from pert_lib.training import batching

MODEL = "google-bert/bert-base-uncased"
STEPS = 4


def job_for(data_dir: str, preset: str, folder: str, **flags: object) -> preparation.Job:
    """A preset's training run, with its data read and its weights loaded."""
    given = {"preset": preset, "init_checkpoint": MODEL, "data_dir": data_dir, **flags}
    settings = ClassificationSettings.of(given | {"output_dir": folder, "do_train": True})
    return preparation.prepare(settings.make_task(), settings)


def padded(features: Features, members: Sequence[int]) -> dict[str, torch.Tensor]:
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


def grouped(sizes: Sequence[int], size: int) -> list[list[int]]:
    """`Trainer`'s batches by length, from all along an epoch's range, after one to compile on."""
    order = get_length_grouped_indices(sizes, size, generator=torch.Generator().manual_seed(0))
    batches = [order[first : first + size] for first in range(0, len(order) - size + 1, size)]
    batches.sort(key=lambda batch: sum(sizes[member] for member in batch))
    shares = [0.5, *(np.arange(STEPS) + 0.5) / STEPS]
    return [batches[int(share * len(batches))] for share in shares]


def peer(
    features: Features, batches: Sequence[Sequence[int]], precision: str, compiles: bool = False
) -> contest.Side:
    model = transformers.BertForSequenceClassification.from_pretrained(MODEL)
    for layer in model.bert.encoder.layer if compiles else ():
        layer.compile(dynamic=True)  # One program then serves every layer and length.
    update = torch_peer.updater(model, lambda batch: model(**batch).loss, "cpu", precision)

    def step(turn: int) -> int:
        update(batch := padded(features, batches[turn]))
        return int(batch["attention_mask"].sum())

    return step


def compare(job: preparation.Job, profile: str | None) -> None:
    flags, features, trainer = job.settings, job.data.training, trainers.make_trainer(job)
    size, sizes = flags.train_batch_size, features.sizes()
    plan = batching.plan_training(features, STEPS + 1, 1, size, flags.random_seed, False)
    by_length, precision = grouped(sizes, size), flags.precision
    sides = {
        "transformers, on our batches": peer(features, plan.members[:, 0].tolist(), precision),
        "transformers, grouped by length": peer(features, by_length, precision),
        "The same, compiled": peer(features, by_length, precision, compiles=True),
        "Ours": lambda _: int(trainer.train(1).tokens),
    }
    flops = hardware.flops_per_token(job.model.encoder.config, round(np.mean(sizes)))
    contest.report(contest.speeds(sides, STEPS), flops, precision)
    if profile:
        with tf.profiler.experimental.Profile(f"{profile}/{precision}"):
            trainer.train(1)


def main(data_dir: str, preset: str, batch_size: int, profile: str | None) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for precision in contest.precisions():
        with tempfile.TemporaryDirectory() as folder:
            flags = {"precision": precision, "train_batch_size": batch_size}
            compare(job_for(data_dir, preset, folder, **flags), profile)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("preset")
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--profile", help="A folder for a trace of one step, for TensorBoard.")
    main(**vars(parser.parse_args()))
