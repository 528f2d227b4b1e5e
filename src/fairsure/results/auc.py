"""Compute the ROC-AUC of a classifier's class predictions, overall and for each group of people.

An *attribute* is one way to divide the rows into groups, such as sex. An *identity* is a yes/no
attribute, whose two groups are named like "muslim" and "not muslim". An identity also gets the two
bias metrics of Borkan et al. (2019), who call its members the subgroup and the rest the background:

- BPSN (background positive, subgroup negative) is low when members' negatives score high.
- BNSP (background negative, subgroup positive) is low when members' positives score low.

Each result is a `MetricRows`: a metric's name, value and interval, with the group and class that it
is for. `attributes_of` describes each attribute of some rows. It has the groups' names (`groups`),
each row's index into those (`cells.groups`), and the indices of the groups that have rows
(`groups_with_rows`). Its `units` say which rows are not independent, such as one patient's.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.metrics.auc import mean_auc
from fairsure.metrics.shares import Estimate
from fairsure.results.rows import MetricRows
from fairsure.uncertainty.probabilities import drop_last_bits, log_softmax


def aucs(
    test_rows: pd.DataFrame, logits: np.ndarray, positive_class: str | None
) -> Iterator[MetricRows]:
    """Yield the ROC-AUC of all rows and of each group, and each identity's BPSN and BNSP AUC.

    Values are in percent. `test_rows` has each row's true class, as `label`, and its groups.
    `logits` is rows × classes. With more than two classes, `positive_class` is None: the ROC-AUC is
    then the mean of the one-vs-rest AUCs, and there is no BPSN or BNSP.
    """
    classes = list(test_rows["label"].cat.categories)
    labels = test_rows["label"].cat.codes.to_numpy()
    class_scores = _compute_class_scores(logits, classes, positive_class)
    attributes = attributes_of(test_rows)
    units = attributes[0].units

    def auc_among(row_mask: np.ndarray) -> Estimate:
        """Return the AUC of the masked rows."""
        rows = np.flatnonzero(row_mask)
        scores = {code: values[rows] for code, values in class_scores.items()}
        return mean_auc(scores, labels[rows], None if units is None else units[rows])

    yield MetricRows.of("auc", auc_among(np.ones(len(labels), bool)))
    for attribute in attributes:
        name = attribute.name
        group_masks = {
            attribute.groups[code]: attribute.cells.groups == code
            for code in attribute.groups_with_rows
        }
        for group, in_group in group_masks.items():
            yield MetricRows.of("auc", auc_among(in_group), attribute=name, group=group)
        is_identity = set(group_masks) == {name, f"not {name}"}
        if positive_class and is_identity:
            subgroup, background = group_masks[name], group_masks[f"not {name}"]
            is_positive = labels == classes.index(positive_class)
            bias_aucs = {
                "bpsn_auc": auc_among(np.where(is_positive, background, subgroup)),
                "bnsp_auc": auc_among(np.where(is_positive, subgroup, background)),
            }
            for metric, auc in bias_aucs.items():
                yield MetricRows.of(metric, auc, attribute=name, group=name, label=positive_class)


def _compute_class_scores(
    logits: np.ndarray, classes: list[str], positive_class: str | None
) -> dict[int, np.ndarray]:
    """Return, by the class's index, a value per row that rises with the class's probability.

    With a positive class there are exactly two classes, and only that one is returned, with its
    log-odds. Otherwise each class has its log-probability, rounded by `drop_last_bits` so that
    floating-point noise does not split a tie.
    """
    if positive_class is None:
        return {code: drop_last_bits(column) for code, column in enumerate(log_softmax(logits).T)}
    code = classes.index(positive_class)
    return {code: logits[:, code].astype(float) - logits[:, 1 - code]}
