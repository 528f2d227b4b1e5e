from typing import Literal

import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State

Form = Literal["last_layer", "head"]


class DeepFool(Score):
    """Minus the length of the smallest change to the representation that flips the prediction."""

    name = "deepfool"
    title = "DeepFool"
    description = "Distance to the decision boundary"
    unit = "minus a distance"
    order = 6

    form: Form = "last_layer"

    def reads(self) -> set[str]:
        return {"head_distance"} if self.form == "head" else {"logits", "output_weights"}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        if self.form == "head":
            return -rows.head_distance.astype(np.float64)
        logits, weights = rows.logits.astype(np.float64), rows.output_weights.astype(np.float64)
        norms = np.array([np.linalg.norm(weights - row, axis=1) for row in weights])
        norms = norms[logits.argmax(axis=1)]
        gaps = logits.max(axis=1, keepdims=True) - logits
        distances = np.divide(gaps, norms, out=np.full_like(gaps, np.inf), where=norms > 0)
        # A layer that ignores its input has no boundary: every row is equally far from it.
        return -np.nan_to_num(distances.min(axis=1), posinf=0)
