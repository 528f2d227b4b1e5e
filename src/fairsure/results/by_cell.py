"""Compute one model's confusion counts and rates for each group of people and each cell.

This file uses these terms:

- An *attribute* is one way to divide the rows into groups, such as sex. `Attribute.groups` has the
  groups' names, and `Attribute.cells` has each row's class code (`labels`) and group code, as
  `Cells`. `groups_with_rows` has the codes of the groups that are not empty.
- A *cell* is the rows of one class in one group. A *large* cell has enough rows for its rates to be
  compared with other groups'. An attribute's `is_large_cell` marks those, as classes × groups. Its
  `large_cell_sizes` has their numbers of rows, and 0 for the other cells.
- A *unit* is a set of rows that are not independent, such as one patient's. An attribute's `units`
  numbers each row's unit, or is None.
- The *coverage* is the fraction of rows that are *accepted*, that is, decided automatically. The
  model abstains on the others, which are *reviewed* by a person.
- A `Share` is a rate, held as `hits` out of `rows`. It has an exact 95% Clopper–Pearson interval.
  `shares_over_units(count, attribute, mask)` calls `count` with the masked rows' `Cells` and
  indices, and returns the rates that it gives. `share_by_cell` gives the share of each cell's rows
  that a mask marks. Both widen the interval where rows share a unit.
- `Outcomes.of` pairs each row's prediction with whether it is reviewed. `CellCounts.of` counts
  those by cell, and `count_predictions` does so with no row reviewed.
- `CellCounts` has arrays of classes × groups. `rows` is the cell's size, `right` its true positives
  and `missed` its false negatives, and `reviewed` its reviewed rows. `decided` counts the group's
  rows that were predicted to be the class, `false_positives` the wrong ones among those, and
  `other_rows` the group's rows of other classes.
- Indexing `Cells`, a `Share` or `CellCounts` indexes each array in it. `CellCounts.sum` likewise
  sums each of its arrays over an axis.
- A `MetricRows` holds one metric's values, with the group and class that each is for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairsure.metrics.cells import Attribute, Cells, divide_or_nan
from fairsure.metrics.counts import CellCounts, Outcomes, count_predictions
from fairsure.metrics.shares import Share, gap_p_values
from fairsure.metrics.units import share_by_cell, shares_over_units
from fairsure.results.rows import MetricRows


@dataclass(frozen=True)
class CellMetrics:
    """Computes the metrics by group and by cell from a model's predictions on the test rows."""

    attributes: Sequence[Attribute]
    classes: Sequence[str]  # the names, in the order of their codes
    predictions: np.ndarray  # each row's predicted class code

    def measure_all_rows(self) -> Iterator[MetricRows]:
        """Yield the metrics with no abstention.

        Besides counts and rates there are "compared", which is 1 for a large cell and otherwise 0,
        and the p-values of the gaps between groups in true-positive rate.
        """
        all_rows = np.ones(len(self.predictions), bool)
        for attribute in self.attributes:
            yield from self._measure_by_group(attribute, all_rows)
        for attribute in self.attributes:
            is_compared = attribute.large_cell_sizes > 0
            yield self._to_metric_rows(attribute, "compared", is_compared.astype(int))
        yield from self._test_tpr_gaps()
        yield from self._measure_pooled(all_rows)

    def measure_at_coverage(self, uncertainty: np.ndarray, coverage: float) -> list[MetricRows]:
        """Return the metrics among the most certain rows, and the rates of abstention.

        `uncertainty` has a value for each row, and the `coverage` fraction with the lowest is
        accepted. All rows that tie at the cut are accepted too, as they would be under a threshold.
        The metrics' names end in the coverage in percent, as in "precision_at_80".
        """
        is_accepted = uncertainty <= np.quantile(uncertainty, coverage, method="inverted_cdf")
        metrics: list[MetricRows] = []
        for attribute in self.attributes:
            metrics += self._measure_by_group(attribute, is_accepted)
        metrics += self._measure_abstention(is_accepted)
        metrics += self._measure_pooled(is_accepted)
        suffix = coverage_suffix(coverage)
        return [replace(rows, metric=rows.metric + suffix) for rows in metrics]

    def measure_sets(self, sets: np.ndarray) -> Iterator[MetricRows]:
        """Yield the metrics of prediction sets for each cell, group and class, and overall.

        `sets` marks the classes in each row's set, as rows × classes. "set_coverage" is the percent
        of the rows whose set holds their true class, "set_size" the mean number of classes in a
        set, and "set_rows" the number of rows.
        """
        is_covered = sets[np.arange(len(sets)), self.attributes[0].cells.labels]

        def count_covered(cells: Cells, row_indices: np.ndarray) -> dict[str, Share]:
            """Return the rates of coverage among the indexed rows, which `cells` describes."""
            covered = cells[is_covered[row_indices]].sizes
            return {
                "by cell": Share(covered, cells.sizes),
                "by group": Share(covered.sum(axis=0), cells.sizes.sum(axis=0)),
            }

        for attribute in (*self.attributes, self._pooled_attribute):
            shares = shares_over_units(count_covered, attribute, np.ones_like(is_covered))
            n_classes = attribute.cells.totals(sets.sum(axis=1))
            for share, total in (
                (shares["by cell"], n_classes),
                (shares["by group"], n_classes.sum(0)),
            ):
                yield self._to_metric_rows(attribute, "set_coverage", share)
                yield self._to_metric_rows(attribute, "set_size", divide_or_nan(total, share.rows))
                yield self._to_metric_rows(attribute, "set_rows", share.rows)

    def _measure_abstention(self, is_accepted: np.ndarray) -> Iterator[MetricRows]:
        """Yield the percent of rows abstained on, for each cell, group and class, and overall."""

        def count_abstentions(cells: Cells, row_indices: np.ndarray) -> dict[str, Share]:
            """Return the rates of abstention among the indexed rows, which `cells` describes."""
            is_reviewed = ~is_accepted[row_indices]
            outcomes = Outcomes.of(self.predictions[row_indices], is_reviewed)
            # The first axis is for a series of thresholds on uncertainty, and here there is one.
            by_cell = CellCounts.of(cells, outcomes)[0]
            by_group = by_cell.sum(axis=0)
            return {
                "by cell": Share(by_cell.reviewed, by_cell.rows),
                "by group": Share(by_group.reviewed, by_group.rows),
            }

        all_rows = np.ones_like(is_accepted)
        for attribute in (*self.attributes, self._pooled_attribute):
            for share in shares_over_units(count_abstentions, attribute, all_rows).values():
                yield self._to_metric_rows(attribute, "abstained", share)

    def _measure_by_group(self, attribute: Attribute, row_mask: np.ndarray) -> Iterator[MetricRows]:
        """Yield the sizes, rates and confusion counts of the masked rows, by group and by cell."""
        counts = count_predictions(attribute.cells[row_mask], self.predictions[row_mask])
        yield self._to_metric_rows(attribute, "rows", counts.rows.sum(axis=0))
        yield self._to_metric_rows(attribute, "rows", counts.rows)
        rates = shares_over_units(self._count_rates, attribute, row_mask)
        confusion_counts = {
            "true_positives": counts.right,
            "false_negatives": counts.missed,
            "false_positives": counts.false_positives,
            "true_negatives": counts.other_rows - counts.false_positives,
        }
        for metric, values in (rates | confusion_counts).items():
            yield self._to_metric_rows(attribute, metric, values)

    def _count_rates(self, cells: Cells, row_indices: np.ndarray) -> dict[str, Share]:
        """Return the rates among the indexed rows, whose classes and groups `cells` holds.

        The error rate is by group. The others are classes × groups, with each class against the
        rest: "tpr" is the true-positive rate, and "fpr" the false-positive rate. The selection rate
        is the share of a group's rows that are predicted to be the class.
        """
        counts = count_predictions(cells, self.predictions[row_indices])
        return {
            "error_rate": Share(counts.missed.sum(axis=0), counts.rows.sum(axis=0)),
            "tpr": Share(counts.right, counts.rows),
            "fpr": Share(counts.false_positives, counts.other_rows),
            "precision": Share(counts.right, counts.decided),
            "selection_rate": Share(counts.decided, counts.rows + counts.other_rows),
        }

    @cached_property
    def _pooled_attribute(self) -> Attribute:
        """An attribute with an empty name that puts all rows in one group, for overall metrics.

        `Cells.by_class` makes each class a single cell, and `Attribute.from_cells` marks them all
        as large.
        """
        any_attribute = self.attributes[0]  # all have the same labels and units
        cells = Cells.by_class(any_attribute.cells.labels, len(self.classes))
        return replace(Attribute.from_cells(cells), name="", units=any_attribute.units)

    def _measure_pooled(self, row_mask: np.ndarray) -> Iterator[MetricRows]:
        """Yield the sizes, rates and confusion counts of the masked rows, with all groups pooled.

        The true-positive rate is named "recall" here, so that a "tpr" always has a group.
        """
        for rows in self._measure_by_group(self._pooled_attribute, row_mask):
            yield replace(rows, metric="recall") if rows.metric == "tpr" else rows

    def _test_tpr_gaps(self) -> Iterator[MetricRows]:
        """Yield p-values for each large cell's true-positive rate against the rest of its class.

        The rest is the class's other large cells, pooled. `gap_p_values` uses Fisher's exact test,
        which holds for small counts too. It gets all attributes at once, so that its Holm
        correction covers all of the model's cells. Cells that are not large are given zero rows,
        which leaves them out.
        """
        is_correct = self.predictions == self.attributes[0].cells.labels
        large_cell_tprs = []
        for attribute in self.attributes:
            tpr = share_by_cell(attribute, is_correct)
            large_cell_hits = tpr.hits * attribute.is_large_cell
            large_cell_tprs.append(
                replace(tpr, hits=large_cell_hits, rows=attribute.large_cell_sizes)
            )
        for attribute, p_values in zip(self.attributes, gap_p_values(large_cell_tprs), strict=True):
            yield self._to_metric_rows(attribute, "tpr_p_value", p_values)

    def _to_metric_rows(
        self, attribute: Attribute, metric: str, measured: Share | np.ndarray
    ) -> MetricRows:
        """Flatten values by group, or by class and group, and attach the names that they are for.

        A `Share` is given in percent, with its interval. Groups with no rows are left out, as are
        NaN values, such as a rate whose denominator is zero.
        """
        values = measured.percent if isinstance(measured, Share) else measured
        present_groups = attribute.groups_with_rows
        defined = np.nonzero(~np.isnan(values[..., present_groups]))
        group_codes = present_groups[defined[-1]]
        index = (*defined[:-1], group_codes)
        is_by_class = values.ndim == 2
        low, high = measured[index].interval() if isinstance(measured, Share) else (np.nan, np.nan)
        is_pooled = not attribute.name
        return MetricRows(
            metric,
            values[index],
            attribute=None if is_pooled else attribute.name,
            group=None if is_pooled else np.array(attribute.groups, object)[group_codes],
            label=np.array(self.classes, object)[index[0]] if is_by_class else None,
            low=low,
            high=high,
        )


def coverage_suffix(coverage: float) -> str:
    """Return the ending of a metric's name at this coverage, such as "_at_80" for 0.8."""
    return f"_at_{100 * coverage:g}"
