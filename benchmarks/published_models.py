"""Checks published models against transformers: ids, offsets, the last layer and the token head.

python -m benchmarks.published_models [MODEL ...]
"""

import sys
from typing import Any

import numpy as np
import torch
import transformers

from pert_lib import api

MODELS = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
TEXTS = [
    "The quick brown fox doesn't jump over 3.5 lazy dogs.",
    "  Doubled  spaces,\ttabs\nand line breaks ",
    "Café, cafe\u0301, Ærøskøbing, ΟΔΟΣ, İstanbul",
    "Emoji 😀👍🏽 and a family: 👨\u200d👩\u200d👧",
    "研究生命的起源。東京タワー, 한국어, ภาษาไทย, العربية",
    "ﬁ ｆｕｌｌ width, a\u200bb\u00a0c\x00d \ue000",
    "A literal </s>, <mask> and [SEP]",
    "a" * 300,
]
MASKED, SCORED = "The capital of France is [MASK], a [MASK] city.", "The café sells good bread."
LIMIT = 1e-4


def has_same_tokens(model: api.Model, tokenizer: Any) -> bool:
    ours = model.tokenizer.encode_batch(TEXTS, offsets=True)
    theirs = tokenizer(TEXTS, add_special_tokens=False, return_offsets_mapping=True)
    offsets = [list(map(tuple, x.tolist())) for x in ours.rows(np.c_[ours.starts, ours.ends])]
    return [
        x.tolist() for x in ours.rows()
    ] == theirs.input_ids and offsets == theirs.offset_mapping


def last_layer_error(model: api.Model, peer: Any, tokenizer: Any) -> float:
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    theirs, mask = peer.base_model(**batch).last_hidden_state.numpy(), batch.attention_mask.numpy()
    inputs = {"input_ids": batch.input_ids.int().numpy(), "input_mask": mask.astype(np.int32)}
    ours = np.asarray(model.encoder(inputs)["sequence_output"])
    return float(np.abs(ours - theirs)[mask > 0].max())


def fill_mask_error(model: api.Model, peer: Any, tokenizer: Any) -> float:
    """The largest difference of a probability, or infinity if the tokens differ."""
    filler = transformers.pipeline("fill-mask", peer, tokenizer=tokenizer)
    theirs = [x for row in filler(MASKED.replace("[MASK]", tokenizer.mask_token)) for x in row]
    ours = [x for row in model.fill_mask(MASKED) for x in row]
    return max(
        abs(a["probability"] - b["score"]) if a["text"] == b["token_str"].strip() else np.inf
        for a, b in zip(ours, theirs, strict=True)
    )


def log_likelihood_error(model: api.Model, peer: Any, tokenizer: Any) -> float:
    ids = tokenizer(SCORED, return_tensors="pt").input_ids[0]
    is_masked = torch.eye(len(ids), dtype=torch.bool)[1:-1]
    logits = peer(torch.where(is_masked, tokenizer.mask_token_id, ids)).logits[is_masked]
    theirs = logits.double().log_softmax(-1).gather(1, ids[1:-1, None]).sum().item()
    return abs(model.log_likelihood(SCORED) - theirs)


def check(name: str) -> bool:
    """Prints the model's row of the table, and returns whether it is within the limit."""
    model, tokenizer = api.load(name), transformers.AutoTokenizer.from_pretrained(name)
    has_head = "MaskedLM" in str(transformers.AutoConfig.from_pretrained(name).architectures)
    kind = transformers.AutoModelForMaskedLM if has_head else transformers.AutoModel
    peer, is_same = kind.from_pretrained(name), has_same_tokens(model, tokenizer)
    measures = [last_layer_error, *[fill_mask_error, log_likelihood_error] * has_head]
    errors = [measure(model, peer, tokenizer) for measure in measures]
    cells = [name, "The same" if is_same else "Different", *(f"{x:.1e}" for x in errors)]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_same and max(errors) < LIMIT


def main(*names: str) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    print(
        "| Model | Ids and offsets | Last layer | fill_mask | log_likelihood |" + "\n|" + "---|" * 5
    )
    if failed := [name for name in names or MODELS if not check(name)]:
        raise SystemExit(f"Not within {LIMIT:g} of transformers: {', '.join(failed)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
