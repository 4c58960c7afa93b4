"""transformers' BERT under PerLM's heads, trained on PyTorch: the peer of `time_to_quality`.

It gets release 0.3's recipe, without which it does not learn in these budgets: sinusoidal
positions, keys that start equal to queries, and the token loss for the first quarter. Its time
leaves out imports, compilation and making batches, all of which ours includes.
"""

import json
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

import permutation
from benchmarks import torch_peer
from benchmarks.records_in_memory import batches, read
from permutation import Rows
from pert_lib import hardware, process


def as_tensors(rows: Rows) -> dict[str, Any]:
    return {
        n: torch.tensor(x.astype(np.int64) if x.dtype == np.int32 else x) for n, x in rows.items()
    }


def with_token_targets(rows: Rows) -> Rows:
    return {
        **rows,
        "masked_lm_positions": rows["perlm_positions"],
        "masked_lm_ids": permutation.gather(rows["input_ids"], rows["perlm_labels"]),
        "masked_lm_weights": rows["perlm_weights"],
    }


@torch.no_grad()
def new_model(shape: Mapping[str, Any], gain: float) -> torch_peer.PerLM:
    torch.manual_seed(0)
    model, width = torch_peer.PerLM(torch_peer.hugging_face(shape), shape), shape["hidden_size"]
    model.for_positions[2].p = shape["hidden_dropout_prob"]
    model.for_positions[3].weight.fill_(width**-0.5)
    for head in (model.for_positions, model.for_tokens):
        head[0].weight.normal_(0, 0.02)
        head[0].bias.zero_()
    column = torch.arange(width)
    angles = torch.arange(512)[:, None] / 10000 ** (column // 2 * 2 / width)
    waves = torch.where(column % 2 == 1, angles.cos(), angles.sin())
    model.encoder.embeddings.position_embeddings.weight.copy_(waves * 2**0.5 * 0.02)
    for layer in model.encoder.encoder.layer:
        attention = layer.attention.self
        attention.key.weight.copy_(attention.query.weight.mul_(gain))
    return model


def train(
    model: torch_peer.PerLM, records: Rows, steps: int, rows: int, recipe: Mapping[str, Any]
) -> float:
    """Returns the seconds of CPU time."""
    by_rank = [
        [x for x in model.parameters() if (x.ndim > 1) == wanted] for wanted in (True, False)
    ]
    groups = [
        {"params": by_rank[0], "weight_decay": 0.1},
        {"params": by_rank[1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, recipe["learning_rate"], eps=1e-6, fused=True)
    warm_up, compiled, seconds = recipe["num_warmup_steps"], torch.compile(model), 0.0
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: step / warm_up if step < warm_up else 1 - step / steps
    )
    for step, batch in enumerate(batches(records, rows, [permutation.SELECTION_RATE] * steps)):
        tensors = as_tensors(
            with_token_targets(batch) if step < recipe["vocab_warmup_steps"] else batch
        )
        began = time.process_time()
        with torch.autocast("cpu", torch.bfloat16, enabled=hardware.cpu_has_bfloat16()):
            loss = compiled(tensors)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step not in (0, recipe["vocab_warmup_steps"]):  # These two compile.
            seconds += time.process_time() - began
    return seconds


@torch.no_grad()
def score(model: torch_peer.PerLM, rows: Rows) -> dict[str, float]:
    batch = as_tensors(rows)
    logits, labels = model.eval().position_logits(batch)[1], batch["perlm_labels"]
    is_moved = (labels != batch["perlm_positions"]) & (batch["perlm_weights"] > 0)
    return {
        "perlm_loss": torch_peer.mean_loss(logits, labels, batch["perlm_weights"]).item(),
        "perlm_moved_accuracy": (logits.argmax(-1) == labels)[is_moved].float().mean().item(),
    }


def main(recipe: Mapping[str, Any], folder: str, steps: int, rows: int, held_out_rows: int) -> None:
    torch.set_num_threads(1)
    process.reuse_freed_memory()  # As our scripts do.
    shape = json.loads(Path(folder, "shape.json").read_text())
    model = new_model(shape, recipe["query_key_init_gain"])
    seconds = train(model, read(Path(folder, "records")), steps, rows, recipe)
    held_out = {name: x[:held_out_rows] for name, x in read(Path(folder, "held_out")).items()}
    print(json.dumps({"global_step": steps, "seconds": seconds, **score(model, held_out)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[2]), **json.loads(sys.argv[1]))
