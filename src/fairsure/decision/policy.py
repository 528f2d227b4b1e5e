"""A policy: a decision for each row, and the checks that send some of them to review.

The certificate, the report and `predict` all go through `Policy.apply`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairsure.metrics.counts import Outcomes
from fairsure.results.scored import apply_score
from fairsure.sources.base import Signals, Weights
from fairsure.uncertainty.base import Outputs, Score, unit_of

UNCERTIFIED, UNFAMILIAR, UNCERTAIN = "uncertified", "unfamiliar", "uncertain"
EVIDENCE = "evidence"  # stands where other policies have the name of a score
DECIMALS = 10  # of the evidence; beyond them, rounding would split true ties
LARGEST_LOG = 700.0  # whose exponential is still a number


@dataclass(frozen=True)
class Dial:
    """Decide for the class with the largest weighted sum of its cells' probabilities."""

    value: float | None  # None where the weights were aimed at the cells
    weights: Weights


@dataclass(frozen=True)
class Evidence:
    """For each class, the log of a weighted sum of its cells' probabilities.

    With one weight for a class, its own probability stands for its cells'.
    """

    weights: Weights
    thresholds: tuple[float, ...] = ()  # above its own, another class asks for review
    overrule: tuple[float, ...] = ()  # above its own, such a class is decided instead

    @property
    def infers_groups(self) -> bool:
        return len(self.weights[0]) > 1


@dataclass(frozen=True)
class RowDecisions:
    """A policy's result for each row."""

    predictions: np.ndarray
    uncertainty: np.ndarray
    doubts: np.ndarray  # rows × thresholds: what each threshold is compared with
    reasons: np.ndarray  # for review: that of the first check to stop the row, or ""

    @property
    def abstains(self) -> np.ndarray:
        return self.reasons != ""

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.predictions, self.abstains)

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
    """A decision rule, and the checks that send a row to review."""

    score: str = ""
    offsets: tuple[float, ...] = ()  # added to the logits
    dial: Dial | None = None
    evidence: Evidence | None = None  # in place of a score; `threshold` is then 1
    threshold: float | None = None  # on the uncertainty
    harmless: tuple[float, ...] = ()  # the highest thresholds at which it harms no cell
    gate: float | None = None  # the novelty above which a row is unfamiliar
    gate_noise: float = 0.0  # the error in a hidden state that the gate was made to bear
    unreadable: str | None = None  # its reason for a row that the model cannot read whole

    @property
    def unit(self) -> str:
        """The unit that the threshold is given in."""
        return "times the class's threshold" if self.evidence else unit_of(self.score)

    @property
    def infers_groups(self) -> bool:
        return bool(self.dial or (self.evidence and self.evidence.infers_groups))

    def without_thresholds(self) -> Self:
        evidence = self.evidence and Evidence(self.evidence.weights)
        return replace(self, evidence=evidence, threshold=None, gate=None)

    def with_thresholds(self, review: np.ndarray, overrule: np.ndarray | None = None) -> Self:
        """One for each class under evidence, and otherwise one for the score."""
        if not self.evidence:
            return replace(self, threshold=float(review[0]))
        beyond = () if overrule is None else tuple(overrule.tolist())
        evidence = Evidence(self.evidence.weights, tuple(review.tolist()), beyond)
        return replace(self, evidence=evidence, threshold=1.0)

    def apply(self, signals: Signals) -> RowDecisions:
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
        reasons = np.full(len(predictions), "", f"U{len(UNCERTIFIED)}")
        if self.threshold is not None:  # each later check takes precedence over the ones before
            reasons[uncertainty > self.threshold] = UNCERTAIN
        if self.gate is not None:
            assert signals.novelty is not None
            reasons[signals.novelty > self.gate] = UNFAMILIAR
        if self.unreadable:
            reasons[np.flatnonzero(signals.outputs.unreadable)] = self.unreadable
        return RowDecisions(predictions, uncertainty, doubts, reasons)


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
