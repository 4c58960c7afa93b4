"""Draws a comparison: the scores on the left, and the paired differences on the right."""

import textwrap

from matplotlib import axes

from pert_lib.experiments import figures
from pert_lib.experiments.comparison import report
from pert_lib.experiments.comparison.results import Comparison
from pert_lib.experiments.differences import CONFIDENCE

_COLOURS = {"better": figures.GOOD, "worse": figures.BAD}
_WORDS = {"noise": "within noise", "unknown": "noise unknown"}


def svg(comparison: Comparison) -> bytes:
    rows = comparison.rows
    with figures.drawing(10, 1.3 + 0.65 * len(rows)) as picture:
        left, *right = picture.subplots(1, min(len(rows), 2), sharey=True, squeeze=False)[0]
        left.set_yticks(range(len(rows)), [textwrap.fill(row.name, 28) for row in rows])
        left.set_ylim(len(rows) - 0.5, -0.7)
        _scores(left, comparison)
        for panel in right:
            _differences(panel, comparison)
        return figures.as_svg(picture)


def _scores(panel: axes.Axes, comparison: Comparison) -> None:
    panel.set(title="Mean ± standard deviation, and each seed", xlabel=report.measure(comparison))
    for place, row in enumerate(comparison.rows):
        each = [score * comparison.scale for score in row.scores]
        panel.plot(each, [place + 0.2] * len(each), ".", color=figures.NEUTRAL, alpha=0.4)
        label = report.number(comparison, row.mean)
        _mark(
            panel,
            place,
            row.mean * comparison.scale,
            (row.deviation or 0) * comparison.scale,
            label,
        )


def _differences(panel: axes.Axes, comparison: Comparison) -> None:
    panel.set(
        title=f"Paired difference, with its {CONFIDENCE:.0%} interval",
        xlabel=f"Against {textwrap.shorten(comparison.rows[0].name, 50)}",
    )
    panel.axvline(0, color=figures.NEUTRAL, linewidth=0.8, linestyle=":")
    for place, row in enumerate(comparison.rows):
        if difference := row.difference:
            mean, verdict = difference.mean, difference.verdict
            margin = difference.interval[1] - mean if difference.interval else 0
            label = f"{report.number(comparison, mean, '+')}, {_WORDS.get(verdict, verdict)}"
            colour = _COLOURS.get(verdict, figures.NEUTRAL)
            _mark(panel, place, mean * comparison.scale, margin * comparison.scale, label, colour)


def _mark(
    panel: axes.Axes,
    place: int,
    value: float,
    margin: float,
    label: str,
    colour: str = figures.NEUTRAL,
) -> None:
    panel.errorbar(value, place, xerr=margin or None, fmt="o", color=colour, capsize=4)
    panel.text(value, place - 0.17, label, color=colour, ha="center")
    panel.margins(x=0.15)
