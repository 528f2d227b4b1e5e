"""Pick one of the candidate policies by their validation estimates, and say why the others lost.

A *policy* decides each row's class, and sends some rows to a person for *review*, after which they
count as right. A *miss* is a wrong automatic decision. A *candidate* is one trained model under one
policy. The model comes from a training *method*, named by its `debiasing`, and a seed. The
*incumbent* is the baseline model that the user would otherwise run. A policy *harms* if it misses
more rows of some class in some group than the incumbent does.

The user's *goals* are guarantees about the policy, which held-out calibration rows will later test
and, if they pass, *certify*. `goals.promises` lists them, and `goals.limits` has their limits by
name. If they limit errors and set no limit on the share of rows in review,
`goals.seeks_least_review` is true.

*Fairness* is 100 when the groups' true-positive rates are equal in every class, and lower as they
differ. The *balanced DTO* is the distance to the optimum of accuracy and fairness, each as a share
of its best value among the candidates. *AURC* is the area under the risk-coverage curve. Lower is
better for both.

A `CandidateModel` is a trained model. A `Performance` records its `accuracy` and `fairness`, and
whether it has `collapsed` into predicting one class for nearly all rows. A policy's `score` names
the uncertainty score that it reviews by. A *merit* is a figure that candidates are ranked by. A
candidate's `automatic_share` is its share of rows not reviewed, and its `pass_chance` is its chance
of being certified.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from fairsure.decision.candidates import CandidateModel
from fairsure.decision.goals import Goals
from fairsure.decision.paths import ThresholdPath
from fairsure.decision.policy import Policy
from fairsure.metrics.selection import Performance, balanced_dto
from fairsure.uncertainty.base import Score

# To tie with the best, a candidate needs at least this share of the best's automatic decisions.
MIN_SHARE_OF_BEST_TO_TIE = 0.9
# A chance of being certified will do if it reaches the first number, or if it falls short of the
# best candidate's by no more than the second, as a share of that.
SUFFICIENT_PASS_CHANCE = 0.99
PASS_CHANCE_TOLERANCE = 0.02

RejectionReason = Literal[
    "no score",  # the method has no uncertainty score to choose rows for review by
    "unsound",  # it predicts one class for nearly all rows, or is barely better than chance
    "harm",  # it is not shown to be harmless, or falls behind with the review that makes it so
    "review",  # it needs more review to meet the goals
    "level",  # it needs no more review, but its saving is within chance or is that of a lucky seed
    "unlikely",  # it is less likely to be certified
    "balance",  # its balance of errors and fairness is worse
]


@dataclass(frozen=True)
class PolicyEstimate:
    """The stored summary of what the validation rows expect of a candidate."""

    kind: str  # why it is shown: "chosen", "fairest" or "least review"
    debiasing: str
    seed: int | None
    score: str  # the name of what the policy's thresholds are on
    offsets: list[float]  # what the policy adds to each class's logit
    review: float  # the fraction of all rows that go to review
    errors: float  # the fraction of all rows that are missed
    fairness: float  # after review, in percent
    weighted_errors: float | None = None  # `errors`, with each row weighted by its class's cost
    dial: bool = False  # whether the policy reweights its decisions by each row's likely group


@dataclass(frozen=True)
class RejectedMethod:
    """Why a training method, or one of the user's own models, was not chosen."""

    debiasing: str
    reason: RejectionReason


@dataclass(frozen=True)
class CandidatePolicy:
    """What the validation rows expect of one model under one policy. Shares are fractions."""

    model: CandidateModel
    policy: Policy  # with no thresholds yet
    # Its accuracy and fairness are in percent and after review, and its accuracy weights each row
    # by the cost of an error on its class. Whether the model collapsed is judged before review.
    performance: Performance
    # These shares of all rows are at the thresholds that are likely to be certified.
    missed_share: float = 0.0
    review_share: float = 0.0
    path: ThresholdPath | None = None  # the thresholds to test, if there are goals to certify
    automatic_share: float = 1.0  # expected share of rows not reviewed; a failed test counts as 0
    pass_chance: float = 1.0  # the chance that any of its thresholds are certified
    worst_group_aurc: float = 0.0  # this breaks ties if no threshold is to be set
    needs_review_to_avoid_harm: bool = False  # whether that rule makes it review some rows

    def summarise(self, role: str) -> PolicyEstimate:
        """Build the stored summary, in the role of "chosen", "fairest" or "least review"."""
        return PolicyEstimate(
            kind=role,
            debiasing=self.model.debiasing,
            seed=self.model.seed,
            score=self.policy.score,
            offsets=list(self.policy.offsets),
            review=self.review_share,
            errors=self.missed_share,
            fairness=self.performance.fairness,
            weighted_errors=1 - self.performance.accuracy / 100,
            dial=bool(self.policy.dial),
        )


@dataclass(frozen=True)
class Ranker:
    """The rule that picks among candidates under some goals."""

    goals: Goals
    incumbent: CandidateModel
    n_validation_rows: int

    def choose(self, candidates: list[CandidatePolicy]) -> CandidatePolicy:
        """Pick the best method and policy by their mean over seeds, and then the best seed.

        The mean keeps one lucky seed from deciding. Every seed lists its policies in the same
        order, so they are matched by position. A *family* is one method under one policy, with all
        its seeds. With goals, every model but the incumbent `is_challenger`, so the incumbent is in
        families of its own, apart from its method's other seeds.
        """
        merits = self._tabulate_merits(candidates)
        policy_numbers = merits.groupby(["method", "seed"]).cumcount()
        families = merits.groupby(["method", "is_challenger", policy_numbers], sort=False).ngroup()
        merits = merits.drop(columns=["method", "seed"])
        best_family = self._best_row(merits.groupby(families).mean())
        return candidates[self._best_row(merits[families == best_family])]

    def _tabulate_merits(self, candidates: list[CandidatePolicy]) -> pd.DataFrame:
        """Build a table with a row for each candidate, of the figures that the choice goes by.

        A *challenger* is any model but the incumbent, and loses ties to it. With no goal, none is.
        """
        has_goal = bool(self.goals.limits)
        # A model that predicts one class for nearly all rows would get an infinite DTO. The search
        # has kept such a collapsed model only if review makes up for it, so the mark is cleared.
        performances = [replace(candidate.performance, collapsed=False) for candidate in candidates]
        merits = pd.DataFrame(
            {
                "method": candidate.model.debiasing,
                "seed": 0 if candidate.model.seed is None else candidate.model.seed,
                "is_challenger": has_goal and candidate.model is not self.incumbent,
                "automatic_share": candidate.automatic_share * (1 - self._optimism(candidate)),
                "pass_chance": candidate.pass_chance,
                "aurc": candidate.worst_group_aurc,
            }
            for candidate in candidates
        )
        return merits.assign(dto=balanced_dto(performances))

    def _optimism(self, candidate: CandidatePolicy) -> float:
        """Return the fraction by which to discount a candidate's share of automatic decisions.

        An uncertainty score that was fitted on the validation rows looks too good on them. It loses
        0.5 / √n, the largest standard error that a share of n rows can have. Others lose nothing.
        `Score` is the registry of uncertainty scores, and `fits_on` names the splits that one is
        fitted on.
        """
        name = candidate.policy.score
        is_fitted = name in Score.known() and "validation" in Score.named(name).fits_on
        return 0.5 / np.sqrt(self.n_validation_rows) if is_fitted else 0.0

    def _best_row(self, merits: pd.DataFrame) -> int:
        """Return the index of the best row in a table from `_tabulate_merits`, or in its means.

        Unless the goals seek the least review, the choice is among those likely enough to be
        certified. It goes by balanced DTO.
        """
        if self.goals.seeks_least_review:
            return self._row_with_least_review(merits)
        likely = merits[merits["pass_chance"] >= _min_pass_chance(merits["pass_chance"].max())]
        return likely.sort_values(["dto", "aurc", "is_challenger"], kind="stable").index[0]

    def _row_with_least_review(self, merits: pd.DataFrame) -> int:
        """Return the index of the row with the most automatic decisions, or else the incumbent's.

        The incumbent wins if it is within two binomial standard errors of the best, and has at
        least `MIN_SHARE_OF_BEST_TO_TIE` of its share. Shares that are equal to three decimals go by
        balanced DTO.
        """
        best = merits["automatic_share"].max()
        two_standard_errors = 2 * np.sqrt(abs(best * (1 - best)) / self.n_validation_rows)
        lowest_tie = max(best - two_standard_errors, MIN_SHARE_OF_BEST_TO_TIE * best)
        tied = merits[merits["automatic_share"] >= lowest_tie]
        tied = tied.assign(negative_share=-tied["automatic_share"].round(3))
        return tied.sort_values(["is_challenger", "negative_share", "dto"], kind="stable").index[0]

    def estimate_alternatives(
        self, candidates: list[CandidatePolicy], chosen: CandidatePolicy
    ) -> list[PolicyEstimate]:
        """Summarise the chosen candidate, the fairest one, and the one with the least review.

        The last two are taken from those as likely to be certified, and the chosen one wins ties.
        They are left out where fairness is undefined, or where there is no goal to certify.
        """
        min_chance = min(chosen.pass_chance, SUFFICIENT_PASS_CHANCE)
        likely = [chosen, *(other for other in candidates if other.pass_chance >= min_chance)]
        by_role = {"chosen": chosen}
        if not np.isnan(chosen.performance.fairness):
            by_role["fairest"] = max(likely, key=lambda candidate: candidate.performance.fairness)
        if self.goals.promises:
            by_role["least review"] = min(likely, key=lambda candidate: candidate.review_share)
        return [candidate.summarise(role) for role, candidate in by_role.items()]

    def explain_rejections(
        self,
        candidates: list[CandidatePolicy],
        chosen: CandidatePolicy,
        ruled_out: Mapping[str, RejectionReason],
    ) -> Iterator[RejectedMethod]:
        """Say why each method but the chosen one lost, going by its best candidate.

        `ruled_out` has every method, with the reason to give if it has no candidate left.
        """
        worst_first = sorted(candidates, key=self._main_merit)
        best_by_method = {candidate.model.debiasing: candidate for candidate in worst_first}
        for method, reason in ruled_out.items():
            if method == chosen.model.debiasing:
                continue
            if method in best_by_method:
                reason = self._reason_for_losing(best_by_method[method], chosen)
            yield RejectedMethod(debiasing=method, reason=reason)

    def _main_merit(self, candidate: CandidatePolicy) -> float:
        """Return the figure that these goals rank candidates by first. Higher is better."""
        return candidate.automatic_share if self.goals.seeks_least_review else candidate.pass_chance

    def _reason_for_losing(
        self, loser: CandidatePolicy, chosen: CandidatePolicy
    ) -> RejectionReason:
        """Name why a candidate lost to the chosen one. `RejectionReason` explains each name."""
        if self.goals.seeks_least_review and loser.automatic_share >= chosen.automatic_share:
            return "level"
        if loser.needs_review_to_avoid_harm:
            return "harm"
        if self.goals.seeks_least_review:
            return "review"
        is_likely_enough = loser.pass_chance >= _min_pass_chance(chosen.pass_chance)
        return "balance" if is_likely_enough else "unlikely"


def _min_pass_chance(best_chance: float) -> float:
    """Return the lowest chance of being certified that counts as no worse than `best_chance`."""
    return min(SUFFICIENT_PASS_CHANCE, best_chance * (1 - PASS_CHANCE_TOLERANCE))
