"""The multilingual MiniLM on Danish entities, beside transformers: a step's speed, and the F1.

python -m benchmarks.multilingual DATA [--only=step|f1] [--epochs=N]

DATA holds uner_danish. Both sides get the same files, weights and settings, and for the F1 each has
its own random numbers, reader, tokenizer and scoring. Our target is the best peer's speed.
"""

import argparse
import pathlib
import tempfile
from collections.abc import Sequence
from typing import Any

from pert_lib import process

process.prepare()

import numpy as np
import torch
import transformers

from benchmarks import contest, default_peers, finetuning_step, labelled_data, torch_peer
from pert_lib import api, hardware
from pert_lib.jobs.finetuning import preparation, trainers
from pert_lib.tasks.entities.settings import EntitySettings
from pert_lib.tasks.features import NO_TARGET, Features
from pert_lib.training import batching

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH_SIZE, RATE, WARMUP, DECAY, EPSILON, SEED = 32, 2e-4, 0.1, 0.01, 1e-6, 1
FLAGS: dict[str, Any] = {
    "init_checkpoint": MODEL,
    "recipe": "bert",
    "train_batch_size": BATCH_SIZE,
    "learning_rate": RATE,
    "warmup_proportion": WARMUP,
    "weight_decay_rate": DECAY,
    "adam_bias_correction": True,  # PyTorch's AdamW always has it.
    "random_seed": SEED,
}
ARGUMENTS = {
    "per_device_train_batch_size": BATCH_SIZE,
    "learning_rate": RATE,
    "warmup_steps": WARMUP,  # Below 1, it is a share.
    "weight_decay": DECAY,
    "adam_epsilon": EPSILON,
    "seed": SEED,
    "train_sampling_strategy": "group_by_length",  # Its fastest.
}


def file_of(data: pathlib.Path, split: str) -> str:
    return str(data / f"uner_danish/da_ddt-ud-{split}.iob2")


def peer_step(features: Features, batches: Sequence[Sequence[int]]) -> contest.Side:
    size = len(features.setup.labels)
    model = transformers.BertForTokenClassification.from_pretrained(MODEL, num_labels=size)
    update = torch_peer.updater(model, lambda batch: model(**batch).loss, "cpu", "float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    collate = transformers.DataCollatorForTokenClassification(tokenizer)

    def example(index: int) -> dict[str, list[int]]:
        targets = features.arrays["targets"][index]
        labels = np.where(targets == NO_TARGET, collate.label_pad_token_id, targets)
        return {"input_ids": features.ids[index].tolist(), "labels": labels.tolist()}

    def step(turn: int) -> int:
        update(batch := collate(list(map(example, batches[turn]))))
        return int(torch.sum(batch["attention_mask"]))

    return step


def step(data: pathlib.Path, folder: str) -> None:
    given = {"train_file": file_of(data, "train"), "output_dir": folder, "do_train": True}
    settings = EntitySettings.of(FLAGS | given)
    job = preparation.prepare(settings.make_task(), settings)
    features, trainer, turns = job.data.training, trainers.make_trainer(job), finetuning_step.STEPS
    plan = batching.plan_training(features, turns + 1, 1, BATCH_SIZE, SEED, False)
    by_length = finetuning_step.grouped(features.sizes(), BATCH_SIZE)
    sides = {
        "transformers, on our batches": peer_step(features, plan.members[:, 0].tolist()),
        "transformers, grouped by length": peer_step(features, by_length),
        "Ours": lambda _: int(trainer.train(1).tokens),
    }
    flops = hardware.flops_per_token(job.model.encoder.config, round(np.mean(features.sizes())))
    contest.report(contest.speeds(sides, turns), flops, "float32")


def f1(data: pathlib.Path, folder: str, epochs: float) -> None:
    flags = FLAGS | {"eval_file": file_of(data, "test"), "do_eval": True, "output_dir": folder}
    ours = api.finetune("entities", file_of(data, "train"), num_train_epochs=epochs, **flags).scores
    print(f"Our test F1: {100 * ours['eval_f1']:.1f}", flush=True)
    train, test = (labelled_data.uner_danish(data, split) for split in ("train", "test"))
    theirs = default_peers.trainer(
        "entities", train, test, MODEL, None, num_train_epochs=epochs, **ARGUMENTS
    )
    print(f"Trainer's test F1: {100 * theirs['f1']:.1f}")


def main(data: pathlib.Path, only: str | None, epochs: float) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        if only != "f1":
            step(data, f"{folder}/step")
        if only != "step":
            f1(data, f"{folder}/f1", epochs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--only", choices=("step", "f1"))
    parser.add_argument("--epochs", type=float, default=3)
    main(**vars(parser.parse_args()))
