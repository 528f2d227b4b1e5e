"""Figures along an axis of coverage or of balance. Bands show the spread over seeds."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsure.report.figures.style import add_key, canvas, look, look_at, say_if_empty
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import group_titles, method_titles
from fairsure.results.comparisons import positive_from, range_without_outliers
from fairsure.results.gather import Results, find_standard, select

MOST_GROUPS = 12
MOST_REJECTED = 80


def rejection(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Fairness when a reviewer corrects the most uncertain rows."""
    return _by_method(results, legend, panels, "fairness", None)


def risk_coverage(
    results: Results, legend: Legend, panels: list[Panel], methods: list[str] | None = None
) -> Figure:
    return _by_method(results, legend, panels, "risk", methods)


def _by_method(
    results: Results, legend: Legend, panels: list[Panel], column: str, methods: list[str] | None
) -> Figure:
    figure, grid = canvas(1, len(panels))
    key: dict[str, str] = {}
    for panel, axes in zip(panels, grid[0], strict=True):
        score = panel.scope.main_score
        curves = results.where("curves", **panel.where, score=score, group=None)
        if column == "fairness":
            curves = curves.assign(coverage=100 - curves["coverage"])
            curves = curves[curves["coverage"] <= MOST_REJECTED]
            axes.set_xlabel(f"Rows rejected by {legend.score(score)} and corrected, %")
            axes.set_ylabel("Fairness, %")
        else:
            axes.set_xlabel(f"Rows accepted by {legend.score(score)}, %")
            axes.set_ylabel("Errors among accepted rows, %")
        for turn, method in enumerate(methods or panel.scope.methods):
            _band(axes, select(curves, debiasing=method), column, turn, look(method, legend))
            title = method_titles(results, legend, panel)[method]
            key[method] = max(title, key.get(method, ""), key=len)
        _trim(axes, curves, column)
        axes.set_title(legend.panel(panel), wrap=True)
        say_if_empty(axes)
    add_key(figure, {title: look(method, legend) for method, title in key.items()})
    return figure


def balance(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """AURC and accuracy between the test set's own skew and balance."""
    panel = panels[0]
    score, titles = panel.scope.main_score, method_titles(results, legend, panel)
    rows = results.where("balance", **panel.where, score=score)
    rows = rows.assign(aurc=100 * rows["aurc"], accuracy=rows["accuracy"].astype(float))
    figure, grid = canvas(1, 2)
    standard = find_standard(panel.scope.methods, "")
    labels = {
        "aurc": f"AURC of {legend.score(score)}, % (lower is better)",
        "accuracy": "Accuracy with no review, %",
    }
    for axes, (column, label) in zip(grid[0], labels.items(), strict=True):
        means = rows.pivot_table(column, "balance", "debiasing")
        for turn, method in enumerate(m for m in titles if m in means):
            style = look(method, legend)
            axes.plot(means[method], linewidth=1.2, markersize=4, markevery=(turn % 5, 5), **style)
            if standard in means and method != standard:
                gain = (means[method] - means[standard]) * (-1 if column == "aurc" else 1)
                if (start := positive_from(gain)) is not None:
                    ring = {"facecolors": "none", "edgecolors": style["color"], "zorder": 3}
                    axes.scatter(start, means.loc[start, method], 130, **ring)
        axes.set(xlabel="From the test set's own skew (0) to balance (100)", ylabel=label)
        axes.set_title(legend.setups[panel.scope.setup], wrap=True)
        say_if_empty(axes)
    if standard and len(titles) > 1:
        grid[0, 1].set_title("A ring: from here on it beats Standard")
    add_key(figure, {title: look(method, legend) for method, title in titles.items()})
    return figure


def _trim(axes: Axes, curves: pd.DataFrame, column: str) -> None:
    """Keep to the range that is possible, and let one stray method run off it."""
    means = curves.groupby(["debiasing", "coverage"])[column].mean().groupby("debiasing")
    if column == "fairness":
        ends = means.min().to_numpy()
        if len(ends) and (low := range_without_outliers(ends)[0]) > ends.min():
            axes.set_ylim(bottom=low)
        axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
    else:
        ends = means.max().to_numpy()
        if len(ends) and (high := range_without_outliers(ends)[1]) < ends.max():
            axes.set_ylim(top=high)
        axes.set_ylim(bottom=0)


def _band(axes: Axes, curves: pd.DataFrame, column: str, turn: int, style: dict[str, Any]) -> None:
    if curves.empty:
        return
    by_coverage = curves.groupby("coverage")[column]
    mean, spread = by_coverage.mean(), by_coverage.std()
    axes.fill_between(
        mean.index, mean - spread, mean + spread, color=style["color"], alpha=0.1, linewidth=0
    )
    axes.plot(mean.index, mean, linewidth=1.2, markersize=4, markevery=(2 * turn % 20, 20), **style)


def group_abstention(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Each group's acceptance and errors, for Standard and for the fairest other method."""
    panel = panels[0]
    scope = panel.scope
    score = panel.scope.main_score
    titles = method_titles(results, legend, panel)
    first = find_standard(scope.methods, scope.methods[0])
    fairness = results.where(
        "metrics", **panel.where, metric="fairness", score=None, attribute=None
    )
    apart = {first, *results.flagged(**panel.where), *scope.learner_runs}
    others = fairness[~fairness["debiasing"].isin(apart)]
    methods = [first, *others.groupby("debiasing")["value"].mean().dropna().nlargest(1).index]
    curves = results.where("curves", **panel.where, score=score).dropna(subset="group")
    counted = results.where("metrics", **panel.where, metric="counted", value=1)
    curves = curves.merge(counted[["attribute", "group"]].drop_duplicates())
    curves["group"] = group_titles(results, panel, curves)
    risks = select(curves, coverage=100, debiasing=methods).groupby("group")["risk"].mean()
    looks = {
        group: look_at(place + 1)
        for place, group in enumerate(sorted(risks.nlargest(MOST_GROUPS).index))
    }
    figure, grid = canvas(len(methods), 2, height=2.7)
    labels = {"accepted": "Group's rows accepted, %", "risk": "Errors among its accepted rows, %"}
    for method, row in zip(methods, grid, strict=True):
        for axes, (column, label) in zip(row, labels.items(), strict=True):
            for turn, (group, style) in enumerate(looks.items()):
                part = select(curves, debiasing=method, group=group).query("coverage >= 20")
                _band(axes, part, column, turn, style)
            axes.set(xlabel=f"All rows accepted by {legend.score(score)}, %", ylabel=label)
            axes.set_title(f"{titles[method]}, {legend.test_set(panel.eval_split)}")
            axes.set_ylim(bottom=0)
            say_if_empty(axes)
    if len(risks) > MOST_GROUPS:
        grid[0, 0].text(
            0.03, 0.93, f"The {MOST_GROUPS} groups with most errors", transform=grid[0, 0].transAxes
        )
    add_key(figure, looks)
    return figure
