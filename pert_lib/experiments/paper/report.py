"""Writes measured scores beside the paper's, as Markdown and CSV, and draws Figure 2."""

import csv
import io
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from matplotlib import figure

from pert_lib.experiments.markdown import escape, table_of
from pert_lib.experiments.paper.tables import BENCHMARKS, Table

Cell = list[float] | str  # A score per seed, or why there is none.
Rows = Mapping[str, Sequence[Cell]]
_PANELS = {
    "questions": "Reading (F1)",
    "classification": "Classification (accuracy)",
    "entities": "Entities (F1)",
}


def _with_average(table: Table, cells: Sequence[Cell]) -> list[Cell]:
    if not table.variants:
        return list(cells)
    measured = [cell for cell in cells if not isinstance(cell, str)]
    is_whole = len(measured) == len(cells)
    return [
        *cells,
        list(map(statistics.fmean, zip(*measured, strict=True))) if is_whole else "incomplete",
    ]


def _titles(table: Table) -> list[str]:
    return [column.title for column in table.columns] + ["Average"] * bool(table.variants)


def _compare(
    table: Table, name: str, cells: Sequence[Cell]
) -> Iterator[tuple[Cell, tuple[float, ...], tuple[float, ...], tuple[float, ...]]]:
    """Each cell with our numbers, the paper's and the difference, in the table's own form."""
    paper = {key.casefold(): row for key, row in table.paper_rows().items()}.get(name.casefold())
    for index, cell in enumerate(_with_average(table, cells)):
        ours: tuple[float, ...] = ()
        if not isinstance(cell, str):
            ours = (max(cell), statistics.fmean(cell))[not table.shows_max :]
        theirs = paper[index] if paper else ()
        pairs = zip(ours, theirs, strict=False) if table.is_comparable else ()
        yield cell, ours, theirs, tuple(a - b for a, b in pairs)


def _in_form(numbers: Sequence[float], spec: str = ".1f") -> str:
    texts = [format(number, spec) for number in numbers]
    return "{} ({})".format(*texts) if len(texts) == 2 else "".join(texts) or "-"


def notes(
    extra_flags: Mapping[str, str],
    counts: Mapping[str, Mapping[str, int]],
    models: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Notes on what may differ from the paper: the models, extra flags, and data set sizes."""
    if models:
        yield " ".join(["Models.", *(f"{row}: {path}." for row, path in models.items())])
    for stage, text in extra_flags.items():
        if text:
            yield f"{stage} had flags that the paper's settings do not: {text}"
    sizes = [
        f"{BENCHMARKS[key].title}: {', '.join(f'{n:,} {split}' for split, n in by_split.items())}."
        for key, by_split in counts.items()
        if by_split
    ]
    if sizes:
        yield " ".join(["Examples in the files.", *sizes])


def markdown(table: Table, rows: Rows, seeds: int, remarks: Iterable[str]) -> str:
    lines = []
    for name, cells in rows.items():
        found, ours, theirs, gaps = zip(*_compare(table, name, cells), strict=True)
        shown = [
            cell if isinstance(cell, str) else _in_form(x)
            for cell, x in zip(found, ours, strict=True)
        ]
        lines.append([f"{escape(name)}, measured", *shown])
        if any(theirs):
            lines.append(
                [
                    f"{escape(name)}, the paper's",
                    *(_in_form(x, "g" if x and round(x[0], 1) != x[0] else ".1f") for x in theirs),
                ]
            )
        if any(gaps):
            lines.append(["Difference", *(_in_form(gap, "+.1f") for gap in gaps)])
    heading = "Figure 2" if table.key == "figure2" else f"Table {table.key}"
    form = f"{'Max (mean)' if table.shows_max else 'Mean'} of {seeds} run{'s' * (seeds > 1)}."
    if table.key == "7":
        form += " The paper's data is private, so no difference is given."
    body = table_of(["System", *_titles(table)], lines)
    return "\n\n".join([f"# {heading}: {table.title}", form, *map(escape, remarks), body]) + "\n"


def as_csv(table: Table, rows: Rows) -> str:
    """A line per cell, with the spread and every seed's score."""
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerow(
        [
            "system",
            "column",
            "measured",
            "paper",
            "difference",
            "max",
            "mean",
            "deviation",
            "scores",
        ]
    )
    for name, cells in rows.items():
        safe_name = "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
        for title, (cell, ours, theirs, gap) in zip(
            _titles(table), _compare(table, name, cells), strict=True
        ):
            paper, difference = (_in_form(x, ".2f") if x else "" for x in (theirs, gap))
            if isinstance(cell, str):
                writer.writerow([safe_name, title, cell, paper, *[""] * 5])
                continue
            deviation = f"{statistics.stdev(cell):.2f}" if len(cell) > 1 else ""
            spread = f"{max(cell):.2f}", f"{statistics.fmean(cell):.2f}", deviation
            each = " ".join(f"{score:.2f}" for score in cell)
            writer.writerow(
                [safe_name, title, _in_form(ours, ".2f"), paper, difference, *spread, each]
            )
    return output.getvalue()


def plot(table: Table, rows: Rows) -> bytes:
    """Draws Figure 2: each score minus the first checkpoint's. `rows` are named by step."""
    picture = figure.Figure((13, 4), layout="constrained")
    for axes, (task, title) in zip(picture.subplots(1, 3), _PANELS.items(), strict=True):
        for index, column in enumerate(table.columns):
            cells = [row[index] for row in rows.values() if not isinstance(row[index], str)]
            if BENCHMARKS[column.benchmark].task == task and len(cells) == len(rows):
                means = [statistics.fmean(map(float, cell)) for cell in cells]
                gains = [mean - means[0] for mean in means]
                axes.plot(
                    list(map(int, rows)),
                    gains,
                    marker="o",
                    label=BENCHMARKS[column.benchmark].title,
                )
        axes.set(title=title, xlabel="Pre-training step", ylabel="Gain on the first checkpoint")
        if axes.lines:
            axes.legend()
        else:
            axes.text(0.5, 0.5, "not measured", ha="center", transform=axes.transAxes)
    picture.savefig(image := io.BytesIO(), format="png", dpi=120)
    return image.getvalue()
