"""Turns published sets of Chinese errors into the pairs that `run_wor.py` reads, and splits them.

python -m benchmarks.word_order_data data/word_order out/pairs

The first folder holds any of cged2014/, cged2015/, mucgec/, nlpcc2018/ and fcgec/, and
those of `word_order_training`. The second gets train.tsv, dev.tsv, test_SET.tsv for each set,
clean.txt: correct sentences to make errors in, and unlabelled.txt: learners' sentences, for a
teacher to repair. No sentence of dev or a test is in another file.
"""

import collections
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from benchmarks import word_order_training as training
from pert_lib import files
from pert_lib.tables.lines import numbered
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import pairs as word_order_pairs
from pert_lib.tasks.word_order.pairs import Pair
from pert_lib.tasks.word_order.tags import align, reordered

DEV_SHARE = 0.15
LONGEST = 62  # Characters, of a sentence to train on.
DAMAGED = "[\t\n\ufffd]"
# CGED has its own test files. MuCGEC is too small to divide, and FCGEC is not by learners.
TEST_SHARES = {"nlpcc2018": 0.5, "mucgec": 1, "fcgec": 1}
MUCGEC_CORRECT, MUCGEC_UNREADABLE = "没有错误", "无法标注"


def cged(path: Path) -> Iterator[Pair]:
    """2014 joins a mistake to its sentence by an id, and 2015 puts it below."""
    # A few published lines are not UTF-8. Their pairs are counted and left out.
    text, sentences, latest = path.read_text("utf-8-sig", errors="replace"), {}, ""
    pattern = r'<SENTENCE id="(.*?)">(.*?)</S|<MISTAKE (?:id="(.*?)")?.*?<CORRECTION>(.*?)</C'
    for name, sentence, owner, correction in re.findall(pattern, text, re.DOTALL):
        if name:
            sentences[latest := name] = sentence.strip()
        else:
            yield Pair(sentences[owner or latest], correction.strip())


def mucgec(path: Path) -> Iterator[Pair]:
    for line in filter(str.strip, files.read_lines(str(path))):
        _, wrong, *rights = line.strip().split("\t")
        for right in rights:
            yield Pair(wrong, {MUCGEC_CORRECT: wrong, MUCGEC_UNREADABLE: ""}.get(right, right))


def nlpcc(path: Path) -> Iterator[Pair]:
    return word_order_pairs.from_m2(str(path), numbered(str(path)))


def fcgec(path: Path) -> Iterator[Pair]:
    """Only a correction that consists of a `Switch` is carried out."""
    for record in files.read_json(str(path)).values():
        wrong = record["sentence"]
        for steps in json.loads(record["operation"]) or [{"Switch": range(len(wrong))}]:
            is_switch = list(steps) == ["Switch"]
            yield Pair(wrong, "".join(wrong[i] for i in steps["Switch"]) if is_switch else "")


READERS: dict[str, Callable[[Path], Iterator[Pair]]] = {
    "cged2014": cged,
    "cged2015": cged,
    "mucgec": mucgec,
    "nlpcc2018": nlpcc,
    "fcgec": fcgec,
}


def words_of(text: str) -> tuple[str, ...]:
    return reordered(Sentence.from_text(text).words, ())


def bag_of(text: str) -> str:
    """The same for every order of a sentence's words."""
    return " ".join(sorted(words_of(text)))


def kind_of(pair: Pair) -> str:
    if not pair.right or "\ufffd" in pair.wrong + pair.right:
        return "unusable"
    if bag_of(pair.wrong) != bag_of(pair.right):
        return "other errors"
    spans = align(*map(words_of, pair))
    return "beyond the tags" if spans is None else "reorderings" if spans else "correct"


def split_of(pair: Pair, name: str, path: Path) -> str:
    draw = zlib.crc32(bag_of(pair.wrong).encode()) / 2**32
    share = TEST_SHARES.get(name, "test" in path.name.lower())
    if draw < share:
        return f"test_{name}.tsv"
    return "dev.tsv" if draw < share + (1 - share) * DEV_SHARE else "train.tsv"


def main(source: Path, output: Path) -> None:
    rows: dict[str, dict[Pair, bool]] = collections.defaultdict(
        dict
    )  # True: only to make errors in.
    for name, read in READERS.items():
        kinds = collections.Counter[str]()
        for path in sorted((source / name).glob("*")):
            for pair in read(path):
                kinds[kind := kind_of(pair)] += 1
                part = split_of(pair, name, path)
                if kind != "unusable" and (kind != "other errors" or read is cged):
                    is_spare = kind == "correct" and part == "train.tsv"
                    rows[part][pair] = is_spare or kind == "other errors"
        print(f"{name}: {', '.join(f'{count:,} {kind}' for kind, count in kinds.most_common())}")
    if not rows:
        raise SystemExit(f"{source} holds none of the folders {', '.join(READERS)}.")

    # CGED 2015's training file repeats sentences of 2014's test files.
    taken: set[str] = set()
    held: set[str] = set()
    for name in sorted(rows.keys() - {"train.tsv"}, key=lambda name: (name == "dev.tsv", name)):
        fresh = {x: mark for x, mark in rows[name].items() if taken.isdisjoint(map(bag_of, x))}
        taken.update(bag_of(text) for pair in fresh for text in pair)
        pairs = [pair for pair, is_clean in fresh.items() if not is_clean]
        held.update(mark for pair in pairs for text in pair for mark in training.marks_of(text))
        files.write(str(output / name), "".join(f"{a}\t{b}\n" for a, b in pairs))
        repeats = len(rows[name]) - len(fresh)
        print(f"{name}: {len(pairs):,} pairs; {repeats:,} left out, being in another part.")
    own = [Pair(x.right, x.right) if is_clean else x for x, is_clean in rows["train.tsv"].items()]
    folders = {name: source.parent / name for name in training.READERS}
    more = {name: training.READERS[name](x) for name, x in folders.items() if x.is_dir()}
    write_training({"The sets above": own, **more}, held, output)
    write_unlabelled(training.as_written(source / "cged2016"), held, output)


def write_unlabelled(texts: Iterable[str], held: set[str], output: Path) -> None:
    usable = (
        x for x in dict.fromkeys(texts) if 0 < len(x) <= LONGEST and not re.search(DAMAGED, x)
    )
    kept = [text for text in usable if held.isdisjoint(training.marks_of(text))]
    files.write(str(output / "unlabelled.txt"), "".join(f"{text}\n\n" for text in kept))
    print(f"unlabelled.txt: {len(kept):,} sentences.")


def write_training(sets: Mapping[str, Iterable[Pair]], held: set[str], output: Path) -> None:
    pairs, clean = dict[Pair, None](), dict[str, None]()
    for name, found in sets.items():
        kinds = collections.Counter[str]()
        for pair in dict.fromkeys(found):
            if not 0 < len(pair.right) <= LONGEST or re.search(DAMAGED, "".join(pair)):
                kinds["too long, or damaged"] += 1
            elif any(mark in held for text in set(pair) for mark in training.marks_of(text)):
                kinds["too like dev or a test"] += 1
            elif pair.wrong != pair.right and sorted(pair.wrong) == sorted(pair.right):
                kinds["reorderings"] += 1
                pairs[pair] = None
            else:
                kinds["clean"] += 1
                clean[pair.right] = None
        print(f"{name}: {', '.join(f'{count:,} {kind}' for kind, count in kinds.most_common())}")
    files.write(str(output / "train.tsv"), "".join(f"{a}\t{b}\n" for a, b in pairs))
    files.write(str(output / "clean.txt"), "".join(f"{text}\n\n" for text in clean))
    print(f"train.tsv: {len(pairs):,} pairs. clean.txt: {len(clean):,} sentences.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    main(*map(Path, sys.argv[1:]))
