"""Draw the coverage and the size of conformal prediction sets, by cell and by method.

`metrics/conformal.py` explains the sets. A *cell* is the rows of one class in one group. The first
`Panel` is the test rows as they were given, which are the only ones that have sets.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsure.metrics.conformal import SET_KINDS
from fairsure.report.explorer import shorten_names
from fairsure.report.figures.style import (
    ERROR_BAR_STYLE,
    GREY,
    Style,
    add_legend_box,
    create_subplots,
    method_style,
)
from fairsure.report.prediction_sets import (
    Subset,
    describe_calibration,
    least_covered_first,
    list_subsets,
)
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import method_titles
from fairsure.results.gather import Results, select

MAX_CELLS = 5
MIN_INCHES_FOR_SIZES = 4.5  # A narrower figure shows only the coverage.
SIDE_MARGIN_INCHES = 0.12  # Long labels come out a little wider in a PNG than the layout expects.
AXIS_TITLES = {"set_coverage": "Coverage, %", "set_size": "Classes in a set"}
BAND_HEIGHT = 0.6  # the methods' points for one cell are spread over this share of its line


def prediction_sets(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw a row of two charts for each kind of set, with a line for each of the same cells."""
    panel = panels[0]
    level = panel.scope.conformal or 0
    metrics = results.where("metrics", **panel.where, metric=[*AXIS_TITLES, "set_calibration_rows"])
    all_rows, *others = list_subsets(results, panel)
    cells = least_covered_first(metrics, others, "lac")
    shown = [all_rows, *cells[:MAX_CELLS]]
    titles = method_titles(results, legend, panel)
    styles = {method: method_style(method, legend) | {"linestyle": ""} for method in titles}
    offsets = BAND_HEIGHT * ((np.arange(len(titles)) + 0.5) / len(titles) - 0.5)
    height = 0.7 + len(shown) * min(0.16 + 0.02 * len(titles), 0.3)
    is_narrow = legend.figure_width and legend.figure_width < MIN_INCHES_FOR_SIZES
    columns = list(AXIS_TITLES.items())[: 1 if is_narrow else 2]
    figure, axes_grid = create_subplots(
        legend, len(SET_KINDS), len(columns), height, 3.6, can_wrap=False
    )
    figure.set_layout_engine("constrained", w_pad=SIDE_MARGIN_INCHES)
    for axes_row, (name, kind) in zip(axes_grid, SET_KINDS.items(), strict=True):
        for column, (metric, axis_title) in enumerate(columns):
            axes = axes_row[column]
            axes.sharex(axes_grid[0, column])
            for line, subset in enumerate(shown):
                values = subset.select(metrics, metric, name)
                for offset, (method, style) in zip(offsets, styles.items(), strict=True):
                    _draw_point(axes, select(values, debiasing=method), line + offset, style)
            axes.set_yticks(range(len(shown)), [] if column else _short_titles(shown))
            axes.set(xlabel=axis_title, ylim=(len(shown) - 0.5, -0.5))
        axes_row[0].set_title(kind.title, loc="left")
        axes_row[0].axvline(100 * level, color=GREY, linestyle="--", lw=1)
    add_legend_box(figure, {titles[method]: style for method, style in styles.items()})
    bars = "one standard deviation over seeds" if panel.scope.seeds > 1 else "95% intervals"
    caption = f"The dashed line is the coverage that was asked for. Bars are {bars}."
    if cells[MAX_CELLS:]:
        caption += f" Of {len(cells)} cells, it shows the {MAX_CELLS} that LAC covers least."
    figure.set_label(f"{caption} {describe_calibration(metrics, level)}")
    return figure


def _short_titles(subsets: list[Subset]) -> list[str]:
    """Name the subsets with their classes and groups shortened apart, so that neither is lost."""
    names = sorted({name for each in subsets for name in (each.label, each.group_title) if name})
    short: dict[str | None, str] = dict(zip(names, shorten_names(names), strict=True))
    return [
        replace(each, label=short.get(each.label), group_title=short.get(each.group_title)).title
        for each in subsets
    ]


def _draw_point(axes: Axes, runs: pd.DataFrame, height: float, style: Style) -> None:
    """Draw the mean of some runs' values, with their spread or with a single run's interval."""
    if runs.empty:
        return
    mean = runs["value"].mean()
    bar = runs["value"].std()
    if len(runs) == 1:
        bar = [[mean - runs["low"].item()], [runs["high"].item() - mean]]
    axes.errorbar(mean, height, xerr=bar, color=style["color"], **ERROR_BAR_STYLE)
    axes.plot(mean, height, markersize=3.5, **style)
