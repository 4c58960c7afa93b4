"""Tokenization on one core, beside the original's code (Model Garden's copy) and `tokenizers`.

python -m benchmarks.tokenizer_speed en.txt google-bert/bert-base-uncased

transformers holds `tokenizers` below release 1, which is far faster. To measure that one:
pip install --no-deps --target /tmp/newest tokenizers, then run with PYTHONPATH=/tmp/newest.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Release 1 of `tokenizers` takes every core that it finds, whatever the environment says.
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import tokenizers
from official.nlp.tools import tokenization as original

import tokenization
from benchmarks import workload
from pert_lib.files import hub

LINES = 10_000


def fastest_call(vocab: dict[str, int]) -> Callable[[list[str]], object]:
    """BERT's pipeline in `tokenizers`, with no offsets, and with its ids left in Rust."""
    tokenizer: Any = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    if tokenizers.__version__.startswith("0."):
        return tokenizer.encode_batch_fast
    return tokenizer.compile().encode_batch


def main(path: str, model: str) -> None:
    lines = Path(path).read_text("utf-8").split("\n")[:LINES]
    megabytes, vocab = len("".join(lines).encode()) / 1e6, str(hub.download(model, "vocab.txt"))
    ours, slow = tokenization.FullTokenizer(vocab), original.FullTokenizer(vocab)
    rust = fastest_call(ours.vocab)

    def with_the_original() -> list[list[int]]:
        return [slow.convert_tokens_to_ids(slow.tokenize(line)) for line in lines]

    if [row.tolist() for row in ours.encode_batch(lines).rows()] != with_the_original():
        raise SystemExit("The ids differ from the original's.")
    our_seconds = workload.median_seconds(lambda: ours.encode_batch(lines), 5)
    print(f"Ours: {megabytes / our_seconds:.1f} MB/s, with identical ids")
    for name, work, repeats, target in (
        ("The original", with_the_original, 1, 15),
        (f"tokenizers {tokenizers.__version__}", lambda: rust(lines), 5, 1),
    ):
        seconds = workload.median_seconds(work, repeats)
        ratio = seconds / our_seconds
        print(f"{name}: {megabytes / seconds:.2f} MB/s. Ours: {ratio:.1f}x (target: {target})")


if __name__ == "__main__":
    main(*sys.argv[1:])
