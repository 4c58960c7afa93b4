"""Writes a miniature's findings and scores as Markdown, and draws the findings."""

from collections.abc import Iterable, Sequence

from pert_lib.experiments import figures
from pert_lib.experiments.differences import CONFIDENCE
from pert_lib.experiments.markdown import escape, table_of
from pert_lib.experiments.miniature.design import TASKS, UNTRAINED, VARIANTS
from pert_lib.experiments.miniature.findings import Cells, Finding, shows_something

CAUTION = "A small model neither confirms nor refutes what a large one does."
# What the two verdicts that judge nothing mean, and how to get a better one.
_ADVICE = {
    "shows nothing": (
        '"Shows nothing": no pre-trained model beat the untrained one by more than noise. Try more '
        "text, more steps or another task."
    ),
    "noise unknown": '"Noise unknown": an interval needs two or more seeds whose scores differ.',
}
_COLOURS = {"holds": figures.GOOD, "reversed": figures.BAD}


def markdown(findings: Sequence[Finding], cells: Cells, notes: Iterable[str], figure: str) -> str:
    """`figure` is the name of the file that holds the result of `svg`."""
    method = (
        "A difference is PerLM's score minus its rival's, in points, averaged over the tasks "
        f"beside it. Its {CONFIDENCE:.0%} interval covers the luck of the fine-tuning seeds and of "
        "the dev sets, and is widened on each side by the difference between the two pre-trainings "
        "of PerLM. In the paper, MLM is its BERT-base, and the differences of Tables 10 to 12 are "
        "those of its own average, over other tasks."
    )
    scores = (
        "Dev scores: the mean and standard deviation over the fine-tuning seeds. A task shows "
        "nothing if no row beats the untrained model by more than noise. It is then left out of a "
        "claim's mean, unless all that claim's tasks show nothing."
    )
    picture = f"![Each claim's difference, beside the paper's.]({figure})"
    parts = ["# The paper's claims, in miniature", CAUTION, picture, _claims(findings)]
    parts += [*_advice(findings), method, scores, _scores(cells), *map(escape, notes)]
    return "\n\n".join(parts) + "\n"


def for_terminal(findings: Sequence[Finding]) -> str:
    lines = [
        f"Table {x.claim.table}. {x.claim.text}: {x.verdict}. Here {_with_interval(x)}, and in "
        f"the paper {x.claim.paper_difference:+.1f}."
        for x in findings
    ]
    return "\n".join([*lines, *_advice(findings), CAUTION])


def _advice(findings: Sequence[Finding]) -> list[str]:
    verdicts = {finding.verdict for finding in findings}
    return [text for verdict, text in _ADVICE.items() if verdict in verdicts]


def _with_interval(finding: Finding) -> str:
    interval = " ({:+z.1f} to {:+z.1f})".format(*finding.interval) if finding.interval else ""
    return f"{finding.difference:+z.1f}{interval}"


def _claims(findings: Sequence[Finding]) -> str:
    header = ["Table", "The paper's claim", "At this size", "Difference", "The paper's", "Tasks"]
    lines = [
        [
            x.claim.table,
            x.claim.text,
            x.verdict.capitalize(),
            _with_interval(x),
            f"{x.claim.paper_difference:+.1f}",
            ", ".join(TASKS[task].title for task in x.tasks),
        ]
        for x in findings
    ]
    return table_of(header, lines)


def _scores(cells: Cells) -> str:
    def title(task: str) -> str:
        is_empty = (UNTRAINED, task) in cells and not shows_something(cells, task)
        return f"{TASKS[task].title}, {TASKS[task].metric}" + " (shows nothing)" * is_empty

    def cell(row: str, task: str) -> str:
        if (row, task) not in cells:
            return "not run"
        scores = cells[row, task][:, 0]
        return f"{scores.mean():.1f}" + (f" ± {scores.std(ddof=1):.1f}" if len(scores) > 1 else "")

    rows = [row for row in VARIANTS if any((row, task) in cells for task in TASKS)]
    tasks = [task for task in TASKS if any((row, task) in cells for row in rows)]
    lines = [[VARIANTS[row].title, *(cell(row, task) for task in tasks)] for row in rows]
    return table_of(["Pre-training", *map(title, tasks)], lines)


def svg(findings: Sequence[Finding]) -> bytes:
    with figures.drawing(10, 1.4 + 0.45 * len(findings)) as picture:
        axes = picture.subplots()
        axes.axvline(0, color=figures.NEUTRAL, linewidth=0.8, linestyle=":")
        for place, finding in enumerate(findings):
            colour, mean = _COLOURS.get(finding.verdict, figures.NEUTRAL), finding.difference
            margin = finding.interval[1] - mean if finding.interval else None
            ours = axes.errorbar(mean, place, xerr=margin, fmt="o", color=colour, capsize=3)
            (papers,) = axes.plot(finding.claim.paper_difference, place + 0.25, "k^", markersize=5)
            at_right = axes.get_yaxis_transform()
            axes.text(1.02, place, finding.verdict, color=colour, va="center", transform=at_right)
        titles = [f"{x.claim.text} (Table {x.claim.table})" for x in findings]
        axes.set_yticks(range(len(findings)), titles)
        axes.set(xlabel="PerLM's lead over its rival, in points", ylim=(len(findings) - 0.4, -0.6))
        ours.set_label("In miniature, with its interval")
        papers.set_label("The paper's")
        picture.legend(loc="outside upper right", ncols=2, frameon=False)
        return figures.as_svg(picture)
