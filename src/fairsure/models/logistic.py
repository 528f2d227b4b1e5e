"""This module fits multinomial logistic regression with an L2 penalty, within a given subspace.

It minimises scikit-learn's objective, and is made to be refitted cheaply in ever smaller subspaces
of the same features. The features are never projected, only the weights. L-BFGS works in whitened
coordinates, in which the objective's curvature is about 1 in every direction, and there it needs a
tenth of the steps. The result is a `Layer`, with a `weight` (classes × features) and a `bias`.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from fairsure.models.layer import Layer

# This many rows stay in the processor's cache between the products for the logits and the gradient.
ROWS_PER_BLOCK = 512
LBFGS_OPTIONS = {"maxiter": 200, "gtol": 1e-5, "ftol": 1e-7, "maxcor": 20, "maxls": 10}


class _CrossEntropy(NamedTuple):
    """The mean weighted cross-entropy, with its gradients."""

    value: float
    weight_gradient: np.ndarray  # classes × features
    bias_gradient: np.ndarray  # one for each class


class Logistic:
    """A logistic regression problem on one data set, prepared once to be fitted often."""

    def __init__(
        self,
        features: np.ndarray,
        targets: np.ndarray,
        balanced: bool = False,
        weights: np.ndarray | None = None,
    ) -> None:
        """Centre the features (rows × features), and compute their covariance and row weights.

        `targets` has each row's class, and `weights` its weight in the loss. With `balanced`, a row
        is also weighted inversely to its class's number of rows, as scikit-learn does.
        """
        n_rows = len(features)
        # `self.targets` has the distinct classes, in the order of the fitted layer's outputs.
        self.targets, self.class_indices, counts = np.unique(
            targets, return_inverse=True, return_counts=True
        )
        class_weights = (n_rows / (len(counts) * counts)) if balanced else np.ones(len(counts))
        class_totals = np.bincount(self.class_indices, weights)
        # The log of each class's total weight, per row, is where a fit's bias starts.
        self.log_prior = np.log(class_weights * class_totals / n_rows)
        row_weights = class_weights[self.class_indices]
        if weights is not None:
            row_weights = row_weights * weights
        self.row_weights = row_weights.astype(np.float32)
        self.mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.centred = np.subtract(features, self.mean, dtype=np.float32)
        self.blocks = [
            slice(start, start + ROWS_PER_BLOCK) for start in range(0, n_rows, ROWS_PER_BLOCK)
        ]
        float64_blocks = (self.centred[block].astype(np.float64) for block in self.blocks)
        self.covariance = sum(block.T @ block for block in float64_blocks) / n_rows

    def fit(self, basis: np.ndarray, c: float = 1.0, start: Layer | None = None) -> Layer:
        """Fit the best layer whose weights lie in the span of the orthonormal columns of `basis`.

        `c` is scikit-learn's C, the inverse of the penalty's strength. `start` is an earlier fit to
        warm-start from. The layer that is returned applies to features that are not centred.
        """
        n_rows, n_classes = len(self.centred), len(self.targets)
        # scikit-learn gives two classes one vector, w = w₁ − w₀, whose penalty is twice ours.
        penalty = (2 if n_classes == 2 else 1) / (c * n_rows)
        # The Hessian is roughly curvature × covariance + penalty. Whitening uses its eigenvectors
        # within the subspace as directions, each scaled by its eigenvalue to the power −1/2.
        variances, eigenvectors = np.linalg.eigh(basis.T @ self.covariance @ basis)
        curvature = 0.25 / n_classes  # a typical p (1 − p), for a predicted probability p
        scales = (curvature * variances.clip(0) + penalty) ** -0.5
        directions = basis @ eigenvectors  # features × directions
        bias_scale = curvature**-0.5

        def unwhiten(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Convert L-BFGS's flat vector to the weight (classes × features) and the bias."""
            by_class = coordinates.reshape(n_classes, -1)  # The last column is for the bias.
            return (by_class[:, :-1] * scales) @ directions.T, by_class[:, -1] * bias_scale

        def objective(coordinates: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the penalised loss, and its gradient in the whitened coordinates."""
            weight, bias = unwhiten(coordinates)
            loss = self._cross_entropy(weight, bias)
            weight_gradient = (loss.weight_gradient + penalty * weight) @ directions * scales
            gradient = np.column_stack([weight_gradient, loss.bias_gradient * bias_scale])
            return loss.value + penalty * np.sum(weight**2) / 2, gradient.ravel()

        initial = np.zeros((n_classes, len(scales) + 1))
        initial[:, -1] = self.log_prior / bias_scale
        if start is not None:
            # Project the earlier weights on this subspace in the metric of that Hessian, which
            # gives the weights whose logits are closest to the earlier ones.
            hessian_times_directions = (
                curvature * self.covariance @ directions + penalty * directions
            )
            initial[:, :-1] = (start.weight @ hessian_times_directions) * scales
            initial[:, -1] = (start.bias + start.weight @ self.mean) / bias_scale
        solution = minimize(
            objective, initial.ravel(), jac=True, method="L-BFGS-B", options=dict(LBFGS_OPTIONS)
        )
        weight, bias = unwhiten(solution.x)
        return Layer(weight=weight, bias=bias - weight @ self.mean)

    def _cross_entropy(self, weight: np.ndarray, bias: np.ndarray) -> _CrossEntropy:
        """Compute the mean weighted cross-entropy on the centred features, with its gradients."""
        total_loss = 0.0
        weight_gradient, bias_gradient = np.zeros_like(weight), np.zeros_like(bias)
        float32_weight, float32_bias = weight.astype(np.float32), bias.astype(np.float32)[:, None]
        for block in self.blocks:
            features, row_weights = self.centred[block], self.row_weights[block]
            logits = float32_weight @ features.T + float32_bias  # classes × rows
            true_class_entries = self.class_indices[block], np.arange(len(features))
            logits -= logits.max(axis=0)
            exponentials = np.exp(logits.clip(-50))  # Below that, denormals slow everything down.
            normalisers = exponentials.sum(axis=0)
            row_losses = np.log(normalisers) - logits[true_class_entries]
            total_loss += float(np.sum(row_weights * row_losses, dtype=np.float64))
            # The gradient for the logits is each row's weight × (softmax − its one-hot class).
            residuals = np.multiply(exponentials, row_weights / normalisers, out=exponentials)
            residuals[true_class_entries] -= row_weights
            weight_gradient += residuals @ features
            bias_gradient += residuals.sum(axis=1)
        n_rows = len(self.centred)
        return _CrossEntropy(
            value=total_loss / n_rows,
            weight_gradient=weight_gradient / n_rows,
            bias_gradient=bias_gradient / n_rows,
        )
