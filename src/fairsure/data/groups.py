"""Groups as they come: by several attributes, unknown for some rows, and some of them tiny.

A frame of rows has a column `group:<attribute>` for each attribute, empty where the group is
unknown, and `group`, the joint group that training and balancing go by. With a least size, each
has a twin, `tiny:<attribute>` and `tiny`, that says "group" or "cell" where the row's has too few
rows in its split.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.bands import Bands, banded, refuse_measurement
from fairsure.data.names import normalise_name
from fairsure.data.sheet import Sheet
from fairsure.metrics.cells import Attribute, Cells

GROUP, TINY = "group:", "tiny:"
UNIT = "unit"  # see units.py
CROSS = " × "
EVERYONE = "all rows"
MIN_GROUP, MIN_CELL = 30, 5
RARE_SHARE, RARE = 0.01, "rarer combinations"
MAX_ATTRIBUTES = 50
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class GroupColumns:
    crossed: Sequence[str] = ()
    by: Sequence[str] = ()
    identities: Sequence[str] = ()
    bands: Bands = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [normalise_name(name) for name in self.attributes]
        if repeated := [name for name in self.attributes if names.count(normalise_name(name)) > 1]:
            raise FairsureError(f"The attribute {repeated[0]!r} is given twice.")
        if len(names) > MAX_ATTRIBUTES:
            raise FairsureError(
                f"Give 1 to {MAX_ATTRIBUTES} attributes, as group, by or identities."
            )
        named = [*self.crossed, *self.by]
        if stray := [
            name for name in self.bands if normalise_name(name) not in map(normalise_name, named)
        ]:
            raise FairsureError(f"--bands names {stray[0]!r}: give it as --group or --by too.")

    @property
    def attributes(self) -> list[str]:
        """With no columns, all rows are one group."""
        crossed = [CROSS.join(self.crossed)] * bool(self.crossed)
        return [*crossed, *self.by, *self.identities] or ["group"]

    @property
    def columns(self) -> list[str]:
        return [*self.crossed, *self.by, *self.identities]

    def read(
        self, sheet: Sheet, skip_absent: bool = False, known: Sequence[str] | None = None
    ) -> dict[str, pd.Categorical]:
        """A column `group:<attribute>` for each attribute. `known` are a policy's group names."""
        if not self.columns:
            everyone = pd.Categorical.from_codes(np.zeros(len(sheet), int), [EVERYONE])
            return {GROUP + "group": everyone}
        bands = {normalise_name(name): starts for name, starts in self.bands.items()}

        def names(column: str) -> pd.Categorical:
            if starts := bands.get(normalise_name(column)):
                return banded(sheet, column, starts)
            groups = sheet.names_or_missing(column, known or ())
            if known is None and starts is None:
                refuse_measurement(sheet, column, groups)
            return groups

        def wanted(*columns: str) -> bool:
            return bool(columns) and (not skip_absent or all(name in sheet for name in columns))

        found = {}
        if wanted(*self.crossed):
            found[CROSS.join(self.crossed)] = _crossed(list(map(names, self.crossed)))
        found |= {name: names(name) for name in self.by if wanted(name)}
        found |= {name: _membership(sheet, name) for name in self.identities if wanted(name)}
        return {GROUP + name: groups for name, groups in found.items()}


def _crossed(columns: Sequence[pd.Categorical]) -> pd.Categorical:
    """Unknown where any of the columns is."""
    first, *others = (pd.Series(groups).astype("str") for groups in columns)
    return pd.Categorical(first.str.cat([*others], sep=CROSS) if others else first)


def _membership(sheet: Sheet, name: str) -> pd.Categorical:
    numbers, not_numbers = sheet.with_shares_in([name]).parse_numbers(name)
    words = sheet.strings(name).to_pandas().str.casefold().map(TRUTH).to_numpy(float)
    shares = np.where(not_numbers, words, numbers)
    bad = (not_numbers & np.isnan(words)) | (shares < 0) | (shares > 1)
    remedy = "Use 0 or 1, true or false, or a share from 0 to 1; for names, --by."
    sheet.refuse(name, bad, "no membership", remedy)
    names = pd.Series(np.where(shares >= 0.5, name, f"not {name}"))
    return pd.Categorical(names.mask(np.isnan(shares)), sorted([name, f"not {name}"]))


def attribute_columns(rows: pd.DataFrame) -> list[str]:
    return [column for column in rows if column.startswith(GROUP)]


def grouping_columns(rows: pd.DataFrame) -> list[str]:
    """All that this module adds to a frame, and the unit."""
    return [c for c in rows if c in ("group", "tiny", UNIT) or c.startswith((GROUP, TINY))]


def lacks_training_groups(rows: pd.DataFrame) -> bool:
    """Whether there are rows to train on, and none of them has a group."""
    training = rows.loc[rows["split"].isin(["train", "all"]), attribute_columns(rows)]
    return not training.empty and not training.notna().to_numpy().any()


def joint_groups(rows: pd.DataFrame, minimum: int) -> pd.Categorical:
    """The one attribute, or the combinations of several, of which the rare ones share a group.

    An attribute that only the held-out rows have would make each of their combinations rare.
    """
    splits = ["validation"] if lacks_training_groups(rows) else ["train", "all"]
    is_training, columns = rows["split"].isin(splits), attribute_columns(rows)
    columns = [column for column in columns if rows[column][is_training].count()] or columns
    first, *others = (rows[column] for column in columns)
    if not others:
        return pd.Categorical(first)
    first, *others = (column.astype("str").fillna("?") for column in (first, *others))
    joint = first.str.cat([*others], sep=CROSS).where(rows[columns].notna().any(axis=1))
    training = joint[is_training]
    sizes = (training if len(training) else joint).value_counts()
    common = sizes.index[sizes >= max(minimum, RARE_SHARE * sizes.sum())]
    return pd.Categorical(joint.where(joint.isin(common) | joint.isna(), RARE))


def mark_tiny(rows: pd.DataFrame, minimum: int) -> pd.DataFrame:
    splits, labels = (pd.factorize(rows[column])[0] + 1 for column in ("split", "label"))

    def sizes(index: np.ndarray, known: np.ndarray) -> np.ndarray:
        """For each row, the size of its cell or group. A unit counts once."""
        if UNIT in rows:
            known = known & ~rows[[UNIT]].assign(index=index).duplicated().to_numpy()
        return np.bincount(index, known)[index]

    def tiny(column: str) -> pd.Categorical:
        codes, names = pd.factorize(rows[column])
        groups = splits * len(names) + codes + 1
        cells = groups * (labels.max() + 1) + labels
        known = codes >= 0
        group, cell = sizes(groups, known), sizes(cells, known)
        # Rare combinations share a group for training, but are no group to balance the others to.
        few = (cell < min(minimum, MIN_CELL)) | ((rows[column] == RARE) & (column == "group"))
        kinds = np.select([~known, group < minimum, few], [0, 2, 1], 0)
        return pd.Categorical.from_codes(kinds, ["", "cell", "group"])

    columns = ["group", *attribute_columns(rows)] if minimum else []
    return rows.assign(**{_twin(column): tiny(column) for column in columns})


def _twin(column: str) -> str:
    return "tiny" + column.removeprefix("group")


def attribute_of(rows: pd.DataFrame, column: str = "group") -> Attribute:
    """Of the rows of one split."""
    labels, groups = rows["label"].cat, rows[column].cat
    unknown, codes = len(groups.categories), groups.codes.to_numpy(np.int64)
    codes = np.where(codes < 0, unknown, codes)
    cells = Cells(labels.codes.to_numpy(np.int64), codes, len(labels.categories), unknown + 1)
    counted, compared = np.ones(unknown + 1, bool), np.ones(cells.sizes.shape, bool)
    if (tiny := rows.get(_twin(column))) is not None:
        counted = cells[(tiny != "group").to_numpy()].sizes.sum(axis=0) > 0
        compared = cells[(tiny == "").to_numpy()].sizes > 0
    counted[unknown] = compared[:, unknown] = False
    name, units = column.removeprefix(GROUP), rows[UNIT].to_numpy() if UNIT in rows else None
    return Attribute(name, list(groups.categories), cells, counted, compared, units)


def attributes_of(rows: pd.DataFrame) -> list[Attribute]:
    return [attribute_of(rows, column) for column in attribute_columns(rows) or ["group"]]


def group_display_names(
    attributes: Sequence[str], groups: Sequence[str], several: bool
) -> Iterator[str]:
    """What to call groups: by their attribute too, where there are several and it is not plain."""
    for attribute, group in zip(attributes, groups, strict=True):
        plain = not several or group in (attribute, f"not {attribute}")
        yield group if plain else f"{attribute}: {group}"
