"""The DeepFool score is minus a row's distance to the nearest decision boundary.

That distance is the length of the smallest change that flips the prediction. It has two forms:

- "last_layer" changes the hidden state that the last linear layer reads. The distance follows in
  closed form from the `logits` and that layer's `output_weights` (classes × hidden units).
- "head" changes the input of the network's whole classification head, and not only that of its last
  layer. The iterative DeepFool attack finds that distance when the model is run, and stores it as
  `head_distance`.

`Outputs` is a record of a classifier's arrays on some rows, such as their `logits`. A `State`
holds, by name, the arrays that a `Score` learned in fitting. Nothing is fitted here, so `state` is
empty and unused.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables.
"""

from typing import Literal

import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State

Form = Literal["last_layer", "head"]


class DeepFool(Score):
    """An uncertainty score that is higher for rows nearer to a decision boundary."""

    name = "deepfool"
    title = "DeepFool"
    description = "Distance to the decision boundary"
    unit = "minus a distance"
    order = 6

    form: Form = "last_layer"

    def reads(self) -> set[str]:
        """Return the names of the model outputs that the chosen form needs."""
        return {"head_distance"} if self.form == "head" else {"logits", "output_weights"}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return minus each row's distance to the nearest decision boundary.

        In a linear layer, the distance to the boundary with another class is the gap between the
        two logits divided by the distance between the two classes' weight vectors.
        """
        if self.form == "head":
            return -rows.head_distance.astype(np.float64)
        logits = rows.logits.astype(np.float64)
        weights = rows.output_weights.astype(np.float64)
        between_classes = np.array([np.linalg.norm(weights - vector, axis=1) for vector in weights])
        weight_gaps = between_classes[logits.argmax(axis=1)]  # rows × classes
        logit_gaps = logits.max(axis=1, keepdims=True) - logits
        distances = np.divide(
            logit_gaps, weight_gaps, out=np.full_like(logit_gaps, np.inf), where=weight_gaps > 0
        )
        # If all classes have the same weights there is no boundary, and every row scores 0.
        return -np.nan_to_num(distances.min(axis=1), posinf=0)
