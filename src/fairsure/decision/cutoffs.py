"""A two-class policy as two cut-offs on the model's own score, where that is all it is."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from fairsure.decision.candidates import CandidateModel
from fairsure.decision.policy import Policy
from fairsure.results.scored import PREFIX
from fairsure.sources.base import Scale, Signals
from fairsure.uncertainty.probabilities import chance_of_error, log_softmax

DIGITS = 6
SATURATED = 690  # log-odds beyond those that stand for a probability of exactly 0 or 1
NEARLY_ONE = 35  # the highest whose probability is still below 1


@dataclass(frozen=True)
class Cutoffs:
    """A two-class policy on the scale of the model's own score. None is no cut-off."""

    score: str
    low_class: str
    high_class: str
    low: float | None  # from it up, no row is left to the low class
    high: float | None  # from it down, no row is left to the high class
    decides: bool  # False where the decisions do not follow from that score


def cutoffs_of(policy: Policy, model: CandidateModel) -> Cutoffs | None:
    classes = list(model.rows("validation")["label"].cat.categories)
    if len(classes) != 2 or not model.has_probabilities or not (found := _log_odds(policy, model)):
        return None
    low, high, decides = found
    scale = model.scale or Scale(f"prob_{classes[1]}")
    if not scale.positive:
        low, high, classes = -high, -low, classes[::-1]
    return Cutoffs(scale.name, classes[0], classes[1], _on(scale, low), _on(scale, high), decides)


def _log_odds(policy: Policy, model: CandidateModel) -> tuple[float, float, bool] | None:
    """The cut-offs as log-odds of the second class, and whether the decisions follow from those."""
    outputs, evidence = model.outputs("validation"), policy.evidence
    if policy.threshold is None or policy.infers_groups:
        return None
    own = Signals(outputs).log_probabilities
    is_plain = np.allclose(own, log_softmax(outputs.logits), atol=1e-4)
    decides = is_plain and bool(policy.offsets or not outputs.decisions.size)
    boundary = policy.offsets[0] - policy.offsets[1] if policy.offsets else 0.0
    if evidence:
        first, second = _logit_of_logs(evidence.thresholds)
        low, high = second, -first
    elif policy.score == "sr" and is_plain and _has_our_sr(model):
        margin = logit(np.clip(policy.threshold, 0, 1))
        low, high = boundary + margin, boundary - margin
    else:
        return None
    if decides:
        low, high = min(low, boundary), max(high, boundary)
    if evidence and evidence.overrule:
        if not decides:
            return None
        first, second = _logit_of_logs(evidence.overrule)
        low, high = (low, second) if second < boundary else (max(low, -first), high)
    return float(low), float(high), decides


def _logit_of_logs(logs: tuple[float, ...]) -> list[float]:
    return [value - math.log(-math.expm1(value)) if value < 0 else math.inf for value in logs]


def _has_our_sr(model: CandidateModel) -> bool:
    """An audited file may have a score of its own by that name."""
    outputs, given = model.outputs("validation"), model.rows("validation")[PREFIX + "sr"]
    return np.allclose(chance_of_error(outputs.logits, outputs.predictions), given, atol=1e-5)


def _on(scale: Scale, log_odds: float) -> float | None:
    if not math.isfinite(log_odds):
        return None
    if scale.is_logit:
        digits = DIGITS - math.floor(math.log10(scale.unit))
        return round(scale.origin + scale.unit * log_odds, digits) + 0.0
    if abs(log_odds) > SATURATED:
        return float(log_odds > 0)
    log_odds = min(log_odds, NEARLY_ONE)
    # Near 0 or 1 the digits that matter come later.
    return round(float(expit(log_odds)), DIGITS + int(abs(log_odds) / math.log(10)))
