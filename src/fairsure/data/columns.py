"""This module holds a study's settings for which columns of the user's files hold what.

A *study* is one run of the training pipeline. An *attribute* is one way to group the rows, such as
by sex. A *unit* is a set of rows that are not independent, such as one patient's. A `Sheet` is one
file's table as it was given. An `Input` turns the columns that a model reads, which are a text, an
image or a table of features, into values for the model. `normalise_name` gives the form in which
names are compared, without case or surrounding spaces.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fairsure.common.errors import FairsureError, Problems
from fairsure.data.bands import Bands
from fairsure.data.formats import Layout
from fairsure.data.groups import GroupColumns
from fairsure.data.images import Images
from fairsure.data.inputs.base import Input
from fairsure.data.inputs.image import ImageInput
from fairsure.data.inputs.text import TextInput
from fairsure.data.names import normalise_name
from fairsure.data.rows import ColumnRoles
from fairsure.data.sheet import Sheet
from fairsure.data.units import names_a_column


@dataclass(frozen=True)
class ColumnSettings:
    """The user's settings for which columns hold what, and for how the files are written.

    Attributes:
        label: The label column.
        group: Columns that together make one attribute, with a group for each combination.
        text: The text column, for a model that reads text.
        features: The feature columns, as names or as patterns such as "x*".
        categorical: Feature or label columns that hold categories, even if they look like numbers.
        split: The split column. With None, a column named "split" is used if there is one.
        encoding: The character encoding of a text file.
        decimal: The decimal mark, which is "." or ",".
        by: Columns that each make an attribute of their own.
        identities: Yes/no columns that each make an attribute with two groups.
        columns: The names of all columns in order, for a file that has no header.
        cut: A threshold that makes two classes of a numeric label: below it, and from it up.
        missing: The words that stand for a missing label, group or number, such as "NA".
        unit: The unit column. With None, copies of a row are looked for and made one unit. With
            "none" or "", every row is taken to be independent.
        time: The column by which the latest rows are held out.
        bands: By numeric group column, the values at which it is cut into ranges, such as ages.
        image: The image column, for a model that reads images.
    """

    label: str
    group: list[str]
    text: str | None
    features: list[str]
    categorical: list[str]
    split: str | None
    encoding: str
    decimal: str
    by: list[str] = field(default_factory=list)
    identities: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    cut: float | None = None
    missing: list[str] | None = None
    unit: str | None = ""
    time: str | None = None
    bands: Bands = field(default_factory=dict)
    image: str | None = None

    @property
    def layout(self) -> Layout:
        """The settings that say how a file is written, in the record that the file readers take."""
        return Layout(
            encoding=self.encoding, decimal=self.decimal, columns=self.columns, missing=self.missing
        )

    @property
    def roles(self) -> ColumnRoles:
        """The settings that say which columns hold the label, groups, split, unit and time.

        `roles.columns` lists all those columns, and `roles.groups.columns` just the group columns.
        The `crossed` columns are combined into one attribute. `has_classes` says that the labels
        are classes, even if they look like a continuous number.
        """
        groups = GroupColumns(
            crossed=self.group, by=self.by, identities=self.identities, bands=self.bands
        )
        label_is_categorical = normalise_name(self.label) in map(normalise_name, self.categorical)
        return ColumnRoles(
            label=self.label,
            groups=groups,
            cut=self.cut,
            split=self.split if self.split else "split",
            unit=self.unit,
            time=self.time,
            has_classes=label_is_categorical,
        )

    @property
    def input_kind(self) -> type[Input]:
        """The subclass of `Input` that these settings ask for, which by default reads a text.

        Each subclass is registered under the name of the setting that asks for it, which is
        "features", "image" or "text". `Input.known()` gives the subclasses by that name.
        """
        for setting_name, input_class in Input.known().items():
            if getattr(self, setting_name):
                return input_class
        return TextInput

    @property
    def asked_inputs(self) -> list[str]:
        """The names or patterns that the user gave for the input columns, by default ["text"]."""
        name_or_names = getattr(self, self.input_kind.name)  # That name is such as "text".
        return np.ravel(name_or_names).tolist() if name_or_names else ["text"]

    def open(self, path: Path, limit: int | None = None) -> Sheet:
        """Read a file's first `limit` rows, or all of them.

        The header is taken to be the row that has most of the expected column names.
        """
        expected_columns = [self.label, *self.roles.groups.columns, *self.asked_inputs]
        return Sheet.read(path, expected_columns, self.layout, limit)

    def checksum_of_images(self, path: Path) -> str:
        """Return one SHA-256 for the content of all the images that a file's rows name."""
        sheet = self.open(path)
        return Images.of(sheet, ImageInput(column=self.asked_inputs[0]).column_in(sheet)).checksum()

    def inputs(self, sheet: Sheet) -> list[str]:
        """List the columns that the model is to read, with patterns such as "x*" expanded.

        A pattern never takes in one of `roles.columns`, which have another role, such as the label.
        """
        return self.input_kind.select_columns(sheet, self.asked_inputs, self.roles.columns)

    def taken_by_pattern(self, input_columns: list[str]) -> list[str]:
        """List those of the input columns that the settings do not name, but a pattern took in."""
        exact_names = set(map(normalise_name, [*self.asked_inputs, *self.categorical]))
        return [name for name in input_columns if normalise_name(name) not in exact_names]

    def check(self, sheet: Sheet, file_split: str) -> None:
        """Raise an error that lists the columns which these settings name, and a file lacks.

        It is an error too if the label column is also a group or input column. `file_split` is the
        split that the whole file was given as, or "all". Only a file of training rows may have no
        group columns, and it must then lack all of them. `name in sheet` tests for a column.
        """
        group_columns = self.roles.groups.columns
        input_columns = self.inputs(sheet)
        required = [self.label]
        if file_split != "train" or any(name in sheet for name in group_columns):
            required += group_columns
        required += [*self.categorical, *input_columns]
        # `names_a_column` is False for None, "" and "none".
        unit_column = self.unit if names_a_column(self.unit) else None
        required += [name for name in (self.split, self.time, unit_column) if name]
        problems = Problems()
        for name in required:
            with problems.gather():
                sheet.column(name)  # This raises the error if the column is absent.
        problems.raise_any()
        if normalise_name(self.label) in map(normalise_name, [*group_columns, *input_columns]):
            raise FairsureError(f"The label column {self.label!r} cannot be a group or input too.")


@dataclass(frozen=True)
class UserFiles:
    """A user's files, for a later step of a study that must go back to them, as for images."""

    paths: list[str]
    columns: ColumnSettings

    def __iter__(self) -> Iterator[Sheet]:
        """Read the files, each only when it is asked for."""
        return (self.columns.open(Path(path)) for path in self.paths)
