"""This module debiases by penalising the differences between demographic groups' losses.

A *cell* is the rows of one class in one group.

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. `grid` lists the hyperparameters that a grid
search tries. A `Batch` has one training step's tensors. `batch.losses` has each row's
cross-entropy. `batch.cell_totals` sums such values within each cell, and `batch.cell_sizes` counts
the rows, both as classes × groups.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairsure.debiasing.base import Batch, Method

if TYPE_CHECKING:
    import torch


class GroupDifference(Method):
    """Pushes each cell's mean loss toward the mean loss of its class."""

    name = "gddiff"
    title = "GDdiff"
    description = "Minimising the difference between groups' losses"
    order = 5
    grid = tuple({"strength": strength} for strength in (1e-4, 1e-3, 1e-2, 0.05, 0.1, 0.5, 1.0))
    replayable = True  # a training step can be replayed as a CUDA graph

    strength: float = 0.5  # the weight of the penalty

    def loss(self, batch: Batch) -> torch.Tensor:
        """Return the batch's mean cross-entropy plus the penalty.

        The penalty adds the mean loss of each cell that does worse than its class, and subtracts
        that of each cell that does better. A cell with no rows in the batch adds 0.
        """
        loss_sums = batch.cell_totals(batch.losses)  # classes × groups
        sizes = batch.cell_sizes()
        cell_loss = loss_sums / sizes.clamp(min=1)
        class_loss = loss_sums.sum(1, keepdim=True) / sizes.sum(1, keepdim=True).clamp(min=1)
        sign = (cell_loss - class_loss).detach().sign()
        return super().loss(batch) + self.strength * (sign * cell_loss).sum()
