"""Draw the figure of a study that was repeated with more and less skewed training data.

The *skew* is the share of each class's training rows that belongs to its over-represented group of
people, such as women among nurses. A *method* is a debiasing method, and *Standard* is no
debiasing. *AURC* is the area under the risk–coverage curve, and a higher one means a less reliable
model. A test set (`eval_split`) is "imbalanced" like the training rows, or "balanced" between the
groups. Each `Panel` is one test set at one skew, and the `Legend` gives display names.

`Results` holds the data frames of measured values, and `SkewResults` reads those of all skews:

- `scope` lists the test sets, and in `network_methods` the methods that train the same neural
  network as Standard. Its `compares_with_standard` says whether those include Standard and at least
  one other, and its `bootstrap` whether bootstrap intervals were computed.
- `measures` lists the metrics to show, and `values` gives one of them for each seed, in percent.
  Each is a `SkewMetric`, with its stored name (`metric`) and its display `title`.
- `method_title` gives a method's display name.
- `points` takes a test set, and maps each skew to its panel, in rising order of skew.
- `costs_from` is the lowest skew from which on a method's AURC is significantly above Standard's,
  or None. That test needs a bootstrap.
- `drawing` is a few sentences on how the rows were sampled.

`method_style` gives a method's colour and marker, as matplotlib's keyword arguments.
`mark_if_empty` writes "No results" on axes that have no data.
"""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsure.report.figures.style import (
    ERROR_BAR_STYLE,
    GREY,
    add_legend_box,
    create_subplots,
    draw_ring,
    mark_if_empty,
    method_style,
)
from fairsure.report.skew import SkewMetric, SkewResults
from fairsure.report.views import Legend, Panel
from fairsure.results.gather import Results

MAX_METRICS = 4
# The methods are drawn side by side at each skew, so that their error bars do not overlap. Together
# they take this share of the smallest distance between two skews.
DODGE_WIDTH = 0.1
RING_LEGEND_STYLE = {
    "marker": "o",
    "markerfacecolor": "none",
    "linestyle": "",
    "markersize": 9,
    "color": GREY,
}


def against_skew(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw the metrics against the skew, with a line for each method.

    There is a row of charts for each metric, and a column for each test set. The figure's label
    becomes part of its caption.
    """
    skew_results = SkewResults(results, legend, panels)
    scope = skew_results.scope
    metrics = skew_results.measures[:MAX_METRICS]
    methods = scope.network_methods
    skews = np.array(list(skew_results.points(scope.eval_splits[0])))
    smallest_step = np.diff(skews).min(initial=1)
    x_offsets = np.linspace(-0.5, 0.5, len(methods) + 2)[1:-1] * DODGE_WIDTH * smallest_step
    x_margin = 1.5 * DODGE_WIDTH * smallest_step if len(skews) > 1 else 0.5
    figure, axes_grid = create_subplots(
        legend, len(metrics), len(scope.eval_splits), height=1.9, can_wrap=False
    )
    for metric, axes_row in zip(metrics, axes_grid, strict=True):
        for eval_split, axes in zip(scope.eval_splits, axes_row, strict=True):
            for method, x_offset in zip(methods, x_offsets, strict=True):
                _plot_method(axes, skew_results, legend, eval_split, metric, method, x_offset)
            axes.set_xticks(skews, [f"{value:g}" for value in skews])
            axes.set_xlim(skews[0] - x_margin, skews[-1] + x_margin)
            axes.sharey(axes_row[0])
            mark_if_empty(axes)
        axes_row[0].set_ylabel(f"{metric.title}, %")
        axes_row[0].autoscale(axis="y")
    for eval_split, axes_column in zip(scope.eval_splits, axes_grid.T, strict=True):
        axes_column[0].set_title(f"{eval_split.capitalize()} test set")
        axes_column[-1].set_xlabel("Skew of the training rows")
    legend_styles = {
        skew_results.method_title(method): method_style(method, legend) for method in methods
    }
    if scope.compares_with_standard and scope.bootstrap:
        legend_styles["Less reliable from here"] = RING_LEGEND_STYLE
    add_legend_box(figure, legend_styles)
    figure.set_label(f"{skew_results.drawing} Bars are one standard deviation over seeds.")
    return figure


def _plot_method(
    axes: Axes,
    skew_results: SkewResults,
    legend: Legend,
    eval_split: str,
    metric: SkewMetric,
    method: str,
    x_offset: float,
) -> None:
    """Plot one method's mean ± standard deviation over seeds at each skew, shifted by `x_offset`.

    On the chart of AURC, a ring marks the skew from which on it is less reliable than Standard.
    """
    panel_by_skew = skew_results.points(eval_split)
    values = pd.DataFrame(  # seeds × skews
        {skew: skew_results.values(panel, method, metric) for skew, panel in panel_by_skew.items()}
    )
    x = np.array(list(panel_by_skew)) + x_offset
    mean = values.mean()
    style = method_style(method, legend)
    axes.errorbar(x, mean, values.std(), ecolor=style["color"], alpha=0.35, **ERROR_BAR_STYLE)
    axes.plot(x, mean, linewidth=1.2, markersize=4, **style)
    if metric.metric == "aurc":
        worse_from = skew_results.costs_from(eval_split, method)
        if worse_from:
            draw_ring(
                axes, worse_from + x_offset, mean[worse_from], area=110, colour=style["color"]
            )
