"""The look that all figures share, and the way from a figure into a page."""

import warnings
from base64 import b64encode
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

INK, MUTED, FAINT, LAND = "#1c2733", "#5b6876", "#e6eaee", "#c9ced4"
BLUE, ORANGE = "#2166ac", "#d6602d"
PALETTE = (BLUE, "#e8871e", "#1b9e77", "#c2408f", "#7b5cd6", "#a6761d", "#45b3e0", "#d62f2f")
PALETTE_REST = "#a3acb5"
WIDTH = 4.5
"""Inches. Text at this width reads well both on a phone and in half of a desktop page."""

_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "text.color": INK,
    "text.usetex": False,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": LAND,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "ytick.minor.size": 0,
    "lines.linewidth": 1.8,
    "lines.markersize": 4,
    "legend.frameon": False,
    "date.converter": "concise",
}
_IN_PAGE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bigsvd",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
}
styled = matplotlib.rc_context(_STYLE)
"""Decorates a function to draw in the shared look, and leave the user's settings as they were."""


class Chart(Figure):
    """A figure that a notebook shows even before pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def new_chart(height: float = 3.0, width: float = WIDTH, **grid: Any) -> tuple[Figure, Any]:
    """Return a figure of this size in inches, and its axes as ``Figure.subplots`` gives them."""
    figure = Chart((width, height), layout="constrained")
    return figure, figure.subplots(**grid)


def embedded(figure: Figure) -> str:
    """Return the figure as an SVG data URL. The browser draws its text, since it has more fonts."""
    buffer = BytesIO()
    with matplotlib.rc_context(_STYLE | _IN_PAGE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.set_dpi(180)
        FigureCanvasSVG(figure).print_svg(buffer, metadata=metadata)  # savefig would draw it twice
    return data_url("image/svg+xml", buffer.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
