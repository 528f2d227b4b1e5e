"""Test a chosen policy's goals on the calibration rows, and record what that proved.

A *policy* decides each row's class, and sends the row to a person for *review* if its uncertainty
is above a threshold, or if the *gate*, an out-of-distribution check, stops it. A *goal* is a
promise about the policy. It comes to *bounds*, each a limit on one rate in one group, in one *cell*
(the rows of one class in one group) or over all rows. A `Tally` has the bounds' counts of events
and trials. A *unit* is a set of rows that are not independent, such as one patient's.

A *path* lists the `review_thresholds` to try, in *steps* from the least review to the most, and its
`target` is the most desirable step. The `Search` has chosen the policy and its path on validation
rows alone. The *calibration* rows are another held-out split, kept for the tests here. Those tests
are valid because the policy and its path are fixed before these rows are read.

A `CandidateModel` is a trained classifier with its held-out rows. Applying a policy to them gives a
`PolicyResult`: the `rows`, and the policy's `decisions`, in which `abstains` marks review.
`Outcomes` has each row's class and whether it is reviewed, at each step. `BoundRows` finds the rows
that each bound is about, to tally them, and a `BoundCount` is one bound's counts. The column
`UNIT`, if there is one, has each row's unit. `search.coverage` lists the `bounds` that have enough
rows to be tested, and the groups and cells that are `left_out`.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fairsure.data.copies import COPIES
from fairsure.data.groups import UNIT
from fairsure.decision.by_row import samples_by_row
from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.fixed_sequence import count_passing
from fairsure.decision.goals import Bound
from fairsure.decision.goals.review_budget import ReviewBudget
from fairsure.decision.order_statistics import certify_class_thresholds
from fairsure.decision.paths import ThresholdPath
from fairsure.decision.policy import Policy
from fairsure.decision.search import Search
from fairsure.decision.tally import BoundCount, BoundRows
from fairsure.decision.thresholds import no_review_thresholds
from fairsure.decision.unmet import (
    AttainableGoals,
    attainable_goals,
    estimate_rows_needed,
    failed_bounds,
)
from fairsure.metrics.counts import Outcomes

# Up to this share of the calibration rows may repeat a training row with no warning, since so few
# cannot move an error rate visibly.
MAX_REPEATED_SHARE = 0.001
# Beside order statistics, a limit on review gets this share of the significance level. It is tested
# on all rows, and so needs less of it than the limits on single cells do.
BUDGET_SHARE_OF_LEVEL = 0.2


@dataclass(frozen=True)
class Certificate:
    """What the calibration rows proved about a policy, or why they could not prove its goals."""

    bounds: list[Bound] = field(default_factory=list)  # those that were tested
    not_covered: list[str] = field(default_factory=list)  # the groups and cells that it leaves out
    calibration_rows: int = 0
    calibration_units: int | None = None
    counted_by: str | None = None  # what the units are, if the guarantee counts units and not rows
    repeated_rows: int | None = None  # calibration rows that repeat a training row
    pooled: bool = False  # the validation rows chose nothing, and are among the calibration rows
    thresholds_tested: int = 0  # the number of steps tested, or 1 with order statistics

    # These are set if the goals were met.
    review: float | None = None  # the share of the calibration rows that go to review
    p_value: float | None = None  # the largest of the bounds'
    tightest: BoundCount | None = None  # the bound with that p-value, which came nearest to failing
    # The bounds that groups and cells outside the guarantee break significantly.
    refuted_by: list[BoundCount] = field(default_factory=list)

    # These are set if they were not.
    obstacles: list[BoundCount] = field(default_factory=list)  # the bounds that failed
    attainable: list[AttainableGoals] = field(default_factory=list)  # looser goals that might pass
    rows_needed: int | None = None  # calibration rows to meet the goals; None if no number would

    @property
    def splits(self) -> list[str]:
        """The names of the splits of the data whose rows served as calibration rows."""
        return ["validation", "calibration"] if self.pooled else ["calibration"]

    @property
    def units_per_row(self) -> float:
        """The calibration units divided by their rows, which is 1 if the rows are independent."""
        return self.calibration_units / self.calibration_rows if self.calibration_units else 1.0

    @property
    def has_repeats(self) -> bool:
        """Whether the goals were met, but too many calibration rows duplicate training rows.

        A model tends to be right on its training rows, so copies of them flatter its error rates.
        """
        goals_were_met = self.review is not None
        if not goals_were_met or self.repeated_rows is None:
            return False
        return self.repeated_rows > MAX_REPEATED_SHARE * self.calibration_rows


class _Success(NamedTuple):
    """The thresholds that were certified, and how many settings of them were tested."""

    thresholds: np.ndarray
    n_tested: int


class _Failure(NamedTuple):
    """Where the test of the goals failed."""

    sample: PolicyResult  # the rows that it failed on
    path: ThresholdPath  # the thresholds that were considered
    step: int  # the step that shows best what stood in the way
    levels: np.ndarray  # the significance level of each bound


def certify(
    policy: Policy, model: CandidateModel, path: ThresholdPath, search: Search
) -> tuple[Policy, Certificate]:
    """Test the goals, and return the policy, which has thresholds only if they are met.

    If the only goal on errors limits each cell's wrong automatic decisions and each class has a
    threshold of its own (`uses_order_statistics`), the thresholds are read off the calibration
    rows' sorted scores. Otherwise the path's steps are tested one by one until one fails.
    """
    validation = model.apply_policy(policy, "validation")
    certificate = Certificate(
        bounds=search.coverage.bounds,
        not_covered=search.coverage.left_out,
        counted_by=search.settings.counted_by,
        pooled=_may_pool_validation_rows(policy, search),
        thresholds_tested=1,
    )
    # The validation rows set the gate, so what it catches among them is no fair sample. Testing
    # errors on pooled rows without the gate is safe, as it can only remove wrong automatic
    # decisions. Review is then tested with the gate, on the calibration rows alone.
    has_pooled_gate = certificate.pooled and policy.gate is not None
    tested_policy = replace(policy, gate=None) if has_pooled_gate else policy
    samples = samples_to_test(tested_policy, model, certificate)
    rows = samples[0].rows
    certificate = replace(
        certificate,
        calibration_rows=len(rows),
        calibration_units=rows[UNIT].nunique() if UNIT in rows else None,
    )
    policy = _record_harmless_thresholds(policy, path.review_thresholds[0], validation)
    if search.uses_order_statistics(policy):
        budget_samples = samples
        if has_pooled_gate and search.goals.budget:
            budget_samples = samples_to_test(policy, model, replace(certificate, pooled=False))
        result = _set_by_order_statistics(path, validation, samples, budget_samples, search)
    else:
        result = _test_in_sequence(path, validation, samples, search)
    if isinstance(result, _Failure):
        return policy, _explain_failure(certificate, result, validation, search)
    certificate = replace(certificate, thresholds_tested=result.n_tested)
    return policy.with_thresholds(result.thresholds), certificate


def samples_to_test(
    policy: Policy, model: CandidateModel, certificate: Certificate
) -> list[PolicyResult]:
    """Apply a policy to each sample of rows on which every bound must pass.

    The first is the calibration rows. If their units are sets of equal rows that fairsure itself
    found (`COPIES`), there are further samples in which every row counts.
    """
    calibration = model.apply_policy(policy, *certificate.splits)
    if certificate.counted_by != COPIES:
        return [calibration]
    return [calibration, *samples_by_row(policy, model, calibration)]


def _test_in_sequence(
    path: ThresholdPath, validation: PolicyResult, samples: list[PolicyResult], search: Search
) -> _Success | _Failure:
    """Test a path's steps in the order that the validation rows suggest, until one fails."""
    bounds, level = search.coverage.bounds, search.goals.level
    order = search.planner.plan_sequence(path.outcomes(validation), path.target).order
    n_passed, worst_sample = _count_passing_in_all(path, order, samples, bounds, level)
    if not n_passed:
        return _Failure(worst_sample, path, int(order[0]), levels=np.full(len(bounds), level))
    return _Success(path.review_thresholds[order[n_passed - 1]], min(n_passed + 1, len(order)))


def _count_passing_in_all(
    path: ThresholdPath,
    order: np.ndarray,
    samples: list[PolicyResult],
    bounds: list[Bound],
    level: float,
) -> tuple[int, PolicyResult]:
    """Count the steps in `order` that all samples pass, and return the sample that stops first."""
    tallies = (BoundRows(bounds, sample.rows).tally(path.outcomes(sample)) for sample in samples)
    counts = [count_passing(tally, order, level) for tally in tallies]
    return min(counts), samples[int(np.argmin(counts))]


def _set_by_order_statistics(
    path: ThresholdPath,
    validation: PolicyResult,
    samples: list[PolicyResult],
    budget_samples: list[PolicyResult],
    search: Search,
) -> _Success | _Failure:
    """Read off the highest thresholds that keep the limits on misses, and then spend any budget.

    A budget is a limit on the share of rows in review. It has its own share of the significance
    level (Bonferroni). It is tested at those thresholds, and then at ever lower ones until it
    fails. Lower thresholds can only remove misses, so the limits on those need no further test.
    """
    bounds = search.coverage.bounds
    limits_errors = np.array([bound.kind.limits_errors for bound in bounds])
    budget_level = BUDGET_SHARE_OF_LEVEL * search.goals.level if search.goals.budget else 0.0
    miss_bounds = [bound for bound in bounds if bound.kind.limits_errors]
    thresholds = max_thresholds = path.review_thresholds[0]
    for sample in samples:
        # This finds the highest thresholds that pass, or None if a cell has too few rows. The
        # classes divide the significance level among them, and `level_per_class` is one's part.
        sample_thresholds, level_per_class = certify_class_thresholds(
            sample,
            BoundRows(miss_bounds, sample.rows),
            max_thresholds,
            search.goals.level - budget_level,
        )
        if sample_thresholds is None:  # Not even the most review would pass.
            levels = np.where(limits_errors, level_per_class, budget_level)
            return _Failure(sample, path, len(path.review_thresholds) - 1, levels)
        thresholds = np.minimum(thresholds, sample_thresholds)
    if not search.goals.budget:
        return _Success(thresholds, n_tested=1)

    spending = search.planner.continue_by_cost(path.policy, validation, thresholds[None])
    order = np.arange(len(spending.review_thresholds))
    budget_bounds = [bound for bound in bounds if not bound.kind.limits_errors]
    n_passed, worst_sample = _count_passing_in_all(
        spending, order, budget_samples, budget_bounds, budget_level
    )
    if n_passed:
        return _Success(spending.review_thresholds[n_passed - 1], min(n_passed + 1, len(order)))
    # The steps with less review show which looser limits on misses would fit the budget.
    with_less_review = np.maximum(path.review_thresholds, thresholds)
    considered = replace(path, review_thresholds=np.vstack([with_less_review, thresholds]))
    levels = np.where(limits_errors, search.goals.level - budget_level, budget_level)
    return _Failure(worst_sample, considered, len(with_less_review), levels)


def _explain_failure(
    certificate: Certificate, failure: _Failure, validation: PolicyResult, search: Search
) -> Certificate:
    """Add the bounds that failed, looser goals that might pass, and the rows that these would need.

    These are estimates, and guarantee nothing.
    """
    sample, path, levels = failure.sample, failure.path, failure.levels
    outcomes = path.outcomes(sample)
    tally = BoundRows(certificate.bounds, sample.rows).tally(outcomes)
    is_by_row = certificate.calibration_units is not None and UNIT not in sample.rows
    held_out_tally = tally  # of the calibration and validation rows together
    if not certificate.pooled and not is_by_row:
        # `search.planner.bound_rows` has the same bounds on the validation rows.
        held_out_tally = tally + search.planner.bound_rows.tally(path.outcomes(validation))
    obstacles = failed_bounds(tally[failure.step], levels)
    if too_small := [obstacle for obstacle in obstacles if obstacle.needed]:
        obstacles = too_small + [obstacle for obstacle in obstacles if not obstacle.needed]
    return replace(
        certificate,
        obstacles=[replace(obstacle, by_row=is_by_row) for obstacle in obstacles],
        attainable=attainable_goals(search.goals, tally, _review_shares(sample, outcomes), levels),
        rows_needed=estimate_rows_needed(tally, held_out_tally, len(sample.rows), levels.max()),
    )


def _may_pool_validation_rows(policy: Policy, search: Search) -> bool:
    """Say whether the validation rows may serve as calibration rows too.

    That is valid only if they chose nothing: there was a single candidate policy, and its
    thresholds are read off sorted scores, so there was no order of tests to choose. The two splits
    must also be parts of one random sample, which the search's caller states in its `settings`.
    `n_policies_by_method` counts the policies that the search tried for each training method.
    """
    are_one_sample = search.settings.can_pool_validation_rows
    had_one_candidate = search.n_policies_by_method.total() == 1
    return search.uses_order_statistics(policy) and are_one_sample and had_one_candidate


def _record_harmless_thresholds(
    policy: Policy, max_thresholds: np.ndarray, validation: PolicyResult
) -> Policy:
    """Store the path's highest thresholds as `policy.harmless`, if they already review some rows.

    A path starts with some review only to keep every cell from getting more wrong automatic
    decisions than under the model that the user would otherwise run. The stored thresholds remain
    an upper limit when the policy is later tested on new rows. `no_review_thresholds` gives
    thresholds too high to review any row.
    """
    is_capped = (max_thresholds < no_review_thresholds(policy, validation)).any()
    return replace(policy, harmless=tuple(max_thresholds.tolist()) if is_capped else ())


def _review_shares(calibration: PolicyResult, outcomes: Outcomes) -> np.ndarray:
    """Return the share of the calibration rows, or units, that go to review at each step.

    `outcomes` says what becomes of each row at each step. The share is counted as the rate of
    `ReviewBudget`, the goal that limits review, so that it is what such a goal would be tested on.
    The bound's limit plays no part in the count. The tally's `rates` are steps × bounds.
    """
    review_of_all_rows = Bound(goal=ReviewBudget.name, limit=1)
    return BoundRows([review_of_all_rows], calibration.rows).tally(outcomes).rates()[:, 0]


def add_calibration_results(
    certificate: Certificate, policy: Policy, model: CandidateModel
) -> Certificate:
    """Add what the calibration rows show under a policy with its final thresholds and gate.

    That is the share of them in review, and the counts of the bound with the largest p-value. Each
    p-value tests the null hypothesis that the bound's rate is at or above its limit.
    """
    calibration = model.apply_policy(policy, *certificate.splits)
    tally = calibration.tally(certificate.bounds)
    p_values = tally.p_values()[0]  # by bound, at the policy's one setting of the thresholds
    return replace(
        certificate,
        review=float(calibration.decisions.abstains.mean()),
        p_value=float(p_values.max()),
        tightest=tally.bound_count(int(np.argmax(p_values))),
    )
