"""Variants of AURC. Each takes the error rates that `selective.risks` returns."""

import numpy as np

from fairsure.metrics.selective import aurc


def augrc(risks: np.ndarray) -> float:
    """The area under (accepted errors / all rows) against coverage, by the trapezoid rule."""
    n = len(risks)
    undetected = risks * np.arange(1, n + 1) / n
    return float((undetected.sum() - undetected[-1] / 2) / n)


def excess_aurc(risks: np.ndarray) -> float:
    """AURC less that of a score that puts every error last."""
    places = np.arange(len(risks))
    return float(risks.mean() - aurc(places >= len(risks) - round(risks[-1] * len(risks)), places))
