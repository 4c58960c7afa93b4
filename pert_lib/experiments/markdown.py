"""What the reports share in writing Markdown."""

import re
from collections.abc import Iterable, Sequence


def escape(text: str) -> str:
    """Makes a user's name or path show as plain text."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))


def table_of(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(x)} |" for x in (header, ["---"] * len(header), *lines))
