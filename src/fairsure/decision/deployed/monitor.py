"""This module runs `fairsure monitor`, which tests whether a deployed policy still keeps its goals.

A *policy* is a classifier's decision rule together with checks that abstain on some rows, such as
those whose uncertainty is above a threshold. Those go to a person for *review*. A row is *missed*
if it gets a wrong decision with no review. A *cell* is the rows of one class in one demographic
group. A *unit* is a set of rows that are not independent, such as one patient's, and counts once. A
`Predictor` applies a saved policy. A `Decision` is the record of the policy, its goals and what was
certified, and `RowDecisions` has its result for each row.

A *goal* is a limit on a rate, and is *certified* if held-out *calibration rows* showed that the
policy keeps it. The rate is a number of *events*, such as missed rows, out of a number of *trials*,
such as a cell's rows. A *bound* is a goal's limit in one group or cell, and `bound.kind` is the
goal's type. A `Tally` has the events and trials of its `bounds`, as arrays of policies × bounds.
Here there is one policy, so only their row 0 exists. A `MonitoredRate` is a bound to test, with the
heading to print it under. A test's result, or `State`, is "broken" if the rate is significantly
above its limit, "holds" if significantly below, and otherwise "too few rows".

*Production rows* are those that the policy has met since it was deployed, and a `ProductionFile`
names their file and its columns. `rows` is a frame of them, with their groups and the column
"label", which has the true class if that is known.

The tests are sequential. They are mixture martingales, so by Ville's inequality their error rates
hold however often one looks at a file that grows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.decision.binomial import State
from fairsure.decision.deployed.monitored_rates import MonitoredRate, monitored_rates
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.production_rows import ProductionFile
from fairsure.decision.deployed.review import (
    ReviewCount,
    count_calibration_reviews,
    review_line,
    review_rates_differ,
)
from fairsure.decision.policy import RowDecisions
from fairsure.decision.record import Decision
from fairsure.decision.tally import BoundRows, Tally

STATES_WORST_FIRST: tuple[State, ...] = ("broken", "too few rows", "holds")
# So many unlabelled rows are enough to compare the labelled rows with.
ENOUGH_UNLABELLED_ROWS = 100
LABELLING_ADVICE = (
    "Labels from the review queue alone cannot test a goal: label a random sample of all rows."
)
RECERTIFY_ADVICE = (
    "To set the thresholds anew from a labelled random sample of later rows, with no training: "
    "fairsure certify MODEL FILE --out DIR"
)
BIASED_SAMPLE_NOTE = (
    "The labelled rows are no random sample, by their share of reviewed rows. Their misses can "
    "break a limit only if they would with every unlabelled row right, and cannot show that "
    "it holds."
)


@dataclass(frozen=True)
class RateStatus:
    """The counts of one monitored rate on the production rows, and what its test says."""

    rate: MonitoredRate  # the bound, with the heading and the remark to print it with
    events: int
    trials: int
    state: State

    def __str__(self) -> str:
        """Write the counts as a line of text, such as "toxic / women: 3 of 40 (7.5%) missed".

        The bound's `title` names its class and group, and `event_word` says what is counted, here
        "missed". The rate's `remark`, if it has one, comes last.
        """
        bound = self.rate.bound
        percent = f" ({100 * self.events / self.trials:.1f}%)" if self.trials else ""
        counts = f"{self.events:,} of {self.trials:,}{percent} {bound.kind.event_word}"
        return f"{bound.title}: {counts}{self.rate.remark}"


@dataclass(frozen=True)
class MonitorReport:
    """The status of every monitored rate, and notes on how to read them."""

    findings: list[RateStatus]
    notes: list[str]

    @property
    def broken(self) -> bool:
        """Whether any rate is significantly above its limit."""
        return any(finding.state == "broken" for finding in self.findings)

    def lines(self) -> Iterator[str]:
        """Yield the report's lines: a verdict for each heading, such as a goal, and then the notes.

        The verdict is the worst state among the heading's rates, and the rates that have it follow,
        highest first. A limit on the difference between groups (`compares_groups`) shows all its
        rates, since one rate alone cannot show a difference. If a limit is broken, the last line
        says how to set the policy's thresholds anew.
        """
        for heading in dict.fromkeys(finding.rate.heading for finding in self.findings):
            findings = [finding for finding in self.findings if finding.rate.heading == heading]
            worst_state = min((finding.state for finding in findings), key=STATES_WORST_FIRST.index)
            if not findings[0].rate.bound.kind.compares_groups:
                findings = [finding for finding in findings if finding.state == worst_state]
            findings.sort(key=lambda finding: -finding.events / max(finding.trials, 1))
            yield f"{heading}: {worst_state}"
            for finding in findings:
                yield f"  {finding}"
        yield from self.notes
        if self.broken:
            yield RECERTIFY_ADVICE


def monitor(predictor: Predictor, file: ProductionFile) -> MonitorReport:
    """Test a certified policy's limits on a file with all the rows from production so far.

    Any of those rows may lack their label or their groups (`is_partial`). A *review budget*, the
    goal that limits the fraction of rows sent to review, needs neither.
    """
    decision = predictor.decision
    if not decision.is_certified:
        raise FairsureError("The model has no certified goal, so there is nothing to monitor.")
    # The signals are the model's outputs and uncertainty on the rows. `decision_table` has the same
    # decisions as `row_decisions`, as the frame that a user would get.
    production_rows, signals = file.read(predictor, is_partial=True)
    decision_table = predictor.decide(signals)
    predictor.warn_if_unreliable(decision_table)  # as when unexpectedly many rows go to review
    row_decisions = decision.policy.apply(signals)
    rows = production_rows.frame
    is_labelled = rows["label"].notna().to_numpy()

    notes = list(production_rows.notes)  # the warnings from reading the file
    if not is_labelled.any():
        column = production_rows.roles.label  # the name of the file's column of labels
        notes.insert(0, f"No row has a label in {column!r}, so only a review budget can be tested.")
    if unit_name := production_rows.counted_by:  # what a unit's rows share, such as "patient"
        notes.append(f"The counts are of units ({unit_name}), not rows.")

    # `monitored_rates` lists the certified bounds, the same limits over all rows and in uncertified
    # groups, and limits on the misses that no goal covers.
    rates = _drop_empty_optional_rates(monitored_rates(decision, rows), rows, row_decisions)
    tally = _count_events(rates, rows, row_decisions)
    significance_level = decision.goals.level  # 1 − the confidence that the user asked for
    if _are_labels_biased(is_labelled, row_decisions.abstains, decision):
        states = _test_with_biased_labels(rates, tally, rows[~is_labelled], significance_level)
        if not is_labelled.all():
            notes.append(BIASED_SAMPLE_NOTE)
    else:
        states = _test_bounds(tally, significance_level)
    findings = [
        RateStatus(rate=rate, events=int(events), trials=int(trials), state=state)
        for rate, events, trials, state in zip(
            rates, tally.events[0], tally.trials[0], states.tolist(), strict=True
        )
    ]
    # The review line says how many rows went to review, and how many were expected to.
    notes += [review_line(decision, decision_table), LABELLING_ADVICE]
    return MonitorReport(findings=findings, notes=notes)


def _drop_empty_optional_rates(
    rates: list[MonitoredRate], rows: pd.DataFrame, row_decisions: RowDecisions
) -> list[MonitoredRate]:
    """Leave out the optional rates that have no trials yet.

    A rate is *optional* if its group or cell got no limit of its own when the policy was made, as
    when it is new or was too small. All the rates that are tested share the significance level, so
    each one makes the others' tests weaker.
    """
    trials_by_rate = _count_events(rates, rows, row_decisions).trials[0]
    return [
        rate
        for rate, trials in zip(rates, trials_by_rate, strict=True)
        if trials or not rate.is_optional
    ]


def _count_events(
    rates: list[MonitoredRate], rows: pd.DataFrame, row_decisions: RowDecisions
) -> Tally:
    """Count each rate's events and trials: errors among labelled rows, and review among all rows.

    `BoundRows` finds the rows that each bound is about, and counts their `outcomes`, which say for
    each row what was predicted and whether it went to review. `kinds` has each bound's type of
    goal, and `limits_errors` is true of the types that limit wrong decisions and not review.
    """
    bounds = [rate.bound for rate in rates]
    is_labelled = rows["label"].notna().to_numpy()
    outcomes = row_decisions.outcomes
    on_labelled = BoundRows(bounds, rows[is_labelled]).tally(outcomes[is_labelled])
    on_all = BoundRows(bounds, _fill_missing_labels(rows)).tally(outcomes)
    needs_labels = [goal_type.limits_errors for goal_type in on_labelled.bounds.kinds]
    return replace(
        on_labelled,
        events=np.where(needs_labels, on_labelled.events, on_all.events),
        trials=np.where(needs_labels, on_labelled.trials, on_all.trials),
    )


def _fill_missing_labels(rows: pd.DataFrame) -> pd.DataFrame:
    """Give unlabelled rows the first class, for counts in which the class plays no part."""
    return rows.fillna({"label": rows["label"].cat.categories[0]})


def _test_bounds(tally: Tally, significance_level: float) -> np.ndarray:
    """Run each bound's sequential test, and return "broken", "holds" or "too few rows" for each.

    The tests for "broken" divide the significance level among all the bounds (Bonferroni).
    """
    n_bounds = len(tally.bounds.kinds)  # `kinds` has each bound's type of goal.
    # `ask` calls this function on the test that belongs to each goal, and collects the results. A
    # test's `states` method returns the `State` of each of its bounds.
    return tally.ask(lambda test: test.states(significance_level, n_bounds))[0]


def _test_with_biased_labels(
    rates: list[MonitoredRate],
    tally: Tally,
    unlabelled_rows: pd.DataFrame,
    significance_level: float,
) -> np.ndarray:
    """Return each bound's state where reviewed rows are too common or rare among the labelled ones.

    That biases a rate whose trials are all of a cell's rows (`counts_cells`), so such a bound never
    holds. It is broken only if it would be even at best, when every unlabelled row of its group is
    of its class and is not missed. A limit on the difference between groups (`compares_groups`) is
    then never broken. The other bounds count only unreviewed rows, or need no labels, so they are
    tested as usual.
    """
    states = _test_bounds(tally, significance_level)
    # A bound with no class (`label`) is about its whole group, and `sizes` counts each bound's
    # rows.
    whole_group_bounds = [replace(rate.bound, label=None) for rate in rates]
    n_unlabelled = BoundRows(whole_group_bounds, _fill_missing_labels(unlabelled_rows)).sizes
    best_case = replace(tally, trials=tally.trials + n_unlabelled)
    best_case_states = _test_bounds(best_case, significance_level)
    for index, goal_type in enumerate(tally.bounds.kinds):
        if goal_type.counts_cells():
            is_broken = best_case_states[index] == "broken" and not goal_type.compares_groups
            states[index] = "broken" if is_broken else "too few rows"
    return states


def _are_labels_biased(
    is_labelled: np.ndarray, is_reviewed: np.ndarray, decision: Decision
) -> bool:
    """Say whether rows seem to have been chosen for labelling by whether they went to review.

    A file in which all rows are labelled and none is reviewed is taken as it is. It may come from a
    model that has become sure of every row, which is just the failure that must be caught.
    """
    all_labelled_none_reviewed = is_labelled.all() and not is_reviewed.any()
    if all_labelled_none_reviewed or not is_labelled.any():
        return False
    return not is_random_sample(is_labelled, is_reviewed, decision)


def is_random_sample(is_labelled: np.ndarray, is_reviewed: np.ndarray, decision: Decision) -> bool:
    """Say whether the labelled rows pass for a random sample, by their fraction of reviewed rows.

    A reviewed row is never missed, so too many or too few of them bias the rate of misses. Fisher's
    exact test (`review_rates_differ`) compares that fraction with the unlabelled rows'. Where those
    are too few to tell, and the labelled rows were all reviewed or none was, it also compares it
    with the fraction among the calibration rows, on which the policy was certified.
    """
    # A `ReviewCount` has the number of rows that went to review, and the number of all rows.
    labelled = ReviewCount(
        reviewed=int(is_reviewed[is_labelled].sum()), rows=int(is_labelled.sum())
    )
    unlabelled = ReviewCount(
        reviewed=int(is_reviewed[~is_labelled].sum()), rows=int((~is_labelled).sum())
    )
    has_few_unlabelled = unlabelled.rows < min(labelled.rows, ENOUGH_UNLABELLED_ROWS)
    all_or_none_reviewed = labelled.reviewed in (0, labelled.rows)
    if (
        has_few_unlabelled
        and all_or_none_reviewed
        and review_rates_differ(labelled, count_calibration_reviews(decision))
    ):
        return False
    return not review_rates_differ(labelled, unlabelled)
