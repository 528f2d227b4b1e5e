"""A two-class policy as two cut-offs on the model's own score, where that is all it is."""

import math

import numpy as np
from scipy.special import expit, logit

from fairsure.decision.candidates import CandidateModel, Scale
from fairsure.decision.policy import Signals
from fairsure.decision.record import Cutoffs, Decision
from fairsure.uncertainty.probabilities import log_softmax

DIGITS = 6


def cutoffs_of(decision: Decision, model: CandidateModel) -> Cutoffs | None:
    classes = list(model.rows("validation")["label"].cat.categories)
    if (
        len(classes) != 2
        or not model.has_probabilities
        or not (found := _log_odds(decision, model))
    ):
        return None
    low, high, decides = found
    scale = model.scale or Scale(f"prob_{classes[1]}")
    if not scale.positive:
        low, high, classes = -high, -low, classes[::-1]
    return Cutoffs(scale.name, classes[0], classes[1], _on(scale, low), _on(scale, high), decides)


def _log_odds(decision: Decision, model: CandidateModel) -> tuple[float, float, bool] | None:
    """The cut-offs as log-odds of the second class, and whether the decisions follow from those."""
    outputs, evidence = model.outputs("validation"), decision.evidence
    if decision.threshold is None or decision.dial or (evidence and evidence.infers_groups):
        return None
    is_plain = np.allclose(
        Signals(outputs).log_probabilities, log_softmax(outputs.logits), atol=1e-4
    )
    decides = is_plain and bool(decision.offsets or not outputs.decisions.size)
    boundary = decision.offsets[0] - decision.offsets[1] if decision.offsets else 0.0
    if evidence:
        first, second = logit(np.exp(evidence.thresholds).clip(max=1))
        low, high = second, -first
    elif decision.score == "sr" and is_plain:
        margin = logit(np.clip(decision.threshold, 0, 1))
        low, high = boundary + margin, boundary - margin
    else:
        return None
    if decides:
        low, high = min(low, boundary), max(high, boundary)
    if evidence and evidence.overrule:
        if not decides:
            return None
        first, second = logit(np.exp(evidence.overrule).clip(max=1))
        low, high = (low, second) if second < boundary else (max(low, -first), high)
    return float(low), float(high), decides


def _on(scale: Scale, log_odds: float) -> float | None:
    if not math.isfinite(log_odds):
        return None
    if scale.is_logit:
        return round(log_odds, DIGITS) + 0.0
    # Near 0 or 1 the digits that matter come later.
    return round(float(expit(log_odds)), DIGITS + int(abs(log_odds) / math.log(10)))
