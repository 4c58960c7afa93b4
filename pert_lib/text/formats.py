"""Tells JSON, tables and markup from running text, by a file's first lines."""

import csv
import json
import re
from collections.abc import Sequence

CORPUS_FORMATS = (
    "auto", "sentences", "paragraphs", "lines", "jsonl", "wikiextractor", "csv", "tsv", "parquet",
)  # fmt: skip
SEPARATORS = "\t,;|"
_TABLE_FORMATS = {"\t": "TSV", ",": "CSV"}
_TEXT_HEADER = re.compile(
    r"(.*[\s_-])?(text|sentence|review|content|body|tweet|comment|question|query|message|document"
    r"|article|story|passage|abstract|title|premise|hypothesis|utterance|文本|句子|内容|评论|正文)s?"
    r"[\s_-]?([ab\d]|pair)?",
    re.IGNORECASE,
)
_LABEL_HEADER = re.compile(
    r"(.*[\s_-])?(label|class|category|target|tag|ner|sentiment|polarity|rating|score|intent"
    r"|topic|标签|类别)s?",
    re.IGNORECASE,
)


def is_name(cell: str) -> bool:
    """Whether a cell could head a column: a few words, and no number or sentence."""
    return len(cell) <= 30 and bool(re.fullmatch(r"\s*#?[^\W\d][\w.-]*( [\w.-]+){0,2}\s*", cell))


def names_text(cell: str) -> bool:
    return is_name(cell) and bool(_TEXT_HEADER.fullmatch(cell.strip()))


def names_label(cell: str) -> bool:
    return is_name(cell) and bool(_LABEL_HEADER.fullmatch(cell.strip()))


def has_suffix(path: str, suffix: str) -> bool:
    """Also under compression, as in train.csv.gz."""
    return re.sub(r"\.(gz|bz2|xz|zstd?)$", "", path.lower()).endswith(f".{suffix}")


def table_format(separator: str) -> str:
    return _TABLE_FORMATS.get(separator, f"CSV with {separator!r}")


def is_json(texts: Sequence[str]) -> bool:
    """Also for JSON that is broken or has a title, which is then refused and not read as text."""
    starts = [text.strip()[:100] for text in texts if text.strip()]
    if starts and re.match(r'\["[^"\\]*"\]?\s+\w', starts[0]):  # A sentence: ["Hello" is a song.]
        return False
    opens = re.match(r"""\{\s*["']|\[[\s\[]*(\{\s*["']|")|\[\s*\]$""", " ".join(starts[:4]))
    records = sum(start.startswith('{"') for start in starts) + sum(map(_is_json_row, texts))
    return bool(opens) or 2 * records >= len(starts) > 0


def _is_json_row(text: str) -> bool:
    """Such as [7, "a text"], but not a reference such as [7]."""
    try:
        return text.lstrip().startswith("[") and len(json.loads(text)) > 1
    except (ValueError, RecursionError):
        return False


def is_markup(texts: Sequence[str]) -> bool:
    return bool(
        re.match(r"\s*<(\?xml|!doctype|html|mediawiki|(doc|p|div|body)>)", texts[0], re.IGNORECASE)
    )


def table_separator(path: str, head: Sequence[str]) -> str | None:
    """The separator of a file that is a table, by its header, its tabs or its name."""
    texts = [text.strip()[:100_000] for text in head if text.strip()]
    for separator in SEPARATORS:
        header, *below = (next(csv.reader([text], delimiter=separator)) for text in texts[:2])
        if len(header) > 1 and any(map(names_text, header)):
            is_prose = separator != "\t" and any(cell.startswith(" ") for cell in header)
            fits = below and (len(below[0]) == len(header) or '"' in texts[1])
            if fits and not is_prose and all(is_name(cell) or not cell for cell in header):
                return separator
    if len(texts) > 1 and sum("\t" in text for text in texts) > 0.9 * len(texts):
        return "\t"
    if has_suffix(path, "csv"):
        return ","
    below_title = (cell for text in texts[:20] if "\t" in text for cell in text.split("\t"))
    has_header = names_text(texts[0]) or any(map(names_text, below_title))
    is_tsv = has_suffix(path, "tsv") and ("\t" in texts[0] or has_header)
    return "\t" if is_tsv else None
