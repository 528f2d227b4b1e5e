"""This module debiases by learning the joint probability of the class and the demographic group.

A *cell* is the rows of one class in one group, and `Cells.sizes` counts them (classes × groups).
The model predicts cells, and a weighted sum of a class's cell probabilities is that class's score.
The *dial*, from 0 to 1, is how strongly the weights make up for unequal cell sizes.

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. "Standard" is the name of that default. A
`Batch` has one training step's tensors. Its `labels` and `groups` are the rows' class and group
codes, and its `outputs` are those of the last layer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairsure.debiasing.base import Batch, Method
from fairsure.metrics.cells import Cells, divide_or_nan

if TYPE_CHECKING:
    import torch

DIAL_VALUES = (0, 0.25, 0.5, 0.75, 1)  # the values of the dial that are tried by default
EMPTY_CELL_LOG_WEIGHT = -1e4  # it makes the weight of a cell with no training rows 0


class Joint(Method):
    """Learns p(class, group | x), and predicts the class with the highest score.

    A dial of 0 is no debiasing. By Bayes' rule, a dial of 1 corresponds to training on data whose
    groups are balanced within each class. So one trained model serves every value.
    """

    name = "joint"
    title = "Joint"
    description = "A head on the cells, with a dial from Standard to balanced"
    order = 10
    replayable = True  # a training step can be replayed as a CUDA graph

    dial: float | None = None  # None lets the validation rows choose among DIAL_VALUES

    def cell_weights(self, cells: Cells) -> dict[float, np.ndarray]:
        """Return the cells' log-weights (classes × groups) for each value of the dial to try.

        A cell's weight is (the mean size of its class's non-empty cells / its size) ** dial.
        """
        sizes = cells.sizes
        # `divide_or_nan` divides, and gives NaN where the denominator is 0.
        mean_size_by_class = divide_or_nan(sizes.sum(axis=1), np.count_nonzero(sizes, axis=1))
        balancing_log_weights = np.log(divide_or_nan(mean_size_by_class[:, None], sizes))
        dials = DIAL_VALUES if self.dial is None else (self.dial,)
        return {
            dial: np.where(sizes > 0, dial * balancing_log_weights, EMPTY_CELL_LOG_WEIGHT)
            for dial in dials
        }

    def loss(self, batch: Batch) -> torch.Tensor:
        """Return the mean cross-entropy of predicting each row's cell."""
        from torch.nn import functional as F

        cell_logits = batch.outputs  # rows × cells, which are numbered class by class
        return F.cross_entropy(cell_logits, batch.labels * batch.n_groups + batch.groups)
