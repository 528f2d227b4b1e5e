"""This module defines a *learner*: a type of classifier, such as boosted trees.

- A learner's `State` is a dict of the named arrays that hold all that it has learnt.
- A `FeatureMatrix` holds some rows' features. Its `values` are rows × columns.
- `Outputs` is a record of a model's results on some rows, such as `logits` and `hidden` (the input
  of a network's last layer). An uncertainty `Score` turns them into a number for each row, and its
  `reads()` names the fields that it needs.
- A `Method` is a debiasing method, which changes training by overriding hooks such as `loss`.
- A *cell* is the rows of one class in one demographic group. Under the method `Joint`, a learner
  predicts cells, and a weighted sum of a class's cell probabilities is that class's score.
- A *target* is what a learner predicts: a class, or under `Joint` a cell.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fairsure.common.registry import Registered
from fairsure.data.features import FeatureMatrix
from fairsure.debiasing.base import Method, PostHoc
from fairsure.debiasing.joint import Joint
from fairsure.learners.summary import summarise_features
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import log_softmax, log_sum_exp

NETWORK = "network"  # the name of the learner that is a neural network
MIN_LOG_PROBABILITY = -50.0  # also that of a class or cell that has no training rows
FITTED_PREFIX = "own."  # in a saved state, it marks the arrays that `FeatureLearner.fit` returned


class Learner(Registered):
    """The base class of learners. To add one, subclass `FeatureLearner`.

    Attributes:
        name: The name by which users choose the learner. Annotated fields are its options.

    Example:
        >>> Learner.named("trees").description
        'Gradient-boosted trees'
    """

    # These tell `Registered` what to call a learner, and where to find and list the learners.
    _kind = "learner"
    _package = "fairsure.learners"
    _members: ClassVar[dict[str, Any]] = {}

    def outputs(self, state: State, features: FeatureMatrix, reads: set[str]) -> Outputs:
        """Run a trained model on some rows, and return at least its logits and hidden states.

        Args:
            state: The model's saved arrays.
            features: The rows' features.
            reads: The names of the fields of `Outputs` that the caller needs.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Examples:
    """The rows that a learner is fitted or validated on.

    Attributes:
        features: `features.dense()` is a matrix with categories one-hot. `features.values` has a
            code for each category, and `features.levels` says which columns those are.
        targets: Each row's target, as a code from 0.
        weights: Each row's weight in the loss. Their mean is 1.
        n_targets: The number of target codes. Each of them has training rows.

    Example:
        >>> features = FeatureMatrix(np.zeros((3, 4), np.float32))
        >>> train = Examples(features, targets=np.array([0, 1, 1]), weights=np.ones(3), n_targets=2)
        >>> train.features.dense().shape
        (3, 4)
    """

    features: FeatureMatrix
    targets: np.ndarray
    weights: np.ndarray
    n_targets: int


class FeatureLearner(Learner):
    """A classifier that is fitted in one call, on a CPU, to features that it does not change.

    A subclass sets `name` so that users can choose it, and defines `fit` and `logits`.

    Attributes:
        provides: The fields of `Outputs` that the learner fills, which `outputs` describes. Some of
            the other fields need a network's dropout or last layer, which it lacks.

    Example:
        >>> class Prior(FeatureLearner):
        ...     def fit(self, train, validation, rng):
        ...         return {"totals": np.bincount(train.targets, train.weights)}
        ...     def logits(self, state, features):
        ...         return np.tile(np.log(state["totals"]), (len(features.values), 1))
        >>> train = Examples(FeatureMatrix(np.zeros((3, 4))), np.array([0, 1, 1]), np.ones(3), 2)
        >>> state = Prior().fit(train, train, np.random.default_rng(0))
        >>> Prior().logits(state, train.features).argmax(axis=1).tolist()
        [1, 1, 1]
    """

    provides: ClassVar[frozenset[str]] = frozenset({"logits", "hidden", "plain_logits"})

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        """Fit the model, and return the arrays that `logits` needs. Nothing else is saved.

        Args:
            train: The rows to fit on. Use their weights, through which debiasing acts.
            validation: The rows for early stopping, or for choosing hyperparameters.
            rng: The generator for any random draws.
        """
        raise NotImplementedError

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        """Return the logits of some rows, as rows × targets.

        Args:
            state: The arrays that `fit` returned.
            features: The rows' features.
        """
        raise NotImplementedError

    @classmethod
    def check_installed(cls) -> None:
        """Raise an error if the learner cannot run here. This is called before any work."""

    @classmethod
    def feeds(cls, score: Score) -> bool:
        """Return whether this learner *feeds* an uncertainty score: provides all that it reads."""
        return score.reads() <= cls.provides

    @staticmethod
    def supports(method: type[Method]) -> bool:
        """Return whether a debiasing method can be applied without a neural network.

        It must keep the cross-entropy loss, over classes or over cells. It must not be a `PostHoc`
        method, which replaces a trained network's last layer. Nor may it override a hook that needs
        a training loop: `pilot` trains a throwaway network first, `start` creates the state that
        the method keeps while training, and `batches` chooses each epoch's batches.
        `method.overrides` says whether it replaces the default hook of that name.
        """
        # `Method.loss` is the cross-entropy over classes, and `Joint.loss` is that over cells.
        uses_cross_entropy = method.loss in (Method.loss, Joint.loss)
        needs_training_loop = any(map(method.overrides, ("pilot", "start", "batches")))
        return uses_cross_entropy and not needs_training_loop and not issubclass(method, PostHoc)

    def outputs(self, state: State, features: FeatureMatrix, reads: set[str]) -> Outputs:
        """Run the fitted model, and add up each class's cell probabilities to get its logit.

        `logits` uses the sum with the debiasing method's weights, which make up for unequal cell
        sizes, and `plain_logits` the unweighted sum. A model that predicts classes counts as having
        one group, so the two are then equal. In place of a network's hidden state, `hidden` has the
        features' leading principal components and the norm of the residual (`summarise_features`).
        `reads`, the names of the outputs that the caller needs, is ignored, since none is optional
        here.
        """
        fitted_state = {
            name.removeprefix(FITTED_PREFIX): array
            for name, array in state.items()
            if name.startswith(FITTED_PREFIX)
        }
        log_weights = state["log_weights"]  # logs of the cells' weights, as classes × groups
        # Only the cells with training rows are targets. This has the position of each in the
        # flattened `log_weights`.
        cell_by_target = state["targets"]
        log_probabilities = np.full((len(features.values), log_weights.size), MIN_LOG_PROBABILITY)
        log_probabilities[:, cell_by_target] = log_softmax(
            self.logits(fitted_state, features)
        ).clip(MIN_LOG_PROBABILITY)
        # The new shape is rows × classes × groups.
        log_probabilities = log_probabilities.reshape(-1, *log_weights.shape)
        return Outputs(
            logits=log_sum_exp(log_probabilities + log_weights).astype(np.float32),
            plain_logits=log_sum_exp(log_probabilities).astype(np.float32),
            hidden=summarise_features(state, features),
        )


def run_name(learner: str, method: str) -> str:
    """Return the name that results give a learner under a debiasing method: "<learner>+<method>".

    A *run* is one training of the learner under the method. The method "standard" is no debiasing,
    and is left out of the name.
    """
    return learner if method == "standard" else f"{learner}+{method}"
