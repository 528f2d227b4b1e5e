"""What the calibration rows proved about a policy, or why they could not."""

from dataclasses import dataclass, field, replace

import numpy as np

from fairsure.data.groups import UNIT
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.goals import Bound
from fairsure.decision.goals.review_budget import ReviewBudget
from fairsure.decision.order_statistics import class_thresholds
from fairsure.decision.paths import ThresholdPath
from fairsure.decision.policy import Policy
from fairsure.decision.search import Search
from fairsure.decision.tally import BoundCount, BoundRows
from fairsure.decision.thresholds import ceilings
from fairsure.decision.unmet import AttainableGoals, attainable, obstacles, rows_needed

STRAY_REPEATS = 0.001  # of the calibration rows; so few cannot move an error rate visibly


@dataclass(frozen=True)
class Certificate:
    bounds: list[Bound] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)  # the groups and cells that it leaves out
    calibration_rows: int = 0
    calibration_units: int | None = None
    counted_by: str | None = None  # the units that the guarantee counts, if not rows
    repeated_rows: int | None = None  # calibration rows that repeat a training row
    pooled: bool = False  # the validation rows chose nothing, and are among the calibration rows
    thresholds_tested: int = 0
    # These are set where the goals were met.
    review: float | None = None  # the share of the calibration rows that the policy abstains on
    p_value: float | None = None
    tightest: BoundCount | None = None  # the bound that the calibration rows only just show
    refuted_by: list[BoundCount] = field(default_factory=list)  # among the groups left out
    # These are set where they were not.
    obstacles: list[BoundCount] = field(default_factory=list)
    attainable: list[AttainableGoals] = field(default_factory=list)
    rows_needed: int | None = None  # to meet the goals; None if no number would

    @property
    def splits(self) -> list[str]:
        return ["validation", "calibration"] if self.pooled else ["calibration"]

    @property
    def has_repeats(self) -> bool:
        repeated = self.repeated_rows or 0
        return self.review is not None and repeated > STRAY_REPEATS * self.calibration_rows


def certify(
    policy: Policy, model: CandidateModel, path: ThresholdPath, search: Search
) -> tuple[Policy, Certificate]:
    """Test the steps of the path. The policy gets thresholds only if the goals are met."""
    goals, coverage, validation = (
        search.goals,
        search.coverage,
        model.apply_policy(policy, "validation"),
    )
    is_exact, highest = search.needs_no_sequence(policy), path.review[0]
    pooled = (
        is_exact and search.settings.can_pool_validation_rows and search.considered.total() == 1
    )
    certificate = Certificate(coverage.bounds, coverage.left_out, pooled=pooled)
    # Validation rows set the gate, so they must not show what it catches.
    calibration = model.apply_policy(
        replace(policy, gate=None) if pooled else policy, *certificate.splits
    )
    certificate = replace(
        certificate,
        calibration_rows=len(calibration.rows),
        calibration_units=calibration.rows[UNIT].nunique() if UNIT in calibration.rows else None,
        thresholds_tested=1,
    )
    is_restrained = (highest < ceilings(policy, validation)).any()
    policy = replace(policy, harmless=tuple(highest.tolist()) if is_restrained else ())
    cohorts, level = BoundRows(coverage.bounds, calibration.rows), goals.level
    if is_exact:
        thresholds, level = class_thresholds(calibration, cohorts, highest, level)
        if thresholds is not None:
            return policy.with_thresholds(thresholds), certificate
    rehearsal, outcomes = path.outcomes(validation), path.outcomes(calibration)
    sequence, tally = search.planner.sequence(rehearsal, path.target), cohorts.tally(outcomes)
    if not is_exact and (passed := sequence.certify(tally, level)):
        tested = min(len(passed) + 1, len(sequence.order))
        met = replace(path, policy=policy).at(passed[-1])
        return met, replace(certificate, thresholds_tested=tested)
    reviews = (
        BoundRows([Bound(ReviewBudget.name, 1)], calibration.rows).tally(outcomes).rates()[:, 0]
    )
    seen = tally if pooled else tally + search.planner.cohorts.tally(rehearsal)
    failed = outcomes.steps - 1 if is_exact else int(sequence.order[0])
    return policy, replace(
        certificate,
        obstacles=obstacles(tally[failed], level),
        attainable=attainable(goals, tally, reviews, level),
        rows_needed=rows_needed(tally, seen, len(calibration.rows), level),
    )


def confirmed(certificate: Certificate, policy: Policy, model: CandidateModel) -> Certificate:
    """Add what the calibration rows show under the finished policy, its gate included."""
    calibration = model.apply_policy(policy, *certificate.splits)
    tally = calibration.tally(certificate.bounds)
    p_values = tally.p_values()[0]
    return replace(
        certificate,
        review=float(calibration.decisions.abstains.mean()),
        p_value=float(p_values.max()),
        tightest=tally.count_of(int(np.argmax(p_values))),
    )
