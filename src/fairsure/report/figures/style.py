"""What all figures share: type, grid, legend, and axes that an outlier does not flatten."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

from fairsure.report import palette
from fairsure.report.views import Legend

STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a class named $x_1$ is a name
}
BARS: Any = {"fmt": "none", "linewidth": 1}  # error bars, without their points
CJK_FONTS = ["Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Arial Unicode MS"]
CJK_FONTS += ["Microsoft YaHei", "Malgun Gothic"]


def fonts() -> Any:
    """DejaVu Sans, then those installed fonts that have the scripts it lacks."""
    installed = {font.name for font in fontManager.ttflist}
    return {"font.family": ["DejaVu Sans", *(name for name in CJK_FONTS if name in installed)]}


def canvas(
    rows: int, columns: int, height: float = 3.1, width: float = 3.9
) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(width * columns, 5.6), height * rows + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def look(method: str, legend: Legend) -> dict[str, Any]:
    return look_at(palette.place_of(method, legend))


def look_at(place: int) -> dict[str, Any]:
    return {"color": palette.colour(place), "marker": palette.marker(place)}


def add_key(figure: Figure, looks: dict[str, dict[str, Any]]) -> None:
    usual: dict[str, Any] = {"markersize": 5}
    handles = [Line2D([], [], **usual | style) for style in looks.values()]
    longest = max(map(len, looks), default=1)
    columns = max(1, min(5, int(figure.get_figwidth() * 12 / (longest + 7))))
    figure.set_figheight(figure.get_figheight() + 0.17 * (len(looks) // columns))
    figure.legend(handles, list(looks), loc="outside upper center", ncols=columns)


def say_if_empty(axes: Axes) -> None:
    if not axes.has_data():
        axes.text(0.5, 0.5, "No results", ha="center", transform=axes.transAxes)
