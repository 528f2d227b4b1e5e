"""This module debiases with FairBatch, which adapts how often each demographic group is sampled.

A *cell* is the rows of one class in one group. `Cells` holds the training rows' classes and groups,
and the number of rows in each cell (`sizes`, classes × groups). `cells.members()` gives the row
positions of each cell that has rows, and `cells.totals` sums a value of each row within each cell.
`len(cells)` is the number of rows.

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. `grid` lists the hyperparameters that a grid
search tries. An `Epoch` gives the `batches` hook the training rows' `cells`, the `batch_size` and a
random generator `rng`. Its `losses()` computes every training row's current loss.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairsure.debiasing.base import Epoch, Method
from fairsure.metrics.cells import Cells, divide_or_nan

if TYPE_CHECKING:
    import torch


class FairBatch(Method):
    """Shifts each class's part of the batches toward the groups with the higher loss.

    Its state `shares` (classes × groups) is each group's share of the rows drawn from a class.
    """

    name = "fairbatch"
    title = "FairBatch"
    description = "Adaptive sampling of batches"
    order = 4
    grid = tuple({"step": step} for step in (1e-4, 1e-3, 1e-2, 0.05, 0.1, 0.5, 1.0))

    step: float = 0.1  # how far a share moves in an epoch

    def start(self, cells: Cells, device: torch.device) -> None:
        """Begin with each group's actual share of its class, or 0 in a class with no rows.

        This hook is called once, before training. The network's `device` is not needed here.
        """
        class_sizes = cells.sizes.sum(axis=1, keepdims=True)
        # `divide_or_nan` divides, and gives NaN where the denominator is 0.
        self.shares = np.nan_to_num(divide_or_nan(cells.sizes, class_sizes))

    def update_shares(self, cells: Cells, row_losses: np.ndarray) -> None:
        """In each class, move the share of the group whose mean loss is furthest from the class's.

        It gains `step` if its loss is higher, and loses `step` if it is lower. The other groups
        make up the difference equally.
        """
        for label, loss_sum_by_group in enumerate(cells.totals(row_losses)):
            groups = np.flatnonzero(cells.sizes[label])  # those that have rows of this class
            if len(groups) < 2:
                continue
            sizes = cells.sizes[label, groups]
            excess_loss = loss_sum_by_group[groups] / sizes - loss_sum_by_group.sum() / sizes.sum()
            furthest = abs(excess_loss).argmax()
            direction = np.full(len(groups), -1 / (len(groups) - 1))
            direction[furthest] = 1
            signed_step = self.step * np.sign(excess_loss[furthest])
            shares = self.shares[label, groups] + signed_step * direction
            shares -= min(shares.min(), 0)  # if one is negative, raise all until it is 0
            self.shares[label, groups] = shares / shares.sum()

    def batches(self, epoch: Epoch) -> list[np.ndarray]:
        """Update the shares from the rows' current losses, and draw full batches that follow them.

        This is systematic sampling: each cell's draws are spaced evenly over the epoch, from a
        random start. So a batch holds its share of each cell, and a fraction of a row carries over
        to the next batch. A batch is an array of row positions. The draws that are left over after
        the last full batch are dropped.
        """
        cells, rng = epoch.cells, epoch.rng
        self.update_shares(cells, epoch.losses())
        draws_per_cell = self.shares * cells.sizes.sum(axis=1, keepdims=True)
        drawn_rows = []
        draw_times = []  # the epoch runs from time 0 to time 1
        for cell, cell_rows in cells.members().items():  # a cell is a pair of a class and a group
            if draws_per_cell[cell] > 0:
                # Two spare draws make sure that each cell lasts beyond the end of the epoch.
                draw_numbers = np.arange(int(draws_per_cell[cell]) + 2)
                drawn_rows.append(np.resize(rng.permutation(cell_rows), len(draw_numbers)))
                draw_times.append((draw_numbers + rng.random()) / draws_per_cell[cell])
        time_order = np.argsort(np.concatenate(draw_times), kind="stable")
        queue = np.concatenate(drawn_rows)[time_order]
        n_rows = len(cells)
        batch_size = min(epoch.batch_size, n_rows)
        n_batches = n_rows // batch_size
        return list(queue[: n_batches * batch_size].reshape(-1, batch_size))
