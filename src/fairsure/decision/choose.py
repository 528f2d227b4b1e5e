"""Make a decision: search on validation rows, certify on calibration rows, report on test rows.

A *policy* decides each row's class, and sends some rows to a person for *review*. It reviews a row
whose uncertainty `score` is above a threshold, or whose `evidence` for another class, a weighted
log-probability, is above that class's. Its *gate* also reviews out-of-distribution rows, whose
*novelty* score is high, and it reviews `unreadable` rows, which the model cannot take in whole.

A *goal* is a promise about the policy, and comes to *bounds*, each a limit on one rate in one group
or *cell* (the rows of one class in one group). `goals.level` is the significance level of their
tests, `goals.promises` lists the goals that are set, and `goals.budget` is any limit on the share
of rows in review. The *certificate* records what the calibration rows proved. It does not cover
groups and cells with too few rows. The *incumbent* is the baseline model that the user would
otherwise run. A policy *harms* a cell if it gives it more wrong automatic decisions than the
incumbent does.

A `Decision` names a model, by its training method (`debiasing`) and seed, and holds its policy and
certificate. Its `state` is "none" if there is no model, "no_target" if there is no goal to certify,
and otherwise "met" or "unmet".

A `CandidateModel` is a trained classifier with its rows and outputs on each split. A `PolicyResult`
is what a policy gives some rows, and its `tally` counts each bound's events, such as errors, and
trials. The tally's `breaches` are the counts (`BoundCount`) of the bounds that are significantly
broken. `covered_bounds` splits the goals' bounds into the `bounds` with enough rows to certify and
the `uncovered` rest, and names the groups and cells that are `left_out`. An `Evaluation` is the
report of a policy's counts on the test rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fairsure.data.copies import COPIES
from fairsure.data.groups import UNIT
from fairsure.decision.by_row import without_units
from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.certificate import (
    Certificate,
    add_calibration_results,
    certify,
    samples_to_test,
)
from fairsure.decision.coverage import covered_bounds
from fairsure.decision.cutoffs import find_cutoffs
from fairsure.decision.evaluation import Evaluation, evaluate
from fairsure.decision.fitted import GATE, GROUPS, group_clues
from fairsure.decision.gate import NOISE as GATE_NOISE
from fairsure.decision.gate import Gate
from fairsure.decision.harm import harmed_cells
from fairsure.decision.inferred_groups import GroupModel
from fairsure.decision.plain_confidence import review_by_confidence
from fairsure.decision.policy import Policy
from fairsure.decision.record import Decision, PolicyComparison, State
from fairsure.decision.search import Search, SearchSettings, find_incumbent
from fairsure.decision.tally import BoundCount
from fairsure.decision.thresholds import quantile_thresholds
from fairsure.results.scored import PREFIX as SCORE_COLUMN_PREFIX
from fairsure.sources.base import Signals
from fairsure.uncertainty.base import State as FittedArrays

GATE_REVIEW_SHARE = 0.01  # the share of the validation rows that the gate sends to review
# These are reasons for a decision with no model. A gap is a difference between groups' error rates.
# A run is one trained model. It has collapsed if it predicts one class for nearly all rows.
NO_GAP = "no class has two groups with enough validation rows, so no gap can be certified"
NO_USABLE_MODEL = "every method has a collapsed or diverged run"
NO_HARMLESS_MODEL = (
    "no model that can abstain is shown to be as good as the incumbent in every cell"
)


def recommend(
    models: Sequence[CandidateModel], settings: SearchSettings, tested: bool = True
) -> Decision:
    """Choose a model and a policy, certify the goals in `settings`, and evaluate the result.

    Only validation rows are read until the policy and the order of its tests are fixed, so the
    calibration rows are a fresh sample for those tests. `tested` says whether there are test rows.

    A `Search` tries policies for every model on the validation rows. Its `coverage` is what
    `covered_bounds` gives, and `find_best().chosen` is the winning model and policy, which has no
    thresholds yet. `certify` tests thresholds for it, and sets them only if the goals are met.
    """
    goals = settings.goals
    if not models:
        return Decision(state="none", goals=goals, reason=NO_USABLE_MODEL)
    search = Search(models, settings)
    # Only a goal that compares groups can lack bounds. Any other is at least bounded over all rows.
    # `goals.limits` is keyed by the goals' names.
    goals_without_bounds = set(goals.limits) - {bound.goal for bound in search.coverage.bounds}
    if goals_without_bounds:
        return Decision(state="none", goals=goals, reason=NO_GAP)
    best = search.find_best()
    if best is None:
        reason = NO_HARMLESS_MODEL if search.harmful_methods else NO_USABLE_MODEL
        return Decision(state="none", goals=goals, reason=reason)

    model = best.chosen.model
    policy = _add_gate(best.chosen.policy, model, goals.budget)
    policy = replace(policy, ranges=model.ranges)  # A value outside its range goes to review too.
    state: State = "no_target"
    certificate = Certificate()
    if best.chosen.path:  # the thresholds to test, which exist only if there are goals to certify
        policy, certificate = certify(policy, model, best.chosen.path, search)
        state = "unmet" if policy.threshold is None else "met"
    decision = Decision(
        state=state,
        goals=goals,
        debiasing=model.debiasing,
        seed=model.seed,
        policy=policy,
        comparison=PolicyComparison(
            # These are the validation figures of the leading candidates, and why each other
            # training method lost.
            estimates=best.estimates,
            passed_over=best.rejected,
        ),
        certificate=replace(
            certificate,
            # These are what ties dependent rows together, such as a patient's id, and the number of
            # calibration rows that duplicate a training row.
            counted_by=settings.counted_by,
            repeated_rows=settings.repeated_rows,
        ),
    )
    return _add_held_out_results(decision, model, search.incumbent, tested)


def recertify(decision: Decision, models: Sequence[CandidateModel]) -> Decision | None:
    """Bring an earlier decision up to date with its model's present outputs, with no new search.

    A certified policy stays exactly as it is, and its bounds are tested again. Any other has the
    threshold of its gate set anew. The result is None if the model is gone or a bound now fails.
    """
    model = chosen_among(models, decision)
    if model is None:
        return None
    if decision.state == "met":
        coverage = covered_bounds(decision.goals, model.rows("validation"))
        certificate = replace(
            decision.certificate, bounds=coverage.bounds, not_covered=coverage.left_out
        )
        decision = replace(decision, certificate=certificate)
    elif decision.policy.gate is not None:
        decision = replace(decision, policy=_add_gate(decision.policy, model, review_budget=None))
    decision = _add_held_out_results(decision, model, find_incumbent(models), has_test_rows=True)
    if decision.state != "met":
        return decision
    certificate = decision.certificate
    samples = samples_to_test(decision.policy, model, certificate)
    passes = all(
        sample.tally(certificate.bounds).passes(decision.goals.level) for sample in samples
    )
    return decision if passes else None


def refutes(
    models: Sequence[CandidateModel], earlier: Decision, parts: Mapping[str, FittedArrays]
) -> bool:
    """Say whether new held-out rows significantly break a bound of an earlier decision's policy.

    `parts` has the arrays of its gate and of its model of groups, if it has those. Groups too small
    for a certificate count too. The answer is False if the decision's model is not among `models`,
    or if the policy cannot be applied to its outputs.
    """
    model = chosen_among(models, earlier)
    if model is None:
        return False
    model = _with_stored_parts(model, parts)
    if not can_apply(earlier.policy, model):
        return False
    coverage = covered_bounds(earlier.goals, model.rows("validation"))
    # The new data has no calibration rows unless the user has set a goal this time too.
    held_out_splits = [split for split in model.splits if split != "train"]
    policy = earlier.policy if model.novelty else replace(earlier.policy, gate=None)
    held_out = model.apply_policy(policy, *held_out_splits)
    promises_by_row = earlier.certificate.counted_by in (None, COPIES)
    if promises_by_row and UNIT in held_out.rows:
        held_out = without_units(held_out)
    tally = held_out.tally(coverage.bounds + coverage.uncovered)
    return bool(tally.breaches(earlier.goals.level))


def _with_stored_parts(model: CandidateModel, parts: Mapping[str, FittedArrays]) -> CandidateModel:
    """Give a model an earlier policy's gate and model of groups, in place of its own.

    Both read hidden states. If the model no longer has the same number of those, it gets neither,
    and a policy is then applied with no gate.
    """
    model = replace(model, novelty=None, groups=None)
    if GATE not in parts:
        return model
    class_means = parts[GATE]["means"]  # classes × hidden units
    if model.outputs("validation").hidden.shape[1:] != class_means.shape[1:]:
        return model

    def novelty(split: str, noise: float) -> np.ndarray:
        """Score a split's rows by the stored gate, which already allows for its own noise."""
        return Gate(parts[GATE]).novelty(Signals(model.outputs(split)))

    def groups(split: str) -> np.ndarray:
        """Estimate p(group | row, class) for a split's rows, by the stored model of groups."""
        hidden_states = group_clues(Signals(model.outputs(split)))
        return GroupModel(parts[GROUPS]).group_probabilities(hidden_states)

    return replace(model, novelty=novelty, groups=groups if GROUPS in parts else None)


def can_apply(earlier: Policy, model: CandidateModel) -> bool:
    """Say whether an earlier policy can be applied, unchanged, to this model's outputs.

    The model must give what the policy reads, for as many classes. That includes an estimate of
    each row's group if the policy `infers_groups`, and the inputs that it has `ranges` for. An
    uncertainty score is a column of the rows, named `SCORE_COLUMN_PREFIX` plus the score's name,
    and "label" is the true class. The evidence has a row of `weights` for each class.
    """
    rows = model.rows("validation")
    if earlier.evidence:
        has_input = model.has_probabilities
    else:
        has_input = SCORE_COLUMN_PREFIX + earlier.score in rows
    inputs = model.inputs("validation") if model.inputs else {}
    has_input &= all(plausible.column in inputs for plausible in earlier.ranges)
    if not has_input or (earlier.infers_groups and not model.groups):
        return False
    n_classes = len(rows["label"].cat.categories)
    if earlier.offsets:  # a number for each class, which is added to its logit
        return len(earlier.offsets) == n_classes
    return earlier.evidence is None or len(earlier.evidence.weights) == n_classes


def chosen_among(models: Sequence[CandidateModel], decision: Decision) -> CandidateModel | None:
    """Return the model that the decision names, or None if it is not among these."""
    for model in models:
        if (model.debiasing, model.seed) == (decision.debiasing, decision.seed):
            return model
    return None


def apply_to_test_rows(decision: Decision, model: CandidateModel) -> PolicyResult:
    """Apply the decision's policy to the test rows, as the report shows them.

    If the goals are unmet, the policy has no thresholds, and its other checks are switched off
    too. The report then shows the model with no review at all.
    """
    policy = decision.policy
    if decision.state == "unmet":
        policy = policy.without_checks()
    return model.apply_policy(policy, "test")


def evaluation_of(decision: Decision, test: PolicyResult, incumbent: CandidateModel) -> Evaluation:
    """Count what a decision's policy gave the test rows, beside the incumbent, and test its bounds.

    `test` is the result of applying that policy to the test rows. The policy's `threshold` is None
    if it has no thresholds for review, and no bound is then tested.
    """
    bounds = decision.certificate.bounds
    return evaluate(test, incumbent, decision.goals, bounds, decision.policy.threshold)


def _add_gate(policy: Policy, model: CandidateModel, review_budget: float | None) -> Policy:
    """Set the gate to review the most novel validation rows, if the model has a novelty score.

    It takes `GATE_REVIEW_SHARE` of them, but at most a quarter of any limit on the share of rows in
    review. `policy.gate` is the threshold on novelty. `GATE_NOISE` is the standard deviation of the
    noise in hidden states that the score tolerates. The policy also takes the model's `unreadable`,
    which is the reason to give for reviewing such a row, such as "too long".
    """
    if not model.novelty:
        return policy
    review_share = GATE_REVIEW_SHARE
    if review_budget:
        review_share = min(review_share, review_budget / 4)
    novelty = model.novelty("validation", GATE_NOISE)
    novelty = novelty[~np.isnan(novelty)]  # NaN marks the rows that the gate was fitted to
    # The threshold lies just above this quantile, between two of the observed scores.
    threshold = float(quantile_thresholds(novelty, np.array([1 - review_share]))[0])
    return replace(policy, gate=threshold, gate_noise=GATE_NOISE, unreadable=model.unreadable)


def _add_held_out_results(
    decision: Decision, model: CandidateModel, incumbent: CandidateModel, has_test_rows: bool
) -> Decision:
    """Add the policy's results on the held-out rows to the decision. The policy is not changed.

    A certified two-class policy is also restated as `cutoffs`, the two values of the model's own
    score between which rows are reviewed. Broken bounds that the certificate does not cover are
    stored as `refuted_by`, and the harmed cells as `payers`. Harm is counted on the test rows or,
    with none, on the calibration or else the validation rows.
    """
    if decision.state == "met":
        # This adds the share of the calibration rows in review, and the bounds' largest p-value.
        certificate = add_calibration_results(decision.certificate, decision.policy, model)
        breaches = _breaches_outside_certificate(decision, model, has_test_rows)
        if breaches is not None:
            certificate = replace(certificate, refuted_by=breaches)
        cutoffs = find_cutoffs(decision.policy, model)
        plain_review = review_by_confidence(
            incumbent, certificate.bounds, certificate.splits, decision.goals.level
        )
        comparison = replace(decision.comparison, review_by_confidence=plain_review)
        decision = replace(
            decision, certificate=certificate, cutoffs=cutoffs, comparison=comparison
        )
    if has_test_rows:
        split = "test"
        result = apply_to_test_rows(decision, model)
    else:
        has_goals_to_certify = bool(decision.goals.promises)
        split = "calibration" if has_goals_to_certify else "validation"
        result = model.apply_policy(decision.policy, split)
    # `errors` is a mask of the rows. The level serves only to mark the harm that is significant.
    harmed = tuple(harmed_cells(result, incumbent.errors(split), decision.goals.level))
    comparison = replace(
        decision.comparison,
        incumbent=incumbent.debiasing,
        incumbent_seed=incumbent.seed,
        payers=harmed,
    )
    evaluation = evaluation_of(decision, result, incumbent) if has_test_rows else None
    return replace(decision, comparison=comparison, test=evaluation)


def _breaches_outside_certificate(
    decision: Decision, model: CandidateModel, has_test_rows: bool
) -> list[BoundCount] | None:
    """Return the bounds that are significantly broken in groups and cells too small to certify.

    Those have few rows, so all the held-out splits are counted together. The result is None if the
    certificate leaves out no bound.
    """
    uncovered = covered_bounds(decision.goals, model.rows("validation")).uncovered
    if not uncovered:
        return None
    splits = ["calibration", "validation"]
    if has_test_rows:
        splits.append("test")
    held_out = model.apply_policy(decision.policy, *splits)
    return held_out.tally(uncovered).breaches(decision.goals.level)
