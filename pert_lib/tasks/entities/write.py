"""Writes each word with its tag, and each text with its entities."""

import json

from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.tagging.sentence import format_columns
from pert_lib.tasks.task import Blocks, Output


def predictions(blocks: Blocks, output: Output) -> None:
    for sentences, tags in blocks:
        output("test_predictions.txt")(format_columns(sentences, tags))
        found = zip(sentences, map(describe, sentences, tags), strict=True)
        rows = (sentence.joined({"entities": entities}) for sentence, entities in found)
        output("test_entities.jsonl")(
            "".join(json.dumps(x, ensure_ascii=False) + "\n" for x in rows)
        )
