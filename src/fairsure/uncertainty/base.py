"""This module defines the interface of an uncertainty score, and the model outputs that it reads.

Scores are `Registered`: a subclass that sets `name` can be chosen by it, and `Score.known()` gives
all such subclasses by name.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from fairsure.common.registry import Registered

State = dict[str, np.ndarray]  # the arrays that fitting learned, by name


def _empty_by_default() -> Any:
    """Declare a dataclass field whose default is an empty array."""
    return field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class Outputs:
    """A classifier's outputs on some rows. A field that is not needed or not available is empty.

    Attributes:
        logits: The logits, as rows × classes.
        hidden: The last hidden layer's activations, as rows × hidden units.
        mc_logits: The logits of the Monte Carlo dropout passes, as rows × passes × classes.
        head_distance: For each row, the length of the change to the input of the network's
            classification head with which the DeepFool attack flips the prediction.
        output_weights: The last layer's weights, as classes × hidden units.
        labels: Each row's true class, as an integer from 0. Only a score's `fit` gets these.
        plain_logits: If the model shifts its logits to treat demographic groups more equally, the
            logits from before that shift, as rows × classes.
        decisions: Each row's predicted class, as an integer from 0, where a user's file of
            predictions states it. It need not be the class with the largest logit.
        unreadable: A mask of the rows that the model could not take in whole, such as a text that
            is too long.
        unknown_shares: For each text, the share of its tokens that the model does not know.

    Example:
        >>> Outputs(logits=np.array([[0.0, 2.0]])).predictions
        array([1])
    """

    logits: np.ndarray = _empty_by_default()
    hidden: np.ndarray = _empty_by_default()
    mc_logits: np.ndarray = _empty_by_default()
    head_distance: np.ndarray = _empty_by_default()
    output_weights: np.ndarray = _empty_by_default()
    labels: np.ndarray = _empty_by_default()
    plain_logits: np.ndarray = _empty_by_default()
    decisions: np.ndarray = _empty_by_default()
    unreadable: np.ndarray = _empty_by_default()
    unknown_shares: np.ndarray = _empty_by_default()

    def __getitem__(self, rows: np.ndarray) -> "Outputs":
        """Select rows by a mask or by indices, in every field that has a value for each row.

        Empty fields stay empty, and `output_weights`, which is by class, is kept whole.
        """
        selected = {
            name: values[rows]
            for name, values in vars(self).items()
            if name != "output_weights" and values.size
        }
        return replace(self, **selected)

    @property
    def predictions(self) -> np.ndarray:
        """Each row's predicted class: from `decisions` if given, or else by the largest logit."""
        return self.decisions if self.decisions.size else self.logits.argmax(axis=1)


class Score(Registered):
    """An uncertainty score, which turns a model's outputs into one number per row.

    A subclass implements `score`, and its annotated fields are its options. Once it also sets
    `name`, such as `name = "spread"`, users can choose it by that name.

    Attributes:
        unit: What the score's values measure, which is shown beside a threshold on it.
        fits_on: Which of "train" and "validation" its `fit` looks at.
        takes_probabilities: Whether log-probabilities can stand in for the logits.
        across_seeds: Whether it scores an ensemble of models that were trained with different
            random seeds. `mc_logits` then holds those models' logits, in place of dropout passes.

    Example:
        >>> class Spread(Score):
        ...     def score(self, rows, state):
        ...         return -rows.logits.std(axis=1)
        >>> Spread().score(Outputs(logits=np.array([[0.0, 4.0], [1.0, 2.0]])), {}).tolist()
        [-2.0, -0.5]
    """

    # These tell `Registered` what errors call a subclass, and where to find and keep subclasses.
    _kind = "score"
    _package = "fairsure.uncertainty"
    _members: ClassVar[dict[str, Any]] = {}

    unit: ClassVar[str] = "the score's own"
    fits_on: ClassVar[tuple[str, ...]] = ()
    takes_probabilities: ClassVar[bool] = True
    across_seeds: ClassVar[bool] = False

    def reads(self) -> set[str]:
        """Return the names of the fields of `Outputs` that the score needs."""
        return {"logits"}

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """Return the arrays that `score` needs, by name. They are saved with a deployed model.

        Args:
            train: The training rows' outputs and labels. It is empty unless `fits_on` names them.
            validation: The same for the validation rows.
        """
        return {}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return one finite number for each row. Higher means less certain.

        Args:
            rows: The model's outputs on the rows to score.
            state: The arrays that `fit` returned.
        """
        raise NotImplementedError


def score_unit(name: str) -> str:
    """Return the unit of measurement of the named score, to be shown beside a threshold on it.

    A name that is not registered, such as that of a column in a user's file, gets the default text,
    `Score.unit`.
    """
    return Score.known().get(name, Score).unit
