"""Fairness, selective classification and out-of-distribution metrics on plain arrays."""

from fairsure.metrics.ood import roc_auc
from fairsure.metrics.parity import dto, fairness
from fairsure.metrics.selective import aurc, rc_auc

__all__ = ["aurc", "dto", "fairness", "rc_auc", "roc_auc"]
