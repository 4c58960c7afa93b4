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
from pert_lib.tasks.word_order.errors import SHAPES, Errors, word_edges
from pert_lib.tasks.word_order.tags import Span, align, reordered

DRAWS = 100_000  # At most, for each span.
JIEBA = Segmenter("jieba")
Error = tuple[Sentence, list[Span] | None]  # A correction, and the spans that spoil it, if any do.


def errors_in(path: Path) -> list[Error]:
    found = []
    for pair in word_order_pairs.from_table(str(path), numbered(str(path))):
        wrong, right = map(Sentence.from_text, pair)
        if (spans := align(right.words, wrong.words)) != []:
            found.append((right, spans))
    return found


def describe(errors: list[Error]) -> None:
    lengths, inside, punctuated, total = collections.Counter[int](), 0, 0, 0
    for sentence, spans in errors:
        edges = word_edges(sentence, JIEBA)
        for first, middle, end in spans or ():
            for start, stop in ((first, middle), (middle, end)):
                lengths[1 + sum(start < edge < stop for edge in edges)] += 1
            inside += sum(cut not in edges for cut in (first, middle, end))
            punctuated += not all(word[0].isalnum() for word in sentence.words[first:end])
            total += 1
    print(f"{total} spans in training. Parts by their words: {dict(sorted(lengths.items()))}")
    print(f"Cuts inside a word: {inside / total / 3:.1%}. Punctuated: {punctuated / total:.1%}.")


def can_make(shape: str, sentence: Sentence, span: Span) -> bool:
    words, edges, rng = sentence.words, word_edges(sentence, JIEBA), random.Random(0)
    errors, wanted = Errors(), reordered(words, [span])
    draws = (SHAPES[shape](words, edges, errors, rng) for _ in range(DRAWS * (len(edges) > 2)))
    near = (x for x in draws if x and x.first <= span[0] and span[2] <= x.end)
    return any(
        reordered([words[i] for i in orders.after([x], range(len(words)))], ()) == wanted
        for x in near
    )


def main(folder: Path) -> None:
    describe(errors_in(folder / "train.tsv"))
    covered, of_learners = collections.Counter[str](), collections.Counter[str]()
    for path in sorted(folder.glob("test_*.tsv")):
        errors = errors_in(path)
        counts = {"all": len(errors), "tags": sum(spans is not None for _, spans in errors)} | {
            shape: sum(
                all(can_make(shape, x, span) for span in spans) for x, spans in errors if spans
            )
            for shape in SHAPES
        }
        covered.update(counts)
        of_learners.update(counts if path.stem != "test_fcgec" else {})
        report(path.stem, counts)
    report("Learners", of_learners)
    report("All (target for real: 85%)", covered)


def report(title: str, counts: dict[str, int]) -> None:
    shares = (f"{name} {counts[name] / counts['all']:.1%}" for name in ("tags", *SHAPES))
    print(f"{title}: of {counts['all']} reorderings, {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
