"""Reads the benchmark's files for the API's side and the peer's, with the standard library."""

import csv
import json
from pathlib import Path
from typing import Any


def lines(path: str) -> list[str]:
    return Path(path).read_text().splitlines()


def table(path: str) -> list[dict[str, str]]:
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def tagged(path: str) -> list[tuple[list[str], list[str]]]:
    """Each sentence's words and tags."""
    blocks = (block.split() for block in Path(path).read_text().split("\n\n"))
    return [(fields[::2], fields[1::2]) for fields in blocks]


def questions(path: str) -> list[dict[str, Any]]:
    (article,) = json.loads(Path(path).read_text())["data"]
    return [{"context": x["context"], **x["qas"][0]} for x in article["paragraphs"]]
