"""Thresholds that lie between two values, so that rounding cannot move a repeated row across."""

import math

import numpy as np

from fairsure.decision.candidates import PolicyResult
from fairsure.decision.policy import Policy


def thresholds_at(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Those that leave at least these shares of the values below them."""
    ordered = np.sort(values)
    lows = ordered[(np.ceil(shares * len(ordered) - 1e-9).astype(int) - 1).clip(0)]
    beyond = ordered[-1] + 1e-3 * (ordered[-1] - ordered[0] or 1)
    highs = np.append(ordered, beyond)[np.searchsorted(ordered, lows, "right")]
    return np.array([_between(*pair) for pair in zip(lows.tolist(), highs.tolist(), strict=True)])


def just_below(value: float, others: np.ndarray) -> float:
    lower = others[np.isfinite(others) & (others < value)]
    return _between(float(lower.max()) if len(lower) else value - 1e-3 * (abs(value) or 1), value)


def ceilings(policy: Policy, rows: PolicyResult) -> np.ndarray:
    """Thresholds that review nothing: for a score, none of these rows."""
    if policy.evidence:
        return np.ceil(100 * np.log(np.sum(policy.evidence.weights, axis=1))) / 100
    return thresholds_at(rows.decisions.uncertainty, np.ones(1))


def _between(low: float, high: float) -> float:
    """A short decimal in the middle half of the gap, so that what is printed is what is tested."""
    if high <= low:
        return low
    return round(float(low + high) / 2, math.ceil(-math.log10((high - low) / 2)))
