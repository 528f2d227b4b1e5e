"""A model's calibration on the test rows, as it is and with a temperature."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.metrics.calibration import bin_totals, ece
from fairsure.metrics.cells import Attribute
from fairsure.results.rows import MetricRows
from fairsure.results.scored import errors_of, predictions_of
from fairsure.uncertainty.probabilities import softmax


def calibration_errors(
    metric: str, attributes: Sequence[Attribute], errors: np.ndarray, confidence: np.ndarray
) -> Iterator[MetricRows]:
    """Of all rows, and of each group's."""
    yield MetricRows(metric, ece(errors, confidence))
    for attribute in attributes:
        for code in attribute.groups_with_rows:
            own, group = attribute.cells.groups == code, attribute.groups[code]
            value = ece(errors[own], confidence[own])
            yield MetricRows(metric, value, attribute=attribute.name, group=group)


def with_temperature(
    test: pd.DataFrame, logits: np.ndarray, temperature: float
) -> tuple[list[MetricRows], pd.DataFrame]:
    """Its rows of the long table, and its bins."""
    scaled = softmax(logits.astype(float) / temperature)[np.arange(len(test)), predictions_of(test)]
    errors = calibration_errors("ece_scaled", attributes_of(test), errors_of(test), scaled)
    return [MetricRows("temperature", temperature), *errors], bins_of(test, scaled).assign(
        scaled=True
    )


def bins_of(test: pd.DataFrame, confidence: np.ndarray) -> pd.DataFrame:
    """The points of a reliability diagram, in percent."""
    totals = bin_totals(errors_of(test), confidence)
    filled = np.flatnonzero(totals[0])
    rows, expected, right = totals[:, filled]
    means = {"confidence": 100 * expected / rows, "accuracy": 100 * right / rows}
    return pd.DataFrame({"scaled": False, "bin": filled + 1, "rows": rows.astype(int), **means})
