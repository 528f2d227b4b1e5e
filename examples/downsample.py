"""An example plug-in: a debiasing method that trains on a more balanced subset of the rows.

Use it with `fairsure run … --plugin downsample.py --methods standard,downsample`.

A *cell* is the rows of one class in one demographic group. `cells.sizes` counts the training rows
in each (classes × groups), and `cells.members()` gives their positions, by (class, group).
"""

import numpy as np

from fairsure.debiasing import Cells, Method


class Downsample(Method):
    """Cuts each class's cells down to the size of its smallest, or to a multiple of that."""

    name = "downsample"
    title = "Downsampling"
    grid = ({"ratio": 1.0}, {"ratio": 2.0})  # the options that a grid search tries

    # This is the multiple. A config sets it with `method_options: {downsample: {ratio: 2}}`.
    ratio: float = 1.0

    def rows(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of the rows to train on, drawn without replacement."""
        kept_rows = []
        for (label, _group), cell_rows in cells.members().items():
            sizes_in_class = cells.sizes[label]
            smallest_size = sizes_in_class[sizes_in_class > 0].min()
            kept_rows.append(rng.permutation(cell_rows)[: round(self.ratio * smallest_size)])
        return np.concatenate(kept_rows)
