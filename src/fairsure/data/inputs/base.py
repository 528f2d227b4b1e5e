"""This module defines `Input`, the interface of each kind of model input, such as text or images.

An input is first *read* from a `Sheet`, which is a user's table, into checked values. Those are
then *encoded* as a matrix of numeric features. A row is *unreadable* if the model cannot take in
all of it, as with a text that is too long or a category that training never saw. A deployed model
sends such a row to a person for review.

A `FeatureMatrix` is such a matrix, of rows × columns, with each category stored as an integer code.
`Json` is a dict with string keys. `Registered` makes each subclass a dataclass, which `Input.named`
then finds by its `name`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.registry import Registered
from fairsure.data.copies import columns_for_copies
from fairsure.data.features import FeatureMatrix
from fairsure.data.sheet import Sheet
from fairsure.records import fields_from_json, fields_to_json
from fairsure.store.files import Json


class EncodedRows(NamedTuple):
    """Some rows' features, with what is known of how well the model can read each row."""

    features: FeatureMatrix
    unreadable: np.ndarray  # a mask of the unreadable rows
    # For texts, this has each one's share of tokens that the model does not know.
    unknown_shares: np.ndarray = np.empty(0)
    # This marks the rows that have no usable input at all, if there are any. They get zeros.
    is_unusable: np.ndarray | None = None


# It takes the table that `Input.read` gave, and the user's tables, which that may refer to.
Encoder = Callable[[pa.Table, Iterable[Sheet]], EncodedRows]
UNREADABLE = "unreadable"  # the column of that table in which `read` may mark such rows already


@dataclass(frozen=True)
class InputValues:
    """The input of some rows after it has been read, and before it is encoded.

    Attributes:
        table: The values in its first column, and perhaps the column `UNREADABLE`.
        notes: Warnings for the user about the values.
    """

    table: pa.Table
    notes: list[str] = field(default_factory=list)


class Input(Registered):
    """One kind of model input. An instance holds what it has learnt from the training rows.

    A subclass is a dataclass, and is registered under its `name`. That is also the config key by
    which a user asks for it: "text", "image" or "features".

    Attributes:
        needs_encoder: Whether it needs a pretrained network to turn its values into features.
        noun: What a warning calls one row's input, such as "text".
        unreadable: The reason that is shown when an unreadable row is sent to review, such as
            "too long".
    """

    # `Registered` calls a subclass an "input" in its messages, imports this package to find the
    # subclasses, and keeps them by name in `_members`.
    _kind = "input"
    _package = "fairsure.data.inputs"
    _members: ClassVar[dict[str, Any]] = {}

    needs_encoder: ClassVar[bool]
    noun: ClassVar[str]
    unreadable: ClassVar[str]

    @classmethod
    def select_columns(
        cls, sheet: Sheet, requested: Sequence[str], reserved: Sequence[str]
    ) -> list[str]:
        """List the sheet's columns that the user's `requested` names stand for.

        `requested` is the value of the user's setting `text` or `features`. By default the columns
        are just those names. A subclass that expands patterns such as "x*" must skip the `reserved`
        columns, which have another role, such as the label.
        """
        return list(requested)

    @classmethod
    def refuse_unusable(cls, sheet: Sheet, columns: Sequence[str]) -> None:
        """Raise an error for the rows that a study cannot use, if `read` would not find them."""

    @classmethod
    def arrays_to_compare(cls, sheet: Sheet, columns: Sequence[str]) -> list[np.ndarray]:
        """Read these columns as arrays in which the copies of a row have equal values."""
        return columns_for_copies(sheet, columns)

    @classmethod
    def fit(cls, train: Sheet, columns: Sequence[str], categorical: Sequence[str]) -> Self:
        """Learn from the training rows how to read these columns, such as their means.

        The columns in `categorical` hold categories, even if their values look like numbers.
        """
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        """The names of the columns that this input was fitted to."""
        raise NotImplementedError

    @property
    def wanted(self) -> list[str]:
        """The column names to look for in a file of new rows, by default those fitted to.

        A subclass may add other names that it accepts, such as "text" for a text column.
        """
        return self.columns

    @property
    def levels(self) -> list[int]:
        """For each column of the encoded features, its number of categories, or 0 for a number.

        An empty list means that all are numbers.
        """
        return []

    @property
    def is_tabular(self) -> bool:
        """Whether each feature has a meaning of its own, unlike a dimension of an embedding.

        Decision trees need such features, since they split on one at a time.
        """
        return False

    def read(self, sheet: Sheet) -> InputValues:
        """Read and check this input for each of the sheet's rows."""
        raise NotImplementedError

    def encoder(self, folder: Path, architecture: Json | None, weights: Json) -> Encoder:
        """Return the function with which a saved model encodes what `read` gives.

        `folder` is where the model is saved, and `weights` has all the model's weights, as arrays
        by name. `architecture` is the configuration of its pretrained network, if it has one.
        """
        raise NotImplementedError

    def equality_keys(self, table: pa.Table) -> pd.Series | None:
        """Return a key for each row of a table from `read`, which rows with equal inputs share.

        A key is a text or a hash, for example. The keys reveal training rows that recur in other
        splits. The result is None if equal inputs are to be expected, and so are no sign of a leak.
        """
        raise NotImplementedError

    def named_columns(self, features: FeatureMatrix) -> Mapping[str, np.ndarray]:
        """Recover the user's columns from encoded features, by name. By default there are none.

        Numbers are floats in the user's units, with NaN for a missing one. Categories are integers.
        """
        return {}

    def describe(self) -> Iterator[str]:
        """Yield lines that tell the user how the columns were read, such as which are categories.

        By default there are none.
        """
        yield from ()

    def as_json(self) -> Json:
        """Return the dataclass's fields in JSON form, with the subclass's `name` under "kind".

        `fields_to_json` leaves out the fields that are at their default.
        """
        return {"kind": self.name} | fields_to_json(self)

    @classmethod
    def from_json(cls, saved: Json) -> "Input":
        """Rebuild an input from what `as_json` gave, as the subclass that its "kind" names.

        `fields_from_json` builds that dataclass from the saved values of its fields.
        """
        return fields_from_json(Input.named(saved["kind"]), saved)


class EncoderInput(Input):
    """An input that is one column, whose values a pretrained network turns into features.

    Attributes:
        column: The name of that column in the training file.
    """

    needs_encoder = True

    column: str

    @classmethod
    def fit(cls, train: Sheet, columns: Sequence[str], categorical: Sequence[str]) -> Self:
        """Remember the name of the one column. Nothing is learnt from the training rows."""
        return cls(column=columns[0])

    @property
    def columns(self) -> list[str]:
        """The name of the column, as a list of one."""
        return [self.column]

    @property
    def wanted(self) -> list[str]:
        """The column names to look for in new rows: the one in training, and such as "text"."""
        return [self.column, self.name]

    def column_in(self, sheet: Sheet) -> str:
        """Return the first of `wanted` that a table has, or else the name in training."""
        return next((name for name in self.wanted if name in sheet), self.column)
