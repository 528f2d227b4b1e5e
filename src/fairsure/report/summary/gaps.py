"""This module finds the gaps, each between two named groups whose miss rates differ in a class.

A *cell* is the rows of one class in one group, and its *miss rate* is the percent of them that get
a wrong automatic decision. Groups are compared only within an *attribute*, such as sex.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from fairsure.report.summary.cells import CellLine


@dataclass(frozen=True)
class Gap:
    """Two cells of one class, of which the first is missed more often."""

    worse: CellLine
    better: CellLine
    is_significant: bool  # whether one of them differs significantly from the rest of the class

    @property
    def points(self) -> float:
        """The difference between their miss rates."""
        return self.worse.miss_rate - self.better.miss_rate

    @property
    def has_grown(self) -> bool:
        """Whether it is wider than under the incumbent, if these cells are a policy's."""
        return self.points > abs(self.points + self.worse.gain - self.better.gain)

    def among(self, cells: list[CellLine]) -> Iterator["Gap"]:
        """Yield the gap between the same two cells in other results, if it points the same way."""
        by_title = {cell.title: cell for cell in cells if not cell.is_tiny}
        worse, better = by_title.get(self.worse.title), by_title.get(self.better.title)
        if worse and better and worse.miss_rate > better.miss_rate:
            yield Gap(worse, better, is_significant=False)


def find_gaps(cells: list[CellLine]) -> list[Gap]:
    """List the significant gaps, widest first, and then the widest of all if it is not among them.

    Among the significant gaps, those that deny people a favourable outcome come first, and those
    against the non-members of an identity last.
    """
    cells_by_class = defaultdict(list)
    for cell in sorted(cells, key=attrgetter("miss_rate")):
        if not cell.is_tiny:
            cells_by_class[cell.attribute, cell.label].append(cell)
    classes = [ascending for ascending in cells_by_class.values() if len(ascending) > 1]
    gaps = [gap for ascending in classes for gap in _significant_gaps(ascending)]
    gaps.sort(key=lambda gap: (not gap.worse.is_favourable, gap.worse.is_complement, -gap.points))
    ends = ((ascending[-1], ascending[0]) for ascending in classes)
    ranges = (Gap(high, low, high.is_significant and low.is_significant) for high, low in ends)
    widest = max(ranges, key=attrgetter("points"), default=None)
    if widest and all(widest.points > gap.points for gap in gaps):
        gaps.append(widest)
    return gaps


def _significant_gaps(ascending: list[CellLine]) -> Iterator[Gap]:
    """Pair each cell that stands out from its class with one on the other side of the class's mean.

    That is the largest one, among those that stand out too if any do. No gap then owes its width to
    a small group's noise.
    """
    total_rows = sum(cell.rows for cell in ascending)
    mean = sum(cell.miss_rate * cell.rows for cell in ascending) / total_rows
    above = [cell for cell in ascending if cell.miss_rate > mean]
    below = [cell for cell in ascending if cell.miss_rate < mean]
    if not (above and below and any(cell.is_significant for cell in ascending)):
        return
    worse = [cell for cell in above if cell.is_significant] or [max(above, key=attrgetter("rows"))]
    better = max(below, key=attrgetter("is_significant", "rows"))
    for cell in worse:
        yield Gap(cell, better, is_significant=True)
