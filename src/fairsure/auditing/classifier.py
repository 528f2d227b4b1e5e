"""A Hugging Face classifier, with its own head, as the source of an audit's outputs."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairsure.auditing.columns import as_labelled, plain_counterparts
from fairsure.auditing.settings import Audit
from fairsure.common.errors import FairsureError, listing
from fairsure.data.hub import fetch_model
from fairsure.data.sheet import Sheet
from fairsure.store.files import checksum
from fairsure.uncertainty.base import Outputs


@dataclass(frozen=True)
class Classifier:
    name: str  # on the Hub, or a folder
    version: str  # its commit, or the folder's checksum
    text: str  # the column
    by_output: list[str]  # the class of each of its outputs
    kind: str = "logits"
    max_tokens: int | None = None
    scale = positive = None  # it has no column of its own for one class

    @classmethod
    def of(cls, audit: Audit, labels: list[str]) -> tuple["Classifier", list[str]]:
        """With a warning where the model's names for its classes are not the file's."""
        from fairsure.models.classifier import class_names

        assert audit.model
        if (folder := Path(audit.model).expanduser()).is_dir():
            name, version = str(folder.resolve()), checksum(folder)
        else:
            name, version = audit.model, (folder := fetch_model(audit.model, None)).name
        theirs = class_names(folder)
        readings = [theirs]
        if plainly := plain_counterparts(theirs, labels):
            readings.append([plainly[name] for name in theirs])
        if all(re.fullmatch(r"LABEL_\d+", name) for name in theirs):  # it has only numbers
            readings.append([str(place) for place in range(len(theirs))])
        for names in [audit.classes] if audit.classes else readings:
            ours = as_labelled(names, labels)
            if set(labels) <= set(ours) and len(set(ours)) == len(ours) == len(theirs):
                pairs = listing(f"{a} as {b}" for a, b in zip(theirs, ours, strict=True))
                is_given = names is theirs or audit.classes
                notes = [] if is_given else [f"The model's classes are read so: {pairs}."]
                return cls(
                    name, version, audit.text or "text", ours, max_tokens=audit.max_tokens
                ), notes
        raise FairsureError(
            f"The model's {len(theirs)} classes are {listing(theirs, 20)}, but the labels are "
            f"{listing(labels, 20)}. Give a label for each of its classes, in order: --classes a,b."
        )

    @property
    def classes(self) -> list[str]:
        return sorted(self.by_output)

    @property
    def wanted(self) -> list[str]:
        return [self.text]

    def outputs(self, sheet: Sheet) -> Outputs:
        from fairsure.models.classifier import classify

        texts = sheet.texts(self.text).to_pylist()
        found = classify(self._folder(), texts, self.max_tokens)
        order = np.argsort(np.array(self.by_output, object))
        return replace(
            found, logits=found.logits[:, order], output_weights=found.output_weights[order]
        )

    def own_scores(self, sheet: Sheet) -> dict[str, np.ndarray]:
        return {}

    def _folder(self) -> Path:
        if not (folder := Path(self.name)).is_absolute():
            return fetch_model(self.name, self.version)
        if not folder.is_dir() or checksum(folder) != self.version:
            raise FairsureError(f"{folder} no longer holds the model that was audited.")
        return folder
