"""Draw an audit's less discriminatory alternatives: every model over its range of thresholds.

An *impact ratio* is the share of a group's rows that get the favourable outcome, divided by that of
a reference group. A *gap* is the difference between two groups' error rates in one class.
"""

from matplotlib.figure import Figure

from fairsure.report.figures.style import (
    GREY,
    Style,
    add_legend_box,
    create_subplots,
    method_style,
)
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import method_titles
from fairsure.results.gather import Results, select

X_LABELS = {
    "impact_ratio": "Lowest impact ratio (higher is better)",
    "tpr_gap": "Largest gap, points (lower is better)",
}
CHOSEN_STYLE: Style = {"color": GREY, "marker": "o", "markerfacecolor": "none", "linestyle": ""}
FOUR_FIFTHS_STYLE: Style = {"color": GREY, "linestyle": "--", "linewidth": 0.8}


def less_discriminatory(results: Results, legend: Legend, panels: list[Panel]) -> Figure:
    """Draw accuracy against the lowest impact ratio and against the largest gap."""
    panel = panels[0]
    titles = method_titles(results, legend, panel)
    rows = results.where("less_discriminatory", **panel.where)
    rows = rows.assign(impact_ratio=rows["impact_ratio"] / 100)
    is_on_curve = rows["purpose"].isna()
    is_own = rows["purpose"] == rows["purpose"].iloc[0]
    chosen = rows[~is_on_curve & ~is_own]
    figure, axes_grid = create_subplots(legend, 1, 2)
    for axes, (column, x_label) in zip(axes_grid[0], X_LABELS.items(), strict=True):
        for method in titles:
            style = method_style(method, legend)
            curves = select(rows[is_on_curve], debiasing=method)
            for _, curve in curves.groupby("seed", dropna=False):
                axes.plot(curve[column], curve["accuracy"], color=style["color"], linewidth=1)
            own = select(rows[is_own], debiasing=method)
            axes.plot(own[column], own["accuracy"], linestyle="", zorder=3, **style)
        axes.plot(chosen[column], chosen["accuracy"], markersize=9, **CHOSEN_STYLE)
        axes.set(xlabel=x_label, ylabel="Accuracy, %")
    axes_grid[0, 0].axvline(0.8, **FOUR_FIFTHS_STYLE)
    styles = {title: method_style(method, legend) for method, title in titles.items()}
    add_legend_box(
        figure, styles | {"In the table": CHOSEN_STYLE, "Four fifths": FOUR_FIFTHS_STYLE}
    )
    figure.set_label(
        "A line is a model as its threshold moves, and a filled marker is the model as it decides "
        "now. The rings were chosen on other rows."
    )
    return figure
