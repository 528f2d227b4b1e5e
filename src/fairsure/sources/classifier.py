"""A Hugging Face classifier or prompted language model as the source of an audit's outputs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fairsure.common.errors import FairsureError
from fairsure.data.hub import fetch_model
from fairsure.data.sheet import Sheet
from fairsure.records import to_json
from fairsure.sources.base import Kind, Signals, Source
from fairsure.store.files import checksum, digest
from fairsure.uncertainty.base import Outputs


@dataclass(frozen=True)
class HuggingFaceModel(Source):
    key = "classifier"
    is_audited = True

    name: str  # on the Hub, or a folder
    version: str  # its commit, or the folder's checksum
    text: str  # the column
    by_output: list[str]  # the class of each of its outputs, or answers
    kind: Kind = "logits"
    max_tokens: int | None = None
    output: str | None = None  # the audited one of a multi-label model
    frame: str | None = None  # the prompt, in the model's chat template
    answers: list[str] = field(default_factory=list)

    @property
    def positive(self) -> str | None:
        return self.by_output[1] if self.output else None

    @cached_property
    def classes(self) -> list[str]:
        return sorted(self.by_output)

    @cached_property
    def wanted(self) -> list[str]:  # type: ignore[override]
        return [self.text]

    def outputs(self, sheet: Sheet, device: str = "auto", store: Path | None = None) -> Outputs:
        """Under `store` it keeps what it has finished, and finds what a killed run left."""
        from fairsure.models.batches import Runtime
        from fairsure.models.classifier import classify
        from fairsure.models.prompted import answer

        texts = sheet.texts(self.text).to_pylist()
        runtime = Runtime(device, store and store / digest([to_json(self), texts]))
        folder = self._folder()
        if self.frame:
            found = answer(folder, self.frame, self.answers, texts, self.max_tokens, runtime)
        else:
            found = classify(folder, texts, self.max_tokens, self.output, runtime)
        order, weights = np.argsort(np.array(self.by_output, object)), found.output_weights
        weights = weights[order] if weights.size else weights
        return replace(found, logits=found.logits[:, order], output_weights=weights)

    def signals(self, rows: Sheet, reads: set[str]) -> Signals:
        return Signals(self.outputs(rows))

    def _folder(self) -> Path:
        if not (folder := Path(self.name)).is_absolute():
            return fetch_model(self.name, self.version)
        if not folder.is_dir() or checksum(folder) != self.version:
            raise FairsureError(f"{folder} no longer holds the model that was audited.")
        return folder
