"""This module reads and writes the manifest, which is the JSON file that describes a saved policy.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review. A *study* trains its own model, and calls the manifest `model.json`. An *audit* analyses an
existing model, and calls it `policy.json`.

Beside the manifest lie the policy's fitted *parts*, such as a network's weights or an
out-of-distribution detector, in safetensors files. Each part has a name and a `State`, which is a
mapping from names to arrays.

A `Source` is the object that turns new rows into the model's outputs. It runs a model that fairsure
trained (`TrainedModel`), reads the outputs from the user's columns (`OutputColumns`), or runs a
`HuggingFaceModel`. `Json` is a dictionary that can be written as JSON.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fairsure.common.errors import FairsureError
from fairsure.data.rows import ColumnRoles
from fairsure.decision.deployed.drift import Histogram
from fairsure.decision.deployed.history import PolicyVersion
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

MODEL = "model.json"  # a study's manifest
POLICY = "policy.json"  # an audit's manifest
FITTED = "policy.safetensors"  # all the parts of an audit's policy; a study has a file for each
SOURCE_TYPES: list[type[Source]] = [TrainedModel, OutputColumns, HuggingFaceModel]


@dataclass(frozen=True)
class Manifest:
    """All that it takes to apply a policy to new rows, apart from its fitted parts."""

    decision: Decision  # the chosen model and policy, with what is guaranteed of them
    generated_data: bool = False  # whether the model was trained on synthetic data
    # What turns new rows into the model's outputs. It is None where no model was chosen.
    source: Source | None = None
    # Which columns of new rows are expected to hold their labels, groups and the like.
    roles: ColumnRoles = ColumnRoles()
    # The classes' indices, in the order in which they win a tie between equal logits.
    precedence: list[int] = field(default_factory=list)
    score_options: Json = field(default_factory=dict)  # those of the policy's uncertainty score
    checksums: dict[str, str] = field(default_factory=dict)  # of its other files, by their name
    outcomes: dict[str, str] = field(default_factory=dict)  # the user's word for each class
    fault: str | None = None  # the reason, if this policy must not be used

    # How the model's inputs and score were distributed among the rows that certified the policy.
    histograms: tuple[Histogram, ...] = ()
    # When this policy was made and from what, after the same for each policy that it came from.
    history: tuple[PolicyVersion, ...] = ()

    @property
    def versions(self) -> tuple[PolicyVersion, ...]:
        """The `history`, or for a policy that was saved with none, what its decision says."""
        return self.history if self.history else (PolicyVersion.undated(self.decision),)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a manifest, in the present format or an earlier one. A damaged file is an error.

        Each type of source is stored under a JSON key of its own, which tells the type.
        """
        # `reporting_damage` turns a failure to read, here including a `TypeError`, into an error
        # that tells the user what to do. `upgrade_manifest` converts the JSON of an earlier format
        # to the present one.
        with reporting_damage(path, TypeError):
            saved = upgrade_manifest(read_json(path), path.parent)
            source = None
            for source_type in SOURCE_TYPES:
                if source_type.key in saved:
                    source = from_json(source_type, saved[source_type.key])
                    break
            # Like `from_json`, this builds a dataclass from its saved fields. It takes `source` as
            # it is.
            return fields_from_json(cls, saved, source=source)

    def write(self, path: Path) -> None:
        """Write the manifest as JSON, with its source under the key for that type of source.

        The fitted parts are not written. `fields_to_json` leaves out the fields that have their
        default, except `generated_data`.
        """
        saved = {"generated_data": self.generated_data} | fields_to_json(self)
        if self.source:
            saved[self.source.key] = saved.pop("source")
        write_json(path, saved)

    def write_with_parts(self, path: Path, parts: dict[str, State]) -> None:
        """Write the fitted parts beside `path`, and then the manifest.

        The manifest gets a checksum of every file in its folder and subfolders, except hidden ones
        (`files_in`), so the folder should be new. An audit's parts share one file, and a study's
        have one each.
        """
        if path.name == POLICY and parts:
            state_by_file = {FITTED: _merge_parts(parts)}
        else:
            state_by_file = {f"{part}.safetensors": state for part, state in parts.items()}
        for name, state in state_by_file.items():
            write_weights(path.parent / name, state)
        checksums = {name: checksum(path.parent / name) for name in files_in(path.parent)}
        replace(self, checksums=checksums).write(path)

    def read_parts(self, path: Path) -> dict[str, State]:
        """Read the fitted parts, by name, from the files beside the manifest at `path`.

        Every file that the manifest lists must be there and match its checksum, or that is an
        error. Those in other formats than safetensors, such as a tokenizer's, are only checked.
        """
        parts: dict[str, State] = {}
        for name, expected_checksum in self.checksums.items():
            file = path.parent / name
            if not file.is_file() or checksum(file) != expected_checksum:
                raise FairsureError(
                    f"{file} is missing, damaged or another model's: its checksum is not the one "
                    f"in {path.name}. Copy the folder again, or delete that file and run anew."
                )
            if name == FITTED and path.name == POLICY:
                parts |= _split_parts(read_weights(file))
            elif file.suffix == ".safetensors":
                parts[file.stem] = read_weights(file)
        return parts


def _merge_parts(parts: dict[str, State]) -> State:
    """Put the arrays of all parts into one mapping, with keys of the form "<part>.<array>"."""
    return {
        f"{part_name}.{array_name}": array
        for part_name, state in parts.items()
        for array_name, array in state.items()
    }


def _split_parts(arrays: State) -> dict[str, State]:
    """Sort arrays with keys of the form "<part>.<array>" back into their parts."""
    parts: dict[str, State] = {}
    for key, array in arrays.items():
        part_name, _, array_name = key.partition(".")
        parts.setdefault(part_name, {})[array_name] = array
    return parts
