"""Figures with a point per method. Bars show the spread over seeds."""

import json

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsure.report.figures.style import BARS, add_key, canvas, look, look_at, say_if_empty
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import method_titles, number
from fairsure.results.comparisons import pareto_front, range_without_outliers
from fairsure.results.gather import Results, select


def tradeoff(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Fairness against RC-AUC and against accuracy."""
    figure, grid = canvas(len(panels), 2)
    for panel, row in zip(panels, grid, strict=True):
        metrics = results.where("metrics", **panel.where, attribute=None)
        score = panel.scope.main_score
        titles = method_titles(results, legend, panel)
        across = {
            f"RC-AUC of {legend.score(score)} (lower is better)": ("rc_auc", score),
            "Accuracy with no review, %": ("accuracy", None),
        }
        for axes, (label, metric) in zip(row, across.items(), strict=True):
            _scatter(
                axes, _summary(metrics, *metric), _summary(metrics, "fairness"), titles, legend
            )
            axes.set(xlabel=label, ylabel="Fairness with no review, %")
            axes.set_title(legend.panel(panel), wrap=True)
    if panels[0].scope.seeds > 1:
        figure.suptitle("Bars: one standard deviation over seeds", fontsize=8, color="#555555")
    elif panels[0].scope.bootstrap:
        figure.suptitle("Bars: 95% bootstrap intervals over test rows", fontsize=8, color="#555555")
    return figure


def _summary(metrics: pd.DataFrame, metric: str, score: str | None = None) -> pd.DataFrame:
    """By method, the mean and its bar: the spread over seeds, or a single seed's interval."""
    by_method = select(metrics, metric=metric, score=score).groupby("debiasing")
    mean, spread = by_method["value"].mean(), by_method["value"].std()
    below, above = mean - by_method["low"].mean(), by_method["high"].mean() - mean
    bars = {"below": spread.fillna(below), "above": spread.fillna(above)}
    return pd.DataFrame(
        {"mean": mean, **{k: v.fillna(0).clip(lower=0) for k, v in bars.items()}}
    ).dropna()


def _scatter(
    axes: Axes, x: pd.DataFrame, y: pd.DataFrame, titles: dict[str, str], legend: Legend
) -> None:
    ranges = [range_without_outliers(frame["mean"].to_numpy()) for frame in (x, y)]
    for method in (m for m in titles if m in x.index and m in y.index):
        true = x.loc[method, "mean"], y.loc[method, "mean"]
        shown = tuple(
            float(np.clip(value, *limits)) for value, limits in zip(true, ranges, strict=True)
        )
        style, title = look(method, legend), titles[method]
        if shown == true:
            xerr, yerr = (
                frame.loc[method, ["below", "above"]].to_numpy()[:, None] for frame in (x, y)
            )
            axes.errorbar(*shown, xerr=xerr, yerr=yerr, ecolor=style["color"], alpha=0.4, **BARS)
        else:
            style["markerfacecolor"] = "white"
            title += f" (off scale: {number(true[0])}, {number(true[1])})"
        axes.plot(*shown, markersize=6, zorder=3, **style)
        _label(axes, title, shown[0], shown[1])
    axes.margins(0.12)
    # One huge bar must not flatten the points either.
    (left, right), (bottom, top) = ranges
    if right > left and axes.has_data():
        axes.set_xlim(*np.clip(axes.get_xlim(), 2 * left - right, 2 * right - left))
    if top > bottom and axes.has_data():
        axes.set_ylim(*np.clip(axes.get_ylim(), 2 * bottom - top, 2 * top - bottom))
    say_if_empty(axes)


def _label(axes: Axes, text: str, x: float, y: float, size: float = 8) -> None:
    """`place_labels` moves it later. Where no spot is free, its white box hides the bar below."""
    axes.annotate(
        text,
        (x, y),
        (0, 0),
        textcoords="offset points",
        ha="center",
        va="center",
        fontsize=size,
        in_layout=False,
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
        arrowprops={"arrowstyle": "-", "color": "#999999", "linewidth": 0.5, "shrinkA": 0},
    )


def across_setups(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """A row for each test set, a colour for each setup, and a marker for each method."""
    splits = sorted({panel.eval_split for panel in panels}, reverse=True)
    setups = list(dict.fromkeys(panel.scope.setup for panel in panels))
    figure, grid = canvas(len(splits), 2)
    key = {}
    for panel in panels:
        scope, colour = panel.scope, look_at(1 + setups.index(panel.scope.setup))["color"]
        metrics = results.where("metrics", **panel.where, attribute=None)
        across = 100 * _summary(metrics, "aurc", scope.main_score), _summary(metrics, "accuracy")
        y = _summary(metrics, "fairness")["mean"]
        key[legend.setups[scope.setup]] = {"color": colour, "linewidth": 5}
        for axes, x in zip(grid[splits.index(panel.eval_split)], across, strict=True):
            for method in (m for m in scope.methods if m in x.index and m in y.index):
                style = look(method, legend) | {"color": colour, "linestyle": ""}
                axes.plot(x.loc[method, "mean"], y[method], **style)
                key[legend.method(method)] = style | {"color": "#555555"}
    for split, row in zip(splits, grid, strict=True):
        for axes, label in zip(row, ("AURC, % (lower is better)", "Accuracy, %"), strict=True):
            axes.set(xlabel=label, ylabel="Fairness, %", title=legend.test_set(split).capitalize())
            axes.margins(0.12)
            say_if_empty(axes)
    add_key(figure, dict(sorted(key.items(), key=lambda item: "marker" in item[1])))
    return figure


def sweep(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Each method's Pareto-optimal grid points."""
    panel = panels[0]
    figure, grid = canvas(1, 1, height=3.6)
    axes, score = grid[0, 0], panel.scope.main_score
    rows = results.where("sweep", **panel.where, flagged=False)
    area, fairness = (
        select(rows, metric=metric, score=of).set_index(["debiasing", "point"])["value"]
        for metric, of in (("rc_auc", score), ("fairness", None))
    )
    drawn = {}
    for method in (m for m in panel.scope.methods if m in set(rows["debiasing"])):
        x = area[method].sort_values()
        y = fairness[method][x.index]
        front = pareto_front(x.to_numpy(), y.to_numpy())
        drawn[legend.method(method)] = look(method, legend)
        axes.plot(x[front], y[front], linewidth=1, **look(method, legend))
        for point in x.index[front]:
            values = (
                f"{v:g}" if type(v) is float else f"{k} {v}" for k, v in json.loads(point).items()
            )
            if text := ", ".join(values):
                _label(axes, text, x[point], y[point], size=6.5)
    axes.margins(0.12)
    if len(area) and area.min() > 0 and axes.dataLim.x1 > 5 * axes.dataLim.x0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    axes.set(xlabel=f"RC-AUC of {legend.score(score)} (lower is better)", ylabel="Fairness, %")
    axes.set_title(f"{legend.panel(panel)}\nPareto-optimal grid points with their values, one seed")
    say_if_empty(axes)
    add_key(figure, drawn)
    return figure


def ood_difference(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Each method's OOD ROC-AUC minus Standard's with the same seed."""
    scores = panels[0].scope.main_ood_scores
    figure, grid = canvas(len(panels), len(scores), height=2.5)
    for panel, row in zip(panels, grid, strict=True):
        titles = method_titles(results, legend, panel)
        methods = [method for method in panel.scope.network_methods if method != "standard"]
        for axes, score in zip(row, scores, strict=True):
            rows = results.where(
                "metrics", **panel.where, metric="roc_auc", score=score, ood_set=None
            )
            table = rows.pivot(index="seed", columns="debiasing", values="value").reindex(
                columns=list(titles)
            )
            changes = table[methods].sub(table["standard"], axis=0)
            for place, method in enumerate(methods):
                mean, spread = changes[method].mean(), np.nan_to_num(changes[method].std())
                axes.errorbar(mean, place, xerr=spread, linewidth=1, **look(method, legend))
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set_yticks(range(len(methods)), [titles[method] for method in methods])
            axes.set(
                ylim=(len(methods) - 0.5, -0.5),
                xlabel=f"OOD ROC-AUC of {legend.score(score)} minus Standard's",
            )
            axes.set_title(legend.panel(panel), wrap=True)
            if axes is not row[0]:
                axes.sharex(row[0])
        row[0].set_xlim(*_span(row))
    return figure


def _span(row: np.ndarray) -> tuple[float, float]:
    ends = np.array([[0.0, 0.0], *(axes.dataLim.intervalx for axes in row)])
    low, high = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
    margin = 0.06 * (high - low) or 1.0
    return low - margin, high + margin
