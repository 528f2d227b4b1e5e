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

import numpy as np

from fairsure.data.groups import UNIT
from fairsure.decision.candidates import CandidateModel, PolicyResult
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
    def has_repeats(self) -> bool:
        """Whether the goals were met, but too many calibration rows duplicate training rows.

        A model tends to be right on its training rows, so copies of them flatter its error rates.
        """
        goals_were_met = self.review is not None
        if not goals_were_met or self.repeated_rows is None:
            return False
        return self.repeated_rows > MAX_REPEATED_SHARE * self.calibration_rows


def certify(
    policy: Policy, model: CandidateModel, path: ThresholdPath, search: Search
) -> tuple[Policy, Certificate]:
    """Test the goals, and return the policy, which has thresholds only if they are met.

    If the only goal limits each cell's wrong automatic decisions and each class has a threshold of
    its own (`uses_order_statistics`), the thresholds are read off the calibration rows' sorted
    scores. Otherwise the path's steps are tested one by one until one fails, and the last one to
    pass is taken. `path.outcomes` gives some rows' `Outcomes` along the path, and `policy_at` the
    policy with one step's thresholds.

    If the goals are not met, the certificate gets the bounds that failed, looser goals that might
    pass, and an estimate of the calibration rows that these goals would need.
    """
    validation = model.apply_policy(policy, "validation")
    uses_order_statistics = search.uses_order_statistics(policy)
    certificate = Certificate(
        bounds=search.coverage.bounds,
        not_covered=search.coverage.left_out,
        pooled=_may_pool_validation_rows(policy, search),
        thresholds_tested=1,
    )
    # The validation rows set the gate, so what it catches among them is no fair sample. Testing
    # pooled rows without the gate is safe, as it can only remove wrong automatic decisions.
    tested_policy = replace(policy, gate=None) if certificate.pooled else policy
    calibration = model.apply_policy(tested_policy, *certificate.splits)
    certificate = replace(
        certificate,
        calibration_rows=len(calibration.rows),
        calibration_units=calibration.rows[UNIT].nunique() if UNIT in calibration.rows else None,
    )
    max_thresholds = path.review_thresholds[0]
    policy = _record_harmless_thresholds(policy, max_thresholds, validation)
    bound_rows = BoundRows(certificate.bounds, calibration.rows)
    level = search.goals.level  # the significance level

    if uses_order_statistics:
        # This finds the highest thresholds that pass, or None if a cell has too few rows. The
        # classes divide the significance level among them, and `level_per_class` is one's part.
        thresholds, level_per_class = certify_class_thresholds(
            calibration, bound_rows, max_thresholds, level
        )
        if thresholds is not None:
            return policy.with_thresholds(thresholds), certificate
        level = level_per_class
        failed_step = len(path.review_thresholds) - 1  # not even the most review would pass
    else:
        # `sequence.order` has the steps to test, from the one that the validation rows make
        # likeliest to pass to the target. `certify` returns those before the first failure.
        sequence = search.planner.plan_sequence(path.outcomes(validation), path.target)
        passed_steps = sequence.certify(bound_rows.tally(path.outcomes(calibration)), level)
        if passed_steps:
            n_tested = min(len(passed_steps) + 1, len(sequence.order))
            certified = replace(path, policy=policy).policy_at(passed_steps[-1])
            return certified, replace(certificate, thresholds_tested=n_tested)
        failed_step = int(sequence.order[0])

    # The goals are not met. What follows only explains why, and guarantees nothing.
    outcomes = path.outcomes(calibration)
    tally = bound_rows.tally(outcomes)
    held_out_tally = tally  # of the calibration and validation rows together
    if not certificate.pooled:
        # `search.planner.bound_rows` has the same bounds on the validation rows.
        held_out_tally = tally + search.planner.bound_rows.tally(path.outcomes(validation))
    review_shares = _review_shares(calibration, outcomes)
    return policy, replace(
        certificate,
        obstacles=failed_bounds(tally[failed_step], level),
        attainable=attainable_goals(search.goals, tally, review_shares, level),
        rows_needed=estimate_rows_needed(tally, held_out_tally, len(calibration.rows), level),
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
