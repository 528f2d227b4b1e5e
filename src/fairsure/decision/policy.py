"""A policy: a decision for each row, and the checks that send some of them to review.

The certificate, the report and `predict` all go through `Policy.apply`.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from fairsure.decision.record import Decision, Dial, Evidence, Weights
from fairsure.results.scored import apply_score
from fairsure.uncertainty.base import Outputs, Score
from fairsure.uncertainty.probabilities import log_softmax

UNCERTIFIED, TOO_LONG, UNFAMILIAR, UNCERTAIN = "uncertified", "too long", "unfamiliar", "uncertain"
EVIDENCE = "evidence"  # stands where other policies have the name of a score
DECIMALS = 10  # of the evidence; beyond them, rounding would split true ties
LARGEST_LOG = 700.0  # whose exponential is still a number


@dataclass(frozen=True)
class Signals:
    """What a model says about some rows."""

    outputs: Outputs
    uncertainty: np.ndarray | None = None  # under the policy's score
    novelty: np.ndarray | None = None  # the gate's score
    unreadable: np.ndarray | None = None  # whether a row holds more than the model could take in
    groups: np.ndarray | None = None  # p(group | row, class), as rows × classes × groups

    @property
    def log_probabilities(self) -> np.ndarray:
        """The model's own, before any dial or offset."""
        plain = self.outputs.plain_logits
        return log_softmax(plain if plain.size else self.outputs.logits)

    def log_weight(self, weights: Weights) -> np.ndarray:
        """By row and class, of the cell that the row would be expected in."""
        table = np.array(weights)
        if table.shape[1] == 1:
            return np.log(table[:, 0])
        assert self.groups is not None
        return np.log(np.einsum("ncg,cg->nc", self.groups, table))


@dataclass(frozen=True)
class Check:
    """Sends a row to review if one of its signals is above a limit."""

    reason: str
    signal: Literal["uncertainty", "novelty", "unreadable"]
    limit: float = 0.0

    def stops(self, signals: Signals) -> np.ndarray:
        return getattr(signals, self.signal) > self.limit


@dataclass(frozen=True)
class Verdicts:
    """A policy's result for each row."""

    predictions: np.ndarray
    uncertainty: np.ndarray
    doubts: np.ndarray  # rows × thresholds: what each threshold is compared with
    reasons: np.ndarray  # for review: that of the first check to stop the row, or ""

    @property
    def abstains(self) -> np.ndarray:
        return self.reasons != ""

    @property
    def stopped(self) -> np.ndarray:
        """The rows that go to review whatever the thresholds."""
        return self.abstains & (self.reasons != UNCERTAIN)

    @property
    def ranking(self) -> np.ndarray:
        """For trying other thresholds: the uncertainty, or infinity where another check stops."""
        return np.where(self.stopped, np.inf, self.uncertainty)


@dataclass(frozen=True)
class Policy:
    score: str
    offsets: tuple[float, ...] = ()  # added to the logits
    dial: Dial | None = None
    evidence: Evidence | None = None
    threshold: float | None = None  # on the uncertainty
    checks: tuple[Check, ...] = ()  # they come before the threshold

    @classmethod
    def proposed(cls, decision: Decision) -> Self:
        """As it is put to the test."""
        checks = []
        if decision.unreadable:
            checks.append(Check(decision.unreadable, "unreadable"))
        if decision.gate is not None:
            checks.append(Check(UNFAMILIAR, "novelty", decision.gate))
        rule = tuple(decision.offsets), decision.dial
        return cls(decision.score, *rule, decision.evidence, decision.threshold, tuple(checks))

    @classmethod
    def deployed(cls, decision: Decision) -> Self:
        """With goals and no standing certificate, it decides nothing by itself."""
        policy = cls.proposed(decision)
        if decision.lacks_certificate:
            return replace(policy, checks=(Check(UNCERTIFIED, "uncertainty", -np.inf),))
        return policy

    def recorded_in(self, decision: Decision) -> Decision:
        own = {name: getattr(self, name) for name in ("score", "dial", "evidence", "threshold")}
        return replace(decision, offsets=list(self.offsets), **own)

    @property
    def infers_groups(self) -> bool:
        return bool(self.dial or (self.evidence and self.evidence.infers_groups))

    def without_thresholds(self) -> Self:
        evidence = self.evidence and Evidence(self.evidence.weights)
        return replace(self, evidence=evidence, threshold=None)

    def with_thresholds(self, review: np.ndarray, overrule: np.ndarray | None = None) -> Self:
        """One for each class under evidence, and otherwise one for the score."""
        if not self.evidence:
            return replace(self, threshold=float(review[0]))
        beyond = () if overrule is None else tuple(overrule.tolist())
        evidence = Evidence(self.evidence.weights, tuple(review.tolist()), beyond)
        return replace(self, evidence=evidence, threshold=1.0)

    def apply(self, signals: Signals) -> Verdicts:
        outputs, uncertainty = signals.outputs, signals.uncertainty
        if self.offsets or self.dial:
            shifts = signals.log_weight(self.dial.weights) if self.dial else 0.0
            outputs = Outputs(logits=outputs.logits + np.array(self.offsets or 0.0) + shifts)
            if not self.evidence:
                uncertainty = apply_score(Score.named(self.score)(), {}, outputs)
        if self.evidence:
            predictions, uncertainty, doubts = _weighed(self.evidence, signals, outputs.predictions)
        else:
            assert uncertainty is not None
            predictions, doubts = outputs.predictions, uncertainty[:, None]
        last = [] if self.threshold is None else [Check(UNCERTAIN, "uncertainty", self.threshold)]
        reasons = np.full(len(predictions), "", f"U{len(UNCERTIFIED)}")
        for check in reversed([*self.checks, *last]):
            reasons[check.stops(replace(signals, uncertainty=uncertainty))] = check.reason
        return Verdicts(predictions, uncertainty, doubts, reasons)


def _weighed(
    evidence: Evidence, signals: Signals, predictions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The decisions, their uncertainty, and the evidence for the classes that were not predicted.

    The uncertainty is the most that any such class has, as a multiple of its threshold.
    """
    doubts = (signals.log_probabilities + signals.log_weight(evidence.weights)).round(DECIMALS)
    doubts[np.arange(len(doubts)), predictions] = -np.inf
    excess = (doubts - np.array(evidence.thresholds or 0.0)).max(axis=1)
    if evidence.overrule:
        beyond = doubts - np.array(evidence.overrule)
        lead = beyond.max(axis=1)
        predictions = np.where(lead > 0, beyond.argmax(axis=1), predictions)
        excess = np.where(lead > 0, -lead, excess)
    return predictions, np.exp(excess.clip(max=LARGEST_LOG)), doubts
