"""Build the tables that a regulator or a release process asks of an audit.

An *impact ratio* is the share of a group's rows that get the favourable outcome, divided by that of
a reference group. The *incumbent* is the model in use now. A *cell* is the rows of one class in one
group, and a *gap* is the difference between two groups' error rates in one class. A `Summary` holds
the ratios and the rises of error rates that these tables list.
"""

import math
from operator import attrgetter

import pandas as pd

from fairsure.report.summary import Summary
from fairsure.report.summary.impact import NO_SEED, ImpactLine
from fairsure.report.table import Table
from fairsure.report.tables.blocks import start_block
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import caveats, count, number, ratio, run_name, with_interval
from fairsure.results.gather import Results


def impact(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each model's impact ratios, and then of the policy's."""
    panel = panels[0]
    summary = Summary.of(results, legend, panel.scope)
    favourable = panel.scope.favourable or ""
    table = Table(
        caption=f"{legend.panel(panel)}. Selected is the percent of a group's rows that get "
        f"“{summary.names.label(favourable)}”. The impact ratio divides it by that of the "
        "reference group. Intervals are at 95%, and take the reference as given.",
        columns=["Model", "Group", "Reference", "Verdict", "Selected", "Impact ratio"],
        rows=[],
        stubs=4,
        warnings=caveats(results, legend, panel),
    )
    rates = results.where(
        "metrics", **panel.where, metric="selection_rate", label=favourable, score=None
    ).fillna({"seed": NO_SEED})
    rate_by_group = {
        (row.debiasing, row.seed, row.attribute, row.group): row for row in rates.itertuples()
    }
    for model in summary.models.lines:
        start_block(table)
        lines = [line for line in summary.impact if line.method == model.method]
        for line in sorted(lines, key=lambda line: (line.seed or 0, line.attribute)):
            seed = NO_SEED if line.seed is None else line.seed
            rate = rate_by_group[line.method, seed, line.attribute, line.group_name]
            selected = with_interval(rate.value, rate.low, rate.high)
            table.rows.append(_impact_row(run_name(line.method, line.seed, legend), line, selected))
    if summary.policy_impact:
        table.caption += (
            " The policy's ratio is for reviewers who are always right, on its own test rows. The "
            "last two columns are the furthest that their decisions could take it."
        )
        table.columns += ["Least", "Greatest"]
        table.rows = [[*row, "", ""] for row in table.rows]
        start_block(table)
        for line in sorted(summary.policy_impact, key=attrgetter("attribute")):
            limits = [ratio(line.least), ratio(line.greatest)]
            table.rows.append([*_impact_row("The policy", line, selected=""), *limits])
    return table


def _impact_row(title: str, line: ImpactLine, selected: str) -> list[str]:
    """Format one group's impact ratio, with a verdict by the four-fifths rule."""
    verdict = ""
    if line.is_tiny:
        verdict = "too few rows"
    elif line.is_below_four_fifths:
        verdict = "below 0.8" if line.is_significantly_below else "below 0.8, could be chance"
    with_limits = ratio(line.ratio, line.low, line.high)
    return [title, line.group, line.reference, verdict, selected, with_limits]


def less_discriminatory(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of the audited models as they are, and of the chosen alternatives."""
    panel = panels[0]
    names = Summary.of(results, legend, panel.scope).names
    rows = results.where("less_discriminatory", **panel.where).dropna(subset="purpose")
    first = rows.iloc[0]
    table = Table(
        caption=f"{legend.setups[panel.scope.setup]}. Less discriminatory alternatives, among "
        f"every model and threshold. They were chosen on {first['choosing_rows']:,.0f} rows, "
        f"against {legend.method(panel.scope.standard)}, and are measured here on "
        f"{first['rows']:,.0f} others, where one can fall short of its purpose. Selected is the "
        f"percent of rows that get “{names.label(panel.scope.favourable or '')}”. Groups "
        "with too few rows to be compared do not count. Intervals are at 95%.",
        columns=[
            *("Purpose", "Model", "Favourable where", "Lowest group"),
            *("Selected", "Accuracy", "Lowest impact ratio", "Largest gap"),
        ],
        rows=[],
        stubs=4,
        warnings=caveats(results, legend, panel),
    )
    for row in rows.itertuples():
        table.rows.append(
            [
                row.purpose,
                run_name(row.debiasing, None if pd.isna(row.seed) else row.seed, legend),
                row.rule,
                "" if math.isnan(row.impact_ratio) else names.group(row.attribute, row.group),
                number(row.selection_rate),
                with_interval(row.accuracy, row.accuracy_low, row.accuracy_high),
                ratio(row.impact_ratio, row.ratio_low, row.ratio_high),
                number(row.tpr_gap),
            ]
        )
    table.rules = {int((rows["purpose"] == first["purpose"]).sum())}
    return table


def regressions(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each cell's error rate beside the incumbent's, the regressions first."""
    panel = panels[0]
    rises = Summary.of(results, legend, panel.scope).rises
    table = Table(
        caption=f"{legend.panel(panel)}. Percent of wrong decisions under "
        f"{legend.method(panel.scope.standard)} (before) and each other model (after), on the same "
        "rows with no review. The last column is a lower confidence limit of the rise, and all of "
        f"them hold together. A cell is worse if that is above {rises[0].allowed:g} points.",
        columns=["Model", "Cell", "Verdict", "Rows", "Before", "After", "Rise", "At least"],
        rows=[],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    for rise in rises:
        verdict = ""
        if rise.is_above_allowed:
            verdict = "worse" if rise.is_regression else "could be chance"
        rates = [number(rise.before), number(rise.after)]
        changes = [number(rise.rise, signed=True), number(rise.at_least, signed=True)]
        table.rows.append([rise.model, rise.cell, verdict, count(rise.rows), *rates, *changes])
    return table
