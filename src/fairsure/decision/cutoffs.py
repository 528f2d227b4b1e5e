"""Restate a two-class policy as two cut-offs on the model's own score, where that is possible.

A *policy* decides each row's class, and sends uncertain rows to a person for *review*. Rows between
the two cut-offs go to review, so users can apply the policy without this library. Two kinds of
policy can be restated:

- One with `evidence` reviews a row if the log-probability of the class that was not predicted is
  above that class's entry in `thresholds`. Above its entry in `overrule`, if there is one, the row
  is given that class instead, with no review.
- One with the score "sr" (softmax response) reviews a row if 1 − the top probability is above its
  `threshold`. It may first add `offsets` to the two logits.

A policy whose `threshold` is None has no thresholds of either kind to restate. One that
`infers_groups` also depends on each row's likely demographic group, and cannot be restated. In this
file, *log-odds* are always those of the second class against the first.

A `CandidateModel` is a trained classifier. For each split it gives its `outputs`, which have the
logits and predictions, and its `rows`, which have the true class in "label" and each uncertainty
score under `SCORE_COLUMN_PREFIX` plus its name. A `Scale` describes the one number that such a
model gives for a row. That rises with the class at the position `positive`. It is a probability or,
if `is_logit`, it is `origin` + `unit` × log-odds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fairsure.decision.candidates import CandidateModel
from fairsure.decision.policy import Policy
from fairsure.results.scored import PREFIX as SCORE_COLUMN_PREFIX
from fairsure.sources.base import Scale, Signals
from fairsure.uncertainty.probabilities import chance_of_error, log_softmax

CUTOFF_DECIMALS = 9
TIE_LOG_ODDS = (
    1e-11  # A cut-off moves this far off a tie between the classes, before it is rounded.
)
SATURATED_LOG_ODDS = 690  # log-odds further from 0 stand for a probability of exactly 0 or 1
MAX_LOG_ODDS_BELOW_ONE = 35  # their probability is still below 1 in float64


@dataclass(frozen=True)
class Cutoffs:
    """A two-class policy on the scale of the model's own score. None stands for no cut-off."""

    score: str  # the name of that score, such as a column of probabilities
    low_class: str  # the class that low scores point to
    high_class: str
    low: float | None  # the low class is decided automatically only below this score
    high: float | None  # the high class is decided automatically only above this score
    # Whether the score also determines the class. If not, the model's own decision stands, and the
    # cut-offs only say whether it is reviewed.
    decides: bool


class _LogOddsCutoffs(NamedTuple):
    """The fields of `Cutoffs` as log-odds, with the first class low. Infinity is no cut-off."""

    low: float
    high: float
    decides: bool
    boundary: float  # where the two classes tie


def find_cutoffs(policy: Policy, model: CandidateModel) -> Cutoffs | None:
    """Restate the policy as cut-offs on the model's score, or return None if it cannot be done.

    `model.scale` describes that score. By default it is the probability of the second class.
    """
    classes = list(model.rows("validation")["label"].cat.categories)
    if len(classes) != 2 or not model.has_probabilities:
        return None
    log_odds = _find_log_odds_cutoffs(policy, model)
    if log_odds is None:
        return None
    scale = Scale.for_logits(model.scale, classes, model.outputs("validation").logits)
    low, high = log_odds.low, log_odds.high
    if log_odds.decides:
        # A row at a cut-off goes to review. So a cut-off that lies on the tie between the classes,
        # only because its class ends there, must move past the tie if that class wins it.
        second_class_wins = bool(model.precedence) and model.precedence[0] == 1
        if second_class_wins and high == log_odds.boundary:
            high -= TIE_LOG_ODDS
        elif not second_class_wins and low == log_odds.boundary:
            low += TIE_LOG_ODDS
    if scale.positive == 0:  # the score rises with the first class, so everything is mirrored
        low, high = -high, -low
        classes.reverse()
    return Cutoffs(
        score=scale.name,
        low_class=classes[0],
        high_class=classes[1],
        low=_convert_to_scale(low, scale, math.ceil),
        high=_convert_to_scale(high, scale, math.floor),
        decides=log_odds.decides,
    )


def _find_log_odds_cutoffs(policy: Policy, model: CandidateModel) -> _LogOddsCutoffs | None:
    """Express the policy's thresholds as log-odds, or return None if those do not suffice."""
    outputs, evidence = model.outputs("validation"), policy.evidence
    if policy.threshold is None or policy.infers_groups:
        return None
    # A model may shift its logits to treat demographic groups more equally. It then decides by
    # `outputs.logits`, while `Signals` gives the log-probabilities from before that shift.
    # `outputs.decisions` is empty unless a user's file states each row's predicted class. A policy
    # with offsets ignores those classes, and takes the largest logit after adding the offsets.
    log_probabilities = Signals(outputs).log_probabilities
    logits_match = np.allclose(log_probabilities, log_softmax(outputs.logits), atol=1e-4)
    decides = logits_match and (bool(policy.offsets) or outputs.decisions.size == 0)
    # The predicted class changes at these log-odds.
    boundary = policy.offsets[0] - policy.offsets[1] if policy.offsets else 0.0

    if evidence:
        low = _logit_of_log_probability(evidence.thresholds[1])
        high = -_logit_of_log_probability(evidence.thresholds[0])
    elif policy.score == "sr" and logits_match and _sr_is_softmax_response(model):
        half_width = -logit(np.clip(policy.threshold, 0, 1))
        low, high = boundary - half_width, boundary + half_width
    else:
        return None
    if decides:  # a class is never predicted on the far side of the boundary
        low, high = min(low, boundary), max(high, boundary)

    if evidence and evidence.overrule:
        if not decides:
            return None
        to_first_class_below = -_logit_of_log_probability(evidence.overrule[0])
        to_second_class_above = _logit_of_log_probability(evidence.overrule[1])
        # A two-class policy overrules in one direction only.
        if to_second_class_above < boundary:
            high = to_second_class_above
        else:
            low = max(low, to_first_class_below)
    return _LogOddsCutoffs(low=float(low), high=float(high), decides=decides, boundary=boundary)


def _logit_of_log_probability(log_probability: float) -> float:
    """Compute log(p / (1 − p)) from log p, accurately even near 1. It is infinite for p ≥ 1."""
    if log_probability < 0:
        return log_probability - math.log(-math.expm1(log_probability))
    return math.inf


def _sr_is_softmax_response(model: CandidateModel) -> bool:
    """Check that the model's score "sr" is 1 − the predicted class's probability.

    A user's file of predictions may have a score of its own by that name. `chance_of_error`
    computes the real one from the logits.
    """
    outputs = model.outputs("validation")
    stored_scores = model.rows("validation")[SCORE_COLUMN_PREFIX + "sr"]
    softmax_response = chance_of_error(outputs.logits, outputs.predictions)
    return np.allclose(softmax_response, stored_scores, atol=1e-5)


def _convert_to_scale(
    log_odds: float, scale: Scale, round_whole: Callable[[Decimal], int]
) -> float | None:
    """Convert a cut-off from log-odds to the model's score, and round it. Infinity becomes None.

    The low cut-off is to be rounded up, and the high one down. A score with no more decimals than
    they have then falls on the same side of each as before the rounding.
    """
    if not math.isfinite(log_odds):
        return None
    if scale.is_logit:
        # This keeps about `CUTOFF_DECIMALS` decimals of the log-odds, whatever the score's unit.
        decimals = CUTOFF_DECIMALS - math.floor(math.log10(scale.unit))
        score = Decimal(str(scale.origin)) + Decimal(scale.unit * log_odds)
    elif abs(log_odds) > SATURATED_LOG_ODDS:
        return 1.0 if log_odds > 0 else 0.0
    else:
        log_odds = min(log_odds, MAX_LOG_ODDS_BELOW_ONE)
        # Near 0 or 1, the digits that matter come after a run of zeros or nines.
        decimals = CUTOFF_DECIMALS + int(abs(log_odds) / math.log(10))
        score = Decimal(float(expit(log_odds)))
    return float(Decimal(round_whole(score.scaleb(decimals))).scaleb(-decimals))
