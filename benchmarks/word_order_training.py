"""The published sets that `word_order_data` uses only for training, and its rule against leaks.

A reader gives a sentence with every error mended but those of order, and its correction.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pert_lib import files
from pert_lib.data.corpus.loader import split_sentences
from pert_lib.tasks.word_order.chinese_scripts import simplified
from pert_lib.tasks.word_order.pairs import Pair

LONGEST_SHARED = 11  # Characters in a row, with a sentence of dev or of a test.


def by_sentence(wrong: str, right: str) -> Iterator[Pair]:
    both = split_sentences(wrong), split_sentences(right)
    return map(Pair, *both) if len(both[0]) == len(both[1]) else iter([Pair(wrong, right)])


def ntu_hsk(folder: Path) -> Iterator[Pair]:
    wrong = list(files.read_lines(str(folder / "sent-original.txt")))
    for path in sorted(folder.glob("sent-annotator*")):
        for pair in zip(wrong, files.read_lines(str(path)), strict=True):
            yield from by_sentence(*pair)


def tocfl(folder: Path) -> Iterator[Pair]:
    """Offsets count from 1 in each paragraph. A missing word goes before its offset."""
    mistake = r'paragraph="(\d+)" start_off="(\d+)" end_off="(\d+)">\s*<TYPE>(.).*\s*<CORR\w*>(.*)<'
    texts = (path.read_text("utf-8", errors="replace") for path in sorted(folder.glob("*")))
    for essay in (essay for text in texts for essay in text.split("<ESSAY")):
        for number, text in enumerate(re.findall(r"<P>\n(.*?)\n</P>", essay, re.DOTALL), 1):
            edits = [
                (int(start) - 1, int(end) - (kind == "M"), kind, new.strip().removeprefix("null"))
                for paragraph, start, end, kind, new in re.findall(mistake, essay)
                if int(paragraph) == number
            ]
            wrong, right, done = "", "", 0
            for start, end, kind, new in sorted(edits):
                if start < done:  # It lies inside another, so the paragraph's correction is unsure.
                    break
                wrong += text[done:start] + (text[start:end] if kind == "W" else new)
                right, done = right + text[done:start] + new, end
            else:
                yield from by_sentence(wrong + text[done:], right + text[done:])


def cged2016(folder: Path) -> Iterator[Pair]:
    """It has no single edits. A span in error is put back where the correction reorders it."""
    parts = r"<TEXT.*?>(.*?)</TEXT>\s*<CORRECTION>(.*?)</CORRECTION>(.*?)</DOC>"
    for path in sorted(folder.glob("*")):
        for text, right, errors in re.findall(parts, path.read_text("utf-8", "replace"), re.DOTALL):
            text, wrong, right = text.strip(), right.strip(), right.strip()
            for first, last in re.findall(r'start_off="(\d+)" end_off="(\d+)" type="W"', errors):
                span, size = text[int(first) - 1 : int(last)], int(last) - int(first) + 1
                places = [
                    i for i in range(len(right)) if sorted(wrong[i : i + size]) == sorted(span)
                ]
                if places:
                    at = min(places, key=lambda place: abs(place - int(first)))
                    wrong = wrong[:at] + span + wrong[at + size :]
            yield from by_sentence(text if sorted(text) == sorted(right) else wrong, right)


def as_written(folder: Path) -> Iterator[str]:
    """The sentences of CGED 2016 as learners wrote them, with errors of every kind."""
    for path in sorted(folder.glob("*")):
        for text in re.findall("<TEXT.*?>(.*?)</TEXT>", path.read_text("utf-8", "replace"), re.S):
            yield from split_sentences(text.strip())


def tatoeba(folder: Path) -> Iterator[Pair]:
    for path in folder.glob("tatoeba_cmn_sentences.tsv"):
        texts = (line.split("\t")[-1] for line in files.read_lines(str(path)))
        yield from (Pair(text, text) for text in texts)


def c3(folder: Path) -> Iterator[Pair]:
    for path in sorted(folder.glob("*.json")):
        for text in (text for item in files.read_json(str(path)) for text in item[0]):
            yield from by_sentence(*[re.sub("^[男女]：", "", text)] * 2)


READERS: dict[str, Callable[[Path], Iterator[Pair]]] = {  # By folder, beside that of the tests.
    "word_order/ntu_hsk": ntu_hsk,
    "word_order/tocfl": tocfl,
    "word_order/cged2016": cged2016,
    "corpus": tatoeba,
    "corpus/c3": c3,
}


def marks_of(text: str) -> Iterable[str]:
    """Sentences that share one of these are alike, whatever their script or punctuation."""
    letters, size = re.sub(r"\W", "", simplified(text)), LONGEST_SHARED + 1
    yield "bag " + "".join(sorted(letters))
    yield from (letters[i : i + size] for i in range(len(letters) - size + 1))
