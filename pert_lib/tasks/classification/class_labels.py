"""Normalizes class labels, and detects labels that are really missing values, scores or sets."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from pert_lib.messages import UserError, listing, log
from pert_lib.tables.columns import NUMBER
from pert_lib.tasks.classification.processors import InputExample

_MISSING = re.compile(r"nan|null|<na>|\\N|#N/A|#NV|#[A-Z/0]+[!?]|-?inf", re.IGNORECASE)
_MISSING_OR_CLASS = re.compile(r"n/?a|n\.a\.|none|nil|missing|[-–—?.]+", re.IGNORECASE)
_LIST_MARK = re.compile(r"\s*[,;|，；、]\s*")
_NAMES_CLASSES = re.compile(r"label|class|categ|target|intent|topic|tag|标签|类别|^\d*$", re.I)
_MOST_RATINGS = 11
# How many labels may be phrases made of other labels and still count as single classes, such as
# "Science Fiction" beside "Science" and "Fiction".
_MOST_PHRASES = 2
_ROWS_PER_CLASS = 10


def plain(label: object) -> str:
    """Returns a label as text, with 1.0 turned back into 1: spreadsheets and data frames add .0."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+0+)?$", r"\1", str(label).strip())


def folded(label: str) -> str:
    """Normalizes a label for comparison, ignoring case, character width and a final full stop."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".。")


def distinct(labels: Iterable[str]) -> list[str]:
    """Returns the distinct labels, sorted, each in its commonest spelling."""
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


def empty_label_error(example: InputExample, hint: str = "") -> UserError:
    return UserError(f"{example.guid}: the label is empty. Fill it in, or remove the row.{hint}")


def check(examples: Sequence[InputExample], are_classes: bool, column: str) -> None:
    """Refuses labels that do not look like classes, and warns of a label that only one row has.

    `are_classes` means that the user declared them classes, so they are not checked for being sets
    or scores. `column` is the header or number of the label column.
    """
    places: dict[str, str] = {}  # The place in the file where each label first occurs.
    for example in examples:
        places.setdefault(example.label, example.guid)
    check_missing(places, are_classes)
    if not are_classes:
        _check_sets(places)
        _check_malformed_scores(places, len(examples))
        _check_not_scores(places, len(examples), column)
    counts = collections.Counter(example.label for example in examples)
    lone = [label for label, count in counts.items() if count == 1]
    if lone and len(examples) > _ROWS_PER_CLASS * len(counts):  # Perhaps a typo or a totals row.
        log.warning("%s: no other row has the label %r.", places[lone[0]], lone[0])


def check_missing(places: Mapping[str, str], are_classes: bool = False) -> None:
    """Refuses a label that marks, or may mark, a missing value. Among names, "none" is a class."""
    are_numbers = all(NUMBER.fullmatch(x) or _MISSING_OR_CLASS.fullmatch(x) for x in places)
    for label, place in places.items():
        is_class = not are_numbers and (are_classes or label.casefold() in ("none", "nil"))
        if _MISSING.fullmatch(label) or (_MISSING_OR_CLASS.fullmatch(label) and not is_class):
            raise UserError(
                f"{place}: the label {label!r} may mark a missing value. Fill it in, or remove the "
                "row. If it is a class, list the labels with `labels`."
            )


def _parts(label: str) -> list[str]:
    inside = re.sub(r"^[\[({](.*)[\])}]$", r"\1", label.casefold())
    return re.findall(r"""[^\s,;|/+&#，；、'"]+""", inside)


def _made_of_others(labels: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Yields each label that combines others, as "a,b" does, and whether it may be a phrase."""
    parts = {label: _parts(label) for label in labels}
    alone = {found[0] for found in parts.values() if len(found) == 1}
    orders: dict[frozenset[str], list[str]] = {}
    phrases = 0
    for label, found in parts.items():
        is_reordered = orders.setdefault(frozenset(found), found) != found
        if len(found) > 1 and (is_reordered or alone.issuperset(found)):
            is_phrase = found == label.casefold().split() and not all(map(str.isdecimal, found))
            yield label, is_phrase and (phrases := phrases + 1) <= _MOST_PHRASES


def sets_among(labels: Collection[str]) -> list[str]:
    return [label for label, is_phrase in _made_of_others(labels) if not is_phrase]


def _undivided(label: str, place: str) -> UserError:
    return UserError(
        f"{place}: {label!r} may be several labels. If so, divide them with commas. If it is one "
        "class, pass `problem_type=single_label`."
    )


def check_not_joined(places: Mapping[str, str]) -> None:
    """Asks about `food#price`: doccano joins labels so, but some data sets name one class so."""
    for label, place in places.items():
        if re.search(r"\w#\w", label):
            raise _undivided(label, place)


def _check_sets(places: Mapping[str, str]) -> None:
    for label, is_phrase in _made_of_others(places):
        if is_phrase:
            log.warning("%r is taken for one class, not for several labels.", label)
        elif NUMBER.fullmatch(label):
            raise UserError(
                f"{places[label]}: {label!r} may be several labels or a score. Say which with "
                "`problem_type`: multi_label, regression or, for a class, single_label."
            )
        else:
            raise _undivided(label, places[label])
    check_not_joined(places)
    lists = {x: set(_LIST_MARK.split(x.casefold())) for x in places if not NUMBER.fullmatch(x)}
    uses = collections.Counter(part for parts in lists.values() for part in parts)
    for label, parts in lists.items():
        if len(parts) > 1 and max(map(uses.__getitem__, parts)) > 1:
            raise UserError(
                f"{places[label]}: {label!r} may be several labels or one class. Say which with "
                "`problem_type`: multi_label or single_label."
            )


def _fractions(labels: Collection[str]) -> list[str]:
    are_numbers = all(map(NUMBER.fullmatch, labels))
    return [x for x in labels if are_numbers and not x.strip("+-.").isdecimal()]


def _is_dense(labels: Collection[str]) -> bool:
    """Whether the integers are nearly consecutive, as class ids are."""
    numbers = [float(label.replace(",", ".")) for label in labels]
    return len(numbers) >= 0.75 * (max(numbers) - min(numbers) + 1)


def scores_among(labels: Collection[str], rows: int) -> list[str]:
    """Returns the labels that look like regression scores.

    The list is empty unless there are too many distinct numbers for ratings or class ids.
    """
    if fractions := _fractions(labels):
        return fractions if len(labels) > min(rows / 2, _MOST_RATINGS) else []
    are_many = len(labels) > max(rows / 4, _MOST_RATINGS) and all(map(NUMBER.fullmatch, labels))
    return list(labels) if are_many and not _is_dense(labels) else []


def _check_malformed_scores(places: Mapping[str, str], rows: int) -> None:
    """Refuses a column of scores in which a few cells are not plain numbers.

    One cell such as 1,250.5 would otherwise turn each score into a class.
    """
    numbers = [label for label in places if NUMBER.fullmatch(label)]
    others = [label for label in places if not NUMBER.fullmatch(label)]
    if not 0 < 2 * len(others) < len(numbers) or not scores_among(numbers, rows):
        return
    raise UserError(
        f"{places[others[0]]}: the label {others[0]!r} is not a plain number, though most others "
        "are scores. Correct it or, if they are all classes, pass `problem_type=single_label`."
    )


def _check_not_scores(labels: Collection[str], rows: int, column: str) -> None:
    shown = f"The {len(labels):,} labels ({listing(map(repr, labels), 4)})"
    are_many, are_numbers = len(labels) > _MOST_RATINGS, all(map(NUMBER.fullmatch, labels))
    if are_numbers and (are_many or _fractions(labels)):
        is_for_classes = _NAMES_CLASSES.search(column) and len(labels) <= rows / 4
        if (
            _fractions(labels)
            or not (is_for_classes and _is_dense(labels))
            or _are_percentages(labels)
        ):
            raise UserError(
                f"{shown} may be classes or scores. Say which with `problem_type`: single_label "
                "or regression."
            )
    elif are_many and all(NUMBER.fullmatch(x.strip("$€£¥% ")) for x in labels):
        raise UserError(
            f"{shown} are amounts. Write them as plain numbers or, if they are classes, pass "
            "`problem_type=single_label`."
        )
    elif are_many and len(labels) > rows / 2:
        raise UserError(
            f"{shown} are nearly as many as the rows. Check `label_column` or, if they are "
            "classes, pass `problem_type=single_label`."
        )


def _are_percentages(labels: Collection[str]) -> bool:
    """Whether the numbers look like percentages: from below 50 up to between 90 and 100."""
    numbers = sorted(float(label.replace(",", ".")) for label in labels)
    return numbers[0] < 50 and 90 <= numbers[-1] <= 100
