"""What a kind of model input declares: how it is read, encoded, and checked on new rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.registry import Registered
from fairsure.data.features import FeatureMatrix
from fairsure.data.sheet import Sheet
from fairsure.records import fields_from_json, fields_to_json
from fairsure.store.files import Json

# Turns what `Input.read` gave into features, and marks the rows that it could not read whole.
Encoder = Callable[[pa.Table], tuple[FeatureMatrix, np.ndarray]]
UNREADABLE = "unreadable"  # the column in which an input marks such rows by itself


@dataclass(frozen=True)
class InputValues:
    """The input of some rows, before any encoder. The values are in the table's first column."""

    table: pa.Table
    notes: list[str] = field(default_factory=list)


class Input(Registered):
    """One kind of input. Its `name` is the config key that asks for it."""

    _kind = "input"
    _package = "fairsure.data.inputs"
    _members: ClassVar[dict[str, Any]] = {}

    needs_encoder: ClassVar[bool]  # a pretrained one
    noun: ClassVar[str]  # what a warning calls one row's input
    unreadable: ClassVar[str]  # a policy's reason for a row that the model cannot read whole

    @classmethod
    def columns_in(cls, sheet: Sheet, asked: Sequence[str], reserved: Sequence[str]) -> list[str]:
        """The columns that the user asked for. The `reserved` ones have another role."""
        return list(asked)

    @classmethod
    def identifiers(cls, sheet: Sheet, columns: Sequence[str], named: Sequence[str]) -> list[str]:
        """Those of the columns to leave out, since they identify rows and were not `named`."""
        return []

    @classmethod
    def fit(cls, train: Sheet, columns: Sequence[str], categorical: Sequence[str]) -> Self:
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        raise NotImplementedError

    @property
    def wanted(self) -> list[str]:
        """The names that its columns may have in a file of new rows."""
        return self.columns

    @property
    def levels(self) -> list[int]:
        """For each of its features, the number of categories, as `FeatureMatrix` takes it."""
        return []

    @property
    def is_tabular(self) -> bool:
        """Whether each of its features has a meaning of its own, as trees need."""
        return False

    def read(self, sheet: Sheet) -> InputValues:
        raise NotImplementedError

    def encoder(self, folder: Path, architecture: Json | None, weights: Json) -> Encoder:
        """Open the encoder that a deployed model keeps in this folder."""
        raise NotImplementedError

    def fingerprints(self, table: pa.Table) -> pd.Series | None:
        """A value that is equal for equal rows. None where equal rows are to be expected."""
        raise NotImplementedError

    def describe(self) -> Iterator[str]:
        """Say how the columns were read, where there was a choice."""
        yield from ()

    def as_json(self) -> Json:
        return {"kind": self.name} | fields_to_json(self)

    @classmethod
    def from_json(cls, saved: Json) -> "Input":
        return fields_from_json(Input.named(saved["kind"]), saved)
