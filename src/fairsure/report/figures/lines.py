"""Draw the line charts of results as a model abstains more, or as the groups are balanced.

A `Panel` is one test set of one *setup* (a data set with a model). Its `where` selects its results,
and its `scope` lists the setup's methods and its `main_score`, the uncertainty score to show. The
`Legend` gives display names. `Results` holds data frames by name, and `results.where(name,
column=value)` selects rows of one. `select` does the same for any data frame. In both, None matches
a missing value. A test set (`eval_split`) is "imbalanced" as given, or "balanced" to equal group
sizes.

- A *method* is a debiasing method, named in the column `debiasing`. *Standard* is no debiasing, and
  `scope.standard` has its name, or in an audit the incumbent's. A *run* is one method with one
  random seed. A *flagged* method has a run whose training diverged, or that predicts nearly only
  one class. `results.flagged` names those methods. `method_titles` maps each of a panel's methods
  to its display name, which ends in a dagger if the method is flagged.
- The *coverage* is the percent of rows that the model *accepts*, or decides. It *rejects* the least
  certain, and a person reviews those. The *risk* is the percent of errors among the accepted rows.
  *AURC* is the area under the curve of risk against coverage.
- *Fairness* is 100 when each class has the same true-positive rate in all groups of people.
- The frame "curves" has a row for each method, seed, score, coverage and `group`, which is empty
  for all groups together. Its `fairness` counts the rejected rows as right, and its `accepted` is
  the percent of the group's rows that are accepted.
- The frame "metrics" has a row for each method, seed and `metric`, with its `value`. Its `score`,
  `group` and `attribute` (a way to group the rows, such as sex) are empty where they do not apply.

A `Style` is a dict of matplotlib's keyword arguments for a line. `method_style` gives a method's
colour and marker, and `palette_style` those with a given number. `mark_if_empty` writes "No
results" on axes that have no data.
"""

from typing import Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsure.report.figures.style import (
    Style,
    add_legend_box,
    create_subplots,
    draw_ring,
    mark_if_empty,
    method_style,
    palette_style,
)
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import group_titles, method_titles
from fairsure.results.comparisons import positive_from, range_without_outliers
from fairsure.results.gather import Results, select

MAX_GROUPS = 12
MAX_REJECTED_PERCENT = 80  # where the figure of fairness under rejection ends
MIN_GROUP_COVERAGE_PERCENT = 20  # where the groups' curves start
CurveMetric = Literal["fairness", "risk"]


def rejection(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw each method's fairness against the percent of rows that a reviewer corrects."""
    return _draw_method_curves(results, legend, panels, "fairness", methods=None)


def risk_coverage(
    results: Results, legend: Legend, panels: list[Panel], methods: list[str] | None = None
) -> Figure:
    """Draw the risk–coverage curves of these methods, or by default of all."""
    return _draw_method_curves(results, legend, panels, "risk", methods)


def _draw_method_curves(
    results: Results,
    legend: Legend,
    panels: list[Panel],
    metric: CurveMetric,
    methods: list[str] | None,
) -> Figure:
    """Draw a chart for each panel, with a line for each of these methods, or by default for all.

    Risk is plotted against the percent of rows accepted, and fairness against the percent rejected.
    """
    figure, axes_grid = create_subplots(legend, 1, len(panels))
    legend_titles: dict[str, str] = {}
    for panel, axes in zip(panels, axes_grid[0], strict=True):
        score = panel.scope.main_score
        curves = results.where("curves", **panel.where, score=score, group=None)
        if metric == "fairness":
            # The column "coverage" is the x-axis, so here it gets the percent rejected.
            curves = curves.assign(coverage=100 - curves["coverage"])
            curves = curves[curves["coverage"] <= MAX_REJECTED_PERCENT]
            axes.set_xlabel(f"Rows rejected by {legend.score(score)} and corrected, %")
            axes.set_ylabel("Fairness, %")
        else:
            axes.set_xlabel(f"Rows accepted by {legend.score(score)}, %")
            axes.set_ylabel("Errors among accepted rows, %")
        titles = method_titles(results, legend, panel)
        shown_methods = methods if methods else panel.scope.methods
        for line_index, method in enumerate(shown_methods):
            method_curves = select(curves, debiasing=method)
            _plot_mean_and_band(
                axes, method_curves, metric, line_index, method_style(method, legend)
            )
            # Keeping the longest title keeps the dagger of a method that any panel flags.
            legend_titles[method] = max(titles[method], legend_titles.get(method, ""), key=len)
        _limit_y_axis(axes, curves, metric)
        axes.set_title(legend.panel(panel), wrap=True)  # names the setup and the test set
        mark_if_empty(axes)
    styles = {title: method_style(method, legend) for method, title in legend_titles.items()}
    add_legend_box(figure, styles)
    return figure


def _limit_y_axis(axes: Axes, curves: pd.DataFrame, metric: CurveMetric) -> None:
    """Keep the y-axis to possible values, and let one far worse method run off it.

    Fairness cannot be above 100, and risk cannot be below 0. A method is far worse if the worst
    point of its mean curve is an outlier among the methods' worst points. `range_without_outliers`
    gives the limits of some values without such an outlier.
    """
    mean_curves = curves.groupby(["debiasing", "coverage"])[metric].mean().groupby("debiasing")
    if metric == "fairness":
        minima = mean_curves.min().to_numpy()
        bottom, _ = range_without_outliers(minima)
        if len(minima) and bottom > minima.min():
            axes.set_ylim(bottom=bottom)
        axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
    else:
        maxima = mean_curves.max().to_numpy()
        _, top = range_without_outliers(maxima)
        if len(maxima) and top < maxima.max():
            axes.set_ylim(top=top)
        axes.set_ylim(bottom=0)


def _plot_mean_and_band(
    axes: Axes, curves: pd.DataFrame, column: str, line_index: int, style: Style
) -> None:
    """Plot a column's mean over seeds against coverage, in a band of ± one standard deviation.

    Every 20th point has a marker. `line_index` staggers the markers of different lines.
    """
    if curves.empty:
        return
    by_coverage = curves.groupby("coverage")[column]
    mean = by_coverage.mean()
    std = by_coverage.std()
    axes.fill_between(
        mean.index, mean - std, mean + std, color=style["color"], alpha=0.1, linewidth=0
    )
    first_marker = 2 * line_index % 20
    axes.plot(mean.index, mean, linewidth=1.2, markersize=4, markevery=(first_marker, 20), **style)


def balance(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw each method's AURC and accuracy as the test rows are reweighted toward equal groups.

    The frame "balance" has these results, and the x-axis is its column `balance`. At 0 all rows
    weigh alike, and at 100 each class's groups do. A ring marks the point from which a method's
    mean over seeds stays better than Standard's.
    """
    panel = panels[0]
    score = panel.scope.main_score
    titles = method_titles(results, legend, panel)
    standard = panel.scope.standard
    rows = results.where("balance", **panel.where, score=score)
    rows = rows.assign(aurc=100 * rows["aurc"], accuracy=rows["accuracy"].astype(float))
    y_labels = {
        "aurc": f"AURC of {legend.score(score)}, % (lower is better)",
        "accuracy": "Accuracy with no review, %",
    }
    figure, axes_grid = create_subplots(legend, 1, 2)
    for axes, (metric, y_label) in zip(axes_grid[0], y_labels.items(), strict=True):
        means = rows.pivot_table(metric, index="balance", columns="debiasing")
        measured_methods = [method for method in titles if method in means]
        for line_index, method in enumerate(measured_methods):
            style = method_style(method, legend)
            staggered_markers = (line_index % 5, 5)
            axes.plot(
                means[method], linewidth=1.2, markersize=4, markevery=staggered_markers, **style
            )
            if standard not in means or method == standard:
                continue
            difference = means[method] - means[standard]
            advantage = -difference if metric == "aurc" else difference
            better_from = positive_from(advantage)  # the x from which it stays above 0, or None
            if better_from is not None:
                y = means.loc[better_from, method]
                draw_ring(axes, better_from, y, area=130, colour=style["color"])
        # The skew is how unequal the groups' sizes are within each class.
        axes.set(xlabel="From own skew (0) to balance (100)", ylabel=y_label)
        axes.set_title(legend.setups[panel.scope.setup], wrap=True)
        mark_if_empty(axes)
    if standard and len(titles) > 1:
        figure.set_label(
            "A ring marks the point from which a method stays better than "
            f"{legend.method(standard)}."
        )
    add_legend_box(
        figure, {title: method_style(method, legend) for method, title in titles.items()}
    )
    return figure


def group_abstention(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw each group's acceptance rate and risk against the overall coverage.

    One row of charts is for Standard, and one for the fairest other method. Only groups with enough
    rows to be compared are shown, and of those at most the `MAX_GROUPS` with the highest error
    rates at full coverage.
    """
    panel = panels[0]
    score = panel.scope.main_score
    titles = method_titles(results, legend, panel)
    methods = _choose_standard_and_fairest(results, panel)
    curves = _select_large_group_curves(results, panel)
    error_rates = select(curves, coverage=100, debiasing=methods).groupby("group")["risk"].mean()
    shown_groups = sorted(error_rates.nlargest(MAX_GROUPS).index)
    group_styles = {
        group: palette_style(index) for index, group in enumerate(shown_groups, start=1)
    }
    curves = curves[curves["coverage"] >= MIN_GROUP_COVERAGE_PERCENT]
    y_labels = {"accepted": "Group's rows accepted, %", "risk": "Errors among its accepted rows, %"}
    figure, axes_grid = create_subplots(legend, len(methods), 2, height=2.7)
    for method, axes_row in zip(methods, axes_grid, strict=True):
        for axes, (column, y_label) in zip(axes_row, y_labels.items(), strict=True):
            for line_index, (group, style) in enumerate(group_styles.items()):
                group_curves = select(curves, debiasing=method, group=group)
                _plot_mean_and_band(axes, group_curves, column, line_index, style)
            axes.set(xlabel=f"All rows accepted by {legend.score(score)}, %", ylabel=y_label)
            axes.set_title(f"{titles[method]}, {legend.test_set(panel.eval_split)}")
            axes.set_ylim(bottom=0)
            mark_if_empty(axes)
    if len(error_rates) > MAX_GROUPS:
        figure.set_label(f"It shows the {MAX_GROUPS} groups with the most errors.")
    add_legend_box(figure, group_styles)
    return figure


def _choose_standard_and_fairest(results: Results, panel: Panel) -> list[str]:
    """Return Standard, or else the first method, and then the fairest other method if there is one.

    Flagged methods cannot be the fairest. Nor can the methods that `scope.learner_runs` names:
    they train another classifier, such as boosted trees, in place of Standard's neural network, and
    so differ by more than debiasing.
    """
    scope = panel.scope
    reference = scope.standard or scope.methods[0]
    fairness = results.where(
        "metrics", **panel.where, metric="fairness", score=None, attribute=None
    )
    excluded = {reference, *results.flagged(**panel.where), *scope.learner_runs}
    candidates = fairness[~fairness["debiasing"].isin(excluded)]
    mean_fairness = candidates.groupby("debiasing")["value"].mean().dropna()
    return [reference, *mean_fairness.nlargest(1).index]


def _select_large_group_curves(results: Results, panel: Panel) -> pd.DataFrame:
    """Select the main score's curves for the groups that have enough rows to be compared.

    Those are the groups whose metric "counted" is 1. A group is identified by its name and its
    `attribute`, such as sex. In the result, `group` holds its display name, from `group_titles`.
    """
    curves = results.where("curves", **panel.where, score=panel.scope.main_score)
    large_groups = results.where("metrics", **panel.where, metric="counted", value=1)
    large_groups = large_groups[["attribute", "group"]].drop_duplicates()
    curves = curves.dropna(subset="group").merge(large_groups)
    return curves.assign(group=group_titles(results, panel, curves))
