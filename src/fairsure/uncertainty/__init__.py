"""Uncertainty scores. Higher always means less certain."""

from fairsure.uncertainty.base import Outputs, Score
from fairsure.uncertainty.ddu import DDU
from fairsure.uncertainty.md import Mahalanobis
from fairsure.uncertainty.sr import softmax_response

__all__ = ["DDU", "Mahalanobis", "Outputs", "Score", "softmax_response"]
