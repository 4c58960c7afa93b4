"""The shapes of real errors of word order, and how many of them the generators can make.

python -m benchmarks.word_order_shapes out/pairs

The folder is one from `benchmarks.word_order_data`. Shapes are counted in train.tsv alone. A
held-out error is covered if the generator, given its correction, draws that very span.
"""

import collections
import random
import sys
from pathlib import Path

from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.tables.lines import numbered
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order import pairs as word_order_pairs
from pert_lib.tasks.word_order.errors import SHAPES, ErrorOptions, word_edges
from pert_lib.tasks.word_order.tags import Span, align, reordered

DRAWS = 30_000  # For each sentence.
COMPARED = ("one_word", "real", "varied")  # `learnt` is `varied`, with other odds.
JIEBA = Segmenter("jieba")
# A correction, the words as they were written, and the spans that spoil it, if the tags can say.
Error = tuple[Sentence, list[str], list[Span] | None]


def errors_in(path: Path) -> list[Error]:
    found = []
    for pair in word_order_pairs.from_table(str(path), numbered(str(path))):
        wrong, right = map(Sentence.from_text, pair)
        if (spans := align(right.words, wrong.words)) != []:
            found.append((right, list(wrong.words), spans))
    return found


def describe(errors: list[Error]) -> None:
    lengths, inside, punctuated, total = collections.Counter[int](), 0, 0, 0
    for sentence, _, spans in errors:
        edges = word_edges(sentence, JIEBA)
        for first, middle, end in spans or ():
            for start, stop in ((first, middle), (middle, end)):
                lengths[1 + sum(start < edge < stop for edge in edges)] += 1
            inside += sum(cut not in edges for cut in (first, middle, end))
            punctuated += not all(word[0].isalnum() for word in sentence.words[first:end])
            total += 1
    print(f"{total} spans in training. Parts by their words: {dict(sorted(lengths.items()))}")
    print(f"Cuts inside a word: {inside / total / 3:.1%}. Punctuated: {punctuated / total:.1%}.")


def can_make(shape: str, error: Error) -> bool:
    """Each of its spans or, if it has none, the whole of it in one move."""
    sentence, wrong, spans = error
    words, edges = sentence.words, word_edges(sentence, JIEBA)
    wanted = {reordered(words, [span]) for span in spans} if spans else {reordered(wrong, ())}
    rng, errors = random.Random(0), ErrorOptions()
    draws = {SHAPES[shape](words, edges, errors, rng) for _ in range(DRAWS * (len(edges) > 2))}
    made = (orders.after([move], range(len(words))) for move in draws if move)
    return wanted <= {reordered([words[i] for i in order], ()) for order in made}


def main(folder: Path) -> None:
    describe(errors_in(folder / "train.tsv"))
    covered, of_learners = collections.Counter[str](), collections.Counter[str]()
    for path in sorted(folder.glob("test_*.tsv")):
        errors = errors_in(path)
        counts = {"all": len(errors), "tags": sum(spans is not None for *_, spans in errors)} | {
            shape: sum(can_make(shape, error) for error in errors) for shape in COMPARED
        }
        covered.update(counts)
        of_learners.update(counts if path.stem != "test_fcgec" else {})
        report(path.stem, counts)
    report("Learners", of_learners)
    report("All", covered)


def report(title: str, counts: dict[str, int]) -> None:
    shares = (f"{name} {counts[name] / counts['all']:.1%}" for name in ("tags", *COMPARED))
    print(f"{title}: of {counts['all']} reorderings, {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
