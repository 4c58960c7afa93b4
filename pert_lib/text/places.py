"""Finds annotated words whose offsets may be wrong."""

import re


def nearest(context: str, text: str, start: int) -> tuple[int, int] | None:
    """Where `context` holds `text`, closest to `start`. Letter case counts if it can."""
    if not text:
        return None
    if start >= 0 and context.startswith(text, start):
        return start, start + len(text)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if spans := [match.span() for match in re.finditer(re.escape(text), context, flags)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None
