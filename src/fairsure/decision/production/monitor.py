"""This module runs `fairsure monitor`, which tests whether a deployed policy still keeps its goals.

A *policy* is a classifier's decision rule, with checks that send some rows to a person for review.
A `Predictor` applies a saved one, and `ProductionRows` has its decisions on some later rows. A
*goal* is a limit on a rate, and is *certified* if held-out rows showed that the policy keeps it.
The rate is a number of *events*, such as wrong decisions, out of a number of *trials*, such as one
group's rows. A *bound* is a goal's limit in one group or class, and `bound.kind` is the goal's
type. A `MonitoredRate` is a bound with the *heading* that it is reported under. A `Tally` has the
events and trials of some bounds, as periods of time × bounds.

The tests are sequential, so their error rates hold however often one looks at a file that grows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.common.options import command
from fairsure.data.sheet import Sheet
from fairsure.decision.deployed.drift import Drift
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.review import review_line
from fairsure.decision.production.rates import MonitoredRate, monitored_rates
from fairsure.decision.production.reviewers import count_pending, final_outcomes, reviewer_errors
from fairsure.decision.production.rows import (
    ProductionRows,
    ProductionSettings,
    read_production_rows,
)
from fairsure.decision.tally import Tally
from fairsure.metrics.counts import Outcomes

# A rate is significantly above its limit; or its labels look selected, so that nothing can be said;
# or it cannot be told from its limit yet; or it is significantly below.
State = Literal["broken", "ambiguous", "too few rows", "holds"]
STATES_WORST_FIRST: tuple[State, ...] = ("broken", "ambiguous", "too few rows", "holds")
MAX_RATES_SHOWN = 12  # under one heading
# If more than this share of the rows came after the last label, no goal on errors is said to hold.
MAX_SHARE_AFTER_LABELS = 0.5


@dataclass(frozen=True)
class Verdict:
    """The tests of the rates under one heading, such as the bounds of one goal.

    Attributes:
        rates: The rates.
        by_period: Their counts in each period.
        states: What each rate's test says.
        is_broken_if_random: Whether the labels look selected, but would break a limit if they were
            a random sample.
    """

    rates: list[MonitoredRate]
    by_period: Tally
    states: list[State]
    is_broken_if_random: bool = False

    @property
    def heading(self) -> str:
        """What the rates have in common, such as "--max-miss 0.1"."""
        return self.rates[0].heading

    @property
    def shown(self) -> list[int]:
        """The positions of the rates to report, worst first. An optional one needs some trials."""
        events, trials = self.by_period.events.sum(axis=0), self.by_period.trials.sum(axis=0)
        highest_first = np.argsort(-events / trials.clip(1), kind="stable").tolist()
        positions = [at for at in highest_first if trials[at] or not self.rates[at].is_optional]
        return sorted(positions, key=lambda at: STATES_WORST_FIRST.index(self.states[at]))

    @property
    def state(self) -> State:
        """The worst state among the rates that are reported."""
        return self.states[self.shown[0]]

    def describe_counts(self, position: int, first_period: int = 0) -> str:
        """Write one rate's counts from a period on, such as "3 of 40 (7.5%)"."""
        events = self.by_period.events[first_period:, position].sum()
        trials = self.by_period.trials[first_period:, position].sum()
        percent = f" ({100 * events / trials:.1f}%)" if trials else ""
        return f"{events:,} of {trials:,}{percent}"


@dataclass(frozen=True)
class MonitorReport:
    """What `monitor` found. Printing it gives the command's text.

    Attributes:
        rows: The rows that were tested, with the policy's decisions.
        verdicts: The tests, by goal.
        labels_show_goals_hold: Whether there are goals on errors, and every goal holds.
        notes: Further sentences for the user.
    """

    rows: ProductionRows
    verdicts: list[Verdict]
    labels_show_goals_hold: bool
    notes: list[str]

    @property
    def broken(self) -> bool:
        """Whether any rate is significantly above its limit."""
        return any(verdict.state == "broken" for verdict in self.verdicts)

    @property
    def drifts(self) -> list[Drift]:
        """The input columns, and the model's score, that have moved since calibration."""
        return self.rows.drifts

    @property
    def is_drift_in_doubt(self) -> bool:
        """Whether a drift is so large that the guarantee is in doubt, and no labels settle that."""
        return any(drift.is_large for drift in self.drifts) and not self.labels_show_goals_hold

    @property
    def needs_attention(self) -> bool:
        """Whether a goal is broken, the labels look selected, or a large drift leaves doubt."""
        return self.broken or self.rows.sample.doubt is not None or self.is_drift_in_doubt

    @property
    def changed_at(self) -> int | None:
        """The number of the row, from 1, at about which the rows last changed, if they did."""
        change = self.rows.change
        return int(self.rows.sheet.lines[change.likeliest_row]) if change else None

    @property
    def rates(self) -> pd.DataFrame:
        """A table with the limit, counts and state of each rate that was tested."""
        records = []
        for verdict in self.verdicts:
            events, trials = verdict.by_period.events.sum(0), verdict.by_period.trials.sum(0)
            for position in verdict.shown:
                bound = verdict.rates[position].bound
                records.append(
                    {
                        "goal": verdict.heading,
                        "attribute": bound.attribute,
                        "group": bound.group,
                        "label": bound.label,
                        "limit": bound.limit,
                        "events": events[position],
                        "trials": trials[position],
                        "state": verdict.states[position],
                    }
                )
        return pd.DataFrame(records)

    def __repr__(self) -> str:
        """Write a verdict for each heading with the counts behind it, and then the notes."""
        lines = [line for verdict in self.verdicts for line in self._verdict_lines(verdict)]
        return "\n".join([*lines, *self.notes])

    def _verdict_lines(self, verdict: Verdict) -> Iterator[str]:
        """Yield a heading's state, and the counts of the rates that have it.

        A limit on the difference between groups shows its other rates too, since one rate alone
        cannot show a difference. After a change, each line also has the counts since then.
        """
        condition = ""
        if verdict.is_broken_if_random:
            condition = " (broken, if the labels are a random sample)"
        yield f"{verdict.heading}: {verdict.state}{condition}"
        positions, state = verdict.shown, verdict.state
        if not verdict.rates[0].bound.kind.compares_groups:
            positions = [position for position in positions if verdict.states[position] == state]
        for position in positions[:MAX_RATES_SHOWN]:
            rate = verdict.rates[position]
            counts = f"{verdict.describe_counts(position)} {rate.bound.kind.event_word}"
            if change := self.rows.change:
                period = self.rows.timeline.period_at(change.likeliest_row)
                counts += f"; since the change, {verdict.describe_counts(position, period)}"
            yield f"  {rate.bound.title}: {counts}{rate.remark}"
        if len(positions) > MAX_RATES_SHOWN:
            yield f"  and {len(positions) - MAX_RATES_SHOWN:,} more"


def monitor(predictor: Predictor, sheet: Sheet, settings: ProductionSettings) -> MonitorReport:
    """Test a certified policy's limits on a user's table with all the later rows so far.

    Any of those rows may lack their label or their groups.
    """
    decision = predictor.decision
    if not decision.is_certified:
        raise FairsureError("The model has no certified goal, so there is nothing to monitor.")
    sheet, notes = _without_rows_of_parents(predictor, sheet)
    rows = read_production_rows(predictor, sheet, settings, decision.goals, is_partial=True)
    predictor.warn_about_policy()
    verdicts = _test_rates(predictor, rows)
    goals = {bound.option for bound in decision.certificate.bounds}
    all_hold = all(verdict.state == "holds" for verdict in verdicts if verdict.heading in goals)
    report = MonitorReport(rows, verdicts, all_hold and decision.goals.limits_errors, notes=[])
    return replace(report, notes=[*_write_notes(report, predictor), *notes])


def _without_rows_of_parents(predictor: Predictor, sheet: Sheet) -> tuple[Sheet, list[str]]:
    """Leave out the rows that this policy's predecessors decided, and return a note if any are.

    `predict` wrote the id of the deciding policy into each row. Such rows set this policy's
    thresholds or were too old to. If the file has no other rows, it is left as it is.
    """
    earlier_ids = [version.policy_id for version in predictor.manifest.history[:-1]]
    if not earlier_ids or "policy_id" not in sheet:
        return sheet, []
    is_earlier = sheet.strings("policy_id").to_pandas().isin(earlier_ids).to_numpy()
    if is_earlier.all() or not is_earlier.any():
        return sheet, []
    return sheet[~is_earlier], [f"{is_earlier.sum():,} rows of earlier policies are left out."]


def group_by_heading(rates: list[MonitoredRate]) -> list[list[MonitoredRate]]:
    """Collect the rates that share a heading, in the order in which the headings first appear."""
    rates_by_heading: dict[str, list[MonitoredRate]] = {}
    for rate in rates:
        rates_by_heading.setdefault(rate.heading, []).append(rate)
    return list(rates_by_heading.values())


def _test_rates(predictor: Predictor, rows: ProductionRows) -> list[Verdict]:
    """Test every monitored rate, and the goals on errors again for any final decisions.

    Any one broken rate raises the alarm. So the significance level is divided among the headings,
    and then among each one's rates (Bonferroni).
    """
    decision = predictor.decision
    rate_sets = group_by_heading(monitored_rates(decision, rows.rows.frame))
    final_rate_sets = []
    if rows.final_decisions is not None:
        final_rate_sets = [
            [replace(rate, heading=f"{rate.heading}, on final decisions") for rate in rates]
            for rates in rate_sets
            if rates[0].bound.kind.limits_errors and rates[0].heading == rates[0].bound.option
        ]
    level = decision.goals.level
    alarm_level = level / (len(rate_sets) + len(final_rate_sets))
    outcomes = rows.decisions.outcomes
    verdicts = [_test(rates, rows, outcomes, outcomes, level, alarm_level) for rates in rate_sets]
    for rates in final_rate_sets:
        at_best, at_worst = final_outcomes(rows)
        verdicts.append(_test(rates, rows, at_best, at_worst, level, alarm_level))
    return [verdict for verdict in verdicts if verdict.shown]


def _are_labels_stale(rows: ProductionRows) -> bool:
    """Say whether most of the rows are later than the last one whose label counts."""
    is_labelled_by_time = rows.sample.for_errors[rows.timeline.order]
    n_after_labels = np.argmax(is_labelled_by_time[::-1])
    is_stale = n_after_labels > MAX_SHARE_AFTER_LABELS * rows.timeline.n_rows
    return rows.timeline.is_in_time_order and bool(is_stale)


def _test(
    rates: list[MonitoredRate],
    rows: ProductionRows,
    at_best: Outcomes,
    at_worst: Outcomes,
    level: float,
    alarm_level: float,
) -> Verdict:
    """Count one heading's rates, and test each against its limit.

    A rate is broken if it is so with the outcomes `at_best`, and holds if it does `at_worst`. The
    two differ only where some are unknown. The rates share `alarm_level`, the chance of any false
    "broken". An all-clear needs every rate to hold, so each of those tests has the whole `level`
    (an intersection-union test). It rests only on the rows since the last change.
    """
    bounds, timeline = [rate.bound for rate in rates], rows.timeline
    by_period = rows.tally(bounds, at_best)
    # A window is the rows from some start to the end of the file. One with no weight is ignored.
    weights = timeline.windows.weights * (timeline.windows.starts >= rows.first_relevant)
    by_window = timeline.by_window(by_period)
    is_broken = by_window.ask(lambda test: test.is_broken(weights, alarm_level / len(rates)))[0]
    worst_by_period = by_period if at_worst is at_best else rows.tally(bounds, at_worst)
    since_change = timeline.by_window(worst_by_period, rows.change.latest_row if rows.change else 0)
    holds = since_change.ask(lambda test: test.holds(level))[0]
    if bounds[0].kind.limits_errors and _are_labels_stale(rows):
        holds[:] = False
    states = np.select([is_broken, holds], ["broken", "holds"], "too few rows").tolist()
    # Review is counted on all rows, so selected labels do not explain a broken budget, unless
    # the file has no rows but those.
    has_unlabelled_rows = not rows.sample.for_errors.all()
    breaks_budget = not rates[0].bound.kind.limits_errors and is_broken.any()
    if rows.sample.doubt is None or (breaks_budget and has_unlabelled_rows):
        return Verdict(rates, by_period, states)
    return Verdict(rates, by_period, ["ambiguous"] * len(rates), bool(is_broken.any()))


def _write_notes(report: MonitorReport, predictor: Predictor) -> Iterator[str]:
    """Yield the sentences that follow the verdicts, with the most important first."""
    rows = report.rows
    if rows.sample.doubt:
        yield rows.sample.doubt
    elif rows.change:
        yield f"The rows changed from about {rows.name_row(rows.change.likeliest_row)}."
    elif report.broken and rows.timeline.is_in_time_order:
        yield "The rate is steady within these rows, so any change came before the first of them."
    if rows.first_relevant:
        yield "The rows before that are unlike the calibration rows, and can break no goal."
    if report.drifts:
        moved = ", ".join(map(str, report.drifts))
        verdict = " That puts the certificate in doubt." if report.is_drift_in_doubt else ""
        yield f"Drifted since calibration: {moved}.{verdict}"
    if rows.final_decisions is not None:
        yield "Reviewers' errors, among the sampled rows that they decided:"
        yield from (f"  {line}" for line in reviewer_errors(rows))
        if n_pending := count_pending(rows):
            yield f"{n_pending:,} reviewed rows have no final decision yet."
    if not rows.sample.for_errors.any():
        label_column = rows.rows.roles.label
        yield f"No row to count has a label in {label_column!r}, so no error can be tested yet."
    elif _are_labels_stale(rows):
        yield "Most of the rows came after the last label, so no goal on errors is said to hold."
    yield from rows.notes
    if unit_name := rows.rows.counted_by:
        yield f"The counts are of units ({unit_name}), not rows."
    yield review_line(predictor.decision, rows.decisions.reasons[rows.sample.for_review])
    if report.broken or (report.is_drift_in_doubt and not rows.sample.doubt):
        certify = command("certify", "MODEL FILE --out DIR")
        yield f"To set the thresholds anew from labelled spot checks, with no training: {certify}"
