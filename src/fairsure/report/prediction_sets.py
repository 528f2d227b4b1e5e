"""This module reads the results of conformal prediction sets, for their tables, figure and summary.

`metrics/conformal.py` explains the sets. In the long table of metrics, the column `score` has the
kind of set. A *cell* is the rows of one class in one group, and a *tiny* one has too few rows to be
compared with others.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.common.errors import short_list
from fairsure.data.group_sizes import with_titles
from fairsure.metrics.conformal import conformal_rank
from fairsure.report.views import Panel
from fairsure.results.gather import Results, select

SUBSET_COLUMNS = ["attribute", "group", "label"]


@dataclass(frozen=True)
class Subset:
    """All the test rows, or those of one class, one group or one cell. None stands for all."""

    attribute: str | None
    group: str | None
    label: str | None
    group_title: str | None
    rows: int
    is_compared_cell: bool  # whether it is a cell that is not tiny

    @property
    def title(self) -> str:
        """Its display name, such as "nurse / male"."""
        return " / ".join(filter(None, [self.label, self.group_title])) or "all"

    def select(self, metrics: pd.DataFrame, metric: str, kind: str) -> pd.DataFrame:
        """Select its results for one metric and one kind of set."""
        where = {column: getattr(self, column) for column in SUBSET_COLUMNS}
        return select(metrics, metric=metric, score=kind, **where)


def list_subsets(results: Results, panel: Panel) -> list[Subset]:
    """List what the sets were measured on: all rows, and then the classes, groups and cells."""
    sizes = results.where("metrics", **panel.where, metric="set_rows")
    sizes = sizes[sizes["value"] > 0].drop_duplicates(SUBSET_COLUMNS)
    if not panel.scope.has_groups:
        sizes = sizes[sizes["group"].isna()]
    compared = results.where("metrics", **panel.where, metric="compared", value=1)
    compared_cells = set(compared[SUBSET_COLUMNS].itertuples(index=False, name=None))
    group_titles = with_titles(sizes.dropna(subset="group"))["title"]
    subsets = []
    for index, entry in sizes.iterrows():
        attribute, group, label = (
            None if pd.isna(name) else name for name in entry[SUBSET_COLUMNS]
        )
        title = group_titles.get(index)
        is_compared = (attribute, group, label) in compared_cells
        subsets.append(Subset(attribute, group, label, title, int(entry["value"]), is_compared))
    return sorted(subsets, key=lambda each: (bool(each.group), bool(each.label), each.title))


def describe_calibration(metrics: pd.DataFrame, level: float) -> str:
    """Say how many rows calibrated the sets, and where they were too few to set a threshold."""
    sizes = (
        select(metrics, metric="set_calibration_rows").groupby("label")["value"].min().astype(int)
    )
    text = f"The sets were calibrated on {sizes.sum():,} rows."
    too_few = [
        f"“{label}” ({size})" for label, size in sizes.items() if conformal_rank(size, level) > size
    ]
    if conformal_rank(sizes.sum(), level) > sizes.sum():
        return f"{text} That is too few, so every set holds every class, and 100% means nothing."
    if too_few:
        text += (
            f" Too few of them are {short_list(too_few)}, so every set by class holds that class, "
            "and its coverage of 100% means nothing."
        )
    return text


def least_covered_first(metrics: pd.DataFrame, subsets: list[Subset], kind: str) -> list[Subset]:
    """Sort the cells that are not tiny by the least coverage that any method gives them.

    A method's coverage is its mean over seeds. With no such cells, the classes take their place.
    """
    cells = [subset for subset in subsets if subset.is_compared_cell]
    cells = cells or [subset for subset in subsets if subset.label and not subset.group]
    coverages = select(metrics, metric="set_coverage", score=kind)

    def least_coverage(cell: Subset) -> float:
        """Return the cell's coverage under the method that covers it least."""
        return (
            cell.select(coverages, "set_coverage", kind).groupby("debiasing")["value"].mean().min()
        )

    # A cell gets NaN if these models were measured on other rows, which lack it.
    return sorted(cells, key=lambda cell: np.nan_to_num(least_coverage(cell), nan=np.inf))
