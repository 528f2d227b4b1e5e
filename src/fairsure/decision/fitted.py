"""The parts of a policy that are fitted to a model's outputs: its gate and its model of groups."""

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

GATE, GROUPS, SCORE = "gate", "groups", "score"  # the names that fitted parts are saved under


class FittedParts:
    """Each part is fitted on the training rows when it is first asked for.

    With `borrows`, those are the validation rows. Each half of them is then judged by a fit to the
    other, or for the gate not at all. Models with the same features can share `groups_from`.
    """

    def __init__(
        self,
        train: pd.DataFrame,
        signals: Callable[[str], Signals],
        borrows: bool = False,
        groups_from: "FittedParts | None" = None,
    ) -> None:
        self._train, self._signals, self._borrows = train, signals, borrows
        units = train[UNIT].factorize()[0] if UNIT in train else np.arange(len(train))
        self._half, self._groups_from = units % 2 == 0, groups_from or self
        self.gate, self.novelty = cache(self._gate), cache(self._novelty)
        self.groups: Callable[[str], np.ndarray] = (
            groups_from.groups if groups_from else cache(self._groups)
        )

    def _gate(self, noise: float) -> Gate:
        train, labels = self._signals("train"), self._train["label"].cat.codes.to_numpy("int64")
        outputs = replace(train.outputs, labels=labels)
        if self._borrows:
            return Gate.fit(Signals(outputs[self._half]), Signals(outputs[~self._half]), noise)
        return Gate.fit(replace(train, outputs=outputs), self._signals("validation"), noise)

    def _novelty(self, split: str, noise: float) -> np.ndarray:
        novelty = self.gate(noise).novelty(self._signals(split))
        if self._borrows and split == "validation":
            novelty[self._half] = np.nan
        return novelty

    @cached_property
    def group_model(self) -> GroupModel:
        return GroupModel.fit(group_clues(self._signals("train")), self._train)

    def _groups(self, split: str) -> np.ndarray:
        clues = group_clues(self._signals(split))
        chances = self.group_model.group_probabilities(clues)
        if self._borrows and split == "validation":
            for half in (self._half, ~self._half):
                fitted = GroupModel.fit(clues[~half], self._train[~half])
                chances[half] = fitted.group_probabilities(clues[half])
        return chances

    def states(self, policy: Policy) -> dict[str, State]:
        """The arrays of the parts that this policy uses, by the part's name."""
        states = {} if policy.gate is None else {GATE: self.gate(policy.gate_noise).state}
        if policy.infers_groups:
            states[GROUPS] = self._groups_from.group_model.state
        return states


def group_clues(signals: Signals) -> FeatureMatrix:
    """What a row's group is inferred from: the model's features, or else its hidden states."""
    return signals.features or FeatureMatrix(signals.outputs.hidden)
