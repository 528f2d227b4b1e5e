"""Deciding on new rows, whatever turns them into a model's outputs."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.copies import columns_for_copies, copies
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import GroupColumns
from fairsure.data.sheet import Sheet
from fairsure.decision.candidates import Scale
from fairsure.decision.deployed.review import drift_warnings
from fairsure.decision.policy import Policy, Signals
from fairsure.decision.record import Decision
from fairsure.results.scored import apply_score
from fairsure.uncertainty.base import Outputs, Score, State

ADDED = ("prediction", "uncertainty", "abstain")
EXPLAINING = ("reason", "policy_id")
OUTDATED = "This policy is from earlier settings: a later run has not replaced it."


def signals_of(outputs: Outputs, score: Score | None, state: State | None = None) -> Signals:
    return Signals(outputs, apply_score(score, state or {}, outputs) if score else None)


def decisions_for(decision: Decision, signals: Signals, classes: np.ndarray) -> pd.DataFrame:
    """For each row: prediction, uncertainty, abstain, reason, policy_id and prob_<class>."""
    verdicts = Policy.deployed(decision).apply(signals)
    columns = classes[verdicts.predictions], verdicts.uncertainty, verdicts.abstains
    chances = zip(classes, np.exp(signals.log_probabilities).T, strict=True)
    return pd.DataFrame(
        dict(zip(ADDED, columns, strict=True))
        | {"reason": verdicts.reasons.astype(object), "policy_id": decision.policy_id}
        | {f"prob_{name}": values for name, values in chances}
    )


def warnings_about(decision: Decision, decided: pd.DataFrame) -> list[str]:
    if decision.is_certified:
        return drift_warnings(decision, decided) + decision.doubts()
    if decision.lacks_certificate:
        return ["No certificate stands for the goals, so every row abstains.", *decision.doubts()]
    return [
        "No goal was set, so nothing is guaranteed and no row abstains for its uncertainty.",
        *decision.doubts(),
    ]


class Predictor:
    """A study's deployed model, or an audit's policy for another model's outputs."""

    decision: Decision
    classes: list[str]
    wanted: list[str]  # the columns that it reads
    generated_data: bool
    label: str  # these three are for `monitor`
    cut: float | None
    groups: GroupColumns | None
    has_probabilities = True
    shows_probabilities = True  # not those that are made from a score on another scale
    scale: Scale | None = None
    reads_predictions = False
    is_outdated = False

    def signals(self, sheet: Sheet) -> Signals:
        raise NotImplementedError

    def copies(self, sheet: Sheet, rows: pd.DataFrame) -> np.ndarray | None:
        """A unit for each of the sheet's rows, if some are copies. `rows` has their labels."""
        return copies(columns_for_copies(sheet, self.wanted), rows)

    def save_with(self, decision: Decision, folder: Path) -> None:
        """Write a copy that decides by another policy."""
        raise NotImplementedError

    def predict(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """Decide on new rows.

        Args:
            rows: A data frame with the model's input columns, or texts.

        Returns:
            For each row: prediction, uncertainty, abstain, reason, policy_id and prob_<class>.

        Example:
            >>> load_model("out").predict(["She leads a transplant team."])
        """
        if not isinstance(rows := as_pandas(rows), pd.DataFrame):
            texts = [rows] if isinstance(rows, str) else rows
            rows = pd.Series(texts if isinstance(texts, pd.Series) else list(texts))
            rows = rows.to_frame(self.wanted[0])
        if rows.empty:
            chances = [f"prob_{name}" for name in self.classes if self.shows_probabilities]
            return pd.DataFrame(columns=[*ADDED, *EXPLAINING, *chances]).astype({"abstain": bool})
        return self.decide(Sheet.of(rows)).set_axis(rows.index)

    def decide(self, sheet: Sheet) -> pd.DataFrame:
        decided = decisions_for(self.decision, self.signals(sheet), np.array(self.classes, object))
        notes = warnings_about(self.decision, decided)
        if self.is_outdated:
            notes.append(OUTDATED)
        if self.generated_data:
            notes.append("This model was trained on generated data.")
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return decided if self.shows_probabilities else decided[[*ADDED, *EXPLAINING]]
