import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import entropy, softmax


class Entropy(Score):
    name = "entropy"
    title = "Entropy"
    description = "Entropy of the predicted probabilities"
    unit = "nats"
    order = 8

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        return entropy(softmax(rows.logits))
