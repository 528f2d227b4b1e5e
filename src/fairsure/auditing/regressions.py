"""This module tests whether a model does worse than the incumbent in any cell, for use in CI.

The *incumbent* is the model in use now. A *cell* is the rows of one class in one group, and its
error rate is the share of them that are decided wrongly, with no review. The models are compared
row by row on their test rows.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from fairsure.auditing.predictions import Predictions, have_same_rows
from fairsure.auditing.scoring import as_model_run
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.data.groups import attributes_of
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.paired import PairedCounts
from fairsure.results.rows import MetricRows, frame_of


def check_comparable(models: list[Predictions]) -> None:
    """Raise an error unless there are two or more models, and they have the same test rows."""
    if len({model.name for model in models}) < 2:
        raise FairsureError(
            f"{setting('fail_if_worse')} compares models with the incumbent, and there is only "
            f"one, {models[0].name!r}. Give the predictions of both."
        )
    if not have_same_rows(models, "test"):
        raise FairsureError(
            f"{setting('fail_if_worse')} compares the models row by row, but their test rows "
            "differ in number, ids, labels or groups. Give the same rows in the same order, or "
            "with a column id."
        )


def measure_rises(
    models: list[Predictions], incumbent: str, settings: AuditSettings
) -> Iterator[pd.DataFrame]:
    """Yield each other model's rows of the metric "error_rate_rise", by cell, in points.

    Each seed is compared with the incumbent's of the same number, or else with its first. Each
    class is also tested as a whole, since many small groups could hide a rise. So are its
    rows of unknown group, which have an attribute and no group. The column `low` is
    a one-sided limit, and the limits of all models and cells hold together (Bonferroni).
    """
    incumbent_by_seed = {model.seed: model for model in models if model.name == incumbent}
    challengers = [model for model in models if model.name != incumbent]
    rows = as_model_run(models[0], settings.setup, "imbalanced").rows("test")
    classes = np.array(rows["label"].cat.categories, object)
    attributes = attributes_of(rows)
    if settings.groups.columns:
        whole_classes = Attribute.from_cells(
            Cells.by_class(attributes[0].cells.labels, len(classes))
        )
        attributes.append(replace(whole_classes, name="", units=attributes[0].units))
    # These are the class and group codes of the cells with rows, those of unknown group too.
    tested_cells = [np.nonzero(attribute.cells.sizes) for attribute in attributes]
    n_tests = len(challengers) * sum(len(labels) for labels, _ in tested_cells)

    for model in challengers:
        before = incumbent_by_seed.get(model.seed, next(iter(incumbent_by_seed.values())))
        changes = _mark_test_errors(model).astype(int) - _mark_test_errors(before)
        metrics = []
        for attribute, cells in zip(attributes, tested_cells, strict=True):
            counts = PairedCounts.of(attribute.cells, changes, attribute.units)
            labels, groups = cells
            metrics.append(
                MetricRows(
                    "error_rate_rise",
                    100 * counts.rise[cells],
                    attribute=attribute.name or None,
                    group=np.array([*attribute.groups, None])[groups] if attribute.name else None,
                    label=classes[labels],
                    low=100 * counts.lower_limit(settings.goals.level / n_tests)[cells],
                )
            )
        tags = as_model_run(model, settings.setup, "imbalanced").tags
        yield frame_of(metrics).assign(**tags.as_dict())


def _mark_test_errors(model: Predictions) -> np.ndarray:
    """Return a mask of the test rows that the model decides wrongly."""
    is_wrong = model.outputs.predictions != model.rows["label"].cat.codes.to_numpy()
    return is_wrong[(model.rows["split"] == "test").to_numpy()]
