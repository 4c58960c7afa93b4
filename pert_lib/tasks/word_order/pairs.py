"""Reads real errors of word order: pairs of wrong and right sentences, and M2."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pert_lib.data import holdout
from pert_lib.messages import UserError, left_out, log
from pert_lib.tables import formats
from pert_lib.tables.columns import NO_COLUMN, Columns, is_index_header, key
from pert_lib.tables.delimited import evenness
from pert_lib.tables.lines import Line, peek
from pert_lib.tables.reader import Table, preview
from pert_lib.tables.report import Report
from pert_lib.tasks import plain_texts
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order.orders import Move, Order
from pert_lib.tasks.word_order.tags import align, reordered, spans_in, tags_for

M2_EDIT = re.compile(r"A (-?\d{1,9}) (-?\d{1,9})\|\|\|(.*?)\|\|\|(.*?)\|\|\|.*\|\|\|\s*(\d+)")
# The names that ChERRANT, ERRANT and NUCLE give to word order errors.
_ORDER_TYPES = re.compile(r"W|(R:)?WO(inc|adv)?", re.IGNORECASE)
_WRONG = (
    "wrong", "source", "src", "incorrect", "input", "shuffled", "scrambled", "permuted", "error",
    "erroneous", "corrupted", "noisy", "bad", "错误句子", "错句", "病句",
)  # fmt: skip
_RIGHT = (
    "right", "target", "tgt", "correct", "corrected", "correction", "output", "gold", "clean",
    "reference", "fixed", "good", "正确句子", "正句", "改正", "修改后",
)  # fmt: skip
# A column with one of these names may hold either side. The other column's name decides which.
_EITHER = ("original", "sentence", "text", "原句")
_COLUMNS = Columns(
    {"wrong": (*_WRONG, *_EITHER), "right": _RIGHT},
    required=("wrong", "right"),
    positions={"wrong": 0, "right": 1},
    needs_every_row=True,
    refusal=NO_COLUMN + " Name the two `wrong` and `right`.",
)
_TEXTS = Columns({"text": _COLUMNS.names["wrong"]}, required=("text",))


class Pair(NamedTuple):
    """A correct sentence is paired with itself."""

    wrong: str
    right: str


@dataclasses.dataclass(frozen=True)
class WrongSentence(Sentence):
    """A sentence with a word order error. `tags` is None if tags cannot express a correction."""

    corrections: frozenset[tuple[str, ...]] = frozenset()
    order: Order | None = None  # The order of one correction, where tags cannot express it.


def order_of(sentence: Sentence) -> Order | None:
    if sentence.tags is not None:
        return orders.after(map(Move.of_span, spans_in(sentence.tags)), range(len(sentence.words)))
    return sentence.order if isinstance(sentence, WrongSentence) else None


def _columns(path: str, head: Sequence[Line]) -> Columns:
    """Finds the wrong and right columns. One known name is enough if only one other column fits."""
    if preview(path, head, _COLUMNS) is not None:
        return _COLUMNS
    for role, other, names in (("wrong", "right", _WRONG), ("right", "wrong", _RIGHT)):
        known = Columns({role: names}, required=(role,))
        if rows := preview(path, head, known):
            rest = [x for x in rows[0] if not known.named([x]) and not is_index_header(x)]
            rest = [x for x in rest if key(x) in _EITHER] or rest
            if len(rest) == 1:
                return dataclasses.replace(_COLUMNS, names={role: names, other: rest})
            # Without default positions, reading the table raises an error that asks for names.
            return dataclasses.replace(_COLUMNS, positions=None)
    is_unsettled = preview(path, head, _TEXTS) is not None
    return dataclasses.replace(_COLUMNS, positions=None) if is_unsettled else _COLUMNS


def from_table(path: str, lines: Iterable[Line]) -> Iterator[Pair]:
    head, lines = peek(lines)
    table = Table(path, _columns(path, head))
    for number, cells, row in table.rows(lines):
        pair = Pair(cells["wrong"].strip(), cells["right"].strip())
        if not table.shape.header and isinstance(row, list) and any(map(str.strip, row[2:])):
            raise UserError(
                f"{path}, line {number}: more than two fields, and no header. Add one that names "
                "the columns `wrong` and `right`. Each further correction takes a row of its own."
            )
        if any(pair) and not all(pair):
            raise UserError(
                f"{path}, line {number}: one side of the pair is empty. A correct sentence stands "
                "on both sides."
            )
        if any(pair):
            yield pair


def holds_pairs(path: str, head: Sequence[Line], is_likely: bool) -> bool:
    """Whether most of the first rows hold two cells that are reorderings of one sentence."""
    named, separator = preview(path, head, _columns(path, head)), formats.default_separator(path)
    texts = [text for _, text in head]
    is_headless = not formats.is_json(texts) and preview(path, head, _TEXTS) is None
    if is_likely and (named or (is_headless and evenness(texts, separator) == 1)):
        return True
    rows = [[*row.values()] for row in named] if named else [x.split(separator) for x in texts]
    twins = [
        (first, second)
        for row in rows
        for first, second in itertools.pairwise(filter(None, map(str.strip, row)))
        if holdout.key(first, in_any_order=True) == holdout.key(second, in_any_order=True)
    ]
    return 2 * len(twins) > sum(map(any, rows)) and any(a.lower() != b.lower() for a, b in twins)


class _Edit(NamedTuple):
    start: int
    end: int
    tokens: list[str]
    is_order: bool


def from_m2(path: str, lines: Iterable[Line]) -> Iterator[Pair]:
    """Yields a pair for each annotator, whose wrong side keeps only the word order errors."""
    for tokens, annotators in _m2_sentences(path, lines):
        for edits in annotators or [[]]:
            right = _edited(tokens, edits)
            # A move may also be written as a deletion and an insertion.
            only_moves = _is_reordering(tokens, right)
            wrong = _edited(tokens, [x for x in edits if not (x.is_order or only_moves)])
            yield Pair(_as_text(wrong), _as_text(right))


def _m2_sentences(
    path: str, lines: Iterable[Line]
) -> Iterator[tuple[list[str], list[list[_Edit]]]]:
    """Each sentence's tokens, and each annotator's edits."""
    tokens: list[str] | None = None
    edits: dict[tuple[str, str], list[_Edit]] = {}
    version = ""
    amounts = collections.Counter({"sentence(s)": 0})
    for number, text in itertools.chain(lines, [(0, "S")]):
        kind, *words = text.split() or [""]
        if kind == "S":
            if tokens is not None:
                amounts["sentence(s)"] += 1
                yield tokens, list(edits.values())
            tokens, edits = words, {}
        elif tokens is not None and (match := M2_EDIT.fullmatch(text.strip())):
            theirs = edits.setdefault((version, match[5]), [])
            if edit := _edit(match, tokens, theirs, f"{path}, line {number}"):
                theirs.append(edit)
                amounts["edit(s) of order" if edit.is_order else "other edit(s)"] += 1
        # ChERRANT puts a line such as T0-A0 before each alternative set of edits.
        elif re.fullmatch(r"T\d+(-A\d+)?", kind):
            version = kind
        elif kind:
            raise UserError(
                f"{path}, line {number}: not M2. A sentence opens with `S `, and each edit below "
                "it reads `A start end|||type|||correction|||REQUIRED|||-NONE-|||annotator`."
            )
    Report(path, "M2", amounts).log()


def _edit(
    match: re.Match[str], tokens: Sequence[str], earlier: Sequence[_Edit], place: str
) -> _Edit | None:
    start, end = int(match[1]), int(match[2])
    if start == end == -1 or match[3] in ("noop", "UNK", "Um"):  # These correct nothing.
        return None
    if not 0 <= start <= end <= len(tokens):
        raise UserError(f"{place}: the edit lies outside its sentence of {len(tokens)} tokens.")
    if any(edit.start < end and start < edit.end for edit in earlier):
        raise UserError(f"{place}: the edit overlaps another by the same annotator. Remove one.")
    new = [token for token in match[4].split("||")[0].split() if token != "-NONE-"]
    is_order = bool(_ORDER_TYPES.fullmatch(match[3])) or _is_reordering(tokens[start:end], new)
    return _Edit(start, end, new, is_order)


def _is_reordering(tokens: Sequence[str], new: Sequence[str]) -> bool:
    before, after = reordered(tokens, ()), reordered(new, ())
    return before != after and sorted(before) == sorted(after)


def _edited(tokens: Sequence[str], edits: Iterable[_Edit]) -> list[str]:
    result, done = [], 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        result += [*tokens[done : edit.start], *edit.tokens]
        done = edit.end
    return [*result, *tokens[done:]]


def _as_text(tokens: Sequence[str]) -> str:
    return Sentence.from_words(tokens).text if tokens else ""


def sources(
    path: str, head: Sequence[Line], lines: Iterable[Line], input_format: str
) -> Iterator[Sentence] | None:
    """Returns the uncorrected sentences of a file of pairs or M2, or None for any other file."""
    texts = [text for _, text in head]
    if input_format == "m2":
        is_m2 = any(map(M2_EDIT.match, texts)) or formats.has_suffix(path, "m2")
        found = (_as_text(tokens) for tokens, _ in _m2_sentences(path, lines))
        return map(Sentence.from_text, found) if is_m2 else None
    is_headless = not formats.is_json(texts) and not preview(path, head, _TEXTS)
    separator = formats.default_separator(path)
    columns = _columns(path, head)
    if preview(path, head, columns) or (is_headless and evenness(texts, separator)):
        rows = (table := Table(path, columns)).rows(lines)
        return (
            read_unlabelled(x["wrong"], plain_texts.by_header(row, table.shape))
            for _, x, row in rows
        )
    return None


def read_unlabelled(text: str, row: dict[str, Any]) -> Sentence:
    return dataclasses.replace(Sentence.from_text(text), fields=row)


def as_examples(pairs: Iterable[Pair], path: str) -> list[Sentence]:
    """Returns an example for each distinct sentence, wrong or correct.

    Several rows may give different corrections of one wrong sentence.
    """
    corrections = collections.defaultdict(list)
    for wrong, right in pairs:
        corrections[wrong].append(right)
        corrections[right].append(right)
    examples = [_tagged(text, rights) for text, rights in corrections.items() if text]
    wrong_ones = [example for example in examples if isinstance(example, WrongSentence)]
    log.info(
        "%s gives %s wrong sentences and %s correct ones.",
        path, f"{len(wrong_ones):,}", f"{len(examples) - len(wrong_ones):,}",
    )  # fmt: skip
    if beyond := [example for example in wrong_ones if order_of(example) is None]:
        what = (
            f"wrong sentences, such as {beyond[0].text[:80]!r}, change words and not only their "
            "order, so none counts as restored"
        )
        remedy = "Check that each pair has the same words on both sides."
        left_out(path, len(beyond), len(wrong_ones), what, remedy, most=0.75)
    return examples


def _tagged(text: str, rights: Iterable[str]) -> Sentence:
    sentence = Sentence.from_text(text)
    targets = [Sentence.from_text(right).words for right in dict.fromkeys(rights)]
    found = [spans for words in targets if (spans := align(sentence.words, words)) is not None]
    found.sort(key=len)
    tags = tags_for(found[0], len(sentence.words)) if found else None
    if [] in found:  # Some pair gives the sentence as correct.
        return dataclasses.replace(sentence, tags=tags)
    wanted = frozenset(reordered(words, ()) for words in targets)
    others = () if found else (orders.between(sentence.words, words) for words in targets)
    order = min(filter(None, others), key=lambda x: len(orders.runs(x)), default=None)
    return WrongSentence(
        sentence.words, text, sentence.starts, tags, corrections=wanted, order=order
    )
