"""A model that a study trained, as the source of outputs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from warnings import warn

import pyarrow as pa

from fairsure.data.inputs.base import Input
from fairsure.data.sheet import Sheet
from fairsure.learners.base import NETWORK, Learner
from fairsure.sources.base import Signals, Source
from fairsure.store.files import Json
from fairsure.uncertainty.base import State

ENCODER = "encoder"  # the part that holds a frozen one; a fine-tuned one is part of the network


@dataclass
class TrainedModel(Source):
    key = "model"

    classes: list[str]
    input: Input
    architecture: Json | None = None  # of its encoder
    learner: str = NETWORK
    learner_options: Json = field(default_factory=dict)
    kind = "logits"

    @cached_property
    def wanted(self) -> list[str]:  # type: ignore[override]
        return self.input.wanted

    def open(self, folder: Path, parts: dict[str, State]) -> None:
        self._learner = Learner.saved_as(self.learner)(**self.learner_options)
        frozen = {f"{ENCODER}.{name}": array for name, array in parts.get(ENCODER, {}).items()}
        self._is_fine_tuned = self.input.needs_encoder and not frozen
        self._weights = parts[self.learner] | frozen
        self._encode = self.input.encoder(folder, self.architecture, self._weights)

    def signals(self, rows: Sheet, reads: set[str]) -> Signals:
        values = self.input.read(rows)
        for note in values.notes:
            warn(note, stacklevel=5)
        return self.signals_for(values.table, reads)

    def signals_for(self, values: pa.Table, reads: set[str]) -> Signals:
        """The outputs on inputs that have been read already."""
        features, unreadable = self._encode(values)
        outputs = self._learner.outputs(self._weights, features, reads)
        return Signals(
            replace(outputs, unreadable=unreadable),
            features=None if self._is_fine_tuned else features,
            embeddings=features.values,
        )
