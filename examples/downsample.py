"""A debiasing plug-in: fairsure run … --plugin downsample.py --methods standard,downsample"""

import numpy as np

from fairsure.debiasing import Cells, Method


class Downsample(Method):
    """Cuts each class's groups down to its smallest, or to a multiple of that."""

    name = "downsample"
    title = "Downsampling"
    grid = ({"ratio": 1.0}, {"ratio": 2.0})  # what a search tries

    ratio: float = 1.0  # an option: method_options: {downsample: {ratio: 2}}

    def rows(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        kept = []
        for (label, _), members in cells.members().items():
            sizes = cells.sizes[label]
            kept.append(rng.permutation(members)[: round(self.ratio * sizes[sizes > 0].min())])
        return np.concatenate(kept)
