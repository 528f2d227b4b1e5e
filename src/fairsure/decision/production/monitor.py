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
# Reviews that are not finished count as right. With more than this share, no goal is said to hold.
MAX_PENDING_SHARE = 0.05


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
        drifts: The input columns, and the model's score, that have moved since calibration.
        is_drift_in_doubt: Whether a drift is so large that the guarantee is in doubt, and labels
            have not settled that.
        notes: Further sentences for the user.
    """

    rows: ProductionRows
    verdicts: list[Verdict]
    drifts: list[Drift]
    is_drift_in_doubt: bool
    notes: list[str]

    @property
    def broken(self) -> bool:
        """Whether any rate is significantly above its limit."""
        return any(verdict.state == "broken" for verdict in self.verdicts)

    @property
    def needs_attention(self) -> bool:
        """Whether a goal is broken, the labels look selected, or a large drift leaves doubt."""
        return self.broken or self.rows.sample.doubt is not None or self.is_drift_in_doubt

    @property
    def changed_at(self) -> int | None:
        """The number of the row, from 1, at about which errors or review last rose, if they did."""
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
                period = self.rows.timeline.period_of_row[change.likeliest_row]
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
    rows = read_production_rows(predictor, sheet, settings, decision.goals, is_partial=True)
    predictor.warn_about_policy()
    verdicts = _test_rates(predictor, rows)
    is_in_time_order = rows.timeline.is_in_time_order
    drifts = predictor.find_drift(rows.signals, rows.sample.for_review, is_in_time_order)
    is_in_doubt = any(drift.is_large for drift in drifts)
    goals = {bound.option for bound in decision.certificate.bounds}
    all_goals_hold = all(
        verdict.state == "holds" for verdict in verdicts if verdict.heading in goals
    )
    if is_in_doubt and all_goals_hold and decision.goals.limits_errors:
        # Labels settle the doubt only if they are of rows that have drifted too.
        labelled_drifts = predictor.find_drift(
            rows.signals, rows.sample.for_errors, is_in_time_order
        )
        settled_columns = {drift.column for drift in labelled_drifts}
        is_in_doubt = any(drift.is_large for drift in drifts if drift.column not in settled_columns)
    report = MonitorReport(rows, verdicts, drifts, is_drift_in_doubt=is_in_doubt, notes=[])
    return replace(report, notes=list(_write_notes(report, predictor)))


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
    verdicts = [_test(rates, rows, outcomes, level, alarm_level) for rates in rate_sets]
    for rates in final_rate_sets:
        n_reviewed = np.sum(rows.decisions.abstains & rows.sample.for_errors)
        can_hold = count_pending(rows) <= MAX_PENDING_SHARE * n_reviewed
        verdicts.append(_test(rates, rows, final_outcomes(rows), level, alarm_level, can_hold))
    return [verdict for verdict in verdicts if verdict.shown]


def _test(
    rates: list[MonitoredRate],
    rows: ProductionRows,
    outcomes: Outcomes,
    level: float,
    alarm_level: float,
    can_hold: bool = True,
) -> Verdict:
    """Count one heading's rates for these outcomes of the rows, and test each against its limit.

    The rates share `alarm_level`, the chance of any false "broken". An all-clear needs every rate
    to hold, so each of those tests has the whole `level` (an intersection-union test).
    """
    by_period = rows.tally([rate.bound for rate in rates], outcomes)
    by_window = rows.timeline.by_window(by_period)  # counts from several rows to the file's end
    weights = rows.timeline.windows.weights
    is_broken = by_window.ask(lambda test: test.is_broken(weights, alarm_level / len(rates)))[0]
    holds = by_window.ask(lambda test: test.holds(level))[0] & can_hold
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
        yield f"Errors or review rose from about {rows.name_row(rows.change.likeliest_row)}."
    elif report.broken and rows.timeline.is_in_time_order:
        yield "No change shows within these rows, so it may have been so from the first."
    if report.drifts:
        moved = ", ".join(map(str, report.drifts))
        verdict = " That puts the certificate in doubt." if report.is_drift_in_doubt else ""
        yield f"Drifted since calibration: {moved}.{verdict}"
    if rows.final_decisions is not None:
        yield "Reviewers' errors, among the sampled rows that they decided:"
        yield from (f"  {line}" for line in reviewer_errors(rows))
        if n_pending := count_pending(rows):
            yield f"{n_pending:,} reviewed rows have no final decision yet, and count as right."
    if not rows.sample.for_errors.any():
        label_column = rows.rows.roles.label
        yield f"No row to count has a label in {label_column!r}, so no error can be tested yet."
    yield from rows.notes
    if unit_name := rows.rows.counted_by:
        yield f"The counts are of units ({unit_name}), not rows."
    yield review_line(predictor.decision, rows.decisions.reasons[rows.sample.for_review])
    if report.broken or (report.is_drift_in_doubt and not rows.sample.doubt):
        certify = command("certify", "MODEL FILE --out DIR")
        yield f"To set the thresholds anew from labelled spot checks, with no training: {certify}"
