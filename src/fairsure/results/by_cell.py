"""What each group and each cell gets, as rows of the long table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.cells import Attribute, Cells
from fairsure.metrics.confusion import Confusion, Share, chance_of_gaps


@dataclass(frozen=True)
class ByCell:
    attributes: Sequence[Attribute]
    classes: Sequence[str]
    predictions: np.ndarray

    def of_all_rows(self) -> pd.DataFrame:
        everything = np.ones(len(self.predictions), bool)
        parts = [part for a in self.attributes for part in self._of(a, everything)]
        parts += [self._frame(a, "compared", 1 * (a.compared_sizes > 0)) for a in self.attributes]
        parts += [*self._p_values(), *self._whole(everything)]
        return pd.concat(parts, ignore_index=True)

    def at_coverage(self, uncertainty: np.ndarray, coverage: float) -> pd.DataFrame:
        """Of the accepted rows. A tie at the cut is accepted whole, as a threshold would."""
        accepted = uncertainty <= np.quantile(uncertainty, coverage, method="inverted_cdf")
        parts = [part for a in self.attributes for part in self._of(a, accepted)]
        for attribute in (*self.attributes, self._everyone):
            sizes, left_out = attribute.cells.sizes, attribute.cells[~accepted].sizes
            for axes in ((), 0):
                share = Share(left_out.sum(axis=axes), sizes.sum(axis=axes))
                parts.append(self._frame(attribute, "abstained", share))
        found = pd.concat([*parts, *self._whole(accepted)], ignore_index=True)
        return found.assign(metric=found["metric"] + suffix(coverage))

    def _of(self, attribute: Attribute, keep: np.ndarray) -> Iterator[pd.DataFrame]:
        cells = attribute.cells[keep]
        confusion, sizes = Confusion.of(cells, self.predictions[keep]), cells.sizes.sum(axis=0)
        yield self._frame(attribute, "rows", sizes)
        yield self._frame(attribute, "rows", cells.sizes)
        yield self._frame(
            attribute, "error_rate", Share(confusion.false_negatives.sum(axis=0), sizes)
        )
        for metric, values in (confusion.rates() | vars(confusion)).items():
            yield self._frame(attribute, metric, values)

    @property
    def _everyone(self) -> Attribute:
        labels = self.attributes[0].cells.labels
        cells = Cells(labels, np.zeros_like(labels), len(self.classes), 1)
        return replace(Attribute.whole(cells), name="")

    def _whole(self, keep: np.ndarray) -> Iterator[pd.DataFrame]:
        """The same of all rows. There the TPR is `recall`, so that `tpr` always has a group."""
        for part in self._of(self._everyone, keep):
            yield part.replace({"metric": {"tpr": "recall"}})

    def _p_values(self) -> Iterator[pd.DataFrame]:
        correct = self.predictions == self.attributes[0].cells.labels
        rates = [
            Share(a.cells[correct].sizes * a.compared, a.compared_sizes) for a in self.attributes
        ]
        for attribute, p_values in zip(self.attributes, chance_of_gaps(rates), strict=True):
            yield self._frame(attribute, "tpr_p_value", p_values)

    def _frame(self, attribute: Attribute, metric: str, found: Share | np.ndarray) -> pd.DataFrame:
        """`found` is by group, or by class and group. A rate of no rows gets no row."""
        columns = {"value": found.percent if isinstance(found, Share) else found}
        if isinstance(found, Share):
            columns["low"], columns["high"] = found.interval()
        present = attribute.present
        frame = pd.DataFrame({name: v[..., present].ravel() for name, v in columns.items()})
        if columns["value"].ndim == 2:
            frame["label"] = np.repeat(np.array(self.classes, object), len(present))
        if attribute.name:
            names = np.array(attribute.groups, object)[present]
            frame["attribute"], frame["group"] = attribute.name, np.resize(names, len(frame))
        return frame.assign(metric=metric).dropna(subset="value")


def suffix(coverage: float) -> str:
    """Ends the name of a metric of accepted rows, as in `tpr_at_80`."""
    return f"_at_{100 * coverage:g}"
