"""Define the look that all figures share: fonts, sizes, colours, markers and the legend box.

A *style* is a dict of matplotlib's keyword arguments for a line, such as its colour and marker. The
class `Legend` is not the box in a figure: it holds the report's names and order of the debiasing
methods. The module `palette` numbers a fixed series of colours and markers.
"""

import math
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

from fairsure.report import palette
from fairsure.report.views import Legend

Style = dict[str, Any]

RC_PARAMS: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # spares each drawing the search for a free place
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,  # A figure asks for it, until its layout is frozen.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # embeds TrueType fonts
    "text.parse_math": False,  # a class that is named $x_1$ must not be set as a formula
}
# These replace the sizes above in a figure that is drawn at the width at which it will be printed.
PRINT_RC_PARAMS: Any = {"font.size": 7.5, "axes.titlesize": 8}
SMALLEST_FONT_POINTS = 7
ERROR_BAR_STYLE: Style = {"fmt": "none", "linewidth": 1}  # draws the bars without their points
GREY = "#555555"
# Fonts for Chinese, Japanese and Korean, in order of preference.
CJK_FONTS = [
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
]
MIN_NATURAL_WIDTH_INCHES = 5.6
MIN_AXES_SCALE = 0.65  # Axes may shrink to this share of their natural width.
MIN_AXES_HEIGHT_INCHES = 1.45
PAGE_HEIGHT_INCHES = 7.6  # the most that the axes should take, so that a caption fits below them
TITLE_MARGIN_INCHES = 0.4
MAX_LEGEND_COLUMNS = 5
LEGEND_CHARACTER_EMS = 0.7  # a generous width for one character, as a share of the font size
LEGEND_HANDLE_CHARACTERS = 7  # the width of an entry's sample line and padding
LEGEND_ROW_INCHES = 0.17


def find_font_params() -> Any:
    """Return matplotlib's setting to use the font DejaVu Sans.

    Any installed fonts for Chinese, Japanese and Korean (CJK) supply the letters that it lacks.
    """
    installed = {font.name for font in fontManager.ttflist}
    return {"font.family": ["DejaVu Sans", *(name for name in CJK_FONTS if name in installed)]}


def create_subplots(
    legend: Legend,
    n_rows: int,
    n_columns: int,
    height: float = 3.1,
    width: float = 3.9,
    can_wrap: bool = True,
) -> tuple[Figure, np.ndarray]:
    """Create a figure and its 2-D array of axes, each of about this height and width in inches.

    If the legend sets a `figure_width`, the axes are scaled to it. Those that would then be too
    narrow continue on the next line, unless `can_wrap` is false. The array has the same shape.
    """
    figure_width = legend.figure_width or max(width * n_columns, MIN_NATURAL_WIDTH_INCHES)
    n_across = n_columns
    if can_wrap:
        n_across = int(np.clip(figure_width // (MIN_AXES_SCALE * width), 1, n_columns))
    n_down = math.ceil(n_rows * n_columns / n_across)
    if legend.figure_width:
        height *= min(figure_width / n_across / width, 1)
        height = max(min(height, PAGE_HEIGHT_INCHES / n_down), MIN_AXES_HEIGHT_INCHES)
    figure_height = height * n_down + TITLE_MARGIN_INCHES
    figure = Figure(figsize=(figure_width, figure_height), layout="constrained")
    grid = figure.add_gridspec(n_down, n_across)
    axes = [figure.add_subplot(grid[place]) for place in range(n_rows * n_columns)]
    return figure, np.array(axes).reshape(n_rows, n_columns)


def method_style(method: str, legend: Legend) -> Style:
    """Return a debiasing method's colour and marker, which are the same in every figure."""
    palette_index = palette.place_of(method, legend)  # the method's number in the palette
    return palette_style(palette_index)


def palette_style(index: int) -> Style:
    """Return the palette's colour and marker with this number. Number 0 is black."""
    return {"color": palette.colour(index), "marker": palette.marker(index)}


def add_legend_box(figure: Figure, styles_by_title: dict[str, Style]) -> None:
    """Add a legend above the axes, in as many columns as fit, and make the figure taller for it."""
    defaults: Style = {"markersize": 5}
    handles = [Line2D([], [], **(defaults | style)) for style in styles_by_title.values()]
    entry_characters = max(map(len, styles_by_title), default=1) + LEGEND_HANDLE_CHARACTERS
    entry_points = entry_characters * LEGEND_CHARACTER_EMS * rcParams["font.size"]
    columns_that_fit = int(72 * figure.get_figwidth() / entry_points)
    n_columns = max(1, min(MAX_LEGEND_COLUMNS, columns_that_fit))
    n_full_rows = len(styles_by_title) // n_columns
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW_INCHES * n_full_rows)
    figure.legend(handles, list(styles_by_title), loc="outside upper center", ncols=n_columns)


def draw_ring(axes: Axes, x: float, y: float, area: float, colour: str) -> None:
    """Highlight a point with a hollow circle, whose area is in square typographic points."""
    axes.scatter(x, y, area, facecolors="none", edgecolors=colour, zorder=3)


def mark_if_empty(axes: Axes) -> None:
    """Write "No results" in the middle of axes on which nothing was plotted."""
    if not axes.has_data():
        axes.text(0.5, 0.5, "No results", ha="center", transform=axes.transAxes)
