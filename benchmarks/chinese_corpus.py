"""Gathers the Chinese text of the public data sets into one corpus, for the paper's miniature.

python -m benchmarks.chinese_corpus DATA OUTPUT_DIR

OUTPUT_DIR gets corpus.txt, and a copy of each task's files, so it serves as `--data_dir`. The
corpus has no sentence that shares 12 characters in a row with any dev or test text. Sentences for
word order are Wikipedia's: those for training from the corpus, and those for dev from CMRC's dev.
"""

import json
import random
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks import labelled_data as sets
from benchmarks import word_order_training as learners
from pert_lib import files
from pert_lib.data.corpus import loader

TASK_FILES = (
    "cmrc2018/squad-style-data/cmrc2018_train.json", "cmrc2018/squad-style-data/cmrc2018_dev.json",
    "ocnli/train.10k.json", "ocnli/dev.json", "peoples_daily/train.txt", "peoples_daily/dev.txt",
)  # fmt: skip
SENTENCES_FOR_WORD_ORDER = {"train": 20_000, "dev": 2000}
SHORTEST, LONGEST = 8, 40  # Characters, of a sentence for word order.


def _values(path: Path, *keys: str) -> Iterator[str]:
    for line in files.read_lines(str(path)):
        yield from map(json.loads(line).get, keys)


def _column(path: Path, number: int) -> Iterator[str]:
    return (line.split("\t")[number] for line in files.read_lines(str(path)) if line)


def _contexts(path: Path) -> Iterator[str]:
    return (x["context"] for item in files.read_json(str(path))["data"] for x in item["paragraphs"])


def _news(data: Path, split: str) -> Iterator[str]:
    return (text.replace(" ", "") for text, _ in sets.peoples_daily(data, split))


def training_documents(data: Path) -> Iterator[str]:
    for name in ("corpus/zh.txt", "wikiextractor/zh_json"):
        yield from ("\n".join(x.lines) for x in loader.read_documents([str(data / name)]))
    for path in sorted((data / "corpus/c3").glob("*-train.json")):
        yield from ("\n".join(item[0]) for item in files.read_json(str(path)))
    yield from _news(data, "train")
    yield from _column(data / "tnews_full/train.tsv", 0)
    yield from _column(data / "chnsenticorp/train.tsv", 1)
    yield from _values(data / "ocnli/train.10k.json", "sentence1", "sentence2")
    yield from _values(data / "cluener/train.json", "text")
    for name in ("word_order/ntu_hsk", "word_order/tocfl", "word_order/cged2016", "corpus"):
        yield from (pair.right for pair in learners.READERS[name](data / name))


def dev_and_test_texts(data: Path) -> Iterator[str]:
    yield from _contexts(data / "cmrc2018/squad-style-data/cmrc2018_dev.json")
    yield from _contexts(data / "drcd/DRCD_dev.json")
    yield from _news(data, "dev")  # MSRA's test set has the same text.
    yield from _column(data / "tnews_full/dev.tsv", 0)
    yield from _values(data / "cluener/dev.json", "text")
    for split in ("dev", "test"):
        yield from _column(data / f"chnsenticorp/{split}.tsv", 1)
        yield from _values(data / f"ocnli/{split}.json", "sentence1", "sentence2")


def write_corpus(data: Path, path: Path) -> None:
    held = {mark for text in dev_and_test_texts(data) for mark in learners.marks_of(text)}
    kept, dropped = list[str](), 0
    for document in dict.fromkeys(training_documents(data)):
        sentences = [x for line in document.split("\n") for x in loader.split_sentences(line)]
        usable = [
            x for x in sentences if "\ufffd" not in x and held.isdisjoint(learners.marks_of(x))
        ]
        kept += ["\n".join(usable)] * bool(usable)
        dropped += len(sentences) - len(usable)
    files.write(str(path), "\n\n".join(kept) + "\n")
    print(f"{path}: {sum(map(len, kept)):,} characters. {dropped:,} sentences are left out.")


def write_tnews(data: Path, folder: Path) -> None:
    """Our copy of the whole set has the classes' names. CLUE's layout has their numbers."""
    labels = data / "tnews/labels.json"
    numbers = dict(zip(_values(labels, "label_desc"), _values(labels, "label"), strict=True))
    numbers["news_stock"] = "114"  # labels.json misspells it.
    for split in ("train", "dev"):
        rows = (line.split("\t") for line in files.read_lines(f"{data}/tnews_full/{split}.tsv"))
        records = ({"label": numbers[name], "sentence": text} for text, name in rows)
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        files.write(str(folder / f"{split}.json"), lines)


def write_word_order(texts: Iterable[str], split: str, folder: Path) -> None:
    sentences = dict.fromkeys(x for text in texts for x in loader.split_sentences(text))
    short = [x for x in sentences if SHORTEST <= len(x) <= LONGEST and "\n" not in x]
    drawn = random.Random(0).sample(short, SENTENCES_FOR_WORD_ORDER[split])
    files.write(str(folder / f"{split}.txt"), "".join(f"{x}\n\n" for x in drawn))


def main(data: Path, output: Path) -> None:
    for name in TASK_FILES:
        (folder := output / name.partition("/")[0]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data / name, folder / Path(name).name)
    write_tnews(data, output / "tnews")
    folder = output / "wor/wikipedia"
    write_word_order(files.read_lines(f"{data}/corpus/zh.txt"), "train", folder)
    write_word_order(_contexts(data / TASK_FILES[1]), "dev", folder)
    write_corpus(data, output / "corpus.txt")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    main(*map(Path, sys.argv[1:]))
