"""A decision: search on validation rows, certify on calibration rows, report on test rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.certificate import Certificate, certify, confirmed
from fairsure.decision.coverage import covered_bounds
from fairsure.decision.cutoffs import cutoffs_of
from fairsure.decision.evaluation import Evaluation, evaluate
from fairsure.decision.gate import NOISE
from fairsure.decision.harm import harmed_cells
from fairsure.decision.policy import Policy
from fairsure.decision.record import Decision, PolicyComparison, State
from fairsure.decision.search import Search, SearchSettings, incumbent_among
from fairsure.decision.thresholds import thresholds_at
from fairsure.results.scored import PREFIX

GATED = 0.01  # of the validation rows, and at most a quarter of a review budget
NO_GAP = "no class has two groups with enough validation rows, so no gap can be certified"
UNSOUND = "every method has a collapsed or diverged run"


def recommend(
    models: Sequence[CandidateModel], settings: SearchSettings, tested: bool = True
) -> Decision:
    """Until the policy and the order of its tests are fixed, only validation is read."""
    goals = settings.goals
    if not models:
        return Decision("none", goals, UNSOUND)
    search = Search(models, settings)
    if set(goals.limits) - {bound.goal for bound in search.coverage.bounds}:
        return Decision("none", goals, NO_GAP)  # any other goal is at least bounded over all rows
    if not (best := search.best()):
        return Decision("none", goals, UNSOUND)
    chosen, estimates, passed_over = best
    model, policy = chosen.model, _gated(chosen.policy, chosen.model, goals.budget)
    comparison = PolicyComparison(estimates, passed_over, at_a_price=chosen.may_harm)
    state: State = "no_target"
    certificate = Certificate()
    if chosen.path:
        policy, certificate = certify(policy, model, chosen.path, search)
        state = "unmet" if policy.threshold is None else "met"
    certificate = replace(
        certificate, counted_by=settings.counted_by, repeated_rows=settings.repeated_rows
    )
    decision = Decision(state, goals, debiasing=model.debiasing, seed=model.seed, policy=policy)
    decision = replace(decision, comparison=comparison, certificate=certificate)
    return _with_results(decision, model, search.incumbent, tested)


def recertify(decision: Decision, models: Sequence[CandidateModel]) -> Decision | None:
    """An earlier policy, unless today's outputs of its model no longer certify it."""
    if not (model := chosen_among(models, decision)):
        return None
    if decision.state == "met":
        coverage = covered_bounds(decision.goals, model.rows("validation"))
        covered = replace(
            decision.certificate, bounds=coverage.bounds, not_covered=coverage.left_out
        )
        decision = replace(decision, certificate=covered)
    elif decision.policy.gate is not None:
        decision = replace(decision, policy=_gated(decision.policy, model, None))
    decision = _with_results(decision, model, incumbent_among(models), True)
    return decision if (decision.certificate.p_value or 0) <= decision.goals.level else None


def refutes(models: Sequence[CandidateModel], earlier: Decision) -> bool:
    """Whether today's held-out rows of the same model break an earlier policy's limits."""
    if not (model := chosen_among(models, earlier)) or not can_apply(earlier.policy, model):
        return False
    coverage = covered_bounds(earlier.goals, model.rows("validation"))
    # With no goal of its own, today's run has no calibration rows.
    held_out = model.apply_policy(earlier.policy, "validation", "test")
    return bool(held_out.tally(coverage.bounds + coverage.uncovered).breaches(earlier.goals.level))


def can_apply(earlier: Policy, model: CandidateModel) -> bool:
    """Whether the model's outputs are all that the policy reads: a fitted part would differ."""
    rows, evidence = model.rows("validation"), earlier.evidence
    sized = earlier.offsets or (evidence.weights if evidence else [])
    has_signal = model.has_probabilities if evidence else PREFIX + earlier.score in rows
    is_fitted = earlier.infers_groups or earlier.gate is not None
    return has_signal and not is_fitted and len(sized) in (0, len(rows["label"].cat.categories))


def chosen_among(models: Sequence[CandidateModel], decision: Decision) -> CandidateModel | None:
    chosen = decision.debiasing, decision.seed
    return next((model for model in models if (model.debiasing, model.seed) == chosen), None)


def reported(decision: Decision, model: CandidateModel) -> PolicyResult:
    """The test rows as the report shows them. With unmet goals that is the model alone."""
    alone = replace(decision.policy, gate=None, unreadable=None)
    return model.apply_policy(alone if decision.state == "unmet" else decision.policy, "test")


def evaluation_of(decision: Decision, test: PolicyResult, incumbent: CandidateModel) -> Evaluation:
    bounds = decision.certificate.bounds
    return evaluate(test, incumbent, decision.goals, bounds, decision.policy.threshold)


def _gated(policy: Policy, model: CandidateModel, budget: float | None) -> Policy:
    if not model.novelty:
        return policy
    novelty, share = model.novelty("validation", NOISE), min(GATED, (budget or 1) / 4)
    (gate,) = thresholds_at(novelty[~np.isnan(novelty)], np.array([1 - share]))
    return replace(policy, gate=float(gate), gate_noise=NOISE, unreadable=model.unreadable)


def _with_results(
    decision: Decision, model: CandidateModel, incumbent: CandidateModel, tested: bool
) -> Decision:
    """Add what the finished policy gives the held-out rows."""
    goals, policy = decision.goals, decision.policy
    if decision.state == "met":
        certificate = confirmed(decision.certificate, policy, model)
        if uncovered := covered_bounds(goals, model.rows("validation")).uncovered:
            splits = ["calibration", "validation", *(["test"] if tested else [])]
            breaches = model.apply_policy(policy, *splits).tally(uncovered).breaches(goals.level)
            certificate = replace(certificate, refuted_by=breaches)
        decision = replace(decision, certificate=certificate, cutoffs=cutoffs_of(policy, model))
    split = "test" if tested else "calibration" if goals.promises else "validation"
    shown = reported(decision, model) if tested else model.apply_policy(policy, split)
    paying = tuple(harmed_cells(shown, incumbent.errors(split), goals.level))
    comparison = replace(
        decision.comparison,
        incumbent=incumbent.debiasing,
        incumbent_seed=incumbent.seed,
        payers=paying,
        at_a_price=decision.comparison.at_a_price and (decision.state == "unmet" or bool(paying)),
    )
    test = evaluation_of(decision, shown, incumbent) if tested else None
    return replace(decision, comparison=comparison, test=test)
