"""Draw the reliability diagram, which plots a model's accuracy against its confidence.

Each `Panel` is one test set (`eval_split`) of the same data set and model: "imbalanced" as given,
or "balanced" to equal group sizes. Its `scope.setup` names that data set and model. The `Legend`
gives display names, and `method_titles` maps each of a panel's debiasing methods to its display
name.

`Results` holds data frames by name. `results.where(name, column=value)` selects rows of one, and
`select` does the same for any data frame. The data frame "calibration" of the results has a row for
each debiasing method (`debiasing`), seed and `bin` of confidence. That row has the bin's number of
`rows`, and their mean `confidence` and `accuracy` in percent. `scaled` says whether temperature
scaling was applied.

A `Style` is a dict of matplotlib's keyword arguments for a line. `mark_if_empty` writes "No
results" on axes that have no data.
"""

import math
from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from fairsure.report.figures.style import Style, add_legend_box, create_subplots, mark_if_empty
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import method_titles
from fairsure.results.gather import Results, select

MIN_BIN_ROWS_PER_SEED = 10  # a bin with fewer is too noisy to show
MAX_COLUMNS = 4
TITLE_AND_COLOUR_BY_SCALED = {
    False: ("As trained", "#E69F00"),
    True: ("With the temperature", "#0072B2"),
}
TEST_SET_STYLES: dict[str, Style] = {
    "imbalanced": {"linestyle": "-", "marker": "o", "markersize": 3},
    "balanced": {"linestyle": ":", "marker": "x", "markersize": 3},
}


def reliability_diagram(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw a reliability diagram for each debiasing method, with its seeds pooled.

    Each has a line for every test set, before and after temperature scaling.
    """
    titles = method_titles(results, legend, panels[0])
    n_rows = math.ceil(len(titles) / MAX_COLUMNS)
    n_columns = math.ceil(len(titles) / n_rows)
    height = 3.4 if n_columns < 3 else 2.1
    figure, axes_grid = create_subplots(legend, n_rows, n_columns, height=height, width=2.2)
    for unused_axes in axes_grid.flat[len(titles) :]:
        unused_axes.remove()
    all_bins = results.where("calibration", setup=panels[0].scope.setup)
    legend_styles = {}
    for axes, (method, title) in zip(figure.axes, titles.items(), strict=True):
        for panel, scaled in product(panels, (False, True)):
            bins = select(all_bins, debiasing=method, eval_split=panel.eval_split, scaled=scaled)
            pooled_bins = _pool_seeds(bins)
            if pooled_bins.empty:
                continue
            line_title, colour = TITLE_AND_COLOUR_BY_SCALED[scaled]
            style: Style = {"color": colour} | TEST_SET_STYLES[panel.eval_split]
            axes.plot(pooled_bins["confidence"], pooled_bins["accuracy"], linewidth=1.1, **style)
            legend_styles[f"{line_title}, {legend.test_set(panel.eval_split)}"] = style
        mark_if_empty(axes)
        axes.set_title(title, wrap=True)
        axes.set(xlabel="Confidence, %", ylabel="Accuracy, %")
    _draw_diagonals(figure)
    add_legend_box(figure, legend_styles)
    return figure


def _draw_diagonals(figure: Figure) -> None:
    """Draw the line of perfect calibration on all axes, and give them the same limits.

    The limits cover every point, and at least the range from 90 to 100 percent, with a small
    margin.
    """
    lowest_value = min(min(90, *axes.dataLim.min) for axes in figure.axes)
    lower_limit = max(lowest_value - 3, -2)
    for axes in figure.axes:
        axes.plot([lower_limit, 100], [lower_limit, 100], color="#777777", linewidth=0.8, zorder=1)
        axes.set(xlim=(lower_limit, 102), ylim=(lower_limit, 102))


def _pool_seeds(bins: pd.DataFrame) -> pd.DataFrame:
    """Return each bin's confidence and accuracy as means over seeds, weighted by their rows.

    A bin is left out if it averages fewer than `MIN_BIN_ROWS_PER_SEED` test rows per seed.
    """
    row_counts = bins.groupby("bin")["rows"].sum()
    weighted = bins[["confidence", "accuracy"]].mul(bins["rows"], axis=0)
    means = weighted.groupby(bins["bin"]).sum().div(row_counts, axis=0)
    n_seeds = bins["seed"].nunique(dropna=False)
    return means[row_counts >= MIN_BIN_ROWS_PER_SEED * n_seeds]
