"""A Hugging Face classifier or prompted language model as the source of an audit's outputs."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fairsure.auditing.classes import matched, positive_of, worded
from fairsure.auditing.settings import Audit
from fairsure.common.errors import FairsureError, listing
from fairsure.data.hub import fetch_model
from fairsure.data.sheet import Sheet
from fairsure.records import to_json
from fairsure.store.files import checksum, digest
from fairsure.uncertainty.base import Outputs


@dataclass(frozen=True)
class Classifier:
    name: str  # on the Hub, or a folder
    version: str  # its commit, or the folder's checksum
    text: str  # the column
    by_output: list[str]  # the class of each of its outputs, or answers
    kind: str = "logits"
    max_tokens: int | None = None
    output: str | None = None  # the audited one of a multi-label model
    frame: str | None = None  # the prompt, in the model's chat template
    answers: list[str] = field(default_factory=list)
    scale = None  # it has no column of its own for one class

    @classmethod
    def of(cls, audit: Audit, labels: list[str]) -> tuple["Classifier", list[str]]:
        """With a warning where the model's names for its classes are not the file's."""
        from fairsure.models.classifier import class_names
        from fairsure.models.prompted import framed

        assert audit.model
        if (folder := Path(audit.model).expanduser()).is_dir():
            name, version = str(folder.resolve()), checksum(folder)
        else:
            name, version = audit.model, (folder := fetch_model(audit.model, None)).name
        known = cls(name, version, audit.text or "text", labels, max_tokens=audit.max_tokens)
        if audit.prompt:
            words, notes = worded(labels, audit.classes)
            frame, answers = framed(folder, audit.prompt), [words[label] for label in labels]
            return replace(known, frame=frame, answers=answers), notes
        theirs = class_names(folder, audit.output)
        if not audit.output:
            ours, notes = matched(theirs, labels, audit.classes)
            return replace(known, by_output=ours), notes
        if len(labels) != 2 or audit.classes:
            raise FairsureError(
                f"--output serves two classes, with --positive CLASS in place of --classes. The "
                f"labels are {listing(labels)}."
            )
        positive = positive_of(audit.output, labels, audit.positive)
        ours = sorted(labels, key=lambda label: label == positive)
        return replace(known, by_output=ours, output=audit.output), []

    @property
    def positive(self) -> str | None:
        return self.by_output[1] if self.output else None

    @property
    def classes(self) -> list[str]:
        return sorted(self.by_output)

    @property
    def wanted(self) -> list[str]:
        return [self.text]

    def outputs(self, sheet: Sheet, device: str = "auto", store: Path | None = None) -> Outputs:
        """Under `store` it keeps what it has finished, and finds what a killed run left."""
        from fairsure.models.batches import Runtime
        from fairsure.models.classifier import classify
        from fairsure.models.prompted import answer

        texts = sheet.texts(self.text).to_pylist()
        runtime = Runtime(device, store and store / digest([to_json(self), texts]))
        if self.frame:
            found = answer(
                self._folder(), self.frame, self.answers, texts, self.max_tokens, runtime
            )
        else:
            found = classify(self._folder(), texts, self.max_tokens, self.output, runtime)
        order, weights = np.argsort(np.array(self.by_output, object)), found.output_weights
        return replace(
            found,
            logits=found.logits[:, order],
            output_weights=weights[order] if weights.size else weights,
        )

    def own_scores(self, sheet: Sheet) -> dict[str, np.ndarray]:
        return {}

    def _folder(self) -> Path:
        if not (folder := Path(self.name)).is_absolute():
            return fetch_model(self.name, self.version)
        if not folder.is_dir() or checksum(folder) != self.version:
            raise FairsureError(f"{folder} no longer holds the model that was audited.")
        return folder
