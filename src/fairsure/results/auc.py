"""The classifier's own ROC-AUC, and for identities the two of Borkan et al. (2019)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.metrics.ood import roc_auc
from fairsure.results.rows import MetricRows
from fairsure.uncertainty.probabilities import log_softmax, rounded


def aucs(test: pd.DataFrame, logits: np.ndarray, positive: str | None) -> Iterator[MetricRows]:
    """With more than two classes there is no `positive` one, and each is set against the rest."""
    classes, labels = list(test["label"].cat.categories), test["label"].cat.codes.to_numpy()
    if positive is None:
        scores = dict(enumerate(map(rounded, log_softmax(logits).T)))
    else:
        code = classes.index(positive)
        scores = {code: logits[:, code].astype(float) - logits[:, 1 - code]}

    def auc(negatives: np.ndarray, positives: np.ndarray) -> float:
        """Each set of rows gives only its own kind."""
        pairs = [
            (s[negatives & (labels != c)], s[positives & (labels == c)]) for c, s in scores.items()
        ]
        areas = [roc_auc(low, np.sort(high)) for low, high in pairs if len(low) and len(high)]
        return float(np.mean(areas)) if areas else np.nan

    yield MetricRows("auc", auc(everyone := np.ones(len(test), bool), everyone))
    for attribute in attributes_of(test):
        members = {
            attribute.groups[g]: attribute.cells.groups == g for g in attribute.groups_with_rows
        }
        name = attribute.name
        yield from (MetricRows("auc", auc(own, own), None, name, g) for g, own in members.items())
        if positive and set(members) == {name, f"not {name}"}:
            own, background = members[name], members[f"not {name}"]
            yield MetricRows("bpsn_auc", auc(own, background), None, name, name, positive)
            yield MetricRows("bnsp_auc", auc(background, own), None, name, name, positive)
