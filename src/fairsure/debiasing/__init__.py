"""Debiasing methods, which train or adjust a classifier so that it serves all groups more equally.

Start with `base.py`, which has the hooks that a method can override. Every other file is one
method, and `btj.py` is a short one to read next. Importing them does not import torch.
"""

from fairsure.debiasing.base import Batch, Epoch, Method, PostHoc, States
from fairsure.metrics.cells import Cells
from fairsure.models.layer import Layer

__all__ = ["Batch", "Cells", "Epoch", "Layer", "Method", "PostHoc", "States"]
