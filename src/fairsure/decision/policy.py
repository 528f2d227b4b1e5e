"""A policy: a rule that decides each row's class, and checks that send some rows to human review.

The statistical tests of a policy, the report and predictions on new rows all go through
`Policy.apply`, so what is deployed is what was tested. It reads a model's `Signals` on some rows:

- `outputs` has the logits and the predicted classes. Its `unreadable` marks the rows that the model
  could not take in whole, such as a text that is too long.
- `inputs` has the model's input columns by name, or an audited model's score.
- `lacks_score` marks the rows of a file of predictions that came with no usable one.
- `uncertainty` is an uncertainty score, where higher is less certain.
- `novelty` is the score of the *gate*, the out-of-distribution check.
- `log_probabilities` is log p(class | row), as rows × classes.
- `log_weight(weights)` is log Σ weights[class, group] · p(group | row, class), summed over the
  groups, as rows × classes. The groups are inferred from the row, and need not be known. With a
  single weight for each class, it is just the log of that weight.

A *cell* is the rows of one class in one demographic group, and `Weights` is a table with a weight
for each cell, as nested tuples. The *evidence* for a class is the sum of the last two signals: the
log of a weighted sum of the probabilities of its cells. To *overrule* is to give a row another
class than the model's, with no review. To *abstain* is to send it to review.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fairsure.decision.ranges import PlausibleRange
from fairsure.metrics.counts import Outcomes
from fairsure.results.scored import apply_score
from fairsure.sources.base import Signals, Weights
from fairsure.uncertainty.base import Outputs, Score, score_unit

# These are reasons for sending a row to review.
UNCERTIFIED = "uncertified"  # the policy failed its statistical tests, so every row is reviewed
UNFAMILIAR = "unfamiliar"  # its novelty is above the gate's threshold, or a value is far out
NO_SCORE = "no score"  # the model's output for it is missing or impossible
UNCERTAIN = "uncertain"  # its uncertainty is above the policy's threshold
REASON_DTYPE = f"U{len(UNCERTIFIED)}"  # a NumPy string that can hold the longest reason

EVIDENCE = "evidence"  # the `score` of a policy that thresholds each class's evidence
EVIDENCE_DECIMALS = 10  # beyond these, floating-point noise would split true ties
MAX_EXPONENT = 700.0  # its exponential is still finite in float64


@dataclass(frozen=True)
class Dial:
    """A decision rule: pick the class with the largest weighted sum of its cells' probabilities."""

    # How far the weights go toward making a class's cells count equally, from 0 to 1. It is None
    # if they were instead tuned to even out the cells' error rates.
    value: float | None
    weights: Weights  # classes × groups


@dataclass(frozen=True)
class Evidence:
    """A review rule with a threshold for each class, on the evidence for that class.

    Only the classes that were not predicted are compared with their thresholds.
    """

    weights: Weights  # classes × groups, or classes × 1 to use the classes' own probabilities
    thresholds: tuple[float, ...] = ()  # by class; evidence above it sends the row to review
    # By class. Above it the row gets that class, with no review. Only stored policies have these.
    overrule: tuple[float, ...] = ()

    @property
    def infers_groups(self) -> bool:
        """Whether the weights are by group, so that each row's likely group is needed."""
        return len(self.weights[0]) > 1


@dataclass(frozen=True)
class RowDecisions:
    """A policy's result for each row."""

    predictions: np.ndarray  # the class that was decided, as an integer from 0
    uncertainty: np.ndarray  # what `Policy.threshold` is compared with
    # These are rows × thresholds. They are the evidence for each class, with −∞ for the predicted
    # one, or else the uncertainty score as a single column.
    review_scores: np.ndarray
    reasons: np.ndarray  # why the row goes to review, or "" if it does not

    @property
    def abstains(self) -> np.ndarray:
        """Whether each row goes to review, for any reason."""
        return self.reasons != ""

    @property
    def outcomes(self) -> Outcomes:
        """Each row's class and whether it is reviewed, as a record to count errors from."""
        return Outcomes.of(self.predictions, self.abstains)

    @property
    def always_reviewed(self) -> np.ndarray:
        """Whether each row goes to review whatever the thresholds, as an unfamiliar one does."""
        return self.abstains & (self.reasons != UNCERTAIN)

    @property
    def review_priority(self) -> np.ndarray:
        """Each row's uncertainty, or infinity if it is always reviewed.

        Whatever `Policy.threshold` is set to, a row goes to review if this value is above it.
        """
        return np.where(self.always_reviewed, np.inf, self.uncertainty)


@dataclass(frozen=True)
class Policy:
    """A decision rule, and the checks that send a row to review. A check that is None is off."""

    score: str = ""  # the name of the uncertainty score, or `EVIDENCE`
    offsets: tuple[float, ...] = ()  # by class, added to the logits before deciding
    dial: Dial | None = None
    evidence: Evidence | None = None  # in place of an uncertainty score; `threshold` is then 1
    threshold: float | None = None  # the uncertainty above which a row goes to review
    # The highest thresholds at which no cell gets more wrong automatic decisions than under the
    # user's baseline model. It is empty if there is no such cap. `apply` does not read it.
    harmless: tuple[float, ...] = ()
    gate: float | None = None  # the novelty above which a row goes to review
    gate_noise: float = 0.0  # the standard deviation of hidden-state noise that the gate tolerates
    unreadable: str | None = None  # the reason to give for reviewing an unreadable row
    ranges: tuple[PlausibleRange, ...] = ()  # a row with an input outside its range goes to review

    @property
    def unit(self) -> str:
        """The unit of measurement of `threshold`, in words for a reader.

        With evidence, the uncertainty is the ratio exp(a class's evidence) / exp(its threshold).
        `score_unit` looks up the unit of a named uncertainty score, such as "probability".
        """
        return "times the class's threshold" if self.evidence else score_unit(self.score)

    @property
    def infers_groups(self) -> bool:
        """Whether the policy needs each row's likely group, to decide or to review."""
        if self.dial:
            return True
        return self.evidence is not None and self.evidence.infers_groups

    def without_thresholds(self) -> Self:
        """Return a copy with no thresholds for review or overruling, and with the gate off."""
        evidence = Evidence(weights=self.evidence.weights) if self.evidence else None
        return replace(self, evidence=evidence, threshold=None, gate=None)

    def without_checks(self) -> Self:
        """Return a copy that reviews no row for its input, but only for its uncertainty."""
        return replace(self, gate=None, unreadable=None, ranges=())

    def with_thresholds(self, thresholds: np.ndarray) -> Self:
        """Return a copy with these thresholds: one for each class with `evidence`, or else one."""
        if not self.evidence:
            return replace(self, threshold=float(thresholds[0]))
        evidence = Evidence(weights=self.evidence.weights, thresholds=tuple(thresholds.tolist()))
        return replace(self, evidence=evidence, threshold=1.0)

    def apply(self, signals: Signals) -> RowDecisions:
        """Decide each row's class, and whether it goes to review and why."""
        outputs, uncertainty = signals.outputs, signals.uncertainty
        if signals.has_no_scores:  # There is nothing to compute, and every row goes to review.
            zeros = np.zeros(len(outputs.logits))
            reasons = np.full(len(zeros), NO_SCORE, REASON_DTYPE)
            return RowDecisions(zeros.astype(int), zeros, zeros[:, None], reasons)
        if self.offsets or self.dial:
            # The predictions become the classes with the largest shifted logits.
            outputs = Outputs(logits=self._shift_logits(signals))
            if not self.evidence:
                # The score is looked up by name, and `apply_score` computes it from the shifted
                # logits. It was not fitted, so its dictionary of fitted arrays is empty.
                score = Score.named(self.score)()
                uncertainty = apply_score(score, {}, outputs)
        if self.evidence:
            predictions, uncertainty, review_scores = _weigh_evidence(
                self.evidence, signals, outputs.predictions
            )
        else:
            assert uncertainty is not None
            predictions = outputs.predictions
            review_scores = uncertainty[:, None]
        return RowDecisions(
            predictions=predictions,
            uncertainty=uncertainty,
            review_scores=review_scores,
            reasons=self._reasons_for_review(signals, uncertainty),
        )

    def _shift_logits(self, signals: Signals) -> np.ndarray:
        """Add the class offsets and the log of the dial's weights to the model's logits."""
        offsets = np.array(self.offsets) if self.offsets else np.array(0.0)
        log_weights = signals.log_weight(self.dial.weights) if self.dial else 0.0
        return signals.outputs.logits + offsets + log_weights

    def _reasons_for_review(self, signals: Signals, uncertainty: np.ndarray) -> np.ndarray:
        """Return each row's reason for review, or "". A later check overrides an earlier one's."""
        reasons = np.full(len(uncertainty), "", REASON_DTYPE)
        if self.threshold is not None:
            reasons[uncertainty > self.threshold] = UNCERTAIN
        if self.gate is not None:
            assert signals.novelty is not None
            reasons[signals.novelty > self.gate] = UNFAMILIAR
        for plausible in self.ranges:
            reasons[plausible.excludes(signals.inputs[plausible.column])] = UNFAMILIAR
        if self.unreadable:
            reasons[np.flatnonzero(signals.outputs.unreadable)] = self.unreadable
        if signals.lacks_score is not None:
            reasons[signals.lacks_score] = NO_SCORE
        return reasons


class _WeighedRows(NamedTuple):
    """The fields of `RowDecisions` that follow from the evidence."""

    predictions: np.ndarray
    uncertainty: np.ndarray
    review_scores: np.ndarray


def _weigh_evidence(rule: Evidence, signals: Signals, predictions: np.ndarray) -> _WeighedRows:
    """Compare the evidence for each class that was not predicted with that class's thresholds.

    A row's uncertainty is exp(evidence − threshold) for the class where that is largest, so it is
    above 1 if the row should go to review. A row with evidence above an overruling threshold gets
    the class that is furthest above it, and an uncertainty below 1, so that it is not reviewed.
    """
    evidence = signals.log_probabilities + signals.log_weight(rule.weights)
    evidence = evidence.round(EVIDENCE_DECIMALS)
    evidence[np.arange(len(evidence)), predictions] = -np.inf
    thresholds = np.array(rule.thresholds) if rule.thresholds else np.array(0.0)
    log_uncertainty = (evidence - thresholds).max(axis=1)
    if rule.overrule:
        overrule_margins = evidence - np.array(rule.overrule)
        widest_margin = overrule_margins.max(axis=1)
        is_overruled = widest_margin > 0
        predictions = np.where(is_overruled, overrule_margins.argmax(axis=1), predictions)
        log_uncertainty = np.where(is_overruled, -widest_margin, log_uncertainty)
    return _WeighedRows(
        predictions=predictions,
        uncertainty=np.exp(log_uncertainty.clip(max=MAX_EXPONENT)),
        review_scores=evidence,
    )
