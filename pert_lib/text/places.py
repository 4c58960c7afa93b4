"""Locates an annotated span in its text when the annotation's offsets may be wrong."""

import re


def nearest(context: str, text: str, start: int) -> tuple[int, int] | None:
    """Returns the (start, end) of the occurrence of `text` in `context` closest to `start`.

    Letter case is ignored only if there is no exact match. Returns None if nothing matches.
    """
    if not text:
        return None
    if start >= 0 and context.startswith(text, start):
        return start, start + len(text)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if spans := [match.span() for match in re.finditer(re.escape(text), context, flags)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None
