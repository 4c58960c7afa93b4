"""Writes BERT's prediction files, each one JSON object, a block at a time."""

import json
from collections.abc import Iterator
from typing import Any

from pert_lib.tasks.task import Blocks, Output


def write_and_yield(blocks: Blocks, with_null_odds: bool, output: Output) -> Iterator[Any]:
    """Yields each block once it is written."""
    fields = {"predictions.json": "text", "nbest_predictions.json": "nbest"}
    if with_null_odds:
        fields["null_odds.json"] = "null_odds"
    for number, (questions, answers) in enumerate(blocks):
        for name, field in fields.items():
            by_id = {q.id: getattr(x, field) for q, x in zip(questions, answers, strict=True)}
            members = json.dumps(by_id, indent=4).removeprefix("{").removesuffix("\n}")
            output(name)(("," if number else "{") + members)
        yield questions, answers
    for name in fields:
        output(name)("\n}\n")
