"""Checks that the labels found in a table are classes: no gaps, scores, or sets of labels."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.tasks.processors import InputExample
from pert_lib.tasks.table_layout import NUMBER

_MISSING = re.compile(r"nan|null|<na>|\\N|#N/A|#NV|#[A-Z/0]+[!?]|-?inf", re.IGNORECASE)
_MISSING_OR_CLASS = re.compile(r"n/?a|n\.a\.|none|nil|missing|[-–—?.]+", re.IGNORECASE)
_MOST_GRADES = 11
_MOST_PHRASES = 2  # Such as "Science Fiction", beside "Science" and "Fiction".
_ROWS_PER_CLASS = 10
_IF_CLASSES = "If they are classes, list them with `labels`."


def plain(label: object) -> str:
    """A label as text. Spreadsheets and data frames turn 1 into 1.0."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+0+)?$", r"\1", str(label).strip())


def folded(label: str) -> str:
    """What two typed spellings of one label have in common."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".。")


def distinct(labels: Iterable[str]) -> list[str]:
    """In order, and each in its commonest spelling."""
    spellings: dict[str, str] = {}
    for label, _ in collections.Counter(labels).most_common():
        if (usual := spellings.setdefault(folded(label), label)) != label:
            log.warning("The label %r is read as %r. `labels` keeps them apart.", label, usual)
    if len(spellings) < 2:
        only = next(iter(spellings.values()), "")
        raise UserError(f"Every example has the label {only!r}. Check `label_column`.")
    numeric = all(re.fullmatch(r"-?\d+", label) for label in spellings)
    return sorted(spellings.values(), key=int if numeric else str.casefold)  # type: ignore[arg-type]


def ids_of(labels: Sequence[str]) -> dict[str, int]:
    ids = {folded(label): index for index, label in enumerate(labels)}
    return ids | {label: index for index, label in enumerate(labels)}


def find(label: str, ids: Mapping[str, int], labels: Sequence[str], place: str) -> int:
    if (index := ids.get(label, ids.get(folded(label)))) is None:
        raise UserError(
            f"{place}: the label {label!r} is not one of {listing(labels)}. Correct the row, or "
            "list the labels with `labels`."
        )
    return index


def refusal_as_empty(example: InputExample) -> UserError:
    return UserError(f"{example.guid}: the label is empty. Fill it in, or remove the row.")


def check(examples: Sequence[InputExample]) -> None:
    places: dict[str, str] = {}  # Where each label first stands.
    for example in examples:
        places.setdefault(example.label, example.guid)
    check_missing(places)
    _check_sets(places)
    _check_scores(places, len(examples))
    counts = collections.Counter(example.label for example in examples)
    lone = [label for label, count in counts.items() if count == 1]
    if lone and len(examples) > _ROWS_PER_CLASS * len(counts):  # A total, or a slip, perhaps.
        log.warning("%s: no other row has the label %r.", places[lone[0]], lone[0])


def check_missing(places: Mapping[str, str]) -> None:
    are_numbers = all(NUMBER.fullmatch(x) or _MISSING_OR_CLASS.fullmatch(x) for x in places)
    for label, place in places.items():
        may_be_missing = _MISSING_OR_CLASS.fullmatch(label)
        if _MISSING.fullmatch(label) or (may_be_missing and are_numbers):
            raise UserError(
                f"{place}: the label {label!r} marks a missing value. Fill it in, or remove the "
                "row. If it is a class, list the labels with `labels`."
            )
        if may_be_missing:
            log.warning("%s: the label %r is taken for a class, not a missing value.", place, label)


def _parts(label: str) -> list[str]:
    inside = re.sub(r"^[\[({](.*)[\])}]$", r"\1", label.casefold())
    return re.findall(r"""[^\s,;|/+&，；、'"]+""", inside)


def _check_sets(places: Mapping[str, str]) -> None:
    parts = {label: _parts(label) for label in places}
    alone = {found[0] for found in parts.values() if len(found) == 1}
    orders: dict[frozenset[str], list[str]] = {}
    phrases = 0
    for label, found in parts.items():
        is_reordered = orders.setdefault(frozenset(found), found) != found
        if len(found) > 1 and (is_reordered or alone.issuperset(found)):
            is_phrase = found == label.casefold().split() and not all(map(str.isdecimal, found))
            if is_phrase and (phrases := phrases + 1) <= _MOST_PHRASES:
                log.warning("%r is taken for one class, not for several labels.", label)
                continue
            # 4,5 may be a score with a decimal comma.
            kind = "several labels or a score" if NUMBER.fullmatch(label) else "several labels"
            raise UserError(
                f"{places[label]}: {label!r} is {kind}. Multi-label classification and regression "
                f"are not supported: give each row one class. {_IF_CLASSES}"
            )
    if lists := [x for x in places if re.search("[,;|，；、]", x) and not NUMBER.fullmatch(x)]:
        log.warning(
            "Labels such as %r are each one class: multi-label classification is not supported.",
            lists[0],
        )


def _check_scores(places: Mapping[str, str], rows: int) -> None:
    seldom_repeat = len(places) > rows / 2
    are_numbers = all(map(NUMBER.fullmatch, places))
    fractions = [x for x in places if are_numbers and not x.strip("+-.").isdecimal()]
    if fractions and (seldom_repeat or len(places) > _MOST_GRADES):
        raise UserError(
            f"{places[fractions[0]]}: labels such as {fractions[0]!r} are scores, {len(places):,} "
            f"different ones in {rows:,} rows. Regression is not supported: round them to a few "
            f"classes. {_IF_CLASSES}"
        )
    if fractions or (len(places) > _MOST_GRADES and seldom_repeat):
        log.warning(
            "The %d labels (%s) are taken for classes: regression is not supported. Check "
            "`label_column`.", len(places), listing(map(repr, places), 4),
        )  # fmt: skip
