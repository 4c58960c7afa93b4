"""Writes the corrected sentences, each row with its moves, and an HTML page that shows them."""

import html
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pert_lib.messages import log
from pert_lib.tasks.tagging.sentence import format_columns
from pert_lib.tasks.task import Blocks, Output
from pert_lib.tasks.word_order import orders

_OPENING = """<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Word order</title>
<style>
body { font: 17px/1.7 sans-serif; margin: 2em auto; max-width: 52em; padding: 0 1em }
table { border-collapse: collapse; width: 100% }
td, th { border-top: 1px solid #ccc; padding: .4em .6em; text-align: left; white-space: pre-wrap }
del { background: #fdd } ins { background: #cfc; text-decoration: none }
</style>
<h1>Word order</h1>
<table>
<tr><th>Row<th>Sentence<th>Confidence
"""


def predictions(blocks: Blocks, output: Output) -> None:
    page, count, changed = output("corrections.html"), 0, 0
    page(_OPENING)
    for sentences, repairs in blocks:
        output("test_predictions.txt")(format_columns(sentences, [x.tags for x in repairs]))
        for sentence, repair in zip(sentences, repairs, strict=True):
            text, moves = orders.mended(sentence, repair.order), repair.describe(sentence)
            output("corrected.txt")(text.replace("\n", " ") + "\n")
            row = sentence.joined({"corrected": text, "moves": moves})
            output("corrections.jsonl")(json.dumps(row, ensure_ascii=False) + "\n")
            count, changed = count + 1, changed + bool(moves)
            page(_table_row(count, sentence.text, moves) if moves else "")
    page(f"</table>\n<p>{changed:,} of {count:,} sentences are changed. The rest are not shown.\n")
    log.info("Changed %s of %s sentences.", f"{changed:,}", f"{count:,}")


def _table_row(number: int, text: str, moves: Sequence[Mapping[str, Any]]) -> str:
    def marked(tag: str, key: str) -> str:
        pieces, done = [], 0
        for move in moves:
            before, inside = html.escape(text[done : move["start"]]), html.escape(move[key])
            pieces.append(f"{before}<{tag}>{inside}</{tag}>")
            done = move["end"]
        return "".join(pieces) + html.escape(text[done:])

    sure = ", ".join(f"{move['confidence']:.0%}" for move in moves)
    both = f"{marked('del', 'text')}<br>{marked('ins', 'replacement')}"
    return f"<tr><td>{number}</td><td>{both}</td><td>{sure}</td></tr>\n"
