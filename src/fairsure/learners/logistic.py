import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.uncertainty.base import State

STRENGTHS = (1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 1.0, 10.0)  # scikit-learn's C


class LogisticRegression(FeatureLearner):
    """On standardised features. Its penalty is relaxed for as long as the validation loss falls."""

    name = "logistic"
    title = "Logistic"
    description = "Logistic regression"
    order = 2

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        from scipy.special import log_softmax

        from fairsure.models.logistic import Logistic

        values = train.features.dense()
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, dtype=float), 1)
        problem = Logistic(values / spread.astype(np.float32), train.targets, weights=train.weights)
        best: State = {}
        least, layer = np.inf, None
        for strength in STRENGTHS:
            layer = problem.fit(np.eye(len(spread)), strength, layer)
            state = {"weight": layer.weight / spread, "bias": layer.bias}
            chances = log_softmax(self.logits(state, validation.features), axis=1)
            loss = -validation.weights @ chances[np.arange(len(chances)), validation.targets]
            if best and loss >= least:
                break
            best, least = state, loss
        return best

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        return features.dense() @ state["weight"].T + state["bias"]
