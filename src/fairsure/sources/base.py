"""What a source of outputs is, and the signals that a policy reads from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from fairsure.data.copies import columns_for_copies, find_copies
from fairsure.data.features import FeatureMatrix
from fairsure.data.sheet import Sheet
from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.probabilities import log_softmax

Kind = Literal["logits", "probabilities", "score", "confidence", "decisions"]
Weights = tuple[tuple[float, ...], ...]  # classes × the groups of all attributes
LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Scale:
    """The one score that a model of two classes gives."""

    name: str
    positive: int = 1  # the code of the class that it rises with
    is_logit: bool = False
    origin: float = 0.0  # such a score is this much, and `unit` more for each logit
    unit: float = 1.0


@dataclass(frozen=True)
class Signals:
    """What a model says about some rows."""

    outputs: Outputs
    uncertainty: np.ndarray | None = None  # under the policy's score
    novelty: np.ndarray | None = None  # the gate's score
    groups: np.ndarray | None = None  # p(group | row, class), as rows × classes × groups
    features: FeatureMatrix | None = None  # the model's input, unless it trained its own encoder
    embeddings: np.ndarray | None = None  # the same, where it comes from a frozen encoder

    @property
    def log_probabilities(self) -> np.ndarray:
        """The model's own, before any dial or offset."""
        plain = self.outputs.plain_logits
        return log_softmax(plain if plain.size else self.outputs.logits)

    def log_weight(self, weights: Weights) -> np.ndarray:
        """By row and class, of the cell that the row would be expected in."""
        table = np.array(weights)
        if table.shape[1] == 1:
            return np.log(table[:, 0])
        assert self.groups is not None
        return np.log(np.einsum("ncg,cg->nc", self.groups, table))


class Source:
    """Turns new rows into a model's outputs."""

    key: ClassVar[str]  # under which a manifest stores it
    is_audited: ClassVar[bool] = False  # its rows may come with the model's own predictions
    classes: Any  # in the order of the logits
    wanted: list[str]  # the columns that it reads
    kind: Kind  # what the model gives

    @property
    def has_logits(self) -> bool:
        """Whether it gives every class a logit."""
        return self.kind in ("logits", "probabilities", "score")

    @property
    def scale(self) -> Scale | None:
        """The score that a policy's cut-offs are stated on, if that is not a probability."""
        return None

    @property
    def own_score_names(self) -> list[str]:
        """The uncertainty scores that come with the rows."""
        return []

    def open(self, folder: Path, parts: dict[str, State]) -> None:
        """Take what it needs from a policy's folder, whose arrays have been read as `parts`."""

    def signals(self, rows: Any, reads: set[str]) -> Signals:
        """The outputs on these rows, with any optional field of `Outputs` that is in `reads`."""
        raise NotImplementedError

    def refuse_other_models(self, rows: Any, model: str, seed: int | None) -> None:
        """Refuse rows that say that they hold the outputs of another model."""

    def copies(self, sheet: Sheet, outputs: Outputs, rows: pd.DataFrame) -> np.ndarray | None:
        """A unit for each row, if some are copies. `rows` has their labels and groups."""
        return find_copies(columns_for_copies(sheet, self.wanted), rows)
