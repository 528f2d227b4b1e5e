"""Applying a decision to new rows, whatever turns them into a model's outputs."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairsure.data.groups import GroupColumns
from fairsure.data.sheet import Sheet
from fairsure.decision.record import Decision
from fairsure.decision.review import drift_warnings
from fairsure.errors import FairsureError
from fairsure.results.scored import apply_score
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import softmax

ADDED = ("prediction", "uncertainty", "abstain")


@dataclass(frozen=True)
class Judged:
    """New rows as a policy sees them."""

    outputs: Outputs  # after its offsets
    uncertainty: np.ndarray
    unfamiliar: np.ndarray | bool = False
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, outputs: Outputs, decision: Decision, score: Score, state: State | None = None
    ) -> "Judged":
        if decision.offsets:
            outputs = replace(outputs, logits=outputs.logits + np.array(decision.offsets))
        return cls(outputs, apply_score(score, state or {}, outputs))

    def decided(self, decision: Decision, classes: np.ndarray) -> pd.DataFrame:
        threshold = np.inf if decision.threshold is None else decision.threshold
        reasons = np.where(self.uncertainty > threshold, "uncertain", "")
        reasons = np.where(self.unfamiliar, "unfamiliar", reasons).astype(object)
        abstain = [None] * len(reasons) if decision.threshold is None else reasons != ""
        columns = classes[self.outputs.predictions], self.uncertainty, pd.array(abstain, "boolean")
        chances = zip(classes, softmax(self.outputs.logits).T, strict=True)
        return pd.DataFrame(
            dict(zip(ADDED, columns, strict=True))
            | {"reason": reasons}
            | {f"prob_{name}": values for name, values in chances}
        )


def warnings_about(decision: Decision, decided: pd.DataFrame) -> list[str]:
    if decision.threshold is not None:
        return drift_warnings(decision, decided) + decision.doubts()
    why = "set no target" if decision.state == "no_target" else "could not meet its goals"
    return [
        f"The study {why}, so there is no threshold and `abstain` is empty.",
        *decision.doubts(),
    ]


def score_named(name: str) -> type[Score]:
    if name not in Score.known():
        raise FairsureError(f"The model's score {name!r} is a plug-in: give its file as --plugin.")
    return Score.named(name)


class Policy:
    """A study's deployed model, or an audit's rule for another model's outputs."""

    decision: Decision
    classes: list[str]
    wanted: list[str]  # the columns that it reads
    generated_data: bool
    label: str  # these three are for `monitor`
    cut: float | None
    groups: GroupColumns | None
    has_probabilities = True
    reads_predictions = False

    def judge(self, sheet: Sheet) -> Judged:
        raise NotImplementedError

    def predict(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """For each text or row: prediction, uncertainty, abstain, reason and prob_<class>."""
        if not isinstance(rows, pd.DataFrame):
            texts = [rows] if isinstance(rows, str) else rows
            rows = pd.Series(texts if isinstance(texts, pd.Series) else list(texts))
            rows = rows.to_frame(self.wanted[0])
        if rows.empty:
            chances = [f"prob_{name}" for name in self.classes if self.has_probabilities]
            return pd.DataFrame(columns=[*ADDED, "reason", *chances])
        return self.decide(Sheet.of(rows)).set_axis(rows.index)

    def decide(self, sheet: Sheet) -> pd.DataFrame:
        judged = self.judge(sheet)
        decided = judged.decided(self.decision, np.array(self.classes, object))
        generated = ["This model was trained on generated data."] * self.generated_data
        for note in judged.notes + warnings_about(self.decision, decided) + generated:
            warnings.warn(note, stacklevel=3)
        return decided if self.has_probabilities else decided[[*ADDED, "reason"]]
