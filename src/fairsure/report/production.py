"""Renders the page that `monitor --out` and `certify` write: a policy's rates over time.

A *policy* is a classifier's decision rule, with checks that send some rows to a person for review,
and a `Manifest` describes a saved one. `ProductionRows` are later rows, which their `timeline`
divides into periods. A `MonitoredRate` is one rate with its limit, such as one group's share of
wrong decisions. A `Tally` has some rates' `events` and `trials`, as periods × rates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.production.monitor import MonitorReport, group_by_heading
from fairsure.decision.production.rates import MonitoredRate, monitored_rates
from fairsure.decision.production.renewal import Renewal
from fairsure.decision.production.rows import ProductionRows
from fairsure.decision.tally import Tally
from fairsure.report.rendering import render
from fairsure.report.summary import Summary
from fairsure.report.summary.policy_tables import Axis

MAX_POINTS = 20  # in one chart
TRIALS_PER_POINT = 100  # Points are fewer where the typical rate would have fewer trials in each.


class Point(NamedTuple):
    """One rate over a run of rows."""

    middle: float  # where those rows lie, in percent of the way through the file
    percent: float
    events: int
    trials: int


@dataclass(frozen=True)
class Chart:
    """One rate over time. `limit` is in percent, and `earlier` has the earlier policy's points."""

    title: str
    remark: str
    limit: float
    points: list[Point]
    earlier: list[Point]
    is_broken: bool = False

    @property
    def axis(self) -> Axis:
        """The vertical axis, which reaches above the limit and every point."""
        percents = [point.percent for point in (*self.points, *self.earlier)]
        return Axis.covering(min(max([1.25 * self.limit, *percents]), 100))


class Section(NamedTuple):
    """The charts under one heading, such as a goal. `measure` says what their percentages are."""

    heading: str
    measure: str
    charts: list[Chart]


def monitor_page(report: MonitorReport, manifest: Manifest) -> str:
    """Render what `monitor` found as an HTML page."""
    sections = []
    for verdict in report.verdicts:
        charts = list(_charts(verdict.rates, report.rows, verdict.by_period))
        charts = [
            replace(
                charts[position],
                remark=f"{verdict.states[position]}: {verdict.describe_counts(position)}",
                is_broken=verdict.states[position] == "broken",
            )
            for position in verdict.shown
        ]
        heading = f"{verdict.heading}: {verdict.state}"
        sections.append(Section(heading, _measure_of(verdict.rates[0]), charts))
    if report.broken:
        headline = "A limit is broken."
    elif report.rows.sample.doubt:
        headline = "These labels cannot test the goals."
    elif report.is_drift_in_doubt:
        headline = "Drift puts the certificate in doubt."
    else:
        headline = "No limit is shown to be broken."
    paragraphs = [("", note.strip()) for note in report.notes]
    return _render(headline, report.needs_attention, paragraphs, sections, report.rows, manifest)


def renewal_page(renewal: Renewal) -> str:
    """Render a policy with new thresholds as an HTML page, with its rates beside its parent's."""
    decision, rows = renewal.manifest.decision, renewal.rows
    outcomes = decision.policy.apply(rows.signals).outcomes
    sections = []
    for rates in group_by_heading(monitored_rates(decision, rows.rows.frame)):
        bounds = [rate.bound for rate in rates]
        now = rows.tally(bounds, outcomes) if decision.is_certified else None
        charts = _charts(rates, rows, now, earlier=rows.tally(bounds))
        if charts_with_rows := [chart for chart in charts if chart.earlier or chart.points]:
            sections.append(Section(rates[0].heading, _measure_of(rates[0]), charts_with_rows))
    summary = Summary.of_manifest(renewal.manifest)
    paragraphs = [*summary.answers, ("Rules", summary.say("for_engineers"))]
    paragraphs += [("Warning", text) for text in (*summary.warnings, *renewal.notes)]
    headline = summary.say("headline")
    return _render(
        headline, not decision.is_certified, paragraphs, sections, rows, renewal.manifest
    )


def _render(
    headline: str,
    needs_attention: bool,
    paragraphs: list[tuple[str, str]],
    sections: list[Section],
    rows: ProductionRows,
    manifest: Manifest,
) -> str:
    """Fill the page's template. Each paragraph is a heading, which may be empty, and a text."""
    n_rows = rows.timeline.n_rows
    return render(
        "production.html",
        headline=headline,
        needs_attention=needs_attention,
        paragraphs=paragraphs,
        sections=sections,
        first_row=rows.name_row(0),
        last_row=rows.name_row(n_rows - 1),
        is_in_time_order=rows.timeline.is_in_time_order,
        change_at=round(100 * rows.change.likeliest_row / n_rows, 2) if rows.change else None,
        policy_id=manifest.decision.policy_id,
        notices=Summary.of_manifest(manifest).legend.notices,  # such as "Generated data"
        history=manifest.versions,
    )


def _measure_of(rate: MonitoredRate) -> str:
    """Say what the percentages of this rate's charts are, such as "Percent of rows missed"."""
    goal_type = rate.bound.kind
    measure = f"Percent of {goal_type.trial_word} {goal_type.event_word}"
    return (
        f"{measure}, less that of the best-served group" if goal_type.compares_groups else measure
    )


def _charts(
    rates: list[MonitoredRate],
    rows: ProductionRows,
    now: Tally | None,
    earlier: Tally | None = None,
) -> Iterator[Chart]:
    """Yield a chart for each rate, from its counts under the present and the earlier policy."""
    no_points: list[list[Point]] = [[] for _ in rates]
    points_now = _points(now, rows) if now else no_points
    points_earlier = _points(earlier, rows) if earlier else no_points
    for rate, points, earlier_points in zip(rates, points_now, points_earlier, strict=True):
        limit = 100 * rate.bound.kind.highest_rate(rate.bound.limit)
        yield Chart(rate.bound.title, remark="", limit=limit, points=points, earlier=earlier_points)


def _points(by_period: Tally, rows: ProductionRows) -> list[list[Point]]:
    """Merge the periods into a few runs of about equal length, and list each rate's points.

    A run also starts where the rates changed, so that no point blurs the change.
    """
    starts, n_rows = rows.timeline.starts, rows.timeline.n_rows
    n_runs = int(
        np.clip(np.median(by_period.trials.sum(axis=0)) // TRIALS_PER_POINT, 1, MAX_POINTS)
    )
    first_rows = [run * n_rows // n_runs for run in range(n_runs)]
    if rows.change:
        change_row, min_length = rows.change.likeliest_row, n_rows / n_runs / 2
        apart_from_change = [row for row in first_rows if abs(row - change_row) >= min_length]
        first_rows = [0, change_row, *apart_from_change]
    first_periods = np.unique(np.searchsorted(starts, first_rows, "right") - 1)
    merged = replace(
        by_period,
        events=np.add.reduceat(by_period.events, first_periods),
        trials=np.add.reduceat(by_period.trials, first_periods),
    )
    edges = np.append(starts[first_periods], n_rows)
    middles = (50 * (edges[:-1] + edges[1:]) / n_rows).round(2).tolist()
    percents = 100 * merged.rates()
    points_by_rate = []
    for columns in zip(percents.T, merged.events.T, merged.trials.T, strict=True):
        points = map(Point, middles, *(column.tolist() for column in columns))
        points_by_rate.append([point for point in points if point.trials])
    return points_by_rate
