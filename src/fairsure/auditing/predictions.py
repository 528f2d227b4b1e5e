"""One model's checked rows and outputs."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.sources.classifier import Classifier
from fairsure.sources.columns import OutputColumns
from fairsure.uncertainty.base import Outputs

Source = OutputColumns | Classifier


@dataclass(frozen=True)
class Predictions:
    """One model and seed."""

    model: str
    seed: int | None
    rows: pd.DataFrame  # id, split, label, the groups, ood_set; the file's id as key
    outputs: Outputs
    given: dict[str, np.ndarray]  # the user's own scores
    source: Source
    counted_by: str | None = None  # what the rows' units are, if they have any

    def __getitem__(self, places: np.ndarray) -> "Predictions":
        rows = self.rows.iloc[places].assign(id=np.arange(len(places))).reset_index(drop=True)
        given = {name: values[places] for name, values in self.given.items()}
        return replace(self, rows=rows, outputs=self.outputs[places], given=given)

    def has(self, split: str) -> bool:
        return bool((self.rows["split"] == split).any())

    @property
    def has_logits(self) -> bool:
        return self.source.has_logits

    @property
    def has_confidence(self) -> bool:
        return self.source.kind not in ("decisions", "score")

    @property
    def decides_itself(self) -> bool:
        """Whether a column of predictions decides, and not the largest logit."""
        return bool(self.outputs.decisions.size)
