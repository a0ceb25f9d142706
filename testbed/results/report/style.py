"""How figures look, and how a figure becomes SVG for the page and PDF for a paper."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text

WIDTH_IN = 9.0
# Okabe and Ito's palette, which colour-blind readers can tell apart. Dashes do the same for print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "osD^v<>P"
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)))
WAITING, IO, COMPUTING, ABORTED, FAILED = "#A6A6A6", "#E69F00", "#0072B2", "#CC79A7", "#000000"

_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "testbed",
    "text.parse_math": False,  # Users' names may hold dollar signs.
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
}


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, in its own fonts.
        yield


def new_figure(height_in: float) -> Figure:
    return Figure(figsize=(WIDTH_IN, height_in), layout="constrained")


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def shortened(label: str, length: int = 44) -> str:
    return (
        label if len(label) <= length else f"{label[: length // 2]}\N{HORIZONTAL ELLIPSIS}{label[-length // 2 + 1 :]}"
    )


def time_unit(longest_s: float) -> tuple[str, float]:
    return ("h", 3600) if longest_s > 36_000 else ("s", 1)


def svg_of(figure: Figure) -> Markup:
    """Return the figure as SVG, and fix its layout: with a layout engine, each later saving would draw it twice."""
    FigureCanvasSVG(figure)
    figure.set_dpi(72)  # SVG's own, at which its text is measured.
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)
    text = io.StringIO()
    figure.savefig(text, format="svg", dpi=160, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = text.getvalue()
    return Markup(svg[svg.index("<svg") :])


def pdf_of(figure: Figure) -> bytes:
    # As outlines: publishers refuse Type 3 fonts, and embedding a real one costs more than the whole figure.
    for text in figure.findobj(Text):
        text.set_path_effects([Normal()])
    content = io.BytesIO()
    figure.savefig(content, format="pdf", dpi=200, metadata=dict.fromkeys(("CreationDate", "Creator", "Producer")))
    return content.getvalue()
