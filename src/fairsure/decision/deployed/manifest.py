"""The one description of a deployed policy: a study's `model.json`, or an audit's `policy.json`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fairsure.common.errors import FairsureError
from fairsure.data.rows import ColumnRoles
from fairsure.decision.record import Decision
from fairsure.models.weights import read_weights, write_weights
from fairsure.records import fields_from_json, fields_to_json, from_json
from fairsure.sources.base import Source
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns
from fairsure.sources.trained import TrainedModel
from fairsure.store.files import Json, checksum, files_in, read_json, reporting_damage, write_json
from fairsure.store.migrations.records import upgrade_manifest
from fairsure.uncertainty.base import State

MODEL, POLICY = "model.json", "policy.json"
FITTED = "policy.safetensors"  # all the parts of an audit's policy; a model has a file for each
SOURCES: list[type[Source]] = [TrainedModel, OutputColumns, HuggingFaceModel]


@dataclass(frozen=True)
class Manifest:
    decision: Decision
    generated_data: bool = False
    source: Source | None = None  # None where no model was chosen
    roles: ColumnRoles = ColumnRoles()  # of the columns that later rows are expected to have
    precedence: list[int] = field(default_factory=list)  # of the classes, in a tie
    score_options: Json = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)  # of its other files
    fault: str | None = None  # why it must not be used

    @classmethod
    def read(cls, path: Path) -> Self:
        with reporting_damage(path, TypeError):
            saved = upgrade_manifest(read_json(path), path.parent)
            sources = (from_json(kind, saved[kind.key]) for kind in SOURCES if kind.key in saved)
            return fields_from_json(cls, saved, source=next(sources, None))

    def write(self, path: Path) -> None:
        saved = {"generated_data": self.generated_data} | fields_to_json(self)
        if self.source:
            saved[self.source.key] = saved.pop("source")
        write_json(path, saved)

    def write_with_parts(self, path: Path, parts: dict[str, State]) -> None:
        """Write the fitted parts too. The manifest vouches for every file in its new folder."""
        files = {f"{part}.safetensors": state for part, state in parts.items()}
        if path.name == POLICY and parts:
            arrays = {f"{p}.{k}": v for p, state in parts.items() for k, v in state.items()}
            files = {FITTED: arrays}
        for name, state in files.items():
            write_weights(path.parent / name, state)
        checksums = {name: checksum(path.parent / name) for name in files_in(path.parent)}
        replace(self, checksums=checksums).write(path)

    def read_parts(self, path: Path) -> dict[str, State]:
        """Check every file that the manifest at this path lists, and read the fitted parts."""
        parts: dict[str, State] = {}
        for name, expected in self.checksums.items():
            if not (file := path.parent / name).is_file() or checksum(file) != expected:
                raise FairsureError(
                    f"{file} is missing, damaged or another model's: its checksum is not the one "
                    f"in {path.name}. Copy the folder again, or delete that file and run anew."
                )
            if name == FITTED and path.name == POLICY:
                for key, array in read_weights(file).items():
                    part, _, own = key.partition(".")
                    parts.setdefault(part, {})[own] = array
            elif file.suffix == ".safetensors":
                parts[file.stem] = read_weights(file)
        return parts
