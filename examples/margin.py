"""An example of a score plug-in: fairsure run … --plugin margin.py --scores sr,margin"""

import numpy as np

from fairsure.uncertainty import Outputs, Score


class Margin(Score):
    """Minus the gap between the two largest logits."""

    name = "margin"
    title = "Margin"

    def score(self, rows: Outputs, state: dict[str, np.ndarray]) -> np.ndarray:
        ascending = np.sort(rows.logits.astype(np.float64), axis=1)
        return ascending[:, -2] - ascending[:, -1]
