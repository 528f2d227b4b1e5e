"""What a learner is: a kind of classifier whose trained state is a few named arrays."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fairsure.common.registry import Registered
from fairsure.data.features import FeatureMatrix
from fairsure.debiasing.base import Method, PostHoc
from fairsure.debiasing.joint import Joint
from fairsure.learners.summary import summarise
from fairsure.uncertainty.base import Outputs, Score, State

NETWORK = "network"
ABSENT = -50.0  # the log-probability of a class or cell that has no training rows


class Learner(Registered):
    """Turns a trained state and rows of features into the outputs that scores read.

    The MLP is one. To add another, subclass `FeatureLearner`, which has an example.
    """

    _kind = "learner"
    _package = "fairsure.learners"
    _members: ClassVar[dict[str, Any]] = {}

    def outputs(self, state: State, features: FeatureMatrix, reads: set[str]) -> Outputs:
        """The logits and hidden states, and any other field in `reads`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Examples:
    """The rows that a learner is fitted or validated on.

    Attributes:
        features: `features.dense()` is a matrix with categories one-hot. `features.values` has a
            code for each category, and `features.levels` says which columns those are.
        targets: Each row's class, or under `joint` its cell, as a code from 0.
        weights: Each row's weight in the loss. Their mean is 1.
        n_targets: The number of codes. Each has training rows.
    """

    features: FeatureMatrix
    targets: np.ndarray
    weights: np.ndarray
    n_targets: int


class FeatureLearner(Learner):
    """A classifier of fixed features that is fitted in one call, on a CPU.

    Example:
        >>> class Prior(FeatureLearner):  # doctest: +SKIP
        ...     name = "prior"
        ...     def fit(self, train, validation, rng):
        ...         return {"shares": np.bincount(train.targets, train.weights)}
        ...     def logits(self, state, features):
        ...         return np.tile(np.log(state["shares"]), (len(features.values), 1))
    """

    provides: ClassVar[frozenset[str]] = frozenset({"logits", "hidden", "plain_logits"})

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        """The arrays that `logits` needs. They are saved with a deployed model."""
        raise NotImplementedError

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        """Rows × targets."""
        raise NotImplementedError

    @classmethod
    def feeds(cls, score: Score) -> bool:
        """Whether it has all that a score reads: it has no dropout and no last layer."""
        return score.reads() <= cls.provides

    @staticmethod
    def supports(method: type[Method]) -> bool:
        """Whether a method does without a training loop."""
        has_plain_loss = method.loss in (Method.loss, Joint.loss)
        needs_loop = any(map(method.overrides, ("pilot", "start", "batches")))
        return has_plain_loss and not needs_loop and not issubclass(method, PostHoc)

    def outputs(self, state: State, features: FeatureMatrix, reads: set[str]) -> Outputs:
        from scipy.special import log_softmax, logsumexp

        own = {name.removeprefix("own."): v for name, v in state.items() if name.startswith("own.")}
        log_weights = state["log_weights"]  # classes × groups, with one group unless under `joint`
        cells = np.full((len(features.values), log_weights.size), ABSENT)
        cells[:, state["targets"]] = log_softmax(self.logits(own, features), axis=1).clip(ABSENT)
        cells = cells.reshape(-1, *log_weights.shape)
        return Outputs(
            logits=logsumexp(cells + log_weights, axis=2).astype(np.float32),
            plain_logits=logsumexp(cells, axis=2).astype(np.float32),
            hidden=summarise(state, features),
        )


def run_name(learner: str, method: str) -> str:
    """What stands in the column `debiasing` for a learner under a method: trees, or trees+btj."""
    return learner if method == "standard" else f"{learner}+{method}"
