"""Checks BERT-base's fine-tuning on MRPC against transformers: the inputs, and a step's gradient.

python -m benchmarks.finetuning_agreement glue/MRPC

The peer reads and tokenizes the file itself, and pads where we pack. Dropout is off on both sides.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

from pert_lib import process

process.prepare()

import numpy as np
import torch
import transformers

from benchmarks.finetuning_step import MODEL, job_for
from pert_lib.checkpoints import loading, sources
from pert_lib.jobs.finetuning import trainers
from pert_lib.training import batching

LIMIT = 1e-3
FIRST_MOMENT = 0.1  # The share of the clipped gradient that Adam keeps after one step.


def main(data_dir: str, folder: str) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    peer = transformers.BertForSequenceClassification.from_pretrained(MODEL).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    peer.save_pretrained(start := f"{folder}/start")
    job = job_for(data_dir, "mrpc", folder)
    flags = job.settings
    loading.assign(sources.open_source(start), job.model)

    lines = Path(data_dir, "train.tsv").read_text("utf-8").rstrip("\n").split("\n")[1:]
    rows = [line.split("\t") for line in lines]
    features, encoded = job.data.training, [tokenizer(row[3], row[4]) for row in rows]
    same = sum(
        ids.tolist() == theirs["input_ids"] and first == theirs["token_type_ids"].count(0)
        for ids, first, theirs in zip(features.ids, features.first_lengths, encoded, strict=True)
    )
    print(f"{same:,} of {len(rows):,} pairs have the same token ids and segments.", flush=True)

    with_dropout = job.model.logits
    with mock.patch.object(job.model, "logits", lambda batch, seed: with_dropout(batch)):
        (trainer := trainers.make_trainer(job)).train(1)
    plan = batching.plan_training(features, 1, 1, flags.train_batch_size, flags.random_seed, False)
    for part in np.split(plan.members[0][0], 8):  # In parts, to save memory.
        batch = tokenizer.pad([encoded[index] for index in part], return_tensors="pt")
        labels = torch.tensor([int(rows[index][0]) for index in part])
        (peer(**batch, labels=labels).loss / 8).backward()
    torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
    # Saved as weights, the gradients come back under our names.
    gradients = {name: weight.grad for name, weight in peer.named_parameters()}
    peer.save_pretrained(saved := f"{folder}/gradients", state_dict=gradients)
    wanted, state = sources.open_source(saved).arrays, trainer.snapshot()
    names = [name.removesuffix("/adam_m") for name in state if name.endswith("/adam_m")]
    ours = np.hstack([state[f"{name}/adam_m"].ravel() for name in names]) / FIRST_MOMENT
    # A sum of so many squares would lose the small ones in float32.
    theirs = np.hstack([wanted[name].ravel() for name in names], dtype=np.float64)
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"Gradient of {len(ours):,} weights: {error:.1e} from the peer's (limit {LIMIT:g}).")
    if same < len(rows) or not error < LIMIT:
        raise SystemExit("Fine-tuning differs from the peer's.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], scratch)
