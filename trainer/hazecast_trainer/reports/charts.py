"""Matplotlib charts whose colours follow the HTML report's light and dark themes."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hazecast_trainer.reports.blocks import Chart

# (light, dark) by name. Charts use the light colour, which `render_chart` replaces by a CSS variable.
THEME = {
    "page": ("#f5f6f8", "#12161c"),
    "card": ("#ffffff", "#1b212a"),
    "ink": ("#1c2530", "#e7ebf0"),
    "muted": ("#5d6977", "#9aa6b5"),
    "line": ("#e1e5ea", "#2e3743"),
    "blue": ("#1668c7", "#62aaff"),
    "orange": ("#c8620a", "#f5a04e"),
    "green": ("#12805c", "#4cc79b"),
    "purple": ("#8250c4", "#b794f0"),
    "red": ("#c5343f", "#ff8088"),
    "teal": ("#0b8496", "#4fcbdc"),
}
INK, MUTED, BLUE, ORANGE, GREEN = (THEME[name][0] for name in ("ink", "muted", "blue", "orange", "green"))

_CHART_WIDTH = 4.6  # inches: readable on a phone
_RC_PARAMS: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={[light for light, _ in list(THEME.values())[5:]]})",
    "axes.edgecolor": THEME["line"][0],
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": MUTED,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.color": MUTED for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    "date.converter": "concise",
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "grid.color": THEME["line"][0],
    "legend.frameon": False,
    "lines.linewidth": 2,
    "svg.fonttype": "none",
    "svg.hashsalt": "hazecast",
    "text.color": INK,
    "text.parse_math": False,  # a sensor name may contain dollar signs
}


@contextmanager
def use_style() -> Iterator[None]:
    """Apply the report style to the figures that are created and saved in this context."""
    with mpl.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a sensor name may use a script that the font lacks
        yield


def render_chart(title: str, draw: Callable[[Axes], object], note: str = "", height: float = 3.0) -> Chart:
    """Return what `draw` plots as an SVG chart, `height` inches tall, with a legend of its labelled artists.

    Only the default colour cycle and this module's colours adapt to the dark theme.
    """
    buffer = io.StringIO()
    with use_style():
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        _create_figure(draw, height).savefig(buffer, format="svg", transparent=True, metadata=empty_metadata)
    css_variables = {light: f"var(--{name})" for name, (light, _) in THEME.items()}
    svg = re.sub(r"(?<=: )#[0-9a-f]{6}", lambda hit: css_variables.get(hit[0], hit[0]), buffer.getvalue())
    return Chart(title, svg[svg.index("<svg") :], note)


def _create_figure(draw: Callable[[Axes], object], height: float) -> Figure:
    figure = Figure((_CHART_WIDTH, height))
    axes = figure.subplots()
    draw(axes)
    if axes.get_xscale() == "log":  # the default tick labels are mathtext, which the style disables
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter("")
    if labels := axes.get_legend_handles_labels()[1]:
        column_count = min(len(labels), max(1, int(_CHART_WIDTH * 13 // (6 + max(map(len, labels))))))
        figure.legend(loc="outside upper left", ncols=column_count, handlelength=1.2, columnspacing=1.2)
    return figure
