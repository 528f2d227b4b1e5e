"""Fit, on demand, the two helper models that a policy may need besides the classifier.

A *policy* decides each row's class, and sends some rows to a person for review. Its *gate* is an
out-of-distribution check, whose score is a row's *novelty*. The gate fits Gaussians to the hidden
states, and its `noise` is a standard deviation that widens them in every direction. The policy's
*group model* estimates p(group | row, class) for demographic groups, such as women and men. A
policy that `infers_groups` weights the classes by those probabilities. The gate and the group model
are the policy's fitted *parts*.

`Signals` is what the classifier gives for some rows: its `outputs`, with their hidden states, and
perhaps the `features` that it read. A *split* is "train", "validation", "calibration" or "test". A
*unit* is a set of rows that are not independent, such as one patient's, and the column `UNIT` has
each row's. A `State` holds a fitted model's arrays by name. A `FeatureMatrix` is a matrix of rows ×
features, some of which may be categorical.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from fairsure.data.features import FeatureMatrix
from fairsure.data.groups import UNIT
from fairsure.decision.gate import Gate
from fairsure.decision.inferred_groups import GroupModel
from fairsure.decision.policy import Policy
from fairsure.sources.base import Signals
from fairsure.uncertainty.base import State

# These are the names that a policy's fitted arrays are saved under.
GATE = "gate"
GROUPS = "groups"  # the group model
SCORE = "score"  # the uncertainty score, which is fitted elsewhere


class FittedParts:
    """One classifier's gate and group model, each fitted when it is first needed.

    Attributes:
        novelty: A cached function from a split and the gate's noise to each row's novelty.
        groups: A cached function from a split to its probabilities, as rows × classes × groups.
    """

    def __init__(
        self,
        train: pd.DataFrame,
        signals: Callable[[str], Signals],
        borrows: bool = False,
        groups_from: "FittedParts | None" = None,
    ) -> None:
        """Keep what the fits will need.

        Args:
            train: The rows to fit on, with their classes ("label"), groups and any units.
            signals: A function that gives the classifier's signals on a split.
            borrows: Whether there are no training rows, so that `train` and the split "train" are
                really the validation rows. These are then cut into two halves, with each unit kept
                whole, so that no validation row is scored by a model that was fitted to it.
            groups_from: The parts of another classifier with the same features, whose group model
                is then shared.
        """
        self._train = train
        self._signals = signals
        self._fits_on_validation = borrows
        units = train[UNIT].factorize()[0] if UNIT in train else np.arange(len(train))
        self._in_first_half = units % 2 == 0
        self._group_model_owner = groups_from if groups_from else self
        self._gate = cache(self._fit_gate)
        self.novelty = cache(self._compute_novelty)
        self.groups: Callable[[str], np.ndarray] = (
            groups_from.groups if groups_from else cache(self._infer_groups)
        )

    def _fit_gate(self, noise: float) -> Gate:
        """Fit the gate on the training rows, and scale its novelty on the validation rows.

        Scaling puts their median at 0 and their 99th percentile at 1. With no training rows, the
        first half of the validation rows fits the gate and the second scales it.
        """
        train = self._signals("train")
        labels = self._train["label"].cat.codes.to_numpy("int64")
        outputs = replace(train.outputs, labels=labels)
        if self._fits_on_validation:
            first_half = Signals(outputs[self._in_first_half])
            second_half = Signals(outputs[~self._in_first_half])
            return Gate.fit(first_half, second_half, noise)
        return Gate.fit(replace(train, outputs=outputs), self._signals("validation"), noise)

    def _compute_novelty(self, split: str, noise: float) -> np.ndarray:
        """Return the novelty of a split's rows, with NaN for validation rows in the gate's fit."""
        novelty = self._gate(noise).novelty(self._signals(split))
        if self._fits_on_validation and split == "validation":
            novelty[self._in_first_half] = np.nan
        return novelty

    @cached_property
    def group_model(self) -> GroupModel:
        """The model of p(group | row, class), fitted on all the rows in `train`."""
        return GroupModel.fit(group_clues(self._signals("train")), self._train)

    def _infer_groups(self, split: str) -> np.ndarray:
        """Return p(group | row, class) for a split's rows, as rows × classes × groups.

        Validation rows that also serve for fitting are cross-fitted: each half gets the
        probabilities of a model that was fitted to the other half.
        """
        features = group_clues(self._signals(split))
        probabilities = self.group_model.group_probabilities(features)
        if self._fits_on_validation and split == "validation":
            for in_half in (self._in_first_half, ~self._in_first_half):
                other_half_model = GroupModel.fit(features[~in_half], self._train[~in_half])
                probabilities[in_half] = other_half_model.group_probabilities(features[in_half])
        return probabilities

    def states(self, policy: Policy) -> dict[str, State]:
        """Return the arrays to save for the parts that this policy uses, by the part's name."""
        states = {}
        if policy.gate is not None:  # the policy's threshold on novelty
            # `gate_noise` is the noise that the policy's gate was fitted with.
            states[GATE] = self._gate(policy.gate_noise).state
        if policy.infers_groups:
            states[GROUPS] = self._group_model_owner.group_model.state
        return states


def group_clues(signals: Signals) -> FeatureMatrix:
    """Return the clues to a row's group, which are the input of the group model.

    They are the classifier's features, or else its hidden states.
    """
    if signals.features is not None:
        return signals.features
    return FeatureMatrix(signals.outputs.hidden)
