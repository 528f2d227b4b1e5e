"""What a policy gives the test rows. This reports, and changes no choice."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import Judged
from fairsure.decision.record import Decision, GroupOutcome, Outcome
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.selection import Candidate, has_collapsed
from fairsure.metrics.units import share_by_cell


def outcome_of(decision: Decision, test: Judged, incumbent_errors: np.ndarray) -> Outcome:
    attributes, classes = attributes_of(test.rows), test.rows["label"].cat.categories
    labels, predictions = attributes[0].cells.labels, test.verdicts.predictions
    errors, accepted = test.errors, ~test.verdicts.abstains

    def counted(cells: Cells) -> np.ndarray:
        kinds = (np.ones(len(errors)), errors, accepted, errors & accepted, incumbent_errors)
        return np.stack([cells.totals(kind) for kind in kinds], axis=-1).astype(int)

    def of(counts: np.ndarray, group: str | None, **more: Any) -> GroupOutcome:
        rows, wrong, taken, taken_wrong, before = counts.tolist()
        return GroupOutcome(group, rows, wrong, taken, taken_wrong, incumbent_errors=before, **more)

    groups, cells = [of(counted(attributes[0].cells).sum(axis=(0, 1)), None)], []
    for a in attributes:
        counts, by_unit = counted(a.cells), _by_unit(a, errors & accepted)
        for code in a.present:
            whose: dict[str, str | bool] = {"attribute": a.name, "tiny": not a.counted[code]}
            groups.append(of(counts[:, code].sum(axis=0), a.groups[code], **whose))
            for label in np.flatnonzero(a.cells.sizes[:, code]):
                whose |= {"label": classes[label], "tiny": not a.compared[label, code]}
                cell = of(counts[label, code], a.groups[code], **whose)
                cells.append(replace(cell, **by_unit.get((int(label), code), {})))
    contradicts = decision.state == "met" and bool(
        test.tally(decision.bounds).breaches(decision.confidence).any()
    )
    after_review = Candidate.of(attributes, np.where(accepted, predictions, labels))
    # Under a limit on misses, a model may leave a whole class to the reviewers.
    is_mended = decision.state == "met" and decision.max_miss and not after_review.collapsed
    collapsed, fairness = (
        has_collapsed(labels, predictions) and not is_mended,
        after_review.fairness,
    )
    return Outcome(groups, collapsed, contradicts, cells, None if np.isnan(fairness) else fairness)


def _by_unit(attribute: Attribute, missed: np.ndarray) -> dict[tuple[int, int], dict[str, Any]]:
    """For each cell, the fields of its outcome that only units give."""
    if attribute.units is None:
        return {}
    found, shares = {}, share_by_cell(attribute, missed)
    for cell, rows in attribute.cells.members().items():
        means = pd.Series(missed[rows]).groupby(attribute.units[rows]).mean()
        effect = float(shares[cell].design_effect)
        found[cell] = {
            "design_effect": effect,
            "units": len(means),
            "units_missed": float(means.sum()),
        }
    return found
