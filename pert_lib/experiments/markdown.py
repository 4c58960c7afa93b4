"""Escapes a user's names and paths, so that Markdown shows them as plain text."""

import re


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))
