"""What a score is, and what it can read."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from fairsure.common.registry import Registered

State = dict[str, np.ndarray]


def _absent() -> Any:
    return field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class Outputs:
    """A model's outputs on some rows. What was not asked for, or does not exist, is empty.

    Example:
        >>> Outputs(logits=np.array([[0.0, 2.0]])).predictions
        array([1])
    """

    logits: np.ndarray = _absent()  # rows × classes
    hidden: np.ndarray = _absent()  # rows × units
    mc_logits: np.ndarray = _absent()  # rows × passes × classes
    head_distance: np.ndarray = _absent()  # rows: DeepFool's attack on the whole head
    output_weights: np.ndarray = _absent()  # classes × units: the last layer
    labels: np.ndarray = _absent()  # rows: class codes, given to `fit` only
    plain_logits: np.ndarray = _absent()  # rows × classes: `joint`'s, before its dial
    decisions: np.ndarray = _absent()  # rows: class codes, where an audited file has its own
    unreadable: np.ndarray = _absent()  # rows: whether it held more than the model could take in

    def __getitem__(self, rows: np.ndarray) -> "Outputs":
        by_row = {name: values for name, values in vars(self).items() if name != "output_weights"}
        return replace(self, **{name: v[rows] for name, v in by_row.items() if v.size})

    @property
    def predictions(self) -> np.ndarray:
        return self.decisions if self.decisions.size else self.logits.argmax(axis=1)


class Score(Registered):
    """Turns a model's outputs into one number per row.

    A subclass sets `name`, and its annotated fields are its options.

    Example:
        >>> class Spread(Score):  # doctest: +SKIP
        ...     name = "spread"
        ...     def score(self, rows, state):
        ...         return -rows.logits.std(axis=1)
    """

    _kind = "score"
    _package = "fairsure.uncertainty"
    _members: ClassVar[dict[str, Any]] = {}

    unit: ClassVar[str] = "the score's own"  # shown beside a threshold
    # Which of "train" and "validation" `fit` looks at.
    fits_on: ClassVar[tuple[str, ...]] = ()
    # False where log-probabilities cannot stand in for the logits.
    takes_probabilities: ClassVar[bool] = True
    # True for a score whose `mc_logits` are the logits of the study's seeds.
    across_seeds: ClassVar[bool] = False

    def reads(self) -> set[str]:
        """The fields of `Outputs` that the score needs."""
        return {"logits"}

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """The arrays that `score` needs; they are saved with a deployed model."""
        return {}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        raise NotImplementedError


def unit_of(name: str) -> str:
    """Also for a column of the user's, which is no `Score`."""
    return Score.known().get(name, Score).unit
