"""This module debiases by group distributionally robust optimisation (group DRO).

It minimises the loss of the worst *cell*, which is the rows of one class in one demographic group.
`Cells` holds each training row's class (`labels`) and group (`groups`), and the number of rows in
each cell (`sizes`, classes × groups). `len(cells)` is the number of rows.

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. `grid` lists the hyperparameters that a grid
search tries. An `Epoch` gives the `batches` hook the training rows' `cells`, the `batch_size` and a
random generator `rng`. A `Batch` has one training step's tensors. `batch.losses` has each row's
cross-entropy. `batch.cell_totals` sums such values within each cell, and `batch.cell_sizes` counts
the rows, both as classes × groups.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairsure.debiasing.base import Batch, Epoch, Method
from fairsure.metrics.cells import Cells

if TYPE_CHECKING:
    import torch


class GroupDro(Method):
    """Samples the cells equally, and moves weight toward those with the highest loss."""

    name = "group_dro"
    title = "Group DRO"
    description = "Group distributionally robust optimisation"
    order = 9
    grid = tuple({"step": step} for step in (1e-3, 1e-2, 0.1))
    replayable = True  # a training step can be replayed as a CUDA graph

    step: float = 0.01  # the learning rate of the cells' weights

    def start(self, cells: Cells, device: torch.device) -> None:
        """Begin with equal weights for the cells that have rows, and none for the empty ones.

        This hook is called once, before training. `log_weights` is classes × groups, on the
        network's `device`, and `loss` scales the weights to sum to 1.
        """
        import torch

        self.log_weights = torch.tensor(np.where(cells.sizes, 0, -np.inf), device=device).float()

    def batches(self, epoch: Epoch) -> list[np.ndarray]:
        """Draw an epoch's batches of row positions, with replacement and equally from all cells."""
        cells = epoch.cells
        n_rows = len(cells)
        sampling_weights = 1 / cells.sizes[cells.labels, cells.groups]
        drawn_rows = epoch.rng.choice(n_rows, n_rows, p=sampling_weights / sampling_weights.sum())
        return np.split(drawn_rows, range(epoch.batch_size, n_rows, epoch.batch_size))

    def loss(self, batch: Batch) -> torch.Tensor:
        """Update the cells' weights, and return the weighted sum of their mean losses in the batch.

        The update is exponentiated gradient ascent: each weight is multiplied by exp(`step` × its
        cell's loss), and the weights are then scaled to sum to 1.
        """
        cell_loss = batch.cell_totals(batch.losses) / batch.cell_sizes().clamp(min=1)
        self.log_weights += self.step * cell_loss.detach()
        self.log_weights -= self.log_weights.logsumexp((0, 1))
        return (self.log_weights.exp() * cell_loss).sum()
