"""Reads the results of conformal prediction sets, for their tables, figure and summary.

`metrics/conformal.py` explains the sets. In the long table of metrics, the column `score` has the
kind of set. A *cell* is the rows of one class in one group, and a *tiny* one has too few rows to be
compared with others.
"""

from dataclasses import dataclass

import pandas as pd

from fairsure.data.group_sizes import with_titles
from fairsure.report.views import Panel
from fairsure.results.gather import Results, select

SUBSET_COLUMNS = ["attribute", "group", "label"]


@dataclass(frozen=True)
class Subset:
    """All the test rows, or those of one class, one group or one cell. None stands for all."""

    attribute: str | None
    group: str | None
    label: str | None
    title: str
    rows: int
    is_compared_cell: bool  # whether it is a cell that is not tiny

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
        title = " / ".join(filter(None, [label, group_titles.get(index)])) or "all"
        is_compared = (attribute, group, label) in compared_cells
        subsets.append(Subset(attribute, group, label, title, int(entry["value"]), is_compared))
    return sorted(subsets, key=lambda each: (bool(each.group), bool(each.label), each.title))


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

    return sorted(cells, key=least_coverage)
