"""A decision: search on validation rows, certify on calibration rows, report on test rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairsure.data.groups import UNIT
from fairsure.decision.candidates import CandidateModel, Judged
from fairsure.decision.cutoffs import cutoffs_of
from fairsure.decision.gate import NOISE
from fairsure.decision.goals import Bound, bounds_of
from fairsure.decision.harm import payers
from fairsure.decision.order_statistics import class_thresholds
from fairsure.decision.outcome import outcome_of
from fairsure.decision.paths import Path
from fairsure.decision.policy import Policy
from fairsure.decision.record import Decision, Obstacle
from fairsure.decision.search import Search, SearchSettings, incumbent_among
from fairsure.decision.tally import Cohorts, Tally
from fairsure.decision.thresholds import ceilings, thresholds_at
from fairsure.decision.unmet import explained
from fairsure.results.scored import PREFIX

GATED = 0.01  # of the validation rows, and at most a quarter of a review budget
NO_GAP = "no class has two groups with enough validation rows, so no gap can be certified"


def recommend(
    models: Sequence[CandidateModel], settings: SearchSettings, tested: bool = True
) -> Decision:
    """Until the policy and the order of its tests are fixed, only validation is read."""
    goals = settings.goals
    decision = Decision("none", threshold=None, counted_by=settings.counted_by, **vars(goals))
    bounds = bounds_of(goals, models[0].rows("validation"))[0] if models else []
    if models and goals.max_gap and not any(bound.goal == "max_gap" for bound in bounds):
        return replace(decision, reason=NO_GAP)
    if not models or not (best := (search := Search(models, settings)).best()):
        return replace(decision, reason="every method has a collapsed or diverged run")
    chosen, estimates, passed_over = best
    decision = replace(
        chosen.policy.recorded_in(decision),
        state="no_target",
        debiasing=chosen.model.debiasing,
        seed=chosen.model.seed,
        estimates=estimates,
        passed_over=passed_over,
        at_a_price=chosen.may_harm,
    )
    decision = _gated(decision, chosen.model)
    if chosen.path:
        decision = _certified(decision, chosen.model, chosen.path, search)
    return _with_results(decision, chosen.model, search.incumbent, tested)


def recertify(decision: Decision, models: Sequence[CandidateModel]) -> Decision | None:
    """An earlier policy, unless today's outputs of its model no longer certify it."""
    if not (model := chosen_among(models, decision)):
        return None
    if decision.state == "met":
        bounds, _, left_out = bounds_of(decision.goals, model.rows("validation"))
        decision = replace(decision, bounds=bounds, not_covered=left_out)
    elif decision.gate is not None:
        decision = _gated(decision, model)
    decision = _with_results(decision, model, incumbent_among(models), True)
    return decision if (decision.p_value or 0) <= decision.goals.level else None


def refutes(models: Sequence[CandidateModel], earlier: Decision) -> bool:
    """Whether today's held-out rows of the same model break an earlier policy's limits."""
    if not (model := chosen_among(models, earlier)) or not can_apply(earlier, model):
        return False
    covered, uncovered, _ = bounds_of(earlier.goals, model.rows("validation"))
    # With no goal of its own, today's run has no calibration rows.
    held_out = model.under(earlier, "validation", "test")
    return bool(_breached([*covered, *uncovered], held_out, earlier.confidence))


def can_apply(earlier: Decision, model: CandidateModel) -> bool:
    """Whether the model's outputs are all that the policy reads: a fitted part would differ."""
    rows, evidence = model.rows("validation"), earlier.evidence
    sized = earlier.offsets or (evidence.weights if evidence else [])
    has_signal = model.has_probabilities if evidence else PREFIX + earlier.score in rows
    is_fitted = Policy.proposed(earlier).infers_groups or earlier.gate is not None
    return has_signal and not is_fitted and len(sized) in (0, len(rows["label"].cat.categories))


def chosen_among(models: Sequence[CandidateModel], decision: Decision) -> CandidateModel | None:
    chosen = decision.debiasing, decision.seed
    return next((model for model in models if (model.debiasing, model.seed) == chosen), None)


def reported(decision: Decision, model: CandidateModel) -> Judged:
    """The test rows as the report shows them. With unmet goals that is the model alone."""
    if decision.state == "unmet":
        decision = replace(decision, gate=None, unreadable=None)
    return model.under(decision, "test")


def _gated(decision: Decision, model: CandidateModel) -> Decision:
    decision = replace(decision, unreadable=model.unreadable.reason if model.unreadable else None)
    if not model.novelty:
        return decision
    novelty, share = (
        model.novelty("validation", NOISE),
        min(GATED, (decision.review_budget or 1) / 4),
    )
    (gate,) = thresholds_at(novelty[~np.isnan(novelty)], np.array([1 - share]))
    return replace(decision, gate=float(gate), gate_noise=NOISE)


def _calibrating(decision: Decision) -> list[str]:
    return ["validation", "calibration"] if decision.pooled else ["calibration"]


def _certified(decision: Decision, model: CandidateModel, path: Path, search: Search) -> Decision:
    goals, validation = decision.goals, model.under(decision, "validation")
    bounds, _, left_out = bounds_of(goals, validation.rows)
    is_exact, highest = search.needs_no_sequence(path.policy), path.review[0]
    pooled = is_exact and search.settings.are_alike and search.considered.total() == 1
    decision = replace(decision, bounds=bounds, not_covered=left_out, pooled=pooled)
    # Validation rows set the gate, so they must not show what it catches.
    tested = replace(decision, gate=None) if pooled else decision
    calibration = model.under(tested, *_calibrating(decision))
    cohorts, level = Cohorts(bounds, calibration.rows), goals.level
    decision = replace(
        decision,
        calibration_rows=len(calibration.rows),
        calibration_units=calibration.rows[UNIT].nunique() if UNIT in calibration.rows else None,
        harmless=tuple(highest.tolist())
        if (highest < ceilings(path.policy, validation)).any()
        else (),
    )
    if is_exact:
        thresholds, level = class_thresholds(calibration, cohorts, highest, level)
        if thresholds is not None:
            met = path.policy.with_thresholds(thresholds).recorded_in(decision)
            return replace(met, state="met", thresholds_tested=1)
    rehearsal, steps = path.steps(validation), path.steps(calibration)
    sequence, tally = search.planner.sequence(rehearsal, path.target), cohorts.tally(steps)
    if not is_exact and (passed := sequence.certify(tally, level)):
        met = path.at(passed[-1]).recorded_in(decision)
        return replace(
            met, state="met", thresholds_tested=min(len(passed) + 1, len(sequence.order))
        )
    reviews = Cohorts([Bound("review_budget", 1)], calibration.rows).tally(steps).rates()[:, 0]
    seen = tally if pooled else tally + search.planner.cohorts.tally(rehearsal)
    failed = steps.count - 1 if is_exact else int(sequence.order[0])
    return explained(decision, tally, seen, failed, reviews, level)


def _with_results(
    decision: Decision, model: CandidateModel, incumbent: CandidateModel, tested: bool
) -> Decision:
    """What the finished policy gives the held-out rows."""
    decision = replace(decision, incumbent=incumbent.debiasing, incumbent_seed=incumbent.seed)
    if decision.state == "met":
        calibration = model.under(decision, *_calibrating(decision))
        tally = calibration.tally(decision.bounds)
        p_values = tally.p_values()[0]
        decision = replace(
            decision,
            review=float(calibration.verdicts.abstains.mean()),
            p_value=float(p_values.max()),
            tightest=_obstacle(decision.bounds, tally, int(p_values.argmax())),
            cutoffs=cutoffs_of(decision, model),
        )
        if uncovered := bounds_of(decision.goals, model.rows("validation"))[1]:
            held_out = model.under(decision, "calibration", "validation", *["test"] * tested)
            decision = replace(
                decision, refuted_by=_breached(uncovered, held_out, decision.confidence)
            )
    split = "test" if tested else "calibration" if decision.goals.promises else "validation"
    shown = reported(decision, model) if tested else model.under(decision, split)
    paying = tuple(payers(shown, incumbent.errors(split), decision.goals.level))
    is_priced = decision.at_a_price and (decision.state == "unmet" or bool(paying))
    decision = replace(decision, payers=paying, at_a_price=is_priced)
    return replace(decision, test=outcome_of(decision, shown, incumbent)) if tested else decision


def _breached(bounds: list[Bound], held_out: Judged, confidence: float) -> list[Obstacle]:
    tally = held_out.tally(bounds)
    return [
        _obstacle(bounds, tally, place)
        for place in np.flatnonzero(tally.breaches(confidence)).tolist()
    ]


def _obstacle(bounds: list[Bound], tally: Tally, place: int) -> Obstacle:
    return Obstacle(bounds[place], int(tally.events[0, place]), int(tally.trials[0, place]))
