"""The style that the reports' SVG figures share."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib import figure

GOOD, BAD, NEUTRAL = "#0072b2", "#d55e00", "#444444"
_STYLE: Any = {
    "svg.fonttype": "none",  # The viewer's fonts have the Chinese that matplotlib's lack.
    "svg.hashsalt": "pert",  # The same scores give the same file.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


@contextlib.contextmanager
def drawing(width: float, height: float) -> Iterator[figure.Figure]:
    """Yields an empty figure, whose size is in inches. Call `as_svg` inside the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield figure.Figure((width, height), layout="constrained")


def as_svg(picture: figure.Figure) -> bytes:
    picture.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return image.getvalue()
