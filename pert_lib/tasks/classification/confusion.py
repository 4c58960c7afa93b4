"""A confusion matrix as SVG, whose labels stay text: the viewer's fonts draw them in any script."""

import html
import unicodedata
from collections.abc import Sequence

import numpy as np

MOST_CLASSES = 30
_LONGEST_LABEL = 32
_FONT = 13  # Pixels, as are all sizes here.
_MARGIN = 64


def picture(targets: np.ndarray, chosen: np.ndarray, labels: Sequence[str]) -> str:
    """Draws a row for each true class and a column for each predicted class.

    A cell's shade shows its share of its row.
    """
    counts, names = _matrix(targets, chosen, labels)
    cell = max(30, 8 * len(str(counts.max())) + 8)
    edge = _MARGIN + max(map(_width, names))  # Where the cells begin, from the left and the top.
    title = "Rows: the right label. Columns: the predicted one."
    if len(labels) > MOST_CLASSES:
        title += f" The {MOST_CLASSES} most confused of {len(labels):,} classes."
    parts = [f'<text x="12" y="20" font-weight="bold">{title}</text>']
    for row, name in enumerate(names):
        middle, shown = edge + row * cell + cell // 2, html.escape(name)
        parts.append(f'<text x="{edge - 8}" y="{middle + 4}" text-anchor="end">{shown}</text>')
        parts.append(
            f'<text transform="translate({middle + 4} {edge - 8}) rotate(-90)">{shown}</text>'
        )
        for column, count in enumerate(counts[row]):
            share, left = count / max(counts[row].sum(), 1), edge + column * cell
            parts.append(
                f'<rect x="{left}" y="{middle - cell // 2}" width="{cell}" height="{cell}" '
                f'stroke="#ddd" fill="{"#08519c" if row == column else "#b33b00"}" '
                f'fill-opacity="{share**0.5:.2f}"/>'
            )
            if count:
                parts.append(
                    f'<text x="{left + cell // 2}" y="{middle + 4}" text-anchor="middle" '
                    f'fill="{"white" if share > 0.45 else "black"}">{count}</text>'
                )
    height = edge + len(names) * cell + 12
    width = max(height, _width(title) + 24)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="{_FONT}">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _matrix(
    targets: np.ndarray, chosen: np.ndarray, labels: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Returns counts and names. Past `MOST_CLASSES`, the least confused classes are merged."""
    wrong = targets != chosen
    mistakes = np.bincount(np.append(targets[wrong], chosen[wrong]), minlength=len(labels))
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    names = [_shown(labels[index]) for index in kept]
    if others := len(labels) - len(kept):
        names.append(f"({others:,} others)")
    places = np.full(len(labels), len(kept))
    places[kept] = np.arange(len(kept))
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (places[targets], places[chosen]), 1)
    return counts, names


def _shown(label: str) -> str:
    text = "".join(x if x.isprintable() else " " for x in label)  # XML has no control characters.
    half = _LONGEST_LABEL // 2  # Long labels often differ only at their ends.
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"


def _width(text: str) -> int:
    ems = (1 if unicodedata.east_asian_width(x) in "WF" else 0.65 for x in text)
    return round(_FONT * sum(ems))
