"""The figure of a sweep over skew."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairsure.report.figures.style import BARS, add_key, canvas, look, say_if_empty
from fairsure.report.skew import SkewResults
from fairsure.report.views import Legend, Panel
from fairsure.results.gather import Results

MOST_MEASURES = 4
APART = 0.1  # of the least distance between skews: the room for the methods' bars side by side


def against_skew(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """A row for each measure and a column for each test set, with a line for each method."""
    sweep = SkewResults(results, legend, panels)
    scope, measures = sweep.scope, sweep.measures[:MOST_MEASURES]
    methods, skews = scope.network_methods, np.array(list(sweep.points(scope.eval_splits[0])))
    step = np.diff(skews).min(initial=1)
    shifts = np.linspace(-0.5, 0.5, len(methods) + 2)[1:-1] * APART * step
    margin = 1.5 * APART * step if len(skews) > 1 else 0.5
    figure, grid = canvas(len(measures), len(scope.eval_splits), height=1.9)
    for measure, row in zip(measures, grid, strict=True):
        for split, axes in zip(scope.eval_splits, row, strict=True):
            for method, shift in zip(methods, shifts, strict=True):
                seeds = pd.DataFrame(
                    {s: sweep.values(p, method, measure) for s, p in sweep.points(split).items()}
                )
                mean, style = seeds.mean(), look(method, legend)
                spread = seeds.std()
                axes.errorbar(
                    skews + shift, mean, spread, ecolor=style["color"], alpha=0.35, **BARS
                )
                axes.plot(skews + shift, mean, linewidth=1.2, markersize=4, **style)
                if measure.metric == "aurc" and (start := sweep.costs_from(split, method)):
                    ring = {"facecolors": "none", "edgecolors": style["color"], "zorder": 3}
                    axes.scatter(start + shift, mean[start], 110, **ring)
            axes.set_xticks(skews, [f"{value:g}" for value in skews])
            axes.set_xlim(skews[0] - margin, skews[-1] + margin)
            axes.sharey(row[0])
            say_if_empty(axes)
        row[0].set_ylabel(f"{measure.title}, %")
        row[0].autoscale(axis="y")
    for split, column in zip(scope.eval_splits, grid.T, strict=True):
        column[0].set_title(f"{split.capitalize()} test set")
        column[-1].set_xlabel("Skew of the training rows")
    key = {sweep.method_title(method): look(method, legend) for method in methods}
    if scope.compares_with_standard and scope.bootstrap:
        ring = {"marker": "o", "markerfacecolor": "none", "linestyle": "", "markersize": 9}
        key["Less reliable from here"] = ring | {"color": "#555555"}
    add_key(figure, key)
    figure.set_label(f"{sweep.drawing} Bars are one standard deviation over seeds.")
    return figure
