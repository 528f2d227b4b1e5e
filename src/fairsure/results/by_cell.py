"""What each group and each cell gets, as rows of the long table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.counts import CellCounts, Outcomes, count_predictions
from fairsure.metrics.shares import Share, gap_p_values
from fairsure.metrics.units import share_by_cell, shares_over_units
from fairsure.results.rows import MetricRows


@dataclass(frozen=True)
class CellMetrics:
    attributes: Sequence[Attribute]
    classes: Sequence[str]
    predictions: np.ndarray

    def of_all_rows(self) -> Iterator[MetricRows]:
        everything = np.ones(len(self.predictions), bool)
        for attribute in self.attributes:
            yield from self._of(attribute, everything)
        for attribute in self.attributes:
            yield self._rows(attribute, "compared", 1 * (attribute.large_cell_sizes > 0))
        yield from self._p_values()
        yield from self._whole(everything)

    def at_coverage(self, uncertainty: np.ndarray, coverage: float) -> list[MetricRows]:
        """Of the accepted rows. A tie at the cut is accepted whole, as a threshold would."""
        accepted = uncertainty <= np.quantile(uncertainty, coverage, method="inverted_cdf")
        parts = [part for a in self.attributes for part in self._of(a, accepted)]

        def abstained(cells: Cells, places: np.ndarray) -> dict[str, Share]:
            outcomes = Outcomes.of(self.predictions[places], ~accepted[places])
            by_cell = CellCounts.of(cells, outcomes)[0]
            parts = {"by cell": by_cell, "by group": by_cell.sum(axis=0)}
            return {name: Share(counts.reviewed, counts.rows) for name, counts in parts.items()}

        for attribute in (*self.attributes, self._everyone):
            shares = shares_over_units(abstained, attribute, np.ones_like(accepted))
            parts += [self._rows(attribute, "abstained", share) for share in shares.values()]
        parts += self._whole(accepted)
        return [replace(part, metric=part.metric + coverage_suffix(coverage)) for part in parts]

    def _of(self, attribute: Attribute, keep: np.ndarray) -> Iterator[MetricRows]:
        counts = count_predictions(attribute.cells[keep], self.predictions[keep])
        yield self._rows(attribute, "rows", counts.rows.sum(axis=0))
        yield self._rows(attribute, "rows", counts.rows)
        confusion = {
            "true_positives": counts.right,
            "false_negatives": counts.missed,
            "false_positives": counts.wrongly_decided,
            "true_negatives": counts.other_rows - counts.wrongly_decided,
        }
        for metric, values in (shares_over_units(self._rates, attribute, keep) | confusion).items():
            yield self._rows(attribute, metric, values)

    def _rates(self, cells: Cells, places: np.ndarray) -> dict[str, Share]:
        counts = count_predictions(cells, self.predictions[places])
        return {
            "error_rate": Share(counts.missed.sum(axis=0), counts.rows.sum(axis=0)),
            "tpr": Share(counts.right, counts.rows),
            "fpr": Share(counts.wrongly_decided, counts.other_rows),
            "precision": Share(counts.right, counts.decided),
            "selection_rate": Share(counts.decided, counts.rows + counts.other_rows),
        }

    @cached_property
    def _everyone(self) -> Attribute:
        cells = Cells.by_class(self.attributes[0].cells.labels, len(self.classes))
        return replace(Attribute.from_cells(cells), name="", units=self.attributes[0].units)

    def _whole(self, keep: np.ndarray) -> Iterator[MetricRows]:
        """The same of all rows. There the TPR is `recall`, so that `tpr` always has a group."""
        for part in self._of(self._everyone, keep):
            yield replace(part, metric="recall") if part.metric == "tpr" else part

    def _p_values(self) -> Iterator[MetricRows]:
        correct = self.predictions == self.attributes[0].cells.labels
        rates = [
            replace(share, hits=share.hits * a.is_large_cell, rows=a.large_cell_sizes)
            for a in self.attributes
            for share in [share_by_cell(a, correct)]
        ]
        for attribute, p_values in zip(self.attributes, gap_p_values(rates), strict=True):
            yield self._rows(attribute, "tpr_p_value", p_values)

    def _rows(self, attribute: Attribute, metric: str, found: Share | np.ndarray) -> MetricRows:
        """`found` is by group, or by class and group. A rate of no rows gets no row."""
        values, present = (
            found.percent if isinstance(found, Share) else found,
            attribute.groups_with_rows,
        )
        *labels, places = np.nonzero(~np.isnan(values[..., present]))
        cells = (*labels, present[places])
        low, high = found[cells].interval() if isinstance(found, Share) else (np.nan, np.nan)
        return MetricRows(
            metric,
            values[cells],
            attribute=attribute.name or None,
            group=np.array(attribute.groups, object)[cells[-1]] if attribute.name else None,
            label=np.array(self.classes, object)[labels[0]] if labels else None,
            low=low,
            high=high,
        )


def coverage_suffix(coverage: float) -> str:
    """Ends the name of a metric of accepted rows, as in `tpr_at_80`."""
    return f"_at_{100 * coverage:g}"
