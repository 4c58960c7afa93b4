"""Distinguishes JSON and delimited tables from plain text, by a file's first lines."""

import csv
import json
import re
from collections.abc import Sequence

from pert_lib.tables.columns import are_names, is_text_header

SEPARATORS = "\t,;|"
_TABLE_FORMATS = {"\t": "TSV", ",": "CSV"}


def has_suffix(path: str, suffix: str) -> bool:
    """Whether `path` has this extension, ignoring a compression suffix as in train.csv.gz."""
    return re.sub(r"\.(gz|bz2|xz|zstd?)$", "", path.lower()).endswith(f".{suffix}")


def default_separator(path: str) -> str:
    return "," if any(has_suffix(path, x) for x in ("csv", "xlsx", "xlsm")) else "\t"


def table_format(separator: str) -> str:
    return _TABLE_FORMATS.get(separator, f"CSV with {separator!r}")


def is_json(texts: Sequence[str]) -> bool:
    """Whether these first lines look like JSON.

    Malformed JSON and JSON below a title line count too, so that they cause an error instead of
    being read as plain text.
    """
    starts = [text.strip()[:100] for text in texts if text.strip()]
    if starts and re.match(r'\["[^"\\]*"\]?\s+\w', starts[0]):  # A sentence: ["Hello" is a song.]
        return False
    opens = re.match(r"""\{\s*["']|\[[\s\[]*(\{\s*["']|")|\[\s*\]$""", " ".join(starts[:4]))
    records = sum(start.startswith('{"') for start in starts) + sum(map(_is_json_row, texts))
    return bool(opens) or 2 * records >= len(starts) > 0


def _is_json_row(text: str) -> bool:
    """Whether the line is a JSON array such as [7, "a text"], and not a citation such as [7]."""
    try:
        return text.lstrip().startswith("[") and len(json.loads(text)) > 1
    except (ValueError, RecursionError):
        return False


def table_separator(path: str, head: Sequence[str]) -> str | None:
    """Infers the separator from the header, tabs or file name. Returns None for a non-table."""
    texts = [text.strip()[:100_000] for text in head if text.strip()]
    for separator in SEPARATORS:
        header, *below = (next(csv.reader([text], delimiter=separator)) for text in texts[:2])
        if len(header) > 1 and any(map(is_text_header, header)):
            is_prose = separator != "\t" and any(cell.startswith(" ") for cell in header)
            fits = below and (len(below[0]) == len(header) or '"' in texts[1])
            if fits and not is_prose and are_names(header):
                return separator
    if len(texts) > 1 and sum("\t" in text for text in texts) > 0.9 * len(texts):
        return "\t"
    if default_separator(path) == ",":
        return ","
    below_title = (cell for text in texts[:20] if "\t" in text for cell in text.split("\t"))
    has_header = is_text_header(texts[0]) or any(map(is_text_header, below_title))
    is_tsv = has_suffix(path, "tsv") and ("\t" in texts[0] or has_header)
    return "\t" if is_tsv else None
