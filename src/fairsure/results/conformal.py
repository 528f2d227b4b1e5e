"""Measure one model's conformal prediction sets: whom they cover, and how large they are.

`metrics/conformal.py` explains the sets. Their results go into the table of metrics with the kind
of set, such as "lac", in the column `score`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.metrics.conformal import SET_KINDS, aps_scores, lac_scores, prediction_sets
from fairsure.results.by_cell import CellMetrics
from fairsure.results.rows import MetricRows
from fairsure.results.scored import read_predictions
from fairsure.uncertainty.probabilities import softmax


@dataclass(frozen=True)
class RowsWithLogits:
    """Labelled rows with their groups and predictions, and the model's logits on them."""

    rows: pd.DataFrame
    logits: np.ndarray

    def __getitem__(self, mask: np.ndarray) -> "RowsWithLogits":
        """Select the rows that a mask marks."""
        return RowsWithLogits(self.rows[mask], self.logits[mask])

    def nonconformity(self, is_adaptive: bool, rng: np.random.Generator) -> np.ndarray:
        """Compute the scores of APS or of LAC, as rows × classes."""
        probabilities = softmax(self.logits)
        if is_adaptive:
            return aps_scores(probabilities, rng.random(len(probabilities)))
        return lac_scores(probabilities)


def measure_sets(
    calibration: RowsWithLogits, test: RowsWithLogits, level: float
) -> Iterator[MetricRows]:
    """Calibrate each kind of set, and yield its metrics on the test rows."""
    cell_metrics = CellMetrics(
        attributes=attributes_of(test.rows),
        classes=list(test.rows["label"].cat.categories),
        predictions=read_predictions(test.rows),
    )
    class_sizes = calibration.rows["label"].value_counts(sort=False)
    yield MetricRows(
        "set_calibration_rows", class_sizes.to_numpy(), label=class_sizes.index.to_numpy(object)
    )
    for name, kind in SET_KINDS.items():
        rng = np.random.default_rng(0)  # All models get the same draws, and so compare fairly.
        sets = prediction_sets(
            calibration.nonconformity(kind.is_adaptive, rng),
            calibration.rows["label"].cat.codes.to_numpy(),
            test.nonconformity(kind.is_adaptive, rng),
            level,
            kind.is_by_class,
        )
        yield from (replace(rows, score=name) for rows in cell_metrics.measure_sets(sets))
