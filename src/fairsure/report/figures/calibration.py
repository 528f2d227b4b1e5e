"""The reliability diagram."""

from itertools import product
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fairsure.report.figures.style import add_key, canvas, say_if_empty
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import method_titles
from fairsure.results.gather import Results, select

FEWEST_ROWS = 10  # in a bin that is shown, for each seed
MOST_COLUMNS = 4
STAGES = {False: ("As trained", "#E69F00"), True: ("With the temperature", "#0072B2")}
SETS = {"imbalanced": ("-", "o"), "balanced": (":", "x")}


def reliability_diagram(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """A panel for each method, with its seeds pooled: accuracy against confidence."""
    titles, key = method_titles(results, legend, panels[0]), {}
    rows = -(-len(titles) // MOST_COLUMNS)
    columns = -(-len(titles) // rows)
    figure, grid = canvas(rows, columns, height=3.4 if columns < 3 else 2.1, width=2.2)
    bins = results.where("calibration", setup=panels[0].scope.setup)
    for axes in grid.flat[len(titles) :]:
        axes.remove()
    for axes, (method, title) in zip(figure.axes, titles.items(), strict=True):
        for panel, (scaled, (stage, colour)) in product(panels, STAGES.items()):
            own = select(bins, debiasing=method, eval_split=panel.eval_split, scaled=scaled)
            if len(points := _pooled(own)):
                line, marker = SETS[panel.eval_split]
                style: Any = {"color": colour, "linestyle": line, "marker": marker, "markersize": 3}
                axes.plot(points["confidence"], points["accuracy"], linewidth=1.1, **style)
                key[f"{stage}, {legend.test_set(panel.eval_split)}"] = style
        say_if_empty(axes)
        axes.set_title(title, wrap=True)
        axes.set(xlabel="Confidence, %", ylabel="Accuracy, %")
    low = max(min(min(90, *axes.dataLim.min) for axes in figure.axes) - 3, -2)
    for axes in figure.axes:
        axes.plot([low, 100], [low, 100], color="#777777", linewidth=0.8, zorder=1)
        axes.set(xlim=(low, 102), ylim=(low, 102))
    add_key(figure, key)
    return figure


def _pooled(bins: pd.DataFrame) -> pd.DataFrame:
    rows = bins.groupby("bin")["rows"].sum()
    totals = bins[["confidence", "accuracy"]].mul(bins["rows"], axis=0).groupby(bins["bin"]).sum()
    return totals.div(rows, axis=0)[rows >= FEWEST_ROWS * bins["seed"].nunique(dropna=False)]
