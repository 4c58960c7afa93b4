"""The tags of entities, in any of the usual schemes, and the labels of a head that gives them."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from pert_lib.messages import UserError, listing
from pert_lib.tasks.features import NO_TARGET
from pert_lib.tasks.tagging.sentence import Sentence

UNKNOWN = "?"  # The tag of a word in a span that cannot be tagged: O would be untrue.
_OTHER_SPELLINGS = {"M": "I", "L": "E", "U": "S"}


@functools.cache
def parse_tag(text: str) -> str | None:
    """A tag in its usual spelling, or None if `text` is no tag."""
    match = re.fullmatch(r"O|([BIESMLU])(?:[-_]\s*(.+))?", text.strip(), re.IGNORECASE)
    if not match or not match[1]:
        return match and "O"
    prefix = _OTHER_SPELLINGS.get(match[1].upper(), match[1].upper())
    return f"{prefix}-{unicodedata.normalize('NFC', match[2] or 'ENTITY')}"


def with_prefixes(labels: Sequence[str]) -> Sequence[str]:
    """A head's labels as tags. Some taggers have bare types beside O: PER then means I-PER."""
    if "O" not in labels:
        return labels
    return [label if parse_tag(label) else f"I-{label}" for label in labels]


def entities_in(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Returns (type, first word, end) of each entity, in any scheme.

    As in CoNLL's scoring script and in seqeval, an entity may open with I-.
    """
    found: list[tuple[str, int, int]] = []
    open_kind = None  # The type of the entity that the next word may continue.
    for index, tag in enumerate(map(parse_tag, tags)):
        if tag is None or tag == "O":
            open_kind = None
            continue
        prefix, kind = tag[0], tag[2:]
        first = found.pop()[1] if prefix in "IE" and kind == open_kind else index
        found.append((kind, first, index + 1))
        open_kind = kind if prefix in "BI" else None
    return found


def _marks_ends(tags: Sequence[str]) -> bool:
    return any((parse_tag(tag) or "O")[0] in "ES" for tag in tags)


def retag(tags: Sequence[str], mark_ends: bool) -> list[str]:
    """Rewrites tags of any scheme as BIOES, or as BIO with a B- on every entity."""
    result = ["O"] * len(tags)
    for kind, first, end in entities_in(tags):
        prefixes = ["B", *"I" * (end - first - 1)]
        if mark_ends:
            prefixes[-1] = "E" if end - first > 1 else "S"
        result[first:end] = [f"{prefix}-{kind}" for prefix in prefixes]
    return result


def labels_in(examples: Sequence[Sentence]) -> Sequence[str]:
    tags = list({tag for sentence in examples for tag in sentence.tags or ()})
    spanned = {f"B-{span.type}" for sentence in examples for span in sentence.spans or ()}
    ordered = sorted({*tags, *spanned} - {"O"}, reverse=True)
    kinds = {tag[2:].casefold(): tag[2:] for tag in ordered}
    if not kinds:
        raise UserError(f"{examples[0].path} has no entities: every tag is O.")
    prefixes = "BIES" if _marks_ends(tags) else "BI"
    return [
        "O",
        *(f"{prefix}-{kind}" for kind in sorted(kinds.values()) for prefix in prefixes),
    ]


def label_ids(sentence: Sentence, labels: Sequence[str]) -> list[int]:
    if not sentence.tags:
        return []
    ids, mark_ends = _label_table(tuple(labels))
    found = []
    for offset, tag in enumerate(retag(sentence.tags, mark_ends)):
        # A head that was trained on IOB1 may lack the B- of a type.
        index = ids.get(tag.casefold(), ids.get(f"i{tag[1:].casefold()}"))
        if index is None:
            line = sentence.line + offset * sentence.lines_per_word
            raise UserError(
                f"{sentence.path}, line {line}: the tag {tag} is not one of "
                f"{listing(labels)}. Correct it, or train with it among `labels`."
            )
        found.append(index)
    pairs = zip(sentence.tags, found, strict=True)
    return [NO_TARGET if tag == UNKNOWN else index for tag, index in pairs]


@functools.cache
def _label_table(labels: tuple[str, ...]) -> tuple[dict[str, int], bool]:
    ids = {(parse_tag(label) or label).casefold(): index for index, label in enumerate(labels)}
    return ids, _marks_ends(labels)
