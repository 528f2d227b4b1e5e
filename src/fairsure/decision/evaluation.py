"""Report what a policy gives the test rows. Nothing here changes the choice of the policy.

A *policy* decides each row's class, and sends a row to a person for *review* (it `abstains`) if its
uncertainty is above a threshold. The other rows are *accepted*. A *miss* is a wrong decision on an
accepted row; a reviewed row counts as right. A `PolicyResult` has some `rows`, their true `labels`,
the names of the `classes`, and a policy's `decisions` and `errors` on them. The *incumbent* is the
baseline model that the user would otherwise run, held as a `CandidateModel`, which gives its
outputs on each split. A model has *collapsed* if it predicts one class for nearly all rows.

A *cell* is the rows of one class (`label`) in one group, and an *attribute* is one way to group
rows, such as by sex. An `Attribute` has the names of its `groups`, and in `cells` each row's class
and group, with the cells' `sizes` and their rows' positions (`members`). A group or cell is *tiny*
if it has too few rows to be compared, and otherwise *large*. A *unit* is a set of rows that are not
independent, such as one patient's. The user's *goals* come to *bounds*, each a limit on one rate in
one group, cell or class, or over all rows. Their `tally` counts each bound's events and trials,
gives their `rates`, and lists as `breaches` the bounds that are significantly broken. `BoundRows`
tallies bounds from rows, and `BoundList` from ready counts. Its `limits` are the highest rates
allowed.

`Outcomes` says, at one or more thresholds, which class each row gets and whether it is reviewed.
`CellCounts` counts them: the `rows`, `reviewed`, `accepted` and `missed` by true class, and the
automatic decisions for each class (`decided`). A `GroupOutcome` is the stored form of such counts.
The *curve* is that of misses against review, as the threshold moves.

`attributes_of` builds an `Attribute` for each attribute of a frame. Its `groups_with_rows` are the
positions in `groups` of those that have any rows, and its `units`, if any, number each row's unit.
The incumbent's `errors` are a mask of the rows that it gets wrong. Its `confidence_ranks` rank the
rows from its least confident, which is 0, and are None if all rows tie.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of, group_display_names
from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.goals import Bound, Goals
from fairsure.decision.tally import BoundCount, BoundList, BoundRows, Tally
from fairsure.metrics.cells import Attribute
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.metrics.selection import Performance, has_collapsed
from fairsure.metrics.units import share_by_cell

N_CURVE_POINTS = 16
# The curve runs from no review to twice the policy's share of review, kept within these shares.
MIN_CURVE_END = 0.25
MAX_CURVE_END = 0.95


@dataclass(frozen=True)
class GroupOutcome:
    """The counts of test rows in one group, cell or class, or among all rows."""

    group: str | None  # None for all groups together
    rows: int
    errors: int  # the policy's wrong decisions if nothing were reviewed
    accepted: int
    accepted_errors: int  # the misses
    attribute: str | None = None
    tiny: bool = False
    label: str | None = None  # None for all classes together
    incumbent_errors: int | None = None
    # The incumbent's misses if it had as many rows reviewed as the policy, its least confident.
    matched_errors: int | None = None
    selected: int | None = None  # the group's automatic decisions for the class, right or wrong
    incumbent_selected: int | None = None

    # These are set for a cell whose rows come in units.
    design_effect: float = 1.0  # how many times its variance exceeds that of independent rows
    units: int | None = None
    units_missed: float | None = None  # the sum of each unit's share of missed rows

    @property
    def error_rate(self) -> float:
        """The percentage of the rows that would be decided wrongly if nothing were reviewed."""
        return 100 * self.errors / self.rows

    @property
    def coverage(self) -> float:
        """The percentage of the rows that are decided automatically."""
        return 100 * self.accepted / self.rows

    @property
    def missed(self) -> float:
        """The percentage of the rows that get a wrong automatic decision."""
        return 100 * self.accepted_errors / self.rows

    @property
    def risk(self) -> float:
        """The percentage of the automatic decisions that are wrong, or NaN if there are none."""
        return 100 * self.accepted_errors / self.accepted if self.accepted else math.nan


@dataclass(frozen=True)
class CurvePoint:
    """What the policy would give the test rows at one threshold, in percent of all of them."""

    review: float
    missed: float
    incumbent_missed: float | None  # with as many of its least confident rows reviewed
    meets_goals: bool  # whether each rate is within its limit, or no worse than the chosen point's
    is_chosen: bool  # whether this is the policy's own threshold


@dataclass(frozen=True)
class Evaluation:
    """A policy's results on the test rows."""

    groups: list[GroupOutcome]  # all rows together, and then each group
    collapsed: bool
    contradicts: bool  # whether some rate is significantly above its bound's limit
    cells: list[GroupOutcome] = field(default_factory=list)
    # After review, in percent. It is 100 if each class's groups have equal true-positive rates.
    fairness: float | None = None
    classes: tuple[GroupOutcome, ...] = ()
    curve: tuple[CurvePoint, ...] = ()  # from the least review to the most

    @property
    def overall(self) -> GroupOutcome:
        """The counts of all the test rows together."""
        return next(outcome for outcome in self.groups if outcome.group is None)

    @property
    def by_group(self) -> list[GroupOutcome]:
        """The counts of each group that has enough rows to be compared."""
        return [
            outcome for outcome in self.groups if outcome.group is not None and not outcome.tiny
        ]

    def title(self, outcome: GroupOutcome) -> str:
        """Name an outcome's group for a reader, as "sex: female" if there are other attributes."""
        if not outcome.group:
            return "All rows"
        attributes = {other.attribute for other in self.groups if other.group is not None}
        attribute = outcome.attribute if outcome.attribute else ""
        # This yields a name for each pair of an attribute and a group, and there is one pair here.
        return next(group_display_names([attribute], [outcome.group], len(attributes) > 1))

    def counts(self, bounds: list[Bound], of_all_classes: bool = False) -> CellCounts:
        """Return the counts of each bound's test rows, or of its whole group's, as 1 × bounds."""
        outcomes_by_key = {
            (outcome.attribute, outcome.group, outcome.label): outcome
            for outcome in (*self.groups, *self.cells, *self.classes)
        }
        no_rows = GroupOutcome(group=None, rows=0, errors=0, accepted=0, accepted_errors=0)
        keys = (
            (bound.attribute, bound.group, None if of_all_classes else bound.label)
            for bound in bounds
        )
        return _as_cell_counts([outcomes_by_key.get(key, no_rows) for key in keys])

    def tally(self, bounds: list[Bound]) -> Tally:
        """Count these bounds' events and trials among the test rows, as 1 × bounds.

        Every row counts, even if the rows come in units. A bound with no test rows has no trials.
        """
        return BoundList(bounds).tally(self.counts(bounds))

    def with_rows(self, bounds: list[Bound]) -> list[Bound]:
        """Keep the bounds that have any trials among the test rows."""
        return list(compress(bounds, self.tally(bounds).trials[0]))

    def exceeded(self, bounds: list[Bound]) -> list[BoundCount]:
        """Return the bounds that are past their limits, even by chance, the clearest first."""
        if not (bounds := self.with_rows(bounds)):
            return []
        tally = self.tally(bounds)
        rates = tally.rates()[0]
        is_past_limit = rates > tally.highest_allowed()
        clearest_first = np.argsort(
            tally.ask(lambda test: test.breach_p_values())[0], kind="stable"
        )
        return [
            replace(
                tally.bound_count(position),
                gap=float(rates[position]) if bounds[position].kind.compares_groups else None,
            )
            for position in clearest_first.tolist()
            if is_past_limit[position]
        ]


def _as_cell_counts(outcomes: list[GroupOutcome]) -> CellCounts:
    """Convert stored outcomes back to arrays of counts, each of shape 1 × outcomes.

    The axis of length 1 stands for the policy's single threshold.
    """
    decided = [0 if outcome.selected is None else outcome.selected for outcome in outcomes]
    return CellCounts(
        rows=np.array([[outcome.rows for outcome in outcomes]]),
        reviewed=np.array([[outcome.rows - outcome.accepted for outcome in outcomes]]),
        missed=np.array([[outcome.accepted_errors for outcome in outcomes]]),
        decided=np.array([decided]),
    )


def evaluate(
    test: PolicyResult,
    incumbent: CandidateModel,
    goals: Goals,
    bounds: list[Bound],
    threshold: float | None,
) -> Evaluation:
    """Count what a policy gave the test rows, beside what the incumbent gives them.

    If the policy has a `threshold`, the result also says what other thresholds would give, and
    whether the test rows break a bound. That is a one-sided test of each bound, and the bounds
    share `goals.level`, the significance level (Bonferroni).
    """
    evaluation = _count_test_rows(test, incumbent)
    if threshold is None:
        return evaluation
    # If a goal limits the missed share of any of the classes (`limits_misses`), a model may leave
    # a whole class to the reviewers.
    review_undoes_collapse = (
        goals.limits_misses(test.classes) and not _performance_after_review(test).collapsed
    )
    return replace(
        evaluation,
        collapsed=evaluation.collapsed and not review_undoes_collapse,
        contradicts=bool(test.tally(bounds).breaches(goals.level)),
        curve=tuple(_trace_curve(test, incumbent, bounds, threshold)),
    )


@dataclass(frozen=True)
class _ComparedCounts:
    """The counts of the test rows under each system that is compared, as classes × groups."""

    policy: CellCounts
    policy_without_review: CellCounts
    incumbent: CellCounts
    incumbent_with_review: CellCounts | None  # None if it is equally confident of all rows

    def summarise(self, index: Any, group: str | None, label: str | None = None) -> GroupOutcome:
        """Add up the counts at this NumPy index, as the outcome of the named group and class."""

        def total(counts: CellCounts) -> CellCounts:
            """Sum each array of counts, such as `missed`, over the cells at the index."""
            return counts[index].map(np.sum)

        policy, incumbent = total(self.policy), total(self.incumbent)
        matched_errors = None
        if self.incumbent_with_review is not None:
            matched_errors = int(total(self.incumbent_with_review).missed)
        return GroupOutcome(
            group=group,
            label=label,
            rows=int(policy.rows),
            errors=int(total(self.policy_without_review).missed),
            accepted=int(policy.accepted),
            accepted_errors=int(policy.missed),
            incumbent_errors=int(incumbent.missed),
            matched_errors=matched_errors,
            selected=None if label is None else int(policy.decided),
            incumbent_selected=None if label is None else int(incumbent.decided),
        )


def _count_test_rows(test: PolicyResult, incumbent: CandidateModel) -> Evaluation:
    """Count what each group, cell and class gets. No bound is tested yet, and no curve traced."""
    incumbent_predictions = incumbent.outputs("test").predictions
    incumbent_ranks = incumbent.confidence_ranks("test")
    groups: list[GroupOutcome] = []
    cells: list[GroupOutcome] = []
    for attribute in attributes_of(test.rows):
        counts = _count_by_cell(attribute, test, incumbent_predictions, incumbent_ranks)
        for group in attribute.groups_with_rows:
            outcome = counts.summarise(np.s_[:, group], attribute.groups[group])
            is_tiny = not attribute.is_large_group[group]
            groups.append(replace(outcome, attribute=attribute.name, tiny=is_tiny))
        cells += _cell_outcomes(attribute, counts, test)
    # Every attribute's counts cover all the rows, those of unknown group too. So those from the
    # loop's last round give the totals.
    overall = counts.summarise(np.s_[:, :], group=None)
    classes = [
        counts.summarise(np.s_[label, :], group=None, label=test.classes[label])
        for label in np.unique(test.labels)
    ]
    fairness = _performance_after_review(test).fairness
    return Evaluation(
        groups=[overall, *groups],
        collapsed=has_collapsed(test.labels, test.decisions.predictions),
        contradicts=False,
        cells=cells,
        fairness=None if np.isnan(fairness) else fairness,
        classes=tuple(classes),
    )


def _count_by_cell(
    attribute: Attribute,
    test: PolicyResult,
    incumbent_predictions: np.ndarray,
    incumbent_ranks: np.ndarray | None,
) -> _ComparedCounts:
    """Count one attribute's cells under the policy and the incumbent, with and without review.

    `incumbent_ranks` ranks the rows from the incumbent's least confident, which is 0. The incumbent
    has as many of those reviewed as the policy reviews in all.
    """

    def count(predictions: np.ndarray, is_reviewed: np.ndarray | None = None) -> CellCounts:
        """Count these decisions as classes × groups. By default no row is reviewed."""
        # The counts have a first axis for the thresholds, and these outcomes are at only one.
        return CellCounts.of(attribute.cells, Outcomes.of(predictions, is_reviewed))[0]

    decisions = test.decisions
    incumbent_with_review = None
    if incumbent_ranks is not None:
        is_least_confident = incumbent_ranks < decisions.abstains.sum()
        incumbent_with_review = count(incumbent_predictions, is_least_confident)
    return _ComparedCounts(
        policy=count(decisions.predictions, decisions.abstains),
        policy_without_review=count(decisions.predictions),
        incumbent=count(incumbent_predictions),
        incumbent_with_review=incumbent_with_review,
    )


def _cell_outcomes(
    attribute: Attribute, counts: _ComparedCounts, test: PolicyResult
) -> Iterator[GroupOutcome]:
    """Yield the outcome of each of the attribute's cells that has test rows, group by group.

    If the rows come in units, each outcome also has its counts of units and its design effect,
    which a confidence interval needs in order to allow for the dependence.
    """
    is_missed = test.errors & ~test.decisions.abstains
    if attribute.units is not None:
        # Indexed by (class, group), this gives a cell's share of missed rows and its design effect.
        miss_shares = share_by_cell(attribute, is_missed)
        rows_by_cell = attribute.cells.members()
    for group in attribute.groups_with_rows:
        for label in np.flatnonzero(attribute.cells.sizes[:, group]).tolist():
            cell = label, group
            outcome = counts.summarise(cell, attribute.groups[group], test.classes[label])
            is_tiny = not attribute.is_large_cell[cell]
            outcome = replace(outcome, attribute=attribute.name, tiny=is_tiny)
            if attribute.units is not None:
                rows = rows_by_cell[cell]
                unit_miss_rates = pd.Series(is_missed[rows]).groupby(attribute.units[rows]).mean()
                outcome = replace(
                    outcome,
                    units=len(unit_miss_rates),
                    units_missed=float(unit_miss_rates.sum()),
                    design_effect=float(miss_shares[cell].design_effect),
                )
            yield outcome


def _performance_after_review(test: PolicyResult) -> Performance:
    """Measure accuracy, fairness and collapse, with each reviewed row given its true class.

    The result is a record of the three. Fairness is 100 if each class's large groups have equal
    true-positive rates under every attribute, and is lower as they differ.
    """
    final_classes = np.where(test.decisions.abstains, test.labels, test.decisions.predictions)
    return Performance.of(attributes_of(test.rows), final_classes)


def _curve_thresholds(test: PolicyResult, policy_threshold: float) -> np.ndarray:
    """Return falling thresholds that review evenly spaced shares of rows, and the policy's own."""
    max_review = np.clip(2 * test.decisions.abstains.mean(), MIN_CURVE_END, MAX_CURVE_END)
    review_shares = np.linspace(0, max_review, N_CURVE_POINTS)
    # The priority is the uncertainty, or infinity for a row that is reviewed whatever the
    # threshold. The thresholds are kept finite, so that such a row stays above them all.
    priority = test.decisions.review_priority
    thresholds = np.quantile(priority, 1 - review_shares, method="inverted_cdf")
    return np.unique([*thresholds.clip(max=np.finfo(float).max), policy_threshold])[::-1]


def _trace_curve(
    test: PolicyResult, incumbent: CandidateModel, bounds: list[Bound], policy_threshold: float
) -> Iterator[CurvePoint]:
    """Yield the share of misses against the share of review, as the policy's threshold falls.

    Another threshold that reviews just as many rows as the policy's own is skipped.
    """
    thresholds = _curve_thresholds(test, policy_threshold)
    chosen_step = int(np.flatnonzero(thresholds == policy_threshold)[0])
    decisions = test.decisions
    # At each threshold, or step, the rows are reviewed whose priority is above it. The priority is
    # the uncertainty, or infinity for a row that is reviewed whatever the threshold.
    outcomes = Outcomes.along(decisions.predictions, decisions.review_priority, thresholds)
    totals = test.count_by_class(outcomes).sum(axis=1)  # `CellCounts` by threshold, of all classes
    tally = BoundRows(bounds, test.rows).tally(outcomes)
    rates = tally.rates()  # thresholds × bounds
    meets_goals = (rates <= np.maximum(tally.bounds.limits, rates[chosen_step])).all(axis=1)
    incumbent_errors = incumbent.errors("test")
    incumbent_ranks = incumbent.confidence_ranks("test")  # 0 for its least confident row
    n_rows = len(test.labels)
    for step, n_reviewed in enumerate(totals.reviewed.tolist()):
        if step != chosen_step and n_reviewed == totals.reviewed[chosen_step]:
            continue
        incumbent_missed = None
        if incumbent_ranks is not None:
            n_incumbent_misses = incumbent_errors[incumbent_ranks >= n_reviewed].sum()
            incumbent_missed = float(100 * n_incumbent_misses / n_rows)
        yield CurvePoint(
            review=100 * n_reviewed / n_rows,
            missed=float(100 * totals.missed[step] / n_rows),
            incumbent_missed=incumbent_missed,
            meets_goals=bool(meets_goals[step]),
            is_chosen=step == chosen_step,
        )
