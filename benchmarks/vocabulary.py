"""Pieces a word on held-out text: `create_vocabulary.py` beside the BERT pipeline of `tokenizers`.

python -m benchmarks.vocabulary en.txt 8000 30522

Every twentieth document is held out. Each vocabulary is scored by the tokenizer that it was made
for. An [UNK] is one piece, which flatters a small alphabet, so the library may keep all of its own.
"""

import sys
import tempfile
from pathlib import Path

import tokenizers

import tokenization
from pert_lib.jobs import vocabulary
from pert_lib.settings.vocabulary import VocabularySettings

MOST_EXCESS = 0.02


def main(path: str, *sizes: str) -> None:
    documents = Path(path).read_text("utf-8").split("\n\n")
    held_out = documents[::20]
    words = sum(len(tokenization.BasicTokenizer().tokenize(text)) for text in held_out)
    with tempfile.TemporaryDirectory() as folder:
        training = Path(folder, "train.txt")
        training.write_text("\n\n".join(x for n, x in enumerate(documents) if n % 20), "utf-8")
        for size in map(int, sizes):
            settings = VocabularySettings(
                input_file=str(training), output_file=f"{folder}/vocab.txt", vocab_size=size
            )
            ours = vocabulary.create(settings).tokenizer
            theirs = tokenizers.BertWordPieceTokenizer(strip_accents=False)
            theirs.train(str(training), size, 0, limit_alphabet=size, show_progress=False)
            encodings = theirs.encode_batch(held_out, add_special_tokens=False)
            pieces = {
                f"ours ({len(ours.vocab)})": [x for text in held_out for x in ours.tokenize(text)],
                f"tokenizers ({theirs.get_vocab_size()})": [x for e in encodings for x in e.tokens],
            }
            for name, found in pieces.items():
                unknown = found.count(tokenization.UNKNOWN) / len(found)
                print(f"{name}: {len(found) / words:.4f} pieces a word, {unknown:.3%} [UNK]")
            our_count, their_count = map(len, pieces.values())
            print(f"Ours needs {our_count / their_count - 1:+.2%} (at most {MOST_EXCESS:+.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
