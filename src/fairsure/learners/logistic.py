"""This module fits an L2 logistic regression as an alternative to the neural network.

A *target* is the code that the model predicts for a row, usually its class. A `State` is a dict of
the named arrays that are saved for a fitted model. A `FeatureMatrix` holds some rows' features. Its
`dense()` is a matrix with categories one-hot. `Examples` are the rows to fit or validate on: their
`features`, `targets` and loss `weights`. `FeatureLearner` is the interface of a classifier with
`fit` and `logits`.
"""

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.uncertainty.base import State

# The inverse strengths of the penalty, as in scikit-learn, from the strongest penalty on.
C_GRID = (1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 1.0, 10.0)


class LogisticRegression(FeatureLearner):
    """A logistic regression on standardised features."""

    name = "logistic"  # what users choose it by
    title = "Logistic"  # what tables and figures call it
    description = "Logistic regression"  # how the report explains it
    order = 2  # its position in tables

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        """Relax the penalty for as long as the validation loss falls, and return the best fit.

        The result has the coefficients ("weight", as targets × features) and the intercepts
        ("bias"), which apply to the unscaled features. `rng` is not used.
        """
        from scipy.special import log_softmax

        from fairsure.models.logistic import Logistic

        values = train.features.dense()
        scale = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, dtype=float), 1)
        solver = Logistic(values / scale.astype(np.float32), train.targets, weights=train.weights)
        # `Logistic` is our solver of scikit-learn's objective. Its `fit(basis, c, start)` continues
        # from the fit `start`, and returns a `weight` and a `bias`. It keeps the coefficients
        # within the span of the columns of `basis`, so the identity matrix leaves them free.
        full_basis = np.eye(len(scale))
        best_state: State = {}
        best_loss = np.inf
        latest_fit = None
        for c in C_GRID:
            latest_fit = solver.fit(full_basis, c, latest_fit)
            state = {"weight": latest_fit.weight / scale, "bias": latest_fit.bias}
            log_probabilities = log_softmax(self.logits(state, validation.features), axis=1)
            all_rows = np.arange(len(log_probabilities))
            loss = -validation.weights @ log_probabilities[all_rows, validation.targets]
            if best_state and loss >= best_loss:
                break
            best_state, best_loss = state, loss
        return best_state

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        """Return the fitted regression's logits, as rows × targets."""
        return features.dense() @ state["weight"].T + state["bias"]
