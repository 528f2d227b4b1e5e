"""Draw the scatter plots, in which each point is a debiasing method or one setting of it.

A `Panel` is one test set of one *setup* (a data set with a model). Its `where` selects its results,
and its `scope` lists the setup's methods, its number of seeds and its `main_score`, the uncertainty
score to show. A test set (`eval_split`) is "imbalanced" as given, or "balanced" to equal group
sizes. The `Legend` gives display names. `method_titles` maps each of a panel's methods to its
display name, and `legend.panel` gives a title that names a panel's setup and test set.

`Results` holds data frames by name, and `results.where(name, column=value)` selects rows of one.
`select` does the same for any data frame. In both, None matches a missing value. The frame
"metrics" has a row for each seed and measured value. Its `attribute` (a way to group the rows, such
as sex) is empty for overall values, and its `score` for metrics that use no uncertainty score.

- A *method* is a debiasing method, named in the column `debiasing`. *Standard* is no debiasing.
- *Fairness* is 100 when each class has the same true-positive rate in all groups of people.
- *Review* means that a person decides the rows on which the model is least certain. With *no
  review*, the model's own prediction counts for every row.
- *RC-AUC* is the area under the risk–coverage curve: the sum over k of the error rate among the k
  most certain rows. *AURC* is that divided by the number of rows.
- *OOD* means out of distribution.

A `Style` is a dict of matplotlib's keyword arguments for a line. `method_style` gives a method's
colour and marker, and `palette_style` those with a given number. `mark_if_empty` writes "No
results" on axes that have no data. `range_without_outliers` gives axis limits that leave out at
most one far value at each end.
"""

import json

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsure.report.figures.style import (
    ERROR_BAR_STYLE,
    GREY,
    SMALLEST_FONT_POINTS,
    Style,
    add_legend_box,
    create_subplots,
    mark_if_empty,
    method_style,
    palette_style,
)
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import method_titles, number
from fairsure.results.comparisons import pareto_front, range_without_outliers
from fairsure.results.gather import Results, select

AXIS_MARGIN = 0.12  # as a share of the data's range
LOG_SCALE_RATIO = 5  # an axis is logarithmic if its largest value is over this times its smallest


def tradeoff(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw the trade-off of each method's fairness against its RC-AUC and against its accuracy.

    There is a row of two charts for each panel. `scope.bootstrap` says whether the metrics have
    bootstrap intervals, which are the error bars if there is only one seed.
    """
    figure, axes_grid = create_subplots(legend, len(panels), 2)
    for panel, axes_row in zip(panels, axes_grid, strict=True):
        metrics = results.where("metrics", **panel.where, attribute=None)
        score = panel.scope.main_score
        titles = method_titles(results, legend, panel)
        fairness = _summarise_methods(metrics, "fairness")
        rc_auc = _summarise_methods(metrics, "rc_auc", score)
        x_by_label = {
            f"RC-AUC of {legend.score(score)} (lower is better)": rc_auc,
            "Accuracy with no review, %": _summarise_methods(metrics, "accuracy"),
        }
        for axes, (x_label, x_summary) in zip(axes_row, x_by_label.items(), strict=True):
            _scatter_methods(axes, x_summary, fairness, titles, legend)
            axes.set(xlabel=x_label, ylabel="Fairness with no review, %")
            axes.set_title(legend.panel(panel), wrap=True)
    if panels[0].scope.seeds > 1:
        figure.set_label("Bars are one standard deviation over seeds.")
    elif panels[0].scope.bootstrap:
        figure.set_label("Bars are 95% bootstrap intervals over test rows.")
    return figure


def _summarise_methods(
    metrics: pd.DataFrame, metric: str, score: str | None = None
) -> pd.DataFrame:
    """Return, by method, a metric's `mean` and the lengths of its error bar `below` and `above`.

    The bar is one standard deviation over seeds. With one seed it is that seed's 95% interval, from
    the column `low` to `high`, or it has no length if there is none.
    """
    by_method = select(metrics, metric=metric, score=score).groupby("debiasing")
    mean = by_method["value"].mean()
    std = by_method["value"].std()  # NaN with one seed
    below = std.fillna(mean - by_method["low"].mean())
    above = std.fillna(by_method["high"].mean() - mean)
    # An interval can lie wholly to one side of the mean, but a bar's length cannot be negative.
    summary = {
        "mean": mean,
        "below": below.fillna(0).clip(lower=0),
        "above": above.fillna(0).clip(lower=0),
    }
    return pd.DataFrame(summary).dropna()


def _scatter_methods(
    axes: Axes,
    x_summary: pd.DataFrame,
    y_summary: pd.DataFrame,
    titles: dict[str, str],
    legend: Legend,
) -> None:
    """Plot a labelled point with error bars for each method, from two `_summarise_methods` frames.

    An outlier would squeeze the other points together, so it is drawn hollow at the edge, with its
    true values in its label.
    """
    x_range = range_without_outliers(x_summary["mean"].to_numpy())
    y_range = range_without_outliers(y_summary["mean"].to_numpy())
    for method, title in titles.items():
        if method not in x_summary.index or method not in y_summary.index:
            continue
        x = x_summary.loc[method, "mean"]
        y = y_summary.loc[method, "mean"]
        shown_x = float(np.clip(x, *x_range))
        shown_y = float(np.clip(y, *y_range))
        style = method_style(method, legend)
        if shown_x == x and shown_y == y:
            axes.errorbar(
                shown_x,
                shown_y,
                xerr=x_summary.loc[method, ["below", "above"]].to_numpy()[:, None],
                yerr=y_summary.loc[method, ["below", "above"]].to_numpy()[:, None],
                ecolor=style["color"],
                alpha=0.4,
                **ERROR_BAR_STYLE,
            )
        else:
            style["markerfacecolor"] = "white"
            # `number` formats a value with one decimal.
            title += f" (off scale: {number(x)}, {number(y)})"
        axes.plot(shown_x, shown_y, markersize=6, zorder=3, **style)
        _add_label(axes, title, shown_x, shown_y)
    axes.margins(AXIS_MARGIN)
    mark_if_empty(axes)


def _add_label(axes: Axes, text: str, x: float, y: float) -> None:
    """Add a text label on top of a point, with a thin line to it.

    Other code moves it to a free spot before the figure is saved. If no spot is free, the label's
    white background keeps it readable over an error bar.
    """
    axes.annotate(
        text,
        xy=(x, y),
        xytext=(0, 0),
        textcoords="offset points",
        ha="center",
        va="center",
        fontsize=SMALLEST_FONT_POINTS,
        in_layout=False,
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
        arrowprops={"arrowstyle": "-", "color": "#999999", "linewidth": 0.5, "shrinkA": 0},
    )


def across_setups(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw fairness against AURC and against accuracy for all setups, as means over seeds.

    There is a row of charts for each test set, a colour for each setup and a marker for each
    method.
    """
    eval_splits = sorted({panel.eval_split for panel in panels}, reverse=True)  # imbalanced first
    setups = list(dict.fromkeys(panel.scope.setup for panel in panels))
    figure, axes_grid = create_subplots(legend, len(eval_splits), 2)
    legend_styles: dict[str, Style] = {}
    for panel in panels:
        scope = panel.scope
        colour = palette_style(1 + setups.index(scope.setup))["color"]  # skips 0, which is black
        legend_styles[legend.setups[scope.setup]] = {"color": colour, "linewidth": 5}
        metrics = results.where("metrics", **panel.where, attribute=None)
        aurc = 100 * _summarise_methods(metrics, "aurc", scope.main_score)["mean"]
        accuracy = _summarise_methods(metrics, "accuracy")["mean"]
        fairness = _summarise_methods(metrics, "fairness")["mean"]
        axes_row = axes_grid[eval_splits.index(panel.eval_split)]
        for axes, x_values in zip(axes_row, (aurc, accuracy), strict=True):
            for method in scope.methods:
                if method in x_values.index and method in fairness.index:
                    style = method_style(method, legend) | {"color": colour, "linestyle": ""}
                    axes.plot(x_values[method], fairness[method], **style)
                    legend_styles[legend.method(method)] = style | {"color": GREY}
    x_labels = "AURC, % (lower is better)", "Accuracy, %"
    for eval_split, axes_row in zip(eval_splits, axes_grid, strict=True):
        title = legend.test_set(eval_split).capitalize()
        for axes, x_label in zip(axes_row, x_labels, strict=True):
            axes.set(xlabel=x_label, ylabel="Fairness, %", title=title)
            axes.margins(AXIS_MARGIN)
            mark_if_empty(axes)
    setups_then_methods = sorted(legend_styles.items(), key=lambda entry: "marker" in entry[1])
    add_legend_box(figure, dict(setups_then_methods))
    return figure


def sweep(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw each method's Pareto front of fairness against RC-AUC over its grid of hyperparameters.

    A *sweep* measures every combination in the grid on the test rows. The frame "sweep" has the
    results, with each combination's hyperparameters as JSON in the column `point`. One is left out
    if it is `flagged`: its training diverged, or its model predicts nearly only one class.
    """
    panel = panels[0]
    score = panel.scope.main_score
    figure, axes_grid = create_subplots(legend, 1, 1, height=3.6)
    axes = axes_grid[0, 0]
    rows = results.where("sweep", **panel.where, flagged=False)
    point_key = ["debiasing", "point"]
    rc_auc = select(rows, metric="rc_auc", score=score).set_index(point_key)["value"]
    fairness = select(rows, metric="fairness", score=None).set_index(point_key)["value"]
    measured_methods = set(rows["debiasing"])
    legend_styles = {}
    for method in panel.scope.methods:
        if method not in measured_methods:
            continue
        x = rc_auc[method].sort_values()
        y = fairness[method][x.index]
        is_on_front = pareto_front(costs=x.to_numpy(), gains=y.to_numpy())
        style = method_style(method, legend)
        legend_styles[legend.method(method)] = style
        axes.plot(x[is_on_front], y[is_on_front], linewidth=1, **style)
        for point in x.index[is_on_front]:
            text = _describe_grid_point(point)
            if text:
                _add_label(axes, text, x[point], y[point])
    axes.margins(AXIS_MARGIN)
    if len(rc_auc) and rc_auc.min() > 0 and axes.dataLim.x1 > LOG_SCALE_RATIO * axes.dataLim.x0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(_format_minor_log_tick)
    axes.set(xlabel=f"RC-AUC of {legend.score(score)} (lower is better)", ylabel="Fairness, %")
    axes.set_title(legend.panel(panel), wrap=True)
    figure.set_label("Each is labelled with its values, and has one seed.")
    mark_if_empty(axes)
    add_legend_box(figure, legend_styles)
    return figure


def _describe_grid_point(point_json: str) -> str:
    """Return a short label for a JSON object of hyperparameters. Floats appear without a name."""
    return ", ".join(
        f"{value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in json.loads(point_json).items()
    )


def _format_minor_log_tick(value: float, _position: int | None) -> str:
    """Label a minor tick of a logarithmic axis only if its leading digit is 2 or 5."""
    leading_digit = f"{value:e}"[0]
    return f"{value:g}" if leading_digit in "25" else ""


def ood_difference(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw how much each method changes the ROC-AUC of OOD detection, compared with Standard.

    There is a row of charts for each panel, and a column for each of `main_ood_scores`: the one or
    two uncertainty scores whose detection of OOD rows the report shows.
    """
    scores = panels[0].scope.main_ood_scores
    figure, axes_grid = create_subplots(legend, len(panels), len(scores), height=2.5)
    for panel, axes_row in zip(panels, axes_grid, strict=True):
        for axes, score in zip(axes_row, scores, strict=True):
            _plot_ood_changes(axes, results, legend, panel, score)
            if axes is not axes_row[0]:
                axes.sharex(axes_row[0])
        axes_row[0].set_xlim(*_compute_shared_x_limits(axes_row))
    return figure


def _plot_ood_changes(
    axes: Axes, results: Results, legend: Legend, panel: Panel, score: str
) -> None:
    """Plot each method's OOD ROC-AUC minus Standard's, as mean ± standard deviation over seeds.

    The differences are paired by seed. The column `ood_set` names an OOD data set, and is empty for
    the mean over all of them, which is used here. Only `network_methods` are shown, which train the
    same neural network as Standard. The others train another classifier, such as boosted trees, and
    so differ by more than debiasing.
    """
    titles = method_titles(results, legend, panel)
    methods = [method for method in panel.scope.network_methods if method != "standard"]
    rows = results.where("metrics", **panel.where, metric="roc_auc", score=score, ood_set=None)
    seed_by_method = rows.pivot(index="seed", columns="debiasing", values="value")
    seed_by_method = seed_by_method.reindex(columns=list(titles))
    changes = seed_by_method[methods].sub(seed_by_method["standard"], axis=0)
    for y, method in enumerate(methods):
        mean = changes[method].mean()
        std = np.nan_to_num(changes[method].std())  # 0 with one seed
        axes.errorbar(mean, y, xerr=std, linewidth=1, **method_style(method, legend))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(methods)), [titles[method] for method in methods])
    axes.set(
        ylim=(len(methods) - 0.5, -0.5),  # the first method is at the top
        xlabel=f"OOD ROC-AUC of {legend.score(score)} minus Standard's",
    )
    axes.set_title(legend.panel(panel), wrap=True)


def _compute_shared_x_limits(axes_row: np.ndarray) -> tuple[float, float]:
    """Return x-limits that cover 0 and the data of all these axes, with a small margin."""
    ends = np.array([[0.0, 0.0], *(axes.dataLim.intervalx for axes in axes_row)])
    finite_ends = ends[np.isfinite(ends)]  # axes with no data have infinite limits
    low = finite_ends.min()
    high = finite_ends.max()
    margin = 0.06 * (high - low) if high > low else 1.0
    return low - margin, high + margin
