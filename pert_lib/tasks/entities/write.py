"""Writes each word with its tag, and each text with its entities."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.tagging.sentence import Sentence, format_columns
from pert_lib.tasks.task import Blocks, Output


def predictions(blocks: Blocks, output: Output) -> None:
    for sentences, tags in blocks:
        output("test_predictions.txt")(format_columns(sentences, tags))
        rows = map(_joined, sentences, map(describe, sentences, tags))
        output("test_entities.jsonl")(
            "".join(json.dumps(x, ensure_ascii=False) + "\n" for x in rows)
        )


def _joined(sentence: Sentence, entities: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The user's own fields come first. One that has a name of ours gets another."""
    ours = {"text": sentence.text, "entities": entities}
    theirs = dict(sentence.fields or {})
    row = {}
    for key, value in theirs.items():
        is_taken = key == "entities" or (key == "text" and value != sentence.text)
        while is_taken:
            is_taken = (key := f"input_{key}") in theirs
        row[key] = value
    return row | ours
