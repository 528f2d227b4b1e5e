"""Search the models and their policies for the one to certify, on validation rows alone.

A *policy* decides each row's class, and sends some rows to a person for *review*, after which they
count as right. A *miss* is a wrong automatic decision. A policy reviews by one threshold on an
uncertainty `score`, or by a threshold for each class on its `evidence`, its log-probability plus
the log of a weight. A `dial` reweights its decisions by each row's likely group. A *form* is a
policy with no thresholds yet, and a *path* lists the thresholds to try for it, in *steps* that
review ever more rows.

The user's *goals* hold the costs of errors by class, and the guarantees to certify (`promises`),
which come to *bounds*, each a limit on one rate. A *budget* is a goal that limits review. The
*incumbent* is the baseline model that the user would otherwise run. A policy *harms* a *cell*, the
rows of one class in one group, if it misses more of them than the incumbent does. An *attribute* is
one way to group rows, such as by sex. A model's `debiasing` names the *method* that trained it. It
has *collapsed* if it predicts one class for nearly all rows, and its *skill* is its balanced
accuracy above chance.

The calibration rows, which will test the chosen policy, are not read here. That is why the test
needs no correction for the number of candidates. `ranking.py` has the rule that picks among them.

A `CandidateModel` is a trained model with its rows on each split, whose column "label" is the true
class. A *candidate* (`CandidatePolicy`) is such a model under one policy, with its validation
figures. Among those are its `pass_chance`, the forecast chance that its tests pass and so *certify*
it, and its `Performance`: accuracy, fairness, skill and collapse. A `PolicyResult` has some rows'
true `labels`, and a policy's `decisions` and `errors` on them; `abstains` marks review. An
attribute has each row's group in `cells.groups`, and its `rates` are the share of each cell's rows
that a mask marks. `no_review_thresholds` gives thresholds too high to review any row. A model's
`errors` on a split are a mask of the rows that it gets wrong with no policy.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.coverage import CoveredBounds, covered_bounds
from fairsure.decision.forms import policy_forms
from fairsure.decision.goals import Bound, Goals
from fairsure.decision.harm import harmless_thresholds
from fairsure.decision.paths import PathPlanner, ThresholdPath
from fairsure.decision.policy import Policy
from fairsure.decision.ranking import (
    CandidatePolicy,
    PolicyEstimate,
    Ranker,
    RejectedMethod,
    RejectionReason,
)
from fairsure.decision.tally import BoundRows
from fairsure.decision.thresholds import no_review_thresholds
from fairsure.metrics.parity import least_fairness
from fairsure.metrics.selection import MIN_SKILL_SHARE, Performance, has_enough_skill
from fairsure.metrics.selective import aurc


@dataclass(frozen=True)
class SearchSettings:
    """What a search is asked for, and what it may know about the calibration rows."""

    goals: Goals
    scores: Sequence[str]  # the names of the uncertainty scores to try
    of_logits: Sequence[str]  # those that can be computed anew if a policy adds to the logits
    calibration_rows: int  # how many there are
    counted_by: str | None = None  # what ties dependent rows together, such as a patient's id
    # Whether the validation and calibration rows are two parts of one random sample.
    can_pool_validation_rows: bool = False
    # The share of the best candidate's skill that a candidate needs.
    min_skill: float = MIN_SKILL_SHARE
    repeated_rows: int | None = None  # the number of calibration rows that repeat a training row
    form: Policy | None = None  # the only form to consider, when a policy is certified anew
    earlier_bounds: Sequence[Bound] = ()  # what it was certified for, whose groups stay covered


@dataclass(frozen=True)
class SearchResult:
    """The policy to certify, with what the report says about the other candidates."""

    chosen: CandidatePolicy
    estimates: list[PolicyEstimate]  # for it, the fairest candidate and the one with least review
    rejected: tuple[RejectedMethod, ...]  # why each other method lost


def find_incumbent(models: Sequence[CandidateModel]) -> CandidateModel:
    """Return the baseline model with the fewest validation errors.

    The baselines are those marked `is_plain`. If none is marked, all the models are considered.
    """
    baselines = [model for model in models if model.is_plain]
    if not baselines:
        baselines = list(models)
    return min(baselines, key=lambda model: model.errors("validation").mean())


class Search:
    """One search over some models, all of which have the same validation rows."""

    def __init__(self, models: Sequence[CandidateModel], settings: SearchSettings) -> None:
        self.models = models
        self.settings = settings
        self.goals = settings.goals
        self.incumbent = find_incumbent(models)
        self.validation_rows = models[0].rows("validation")
        self.attributes = attributes_of(self.validation_rows)
        # This counts the policies that have been tried, those that were then ruled out included.
        self.n_policies_by_method: Counter[str] = Counter()
        self.harmful_methods: set[str] = set()  # those with a policy that no review made harmless

    @cached_property
    def coverage(self) -> CoveredBounds:
        """The goals' bounds, split by whether their groups have enough rows to be certified.

        Its field `bounds` has those that do.
        """
        return covered_bounds(self.goals, self.validation_rows, self.settings.earlier_bounds)

    @cached_property
    def planner(self) -> PathPlanner:
        """The planner of paths, which forecasts the calibration rows from the validation rows.

        `BoundRows` finds the rows that each bound is about, so that its rate can be counted.
        """
        return PathPlanner(
            goals=self.goals,
            bound_rows=BoundRows(self.coverage.bounds, self.validation_rows),
            size_ratio=self.settings.calibration_rows / len(self.validation_rows),
        )

    def find_best(self) -> SearchResult | None:
        """Choose the policy to certify, or return None if no model has a usable one.

        The `Ranker` picks among the candidates, and says why the others lost.
        """
        candidates = self._usable_candidates()
        if not candidates:
            return None
        ranker = Ranker(
            goals=self.goals,
            incumbent=self.incumbent,
            n_validation_rows=len(self.validation_rows),
        )
        chosen = ranker.choose(candidates)
        ruled_out = {model.debiasing: self._why_ruled_out(model.debiasing) for model in self.models}
        return SearchResult(
            chosen=chosen,
            estimates=ranker.estimate_alternatives(candidates, chosen),
            rejected=tuple(ranker.explain_rejections(candidates, chosen, ruled_out)),
        )

    def _why_ruled_out(self, method: str) -> RejectionReason:
        """Return the reason to give if none of a method's policies is a usable candidate.

        It may harm a cell, be little better than chance, or have no uncertainty score to review by.
        """
        if method in self.harmful_methods:
            return "harm"
        return "unsound" if self.n_policies_by_method[method] else "no score"

    def uses_order_statistics(self, policy: Policy) -> bool:
        """Say whether the policy's thresholds can be order statistics of the calibration rows.

        That takes a threshold for each class, and no goal but a limit on each cell's misses and
        perhaps a budget (`has_exact_thresholds`). Any other policy has its path's steps tested in a
        fixed order, until one fails.
        """
        return bool(policy.evidence) and self.goals.has_exact_thresholds

    def _usable_candidates(self) -> list[CandidatePolicy]:
        """List all the models' candidates, less those that have collapsed or have too little skill.

        The incumbent's are kept in any case if a goal limits the missed share of any of the classes
        (`limits_misses`), since review can then make up for its errors.
        """
        candidates = [
            candidate for model in self.models for candidate in self._candidates_of(model)
        ]
        if not self.goals:  # the user has set neither a guarantee nor a cost
            candidates = _drop_collapsed_methods(candidates)
        skills = np.array([candidate.performance.skill for candidate in candidates])
        is_usable = np.array(
            [not candidate.performance.collapsed for candidate in candidates], bool
        )
        # The skill needed is a share of the best among those that have not collapsed.
        is_usable[is_usable] = has_enough_skill(skills[is_usable], self.settings.min_skill)
        keeps_incumbent = self.goals.limits_misses(self.validation_rows["label"].cat.categories)
        return [
            candidate
            for candidate, usable in zip(candidates, is_usable, strict=True)
            if usable or (keeps_incumbent and candidate.model is self.incumbent)
        ]

    def _candidates_of(self, model: CandidateModel) -> Iterator[CandidatePolicy]:
        """Yield a candidate for each form of a model. With goals, only harmless ones count."""
        settings = self.settings
        if settings.form:
            forms = iter([settings.form])
        else:
            # This yields every form that is worth trying for this model under these goals.
            forms = policy_forms(model, self.goals, settings.scores, settings.of_logits)
        for form in forms:
            self.n_policies_by_method[model.debiasing] += 1
            # Every form reviews the rows that the model cannot take in whole, such as long texts.
            # `unreadable` is the reason to give for that, or None if the model has no such check.
            form = replace(form, unreadable=model.unreadable)
            validation = model.apply_policy(form, "validation")
            before_review = Performance.of(self.attributes, validation.decisions.predictions)
            candidate = CandidatePolicy(model=model, policy=form, performance=before_review)
            if not self.goals.promises:
                yield self._estimate_without_thresholds(candidate, validation)
                continue
            max_thresholds = self._highest_harmless_thresholds(candidate, validation)
            if max_thresholds is None:
                self.harmful_methods.add(model.debiasing)
                continue
            path = self.planner.plan_review_path(form, validation, max_thresholds)
            yield self._estimate_on_path(candidate, path, validation)

    def _estimate_without_thresholds(
        self, candidate: CandidatePolicy, validation: PolicyResult
    ) -> CandidatePolicy:
        """Fill in the validation figures of a candidate that will get no thresholds.

        With no threshold to compare them at, uncertainty scores are told apart by their area under
        the risk-coverage curve (AURC) in the worst group.
        """
        candidate = replace(candidate, worst_group_aurc=self._worst_group_aurc(validation))
        return self._after_review(candidate, validation, validation.decisions.abstains)

    def _estimate_on_path(
        self, candidate: CandidatePolicy, path: ThresholdPath, validation: PolicyResult
    ) -> CandidatePolicy:
        """Add a path to a candidate, with a forecast of how its test on calibration rows will go.

        Its errors and review become those of the step at which the test ends in the median case.
        Its share of automatic decisions is averaged over every way that the test can end.
        """
        outcomes = path.outcomes(validation)  # what becomes of each row at each step
        # This orders the steps for testing, from the likeliest to pass to the most desirable
        # (`target`). Testing ends at the first failure, so the first of its `pass_chances` is the
        # chance that any step is certified.
        sequence = self.planner.plan_sequence(outcomes, path.target)
        n_reviewed = validation.count_by_class(outcomes).reviewed.sum(axis=1)  # by step
        # This is the expected value at the last step that passes, counting 0 if none does.
        automatic_share = sequence.expected_at_end(1 - n_reviewed / len(self.validation_rows))
        pass_chance = sequence.pass_chances[0]
        cannot_fail = self.uses_order_statistics(candidate.policy) and not self.goals.budget
        if cannot_fail and pass_chance != 0:
            # Order statistics cannot fail by bad luck, so the forecast is conditioned on passing.
            automatic_share = automatic_share / pass_chance
            pass_chance = 1.0
        # This is each row's review at the step where testing ends in the median case.
        is_reviewed = outcomes.is_reviewed_at(sequence.median_last_step)
        # A path starts with some review only if that is needed to avoid harm.
        is_capped = path.review_thresholds[0] < no_review_thresholds(candidate.policy, validation)
        return replace(
            self._after_review(candidate, validation, is_reviewed),
            path=path,
            automatic_share=automatic_share,
            pass_chance=pass_chance,
            needs_review_to_avoid_harm=bool(is_capped.any()),
        )

    def _after_review(
        self,
        candidate: CandidatePolicy,
        validation: PolicyResult,
        is_reviewed: np.ndarray,
    ) -> CandidatePolicy:
        """Set a candidate's figures from its errors on the validation rows that are not reviewed.

        Accuracy weights each row by the cost of an error on its class. Fairness is that of the
        attribute whose groups' true-positive rates differ most, and is 100 if they are equal. Both
        are in percent. Collapse and skill stay as they were judged before review, which would hide
        a useless model.
        """
        row_costs = np.array(self.goals.class_costs(validation.classes))[validation.labels]
        is_missed = validation.errors & ~is_reviewed
        accuracy = 100 * (1 - np.average(is_missed, weights=row_costs))
        fairness = least_fairness(attribute.rates(~is_missed) for attribute in self.attributes)
        return replace(
            candidate,
            performance=replace(candidate.performance, accuracy=accuracy, fairness=float(fairness)),
            missed_share=float(is_missed.mean()),
            review_share=float(is_reviewed.mean()),
        )

    def _worst_group_aurc(self, validation: PolicyResult) -> float:
        """Return the largest area under the risk-coverage curve (AURC) of any group.

        Only groups with enough rows to be compared count. With none, all rows are one group.
        `groups_with_rows` has the numbers of an attribute's groups that have any rows, and
        `is_large_group` marks those with enough.
        """
        group_masks = [
            attribute.cells.groups == group
            for attribute in self.attributes
            for group in attribute.groups_with_rows
            if attribute.is_large_group[group]
        ]
        errors, uncertainty = validation.errors, validation.decisions.uncertainty
        if not group_masks:
            return aurc(errors, uncertainty)
        return max(aurc(errors[in_group], uncertainty[in_group]) for in_group in group_masks)

    def _highest_harmless_thresholds(
        self, candidate: CandidatePolicy, validation: PolicyResult
    ) -> np.ndarray | None:
        """Return the thresholds with the least review that harms no cell, or None if none does.

        The incumbent's own decisions need no review for that. A policy that is certified anew keeps
        the thresholds that first made it harmless, which it has in `harmless`.
        """
        form = candidate.policy
        if form.harmless:
            return np.array(form.harmless)
        max_thresholds = no_review_thresholds(form, validation)
        if candidate.model is self.incumbent:
            return max_thresholds
        return harmless_thresholds(validation, self.incumbent.errors("validation"), max_thresholds)


def _drop_collapsed_methods(candidates: list[CandidatePolicy]) -> list[CandidatePolicy]:
    """Drop every candidate of a method if one of its seeds has collapsed with no dial.

    This is for a search with no goals, where no review or cost of errors makes up for a collapse.
    The method's other seeds are taken to have been lucky.
    """
    collapsed_methods = {
        candidate.model.debiasing
        for candidate in candidates
        if candidate.performance.collapsed and not candidate.policy.dial
    }
    return [
        candidate for candidate in candidates if candidate.model.debiasing not in collapsed_methods
    ]
