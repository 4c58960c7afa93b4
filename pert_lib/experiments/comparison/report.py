"""Puts a comparison into a table, and into words."""

import os
from collections.abc import Callable

from pert_lib import fields, flag_text
from pert_lib.experiments.comparison.results import Comparison, RowResult
from pert_lib.experiments.differences import CONFIDENCE, Difference
from pert_lib.experiments.markdown import escape

_FEW_EXAMPLES = 200  # On 200 examples, an accuracy has a standard error of about 3 points.


def number(comparison: Comparison, value: float, sign: str = "") -> str:
    spec = ".2f" if comparison.scale == 100 else ".4g" if abs(value) < 1000 else ",.0f"
    return format(value * comparison.scale, sign + spec)


def _interval(comparison: Comparison, difference: Difference) -> str:
    return " to ".join(number(comparison, end, "+") for end in difference.interval or ())


def verdict(comparison: Comparison, row: RowResult) -> str:
    """Says in a sentence or two how `row` compares with the first row."""
    first, difference, seeds = comparison.rows[0], row.difference, len(comparison.seeds)
    if not difference:
        return f"{row.name} has a mean {comparison.metric} of {number(comparison, row.mean)}."
    if difference.verdict == "same":
        return (
            f"{row.name} and {first.name} have the same {comparison.metric} under every seed. "
            "Either they are alike, or the task is too easy or too hard to tell them apart."
        )
    own, base = number(comparison, row.mean), number(comparison, first.mean)
    gap = number(comparison, difference.mean, "+")
    facts = f"{comparison.metric} {own} against {base}, a difference of {gap}"
    if difference.verdict == "unknown":
        reason = "One seed cannot" if seeds == 1 else "Seeds that agree exactly cannot"
        return (
            f"{row.name} and {first.name}: {facts}. {reason} show how large the noise is. Raise "
            "--num_seeds."
        )
    facts += f" ({CONFIDENCE:.0%} interval {_interval(comparison, difference)})"
    if difference.verdict == "noise":
        return (
            f"{row.name} cannot be told from {first.name}: {facts}. That is within the noise of "
            f"{seeds} seeds and {comparison.dev_examples:,} dev examples."
        )
    return (
        f"{row.name} is {difference.verdict} than {first.name}: {facts}. That is more than the "
        f"noise of {seeds} seeds and {comparison.dev_examples:,} dev examples."
    )


def cautions(comparison: Comparison) -> list[str]:
    """Warnings about the dev set, which running more seeds would not resolve."""
    count, found = comparison.dev_examples, []
    if overlap := comparison.overlap:
        found.append(
            f"{overlap:,} of the {overlap + count:,} dev examples have a text that is trained on, "
            "and are left out of these scores."
        )
    if count < _FEW_EXAMPLES:
        found.append(
            f"The dev set has only {count} examples, so only a large difference can show. Give a "
            "larger --eval_file."
        )
    if comparison.keeps_best:
        found.append(
            "Each run kept its best step on this dev set, which flatters every row a little."
        )
    return found


def verdicts(comparison: Comparison) -> list[str]:
    return [verdict(comparison, row) for row in comparison.rows[1:] or comparison.rows]


def measure(comparison: Comparison) -> str:
    """What the scores are, for a heading or an axis."""
    direction = "lower" if comparison.lower_is_better else "higher"
    return f"{comparison.metric}{' × 100' * (comparison.scale == 100)}, {direction} is better"


def table(comparison: Comparison, as_cell: Callable[[str], str] = str) -> str:
    """The scores as a Markdown table, padded so that it also reads well on a terminal."""
    lines = [["Row", "Mean", "Std. dev.", "Difference", f"{CONFIDENCE:.0%} interval", "Each seed"]]
    for row in comparison.rows:
        difference = row.difference
        lines.append(
            [
                as_cell(row.name),
                number(comparison, row.mean),
                "" if row.deviation is None else number(comparison, row.deviation),
                number(comparison, difference.mean, "+") if difference else "",
                _interval(comparison, difference) if difference else "",
                " ".join(number(comparison, score) for score in row.scores),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _prediction(comparison: Comparison) -> list[str]:
    """A sentence that names the best row, and the command that predicts with its model."""
    flags = {"init_checkpoint": comparison.best_model, "predict_file": "FILE"}
    command = flag_text.as_command(comparison.script, flags | {"output_dir": "predictions"})
    return [
        f"The best mean is that of {comparison.best_row}. To predict with its best run:",
        f"    {command} --do_predict",
    ]


def for_terminal(comparison: Comparison) -> str:
    kind = f"examples, in {comparison.folds} folds" if comparison.folds else "dev examples"
    heading = f"\nOn {comparison.dev_examples:,} {kind}. The score is {measure(comparison)}:"
    return "\n\n".join(
        [
            heading,
            table(comparison),
            *verdicts(comparison),
            *cautions(comparison),
            *_prediction(comparison),
        ]
    )


def markdown(comparison: Comparison) -> str:
    dev = comparison.eval_file or "a part of that file, which no run trains on"
    if comparison.folds:
        dev = f"all of it, by cross-validation in {comparison.folds} folds"
    method = (
        f"{comparison.script} trains on {comparison.train_file}, and is scored on {dev} "
        f"({comparison.dev_examples:,} examples). The score "
        f"is {measure(comparison)}. A difference is from the first row, paired by seed. Its "
        "interval covers the luck of fine-tuning and of the dev set, but not that of pre-training."
    )
    if (others := len(comparison.rows) - 1) > 1:
        method += f" The {others} intervals are widened so that they hold together."
    settings = (
        " ".join([f"Row {row.name}:", row.checkpoint, *fields.as_arguments(row.flags)])
        for row in comparison.rows
    )
    advice = _prediction(comparison)
    paragraphs = [
        f"# Comparison on {escape(os.path.basename(comparison.train_file))}",
        *(f"Result: {escape(text)}" for text in verdicts(comparison)),
        *cautions(comparison),
        table(comparison, escape),
        "![Each row's scores, and its difference from the first](comparison.svg)",
        escape(method),
        "\n".join(f"- {escape(text)}" for text in settings),
        *map(escape, advice[:1]),
        *advice[1:],
    ]
    return "\n\n".join(paragraphs) + "\n"
