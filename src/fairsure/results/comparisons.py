"""Verdicts that the tables, the figures and the page share."""

import math

import numpy as np
import pandas as pd

HIGHER_IS_BETTER = {"accuracy", "fairness"}
WIDER_BY = 1.0  # percentage points; less is not worth a flag
LEAST_COVERAGE = 50  # below this, groups have too few accepted rows to compare


def verdict(metric: str, low: float, high: float) -> str:
    """What an interval around "method minus Standard" shows."""
    if math.isnan(low):
        return "cannot tell"
    if low <= 0 <= high:
        return "tie"
    return "better" if (low > 0) == (metric in HIGHER_IS_BETTER) else "worse"


def widening(curve: pd.DataFrame) -> int | None:
    """The coverage at which abstention most widens the gap while it lowers the overall error."""
    full, part = curve.loc[100], curve.loc[LEAST_COVERAGE:]
    growth = (part["risk_gap"] - full["risk_gap"])[part["risk"] < full["risk"]]
    return int(growth.idxmax()) if (growth >= WIDER_BY).any() else None


def pareto(costs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Mark the points that no other beats on one axis without losing on the other."""
    no_worse = (costs[:, None] <= costs) & (gains[:, None] >= gains)
    better = (costs[:, None] < costs) | (gains[:, None] > gains)
    return (no_worse & better).sum(axis=0) == 0
