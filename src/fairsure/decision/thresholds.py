"""Place thresholds on a score so that they lie between two of its observed values.

A policy sends a row to a person for review if its score is above a threshold. A threshold that
equalled an observed value would let a rounding error move every repeat of that row across it.
"""

import math

import numpy as np

from fairsure.decision.candidates import PolicyResult
from fairsure.decision.policy import Policy

# Past the highest or lowest value, a neighbour is imagined at this share of the values' scale.
RELATIVE_END_MARGIN = 1e-3


def quantile_thresholds(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return, for each share from 0 to 1, a threshold with at least that share of values below it.

    It lies between that quantile of the values and the next higher value.
    """
    ordered = np.sort(values)
    # The 1e-9 keeps floating-point error from rounding a whole count up.
    counts_below = np.ceil(shares * len(ordered) - 1e-9).astype(int)
    quantiles = ordered[(counts_below - 1).clip(0)]
    value_range = ordered[-1] - ordered[0]
    above_all = ordered[-1] + RELATIVE_END_MARGIN * (value_range if value_range != 0 else 1)
    next_higher = np.append(ordered, above_all)[np.searchsorted(ordered, quantiles, "right")]
    gaps = zip(quantiles.tolist(), next_higher.tolist(), strict=True)
    return np.array([_short_decimal_between(low, high) for low, high in gaps])


def just_below(value: float, all_values: np.ndarray) -> float:
    """Return a threshold between `value` and the next lower finite one among `all_values`."""
    lower_values = all_values[np.isfinite(all_values) & (all_values < value)]
    if len(lower_values):
        next_lower = float(lower_values.max())
    else:
        next_lower = value - RELATIVE_END_MARGIN * (abs(value) if value != 0 else 1)
    return _short_decimal_between(next_lower, value)


def no_review_thresholds(policy: Policy, result: PolicyResult) -> np.ndarray:
    """Return thresholds so high that they send no row to review.

    A policy with `evidence` has a threshold for each class, on the log of a weighted sum of
    probabilities. No row can exceed the log of the sum of that class's weights, which is rounded up
    to two decimals here. Any other policy has one threshold, on an uncertainty score with no known
    maximum. That is set above the score (`decisions.uncertainty`) of every row in `result`, the
    policy's output on some rows. The evidence's `weights` are classes × demographic groups, or
    classes × 1.
    """
    if policy.evidence:
        return np.ceil(100 * np.log(np.sum(policy.evidence.weights, axis=1))) / 100
    return quantile_thresholds(result.decisions.uncertainty, np.ones(1))


def _short_decimal_between(low: float, high: float) -> float:
    """Return a number with few decimals in the middle half of an interval, or `low` if it is empty.

    A short number can be printed in full, so the threshold that users see is the one tested.
    """
    if high <= low:
        return low
    decimals = math.ceil(-math.log10((high - low) / 2))
    return round(float(low + high) / 2, decimals)
