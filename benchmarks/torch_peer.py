"""PerLM with PyTorch's fused attention and fused AdamW: the peer of the step benchmarks."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, inner: int) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(0.1)
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, inner), nn.GELU("tanh"), nn.Linear(inner, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Any, visible: Any) -> Any:
        parts = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        context = nn.functional.scaled_dot_product_attention(*parts.unbind(), visible, 0.1)
        # Autocast would leave the states in float32, which is slower, and not what we do.
        x = self.norms[0](x + self.drop(self.mix(context.transpose(1, 2).flatten(2))))
        x = x.to(parts.dtype)
        return self.norms[1](x + self.drop(self.feed(x))).to(parts.dtype)


class Encoder(nn.Module):
    """BERT in PyTorch alone, with one product for queries, keys and values."""

    def __init__(self, shape: Mapping[str, Any]) -> None:
        super().__init__()
        width, heads = shape["hidden_size"], shape["num_attention_heads"]
        self.words, self.segments, self.positions = (
            nn.Embedding(rows, width) for rows in (shape["vocab_size"], 2, 512)
        )
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1))
        self.layers = nn.ModuleList(
            Layer(width, heads, shape["intermediate_size"])
            for _ in range(shape["num_hidden_layers"])
        )

    def forward(self, ids: Any, mask: Any, segments: Any) -> tuple[Any]:
        places = self.positions.weight[: ids.shape[1]]
        x = self.norm(self.words(ids) + self.segments(segments) + places)
        for layer in self.layers:
            x = layer(x, mask[:, None, None] > 0)
        return (x,)


def hugging_face(shape: Mapping[str, Any]) -> nn.Module:
    import transformers

    config = transformers.BertConfig(**shape, attn_implementation="sdpa")
    return transformers.BertModel(config, add_pooling_layer=False)


def transform(width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout), nn.LayerNorm(width)
    )


class PerLM(nn.Module):
    """With masked tokens in the batch, it adds their loss. That needs Hugging Face's encoder."""

    def __init__(self, encoder: Any, shape: Mapping[str, Any]) -> None:
        super().__init__()
        self.encoder, width = encoder, shape["hidden_size"]
        self.for_positions, self.for_tokens = transform(width, 0.1), transform(width, 0)
        self.position_bias = nn.Parameter(torch.zeros(512))
        self.token_bias = nn.Parameter(torch.zeros(shape["vocab_size"]))

    def position_logits(self, batch: Mapping[str, Any]) -> tuple[Any, Any]:
        """Returns the encoder's states too."""
        mask = batch["input_mask"]
        states = self.encoder(batch["input_ids"], mask, batch["segment_ids"])[0]
        logits = (self.for_positions(at(states, batch["perlm_positions"])) @ states.mT).float()
        logits = logits + self.position_bias[: mask.shape[1]]
        return states, logits.masked_fill(mask[:, None] == 0, -1e4)

    def forward(self, batch: Mapping[str, Any]) -> Any:
        states, logits = self.position_logits(batch)
        loss = mean_loss(logits, batch["perlm_labels"], batch["perlm_weights"])
        if "masked_lm_ids" not in batch:
            return loss
        table = self.encoder.get_input_embeddings().weight
        queries = self.for_tokens(at(states, batch["masked_lm_positions"]))
        logits = nn.functional.linear(queries, table, self.token_bias).float()
        return loss + mean_loss(logits, batch["masked_lm_ids"], batch["masked_lm_weights"])


def at(states: Any, positions: Any) -> Any:
    return torch.take_along_dim(states, positions[:, :, None], 1)


def mean_loss(logits: Any, labels: Any, weights: Any) -> Any:
    losses = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return (losses * weights.flatten()).sum() / weights.sum()


def updater(
    model: nn.Module, loss_of: Callable[[Any], Any], device: str, precision: str
) -> Callable[[Any], Any]:
    """What `Trainer` does with a batch. It returns the loss."""
    optimizer = torch.optim.AdamW(model.train().parameters(), 2e-5, weight_decay=0.1, fused=True)

    def update(batch: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = loss_of(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return update


def trainer(
    shape: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    device: str,
    encoder: Callable[[Mapping[str, Any]], nn.Module] = hugging_face,
    use_cudnn: bool = False,
    *,
    precision: str,
    compiles: bool,
) -> Callable[[int], object]:
    """Returns a function that runs a number of steps."""
    model = PerLM(encoder(shape), shape).to(device)
    update = updater(model, torch.compile(model) if compiles else model, device, precision)
    batch = {
        name: torch.tensor(x, dtype=torch.int64 if x.dtype == np.int32 else None, device=device)
        for name, x in arrays.items()
    }

    def train(steps: int) -> float:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if use_cudnn else contextlib.nullcontext():
            return [update(batch) for _ in range(steps)][-1].item()

    return train
