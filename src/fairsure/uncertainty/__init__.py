"""Uncertainty scores, which give each row a number that is higher when a model is less certain.

Start with `base.py`, which defines a `Score` and the model `Outputs` that it reads, and then
`sr.py` for the simplest score. Most other files define one score each. The scores share the softmax
arithmetic in `probabilities.py`, and the Gaussian fits to hidden states in `gaussians.py`.
"""

from fairsure.uncertainty.base import Outputs, Score
from fairsure.uncertainty.ddu import DDU
from fairsure.uncertainty.md import Mahalanobis
from fairsure.uncertainty.sr import softmax_response

__all__ = ["DDU", "Mahalanobis", "Outputs", "Score", "softmax_response"]
