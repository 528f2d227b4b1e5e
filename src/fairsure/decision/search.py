"""Which model and policy to certify, by validation rows alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.coverage import CoveredBounds, covered_bounds
from fairsure.decision.forms import policy_forms
from fairsure.decision.goals import Goals
from fairsure.decision.harm import harmless_thresholds
from fairsure.decision.paths import PathPlanner, ThresholdPath
from fairsure.decision.policy import Policy
from fairsure.decision.tally import BoundRows
from fairsure.decision.thresholds import ceilings
from fairsure.metrics.parity import least_fairness
from fairsure.metrics.selection import MIN_SKILL, Performance, balanced_dto, has_enough_skill
from fairsure.metrics.selective import aurc
from fairsure.uncertainty.base import Score

NEAR_BEST = 0.9  # of the best policy's accepted share; a policy further off is never level with it
LIKELY, AS_LIKELY = 0.99, 0.02  # a chance of being certified that will do, or one so near the best
# Harm is considered below the first chance, and is chosen for a gain of the second.
DOUBTFUL, WORTH_HARM = 0.5, 0.15


@dataclass(frozen=True)
class SearchSettings:
    goals: Goals
    scores: Sequence[str]
    of_logits: Sequence[str]  # those of them that can be worked out anew from shifted logits
    calibration_rows: int
    counted_by: str | None = None  # what the rows' units are
    can_pool_validation_rows: bool = (
        False  # whether validation and calibration rows are one random sample, cut
    )
    min_skill: float = MIN_SKILL
    repeated_rows: int | None = None  # the calibration rows that repeat a training row
    form: Policy | None = None  # the only one to consider, with its `harmless` thresholds


@dataclass(frozen=True)
class PolicyEstimate:
    """What the validation rows expect of a policy. The shares are fractions."""

    kind: str  # "chosen", "fairest" or "least review"
    debiasing: str
    seed: int | None
    score: str
    offsets: list[float]
    review: float
    errors: float  # automatic and wrong, of all rows
    fairness: float  # after review
    weighted_errors: float | None = None  # with each row counted by the cost of its class
    dial: bool = False


@dataclass(frozen=True)
class RejectedMethod:
    """Why a method or an audited model was not chosen."""

    debiasing: str
    reason: Literal["no score", "unsound", "harm", "review", "level", "unlikely", "balance"]


@dataclass(frozen=True)
class CandidatePolicy:
    """What validation expects of one model under one policy. Shares are fractions."""

    model: CandidateModel
    policy: Policy  # with no thresholds
    after_review: Performance  # its accuracy weighs errors by their costs
    errors: float  # automatic and wrong, of all rows
    review: float  # where the test is likely to stop
    path: ThresholdPath | None = None
    accepted: float = 1.0  # the mean over what the test may do, failing included
    chance: float = 1.0  # of certifying anything
    aurc: float = 0.0  # in the worst group; it breaks ties where no threshold is set
    may_harm: bool = False
    is_restrained: bool = False  # whether it takes review to keep it from harming a cell

    def estimate(self, kind: str) -> PolicyEstimate:
        policy, after = self.policy, self.after_review
        whose = self.model.debiasing, self.model.seed, policy.score, list(policy.offsets)
        figures = self.review, self.errors, after.fairness, 1 - after.accuracy / 100
        return PolicyEstimate(kind, *whose, *figures, bool(policy.dial))


def incumbent_among(models: Sequence[CandidateModel]) -> CandidateModel:
    """The most accurate on validation, of the plain models or else of all."""
    plain = [model for model in models if model.is_plain] or models
    return min(plain, key=lambda model: model.errors("validation").mean())


class Search:
    def __init__(self, models: Sequence[CandidateModel], settings: SearchSettings) -> None:
        self.models, self.settings, self.goals = models, settings, settings.goals
        self.incumbent, self.rows = incumbent_among(models), models[0].rows("validation")
        self.attributes = attributes_of(self.rows)
        self.considered: Counter[str] = Counter()  # policies by method, whether sound or not

    @cached_property
    def coverage(self) -> CoveredBounds:
        return covered_bounds(self.goals, self.rows)

    @cached_property
    def planner(self) -> PathPlanner:
        cohorts = BoundRows(self.coverage.bounds, self.rows)
        return PathPlanner(self.goals, cohorts, self.settings.calibration_rows / len(self.rows))

    def best(
        self,
    ) -> tuple[CandidatePolicy, list[PolicyEstimate], tuple[RejectedMethod, ...]] | None:
        """Also its alternatives' estimates, and why the others lost. None if no model is sound."""
        if not (candidates := self._candidates(may_harm=False)):
            return None
        chosen = self._choose(candidates)
        if self.goals.budget and self.goals.limits_errors and chosen.chance < DOUBTFUL:
            harmful = self._candidates(may_harm=True)
            if (other := self._choose(harmful)).chance > chosen.chance + WORTH_HARM:
                candidates, chosen = harmful, other
        estimates = self._alternatives(candidates, chosen)
        return chosen, estimates, tuple(self._passed_over(candidates, chosen))

    def _candidates(self, may_harm: bool) -> list[CandidatePolicy]:
        """With no goal to mend a collapse, one collapsed seed rules a method out: the others were
        lucky. A limit on misses mends the incumbent's, by review.
        """
        found = [policy for model in self.models for policy in self._of(model, may_harm)]
        self.considered.update(policy.model.debiasing for policy in found)
        own = (p for p in found if not self.goals and not p.policy.dial)
        unsound = {p.model.debiasing for p in own if p.after_review.collapsed}
        found = [p for p in found if p.model.debiasing not in unsound]
        can_mend = self.goals.limits_misses(self.rows["label"].cat.categories)
        mended = np.array([p.model is self.incumbent and can_mend for p in found], bool)
        sound = np.array([not p.after_review.collapsed for p in found], bool)
        skills = np.array([p.after_review.skill for p in found])
        sound[sound] = has_enough_skill(skills[sound], self.settings.min_skill)
        return [policy for policy, keep in zip(found, sound | mended, strict=True) if keep]

    def _of(self, model: CandidateModel, may_harm: bool) -> Iterator[CandidatePolicy]:
        given = self.settings
        possible = policy_forms(model, self.goals, given.scores, given.of_logits)
        for form in [given.form] if given.form else possible:
            form = replace(form, unreadable=model.unreadable)
            rows = model.apply_policy(form, "validation")
            alone = Performance.of(self.attributes, rows.decisions.predictions)
            if not self.goals.promises:
                reviewed, ranking = rows.decisions.abstains, rows.decisions.uncertainty
                groups = [
                    a.cells.groups == g
                    for a in self.attributes
                    for g in a.groups_with_rows
                    if a.is_large_group[g]
                ]
                areas = [aurc(rows.errors[own], ranking[own]) for own in groups or [slice(None)]]
                figures = self._figures(alone, rows, rows.decisions.predictions, reviewed)
                yield CandidatePolicy(model, form, *figures, aurc=max(areas))
                continue
            for path in self._paths(form, rows, may_harm):
                outcomes = path.outcomes(rows)
                sequence = self.planner.sequence(outcomes, path.target)
                reviews = rows.by_class(outcomes).reviewed.sum(axis=1)
                accepted = sequence.expected(1 - reviews / len(self.rows))
                chance = sequence.reach[0]
                if self.needs_no_sequence(form) and chance:  # which cannot fail for bad luck
                    accepted, chance = accepted / chance, 1.0
                figures = self._figures(alone, rows, *outcomes.at(sequence.likely_end))
                candidate = CandidatePolicy(model, form, *figures, path, accepted, chance)
                is_restrained = bool((path.review[0] < ceilings(form, rows)).any())
                yield replace(candidate, may_harm=may_harm, is_restrained=is_restrained)

    def needs_no_sequence(self, policy: Policy) -> bool:
        """Whether order statistics can set its thresholds."""
        return bool(policy.evidence) and self.goals.has_exact_thresholds

    def _paths(self, form: Policy, rows: PolicyResult, may_harm: bool) -> Iterator[ThresholdPath]:
        highest = ceilings(form, rows)
        if not may_harm and self.settings.form:
            highest = np.array(form.harmless or highest)
        elif not may_harm:
            highest = harmless_thresholds(rows, self.incumbent.errors("validation"), highest)
        yield self.planner.reviewing(form, rows, highest)
        if may_harm and form.evidence:
            yield from self.planner.overruling(form, rows)

    def _figures(
        self, alone: Performance, rows: PolicyResult, decided: np.ndarray, reviewed: np.ndarray
    ) -> tuple[Performance, float, float]:
        """Accuracy and fairness after review. Collapse is judged before it, which would hide it."""
        costs = np.array(self.goals.class_costs(rows.classes))[rows.labels]
        missed = (decided != rows.labels) & ~reviewed
        accuracy = 100 * (1 - np.average(missed, weights=costs))
        fairness = float(least_fairness(attribute.rates(~missed) for attribute in self.attributes))
        after_review = replace(alone, accuracy=accuracy, fairness=fairness)
        return after_review, float(missed.mean()), float(reviewed.mean())

    def _choose(self, candidates: list[CandidatePolicy]) -> CandidatePolicy:
        """The mean over seeds picks the method and form, so that one lucky seed does not."""
        sound = [replace(p.after_review, collapsed=False) for p in candidates]
        has_goal = bool(self.goals.limits)
        merits = pd.DataFrame(
            {
                "debiasing": [p.model.debiasing for p in candidates],
                "seed": [p.model.seed or 0 for p in candidates],
                "is_other": [has_goal and p.model is not self.incumbent for p in candidates],
                "accepted": [p.accepted * (1 - self._optimism(p.policy)) for p in candidates],
                "chance": [p.chance for p in candidates],
                "errors": [-result.accuracy for result in sound],
                "dto": balanced_dto(sound),
                "aurc": [p.aurc for p in candidates],
            }
        )
        forms = merits.groupby(["debiasing", "seed"]).cumcount()
        families = merits.groupby(["debiasing", "is_other", forms], sort=False).ngroup()
        merits, may_harm = merits.drop(columns="debiasing"), candidates[0].may_harm
        family = self._best(merits.groupby(families).mean(), may_harm)
        return candidates[self._best(merits[families == family], may_harm)]

    def _best(self, merits: pd.DataFrame, may_harm: bool) -> int:
        if self.goals.seeks_least_review:
            most = merits["accepted"].max()
            noise = 2 * np.sqrt(abs(most * (1 - most)) / len(self.rows))
            level = merits[merits["accepted"] >= max(most - noise, NEAR_BEST * most)]
            level = level.assign(review=-level["accepted"].round(3))
            return level.sort_values(["is_other", "review", "dto"], kind="stable").index[0]
        best = merits["chance"].max()
        likely = merits[merits["chance"] >= min(LIKELY, best * (1 - AS_LIKELY))]
        keys = ["errors"] if may_harm else ["dto", "aurc", "is_other"]
        return likely.sort_values(keys, kind="stable").index[0]

    def _optimism(self, policy: Policy) -> float:
        """A score tuned on the validation rows looks better there, and loses a standard error."""
        tuned = policy.score in Score.known() and "validation" in Score.named(policy.score).fits_on
        return 0.5 / np.sqrt(len(self.rows)) if tuned else 0.0

    def _alternatives(
        self, candidates: list[CandidatePolicy], chosen: CandidatePolicy
    ) -> list[PolicyEstimate]:
        """The chosen policy, and those at the two ends among the ones as likely to be certified."""
        likely = [p for p in candidates if p.chance >= min(chosen.chance, LIKELY)]
        ends = {"chosen": chosen}
        if not np.isnan(chosen.after_review.fairness):
            ends["fairest"] = max([chosen, *likely], key=lambda p: p.after_review.fairness)
        if self.goals.promises:
            ends["least review"] = min([chosen, *likely], key=lambda p: p.review)
        return [candidate.estimate(kind) for kind, candidate in ends.items()]

    def _passed_over(
        self, candidates: list[CandidatePolicy], chosen: CandidatePolicy
    ) -> Iterator[RejectedMethod]:
        nearest = {p.model.debiasing: p for p in sorted(candidates, key=self._nearness)}
        for name in dict.fromkeys(model.debiasing for model in self.models):
            if name == chosen.model.debiasing:
                continue
            if not (rival := nearest.get(name)):
                yield RejectedMethod(name, "unsound" if self.considered[name] else "no score")
            elif self.goals.seeks_least_review and rival.accepted >= chosen.accepted:
                yield RejectedMethod(name, "level")
            elif rival.is_restrained:
                yield RejectedMethod(name, "harm")
            elif self.goals.seeks_least_review:
                yield RejectedMethod(name, "review")
            else:
                is_likely = rival.chance >= min(LIKELY, chosen.chance * (1 - AS_LIKELY))
                yield RejectedMethod(name, "balance" if is_likely else "unlikely")

    def _nearness(self, policy: CandidatePolicy) -> float:
        return policy.accepted if self.goals.seeks_least_review else policy.chance
