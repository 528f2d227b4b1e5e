"""This module debiases by automatic feature reweighting (Qiu et al. 2023), which needs no groups.

It tunes the last `Layer` of a trained network, which maps *hidden states* (rows × hidden units) to
logits. The rows that the network finds hard get most weight, since they tend to be of minority
demographic groups.

A `PostHoc` method starts from a network that was trained with no debiasing. Its hook `layers`
returns candidates for a new last layer, of which the caller keeps the best on the validation rows.
A `Layer` has a `weight` (classes × hidden units) and a `bias`, and its method `logits` applies
them. `States` holds some rows' hidden states and class codes (`labelled`), and the network's own
last `layer`. `grid` lists the hyperparameters that a grid search tries.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairsure.debiasing.base import PostHoc, States
from fairsure.models.layer import Layer
from fairsure.uncertainty.probabilities import softmax

GAMMA_GRID = (0.0, 1.0, 2.0, 4.0, 8.0, 14.0)
N_SNAPSHOTS = 25  # evenly spaced steps of the descent, whose layers become candidates
MAX_GRADIENT_NORM = 1.0


class AutomaticFeatureReweighting(PostHoc):
    """Tunes the last layer on unseen rows, and most on those whose true class it finds unlikely."""

    name = "afr"
    title = "AFR"
    description = "Automatic feature reweighting"
    order = 12
    grid = tuple(
        {"gamma": gamma, "penalty": penalty} for gamma in GAMMA_GRID for penalty in (0.0, 0.2)
    )
    needs_training_groups = False
    holds_out = "train"  # `layers` gets training rows that the network was not trained on

    gamma: float | None = None  # how much more the hard rows weigh; None tries all of GAMMA_GRID
    penalty: float = 0.0  # the weight of the squared distance from the original layer in the loss
    steps: int = 500  # of gradient descent
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        """Refuse hyperparameters that are out of range. `PostHoc` makes this class a dataclass."""
        gamma = 0 if self.gamma is None else self.gamma
        if min(self.steps, self.learning_rate) <= 0 or min(gamma, self.penalty) < 0:
            raise ValueError("steps and learning_rate must be above 0, gamma and penalty 0 or more")

    def layers(self, train: States, validation: States, rng: np.random.Generator) -> list[Layer]:
        """Return the network's original layer, and snapshots of its tuning for each gamma.

        The caller chooses among them on the validation rows, which amounts to early stopping. A
        layer's `options` record the settings that gave it. A *snapshot* is the layer as it is after
        some step. `validation` and `rng` are not used here.
        """
        hidden, labels = train.labelled  # of all rows, whether or not their group is known
        original_layer = train.layer
        gammas = GAMMA_GRID if self.gamma is None else [self.gamma]
        candidates = [replace(original_layer, options={"steps": 0})]
        for gamma in gammas:
            candidates += self._tune_layer(original_layer, hidden, labels, gamma)
        return candidates

    def _tune_layer(
        self, original_layer: Layer, hidden: np.ndarray, labels: np.ndarray, gamma: float
    ) -> Iterator[Layer]:
        """Run full-batch gradient descent with a clipped gradient, and yield snapshots of it.

        A *snapshot* is the layer as it is after some step. The loss is the cross-entropy, with more
        weight on the hard rows the larger `gamma` is, plus `penalty` times the squared distance
        from the original layer.
        """
        row_weights = weight_hard_rows(original_layer.logits(hidden), labels, gamma)
        # The parameters are classes × (hidden units + 1), with the bias in the last column.
        inputs = np.column_stack([hidden, np.ones(len(hidden))])
        original_parameters = np.column_stack([original_layer.weight, original_layer.bias])
        parameters = original_parameters
        one_hot_labels = np.eye(len(parameters))[labels]
        snapshot_steps = np.linspace(0, self.steps, N_SNAPSHOTS + 1).round()
        for step in range(1, self.steps + 1):
            residuals = row_weights[:, None] * (softmax(inputs @ parameters.T) - one_hot_labels)
            gradient = residuals.T @ inputs + 2 * self.penalty * (parameters - original_parameters)
            clipping_divisor = max(1, float(np.linalg.norm(gradient)) / MAX_GRADIENT_NORM)
            parameters = parameters - self.learning_rate * gradient / clipping_divisor
            if step in snapshot_steps:
                yield Layer(
                    weight=parameters[:, :-1],
                    bias=parameters[:, -1],
                    options={"steps": step, "gamma": gamma},
                )


def weight_hard_rows(logits: np.ndarray, labels: np.ndarray, gamma: float) -> np.ndarray:
    """Weight each row by exp(−gamma × its true class's probability) / that class's size.

    A row is *hard* if the network gives its true class a low probability. The weights are scaled to
    sum to 1.
    """
    true_class_probabilities = softmax(logits)[np.arange(len(labels)), labels]
    # The shift cancels in the scaling, and keeps a large gamma from rounding every weight to 0.
    shifted_probabilities = true_class_probabilities - true_class_probabilities.min()
    weights = np.exp(-gamma * shifted_probabilities) / np.bincount(labels)[labels]
    return weights / weights.sum()
