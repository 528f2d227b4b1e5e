"""What an audited model's hidden states give its policy: a gate, and inferred groups."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fairsure.data.coded import Coded
from fairsure.data.groups import UNIT
from fairsure.decision.gate import Gate, GateInput
from fairsure.decision.inferred_groups import GroupModel, can_infer
from fairsure.decision.policy import Policy
from fairsure.decision.record import Decision
from fairsure.results.analysis import ModelRun
from fairsure.uncertainty.base import State

FEWEST_ROWS = 50  # to fit on


class HiddenStates:
    """With no training rows both are fitted on validation rows, and judged on other ones."""

    def __init__(self, run: ModelRun, has_training_rows: bool) -> None:
        self._run, self._borrows = run, not has_training_rows
        self._rows = run.rows("train")
        labels = self._rows["label"].cat.codes.to_numpy("int64")
        self._outputs = replace(run.outputs("train"), labels=labels)
        units = self._rows[UNIT].factorize()[0] if UNIT in self._rows else np.arange(len(labels))
        self._half = units % 2 == 0

    @property
    def has_enough_rows(self) -> bool:
        return len(self._rows) >= FEWEST_ROWS * (1 + self._borrows)

    @property
    def can_infer(self) -> bool:
        return self.has_enough_rows and can_infer(self._rows)

    @cached_property
    def gate(self) -> Gate:
        if self._borrows:
            return Gate.fit(
                GateInput(self._outputs[self._half]), GateInput(self._outputs[~self._half])
            )
        return Gate.fit(GateInput(self._outputs), GateInput(self._run.outputs("validation")))

    def novelty(self, split: str) -> np.ndarray:
        found = self.gate.novelty(GateInput(self._run.outputs(split)))
        return (
            np.where(self._half, np.nan, found)
            if self._borrows and split == "validation"
            else found
        )

    @cached_property
    def group_model(self) -> GroupModel:
        return GroupModel.fit(Coded(self._outputs.hidden), self._rows)

    def groups(self, split: str) -> np.ndarray:
        hidden = Coded(self._run.outputs(split).hidden)
        found = self.group_model.chances(hidden)
        for half in (self._half, ~self._half) if self._borrows and split == "validation" else ():
            found[half] = GroupModel.fit(hidden[~half], self._rows[~half]).chances(hidden[half])
        return found

    def state_for(self, decision: Decision) -> State:
        parts = {} if decision.gate is None else {"gate": self.gate.state}
        if Policy.proposed(decision).infers_groups:
            parts["groups"] = self.group_model.state
        return {f"{part}.{name}": v for part, state in parts.items() for name, v in state.items()}
