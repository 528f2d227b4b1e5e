"""Measure how well a model's confidence matches its accuracy, before and after temperature scaling.

The *confidence* is the probability that the model gives to its predicted class. `test_rows` has a
true label, a prediction and the groups for each row. An *attribute* is one way to divide the rows
into groups, such as sex. A `MetricRows` is a metric's name and value, with the group it is for.

`attributes_of` gives an `Attribute` for each attribute of the rows. It has the groups' names
(`groups`), each row's index into those (`cells.groups`), and the indices of the groups that have
rows (`groups_with_rows`). `read_predictions` gives each row's predicted class as an index, and
`mark_errors` a mask of the wrong predictions.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.metrics.calibration import bin_totals, calibration_bias, ece
from fairsure.metrics.cells import Attribute
from fairsure.results.rows import MetricRows
from fairsure.results.scored import mark_errors, read_predictions
from fairsure.uncertainty.probabilities import softmax


class ScaledCalibration(NamedTuple):
    """A model's calibration on the test rows after temperature scaling."""

    metrics: list[MetricRows]  # the temperature, and the expected calibration errors
    bins: pd.DataFrame  # the points of the reliability diagram


def measure_calibration_errors(
    metric: str, attributes: Sequence[Attribute], is_error: np.ndarray, confidence: np.ndarray
) -> Iterator[MetricRows]:
    """Yield the expected calibration error (ECE) of all rows and of each group, in percent.

    `metric` is the name to store it under. The two arrays have one value per row.
    """
    yield MetricRows(metric, ece(is_error, confidence))
    for attribute in attributes:
        row_group_codes = attribute.cells.groups
        for code in attribute.groups_with_rows:
            in_group = row_group_codes == code
            value = ece(is_error[in_group], confidence[in_group])
            yield MetricRows(metric, value, attribute=attribute.name, group=attribute.groups[code])


def measure_calibration_bias(
    test_rows: pd.DataFrame, logits: np.ndarray, positive_class: str | None
) -> Iterator[MetricRows]:
    """Yield a class's mean probability minus its true share, overall and in each group.

    That is done for the positive one of two classes, or with None for every class.
    """
    classes = list(test_rows["label"].cat.categories)
    labels = test_rows["label"].cat.codes.to_numpy()
    probabilities = softmax(logits.astype(float))
    attributes = attributes_of(test_rows)
    units = attributes[0].units
    for code, label in enumerate(classes):
        if positive_class not in (None, label):
            continue
        outcomes = probabilities[:, code], labels == code
        overall = calibration_bias(*outcomes, np.zeros(len(labels), int), units)
        yield MetricRows.of("calibration_bias", overall[0], label=label)
        for attribute in attributes:
            codes = attribute.groups_with_rows
            by_group = calibration_bias(*outcomes, attribute.cells.groups, units)[codes]
            groups = np.array(attribute.groups, object)[codes]
            yield MetricRows.of("calibration_bias", by_group, attribute.name, groups, label)


def measure_with_temperature(
    test_rows: pd.DataFrame, logits: np.ndarray, temperature: float
) -> ScaledCalibration:
    """Measure the calibration after the logits (rows × classes) are divided by the temperature.

    The expected calibration errors after this scaling are stored as the metric "ece_scaled".
    """
    probabilities = softmax(logits.astype(float) / temperature)
    confidence = probabilities[np.arange(len(test_rows)), read_predictions(test_rows)]
    calibration_errors = measure_calibration_errors(
        "ece_scaled", attributes_of(test_rows), mark_errors(test_rows), confidence
    )
    return ScaledCalibration(
        metrics=[MetricRows("temperature", temperature), *calibration_errors],
        bins=bin_by_confidence(test_rows, confidence).assign(scaled=True),
    )


def bin_by_confidence(test_rows: pd.DataFrame, confidence: np.ndarray) -> pd.DataFrame:
    """Return the points of a reliability diagram, one for each equal-width bin that has rows.

    Bins are numbered from 1, and their mean confidence and accuracy are in percent. The column
    `scaled` says whether a temperature was applied, and is False until the caller sets it.
    """
    # This is 3 × bins: the number of rows, their summed confidence, and the number that are right.
    totals = bin_totals(mark_errors(test_rows), confidence)
    filled_bins = np.flatnonzero(totals[0])
    row_counts, confidence_sums, correct_counts = totals[:, filled_bins]
    return pd.DataFrame(
        {
            "scaled": False,
            "bin": filled_bins + 1,
            "rows": row_counts.astype(int),
            "confidence": 100 * confidence_sums / row_counts,
            "accuracy": 100 * correct_counts / row_counts,
        }
    )
