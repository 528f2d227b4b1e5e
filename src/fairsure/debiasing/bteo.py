"""This module debiases by balancing the demographic groups within each class of the training set.

A *cell* is the rows of one class in one group. `Cells` holds each row's class (`labels`) and group
(`groups`), and the number of rows in each cell (`sizes`, classes × groups).

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. BTEO stands for balanced training for equal
opportunity.
"""

import numpy as np

from fairsure.debiasing.base import Method
from fairsure.metrics.cells import Cells, divide_or_nan


class Bteo(Method):
    """Brings each class's cells to their mean size, by resampling or by weights."""

    name = "bteo"
    title = "BTEO"
    description = "Balanced training for equal opportunity"
    order = 1

    reweight: bool = False  # whether to weight the rows instead of resampling them

    def rows(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        """Resample each cell with replacement, and return the positions of the rows to train on.

        Each cell is drawn to the mean size of its class's non-empty cells. `cells.members()` gives
        the row positions by class and group. With `reweight`, every row is used once.
        """
        if self.reweight:
            return super().rows(cells, rng)
        target_size_by_class = _mean_cell_size_by_class(cells)
        drawn_rows = [
            rng.choice(cell_rows, round(target_size_by_class[label]))
            for (label, _group), cell_rows in cells.members().items()  # the cells that have rows
        ]
        return np.concatenate(drawn_rows)

    def weights(self, cells: Cells) -> np.ndarray:
        """Return each row's loss weight: its class's mean cell size over the size of its cell.

        Without `reweight`, every weight is 1.
        """
        if not self.reweight:
            return super().weights(cells)
        cell_size_by_row = cells.sizes[cells.labels, cells.groups]
        return _mean_cell_size_by_class(cells)[cells.labels] / cell_size_by_row


def _mean_cell_size_by_class(cells: Cells) -> np.ndarray:
    """Return the mean size of each class's non-empty cells, or NaN for a class with no rows."""
    # `divide_or_nan` divides, and gives NaN where the denominator is 0.
    return divide_or_nan(cells.sizes.sum(axis=1), (cells.sizes > 0).sum(axis=1))
