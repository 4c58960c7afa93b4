"""Reads the public data sets for the benchmarks of defaults, and saves samples as a user would."""

import csv
import json
import pathlib
import random
from collections.abc import Iterable, Sequence

Row = tuple[str, str]  # A text and its label. For CoNLL, words and tags with spaces between.


def _table(path: pathlib.Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def sst2(data: pathlib.Path, split: str) -> list[Row]:
    return [(text.strip(), label) for text, label in _table(data / f"glue/SST-2/{split}.tsv")[1:]]


def stsb(data: pathlib.Path, split: str) -> list[Row]:
    return [(f"{x[7]}\t{x[8]}", x[9]) for x in _table(data / f"glue/STS-B/{split}.tsv")[1:]]


def tnews(data: pathlib.Path, split: str) -> list[Row]:
    """Our copy has two labelled files, of which dev stands in for the training set."""
    lines = (data / f"tnews/{split.replace('train', 'dev')}.json").read_text("utf-8").splitlines()
    return [(record["sentence"], record["label"]) for record in map(json.loads, lines)]


def goemotions(data: pathlib.Path, split: str) -> list[Row]:
    names = (data / "goemotions/labels.txt").read_text().split()
    return [
        (text, ",".join(names[int(number)] for number in labels.split(",")))
        for text, labels, _ in _table(data / f"goemotions/{split}.tsv")
    ]


def banking77(data: pathlib.Path, split: str) -> list[Row]:
    """The splits train_5 and train_10 are the published samples of so many rows for each class."""
    if split.startswith("train_"):
        paths = (data / f"banking77/few_shot/{split}.{suffix}" for suffix in ("seq.in", "label"))
        texts, labels = (path.read_text("utf-8").splitlines() for path in paths)
        return list(zip(texts, labels, strict=True))
    with (data / f"banking77/{split}.csv").open(encoding="utf-8", newline="") as file:
        return [(" ".join(row["text"].split()), row["category"]) for row in csv.DictReader(file)]


def _records(path: pathlib.Path) -> list[Row]:
    lines = path.read_text("utf-8").splitlines()
    return [(record["text"], record["label"]) for record in map(json.loads, lines)]


def chemprot(data: pathlib.Path, split: str) -> list[Row]:
    return _records(data / f"science/chemprot/{split}.jsonl")


def citation_intent(data: pathlib.Path, split: str) -> list[Row]:
    return _records(data / f"science/citation_intent/{split}.jsonl")


def _tagged(path: pathlib.Path) -> list[Row]:
    """Each line has a word first and its tag last, and a blank line ends a sentence."""
    blocks = path.read_text("utf-8").strip().split("\n\n")
    sentences = ([line.split() for line in x.splitlines()] for x in blocks if "-DOCSTART-" not in x)
    return [(" ".join(x[0] for x in lines), " ".join(x[-1] for x in lines)) for lines in sentences]


def conll(data: pathlib.Path, split: str) -> list[Row]:
    return _tagged(data / f"conll2003/eng.{split}")


def ncbi_disease(data: pathlib.Path, split: str) -> list[Row]:
    return _tagged(data / f"science/ncbi_disease/{split}.txt")


def peoples_daily(data: pathlib.Path, split: str) -> list[Row]:
    return _tagged(data / f"peoples_daily/{split}.txt")


TAGGED = (conll, ncbi_disease, peoples_daily)


def uner_danish(data: pathlib.Path, split: str) -> list[Row]:
    text = (data / f"uner_danish/da_ddt-ud-{split}.iob2").read_text("utf-8")
    blocks = (block.split("\n") for block in text.strip().split("\n\n"))
    sentences = ([line.split("\t") for line in x if not line.startswith("#")] for x in blocks)
    return [(" ".join(x[1] for x in lines), " ".join(x[2] for x in lines)) for lines in sentences]


def shuffled(rows: Sequence[Row]) -> list[Row]:
    return random.Random(0).sample(rows, len(rows))


def save_table(path: pathlib.Path, rows: Iterable[Row]) -> pathlib.Path:
    """A tab divides a pair of texts."""
    cells = [(label, *text.split("\t")) for text, label in rows]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("label", "text", "text_b")[: len(cells[0])], *cells])
    return path


def save_tagged(path: pathlib.Path, rows: Iterable[Row]) -> pathlib.Path:
    pairs = (zip(words.split(), tags.split(), strict=True) for words, tags in rows)
    path.write_text("\n".join("".join(f"{word} {tag}\n" for word, tag in x) for x in pairs))
    return path


def save_text(path: pathlib.Path, rows: Iterable[Row]) -> pathlib.Path:
    path.write_text("".join(f"{text}\n" for text, _ in rows), encoding="utf-8")
    return path
