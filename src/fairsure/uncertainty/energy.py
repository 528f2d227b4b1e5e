import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import log_sum_exp


class Energy(Score):
    name = "energy"
    title = "Energy"
    description = "Minus the log of the summed exponentials of the logits"
    unit = "logits"
    order = 9
    takes_probabilities = False

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        return -log_sum_exp(rows.logits)
