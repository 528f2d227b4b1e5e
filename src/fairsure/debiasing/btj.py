"""This module debiases by weighting the training rows so that classes and groups are balanced.

A *cell* is the rows of one class in one demographic group. `Cells` holds each row's class
(`labels`) and group (`groups`), and the number of rows in each cell (`sizes`, classes × groups).

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. BTJ stands for balanced training with joint
balance, which balances classes and groups together. `len(cells)` is the number of rows.
"""

import numpy as np

from fairsure.debiasing.base import Method
from fairsure.metrics.cells import Cells


class Btj(Method):
    """Gives every cell that has rows the same total weight."""

    name = "btj"
    title = "BTJ"
    description = "Balanced training with joint balance"
    order = 6

    def weights(self, cells: Cells) -> np.ndarray:
        """Weight each row's loss in inverse proportion to its cell's size, with a mean of 1."""
        cell_size_by_row = cells.sizes[cells.labels, cells.groups]
        return len(cells) / (np.count_nonzero(cells.sizes) * cell_size_by_row)
