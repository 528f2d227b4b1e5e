"""Metrics of fairness, abstention and out-of-distribution detection, on plain NumPy arrays.

Start with `cells.py`, which arranges rows by class and group, and `counts.py`, which counts them.

- Fairness: `parity.py` has the metrics, and `selection.py` uses them to choose among models.
- Uncertainty: `selective.py` measures how well a score ranks errors, and `abstention.py` what
  abstaining does to each group. `ood.py` is for out-of-distribution rows, and `calibration.py`
  for predicted probabilities.
- Confidence intervals: `shares.py` has exact ones for proportions, `units.py` widens those where
  rows are not independent, and `bootstrap.py` has the ones for other metrics.
"""

from fairsure.metrics.ood import roc_auc
from fairsure.metrics.parity import dto, fairness
from fairsure.metrics.selective import aurc, rc_auc

__all__ = ["aurc", "dto", "fairness", "rc_auc", "roc_auc"]
