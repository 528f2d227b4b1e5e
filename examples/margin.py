"""This example plug-in adds an uncertainty score named "margin".

To compare it with the built-in softmax response ("sr"), use:

    fairsure run … --plugin margin.py --scores sr,margin
"""

import numpy as np

from fairsure.uncertainty import Outputs, Score


class Margin(Score):
    """An uncertainty score that is high when the two most likely classes are close."""

    name = "margin"
    title = "Margin"

    def score(self, rows: Outputs, state: dict[str, np.ndarray]) -> np.ndarray:
        """Return minus the gap between the two largest of each row's logits (rows × classes).

        `state` would hold the arrays that a `fit` method learned, but this score needs none.
        """
        ascending = np.sort(rows.logits.astype(np.float64), axis=1)
        return ascending[:, -2] - ascending[:, -1]
