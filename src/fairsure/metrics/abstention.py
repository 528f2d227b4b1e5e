"""What each group gets as the least certain rows are set aside."""

import numpy as np
import pandas as pd

from fairsure.cells import Cells, ratio
from fairsure.metrics.parity import fairness_of
from fairsure.metrics.selective import sorted_ties

COVERAGES = np.arange(1, 101)


def abstention_curve(cells: Cells, errors: np.ndarray, uncertainty: np.ndarray) -> pd.DataFrame:
    """A row per whole percent of coverage, overall (group −1) and per group. All in percent."""
    accepted, wrong = _accepted(cells, errors, uncertainty)
    present = np.flatnonzero(cells.sizes.sum(axis=0))
    group_coverage = 100 * ratio(accepted.sum(axis=1), cells.sizes.sum(axis=0))[:, present]
    group_risk = 100 * ratio(wrong.sum(axis=1), accepted.sum(axis=1))[:, present]
    overall = pd.DataFrame(
        {
            "coverage": COVERAGES,
            "group": -1,
            "accepted": COVERAGES.astype(float),
            "risk": 100 * wrong.sum(axis=(1, 2)) / accepted.sum(axis=(1, 2)),
            # A reviewer corrects every rejected row, so only accepted errors remain.
            "fairness": [fairness_of(1 - ratio(left, cells.sizes)) for left in wrong],
            "worst_risk": np.nanmax(group_risk, axis=1),
            # Undefined while some group has no accepted row.
            "risk_gap": np.ptp(group_risk, axis=1),
            "worst_accepted": group_coverage.min(axis=1),
            "accepted_gap": np.ptp(group_coverage, axis=1),
        }
    )
    groups = pd.DataFrame(
        {
            "coverage": np.repeat(COVERAGES, len(present)),
            "group": np.tile(present, len(COVERAGES)),
            "accepted": group_coverage.ravel(),
            "risk": group_risk.ravel(),
        }
    )
    return pd.concat([overall, groups], ignore_index=True)


def _accepted(
    cells: Cells, errors: np.ndarray, uncertainty: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Accepted rows and accepted errors, as coverages × classes × groups.

    A tie that the cut falls in is accepted in proportion, so row order never matters.
    """
    order, edges = sorted_ties(uncertainty)
    cuts = COVERAGES * len(cells) / 100
    tie = np.searchsorted(edges, cuts)
    start, end = edges[tie - 1], edges[tie]
    stops = np.unique(np.r_[0, start, end])
    kinds = 2 * cells.sizes.size
    segment = np.repeat(np.arange(1, len(stops)), np.diff(stops))
    counts = np.bincount(
        segment * kinds + (2 * cells.index + errors)[order], minlength=len(stops) * kinds
    )
    running = counts.reshape(len(stops), *cells.sizes.shape, 2).cumsum(axis=0)
    before, after = (running[np.searchsorted(stops, edge)] for edge in (start, end))
    taken = before + ((cuts - start) / (end - start))[:, None, None, None] * (after - before)
    return taken.sum(axis=-1), taken[..., 1]
