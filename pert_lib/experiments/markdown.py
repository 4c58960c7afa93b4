"""Keeps a user's names and paths plain text in a report."""

import re


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))
