"""Fitting a `FeatureLearner` under a method, whose choice of rows becomes weights."""

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.debiasing.base import LEAST_GROUPED_SHARE, Method
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.learners.summary import fit_summary
from fairsure.metrics.cells import Attribute, ratio
from fairsure.uncertainty.base import State


def states_by_dial(
    learner: FeatureLearner,
    method: Method,
    train: tuple[FeatureMatrix, Attribute],
    validation: tuple[FeatureMatrix, Attribute],
    rng: np.random.Generator,
) -> dict[float | None, State]:
    """One fit. Its states differ only in how cells add up to classes; most methods have one."""
    (features, groups), (held_features, held_groups) = train, validation
    cells, dials = groups.cells, method.cell_weights(groups.large_group_cells())
    # Cell probabilities must be the true ones, so there the rows of unknown group keep their share.
    weights = row_weights(method, groups, rng, 0 if dials else LEAST_GROUPED_SHARE)
    targets, held_targets = cells.labels, held_groups.cells.labels
    if dials:
        # Those rows form one more group, which no dial moves.
        dials = {dial: np.pad(found, [(0, 0), (0, 1)]) for dial, found in dials.items()}
        present = np.unique(cells.groups[groups.in_large_group])
        columns = np.full(cells.n_groups, len(present))
        columns[present] = np.arange(len(present))
        targets, held_targets = (
            part.labels.astype(int) * (len(present) + 1) + columns[part.groups]
            for part in (cells, held_groups.cells)
        )
    # A validation row weighs what a training row of its cell does, on average.
    by_cell = np.nan_to_num(ratio(cells.totals(weights), cells.sizes))
    held_weights = by_cell.ravel()[held_groups.cells.index]
    known = np.unique(targets[weights > 0])
    fitted = _examples(features, targets, weights, known)
    held_out = fitted
    if held_weights.any():
        held_out = _examples(held_features, held_targets, held_weights, known)
    own = learner.fit(fitted, held_out, rng)
    state = {f"own.{name}": np.asarray(values) for name, values in own.items()}
    state |= fit_summary(features) | {"targets": known}
    if not dials:
        return {None: state | {"log_weights": np.zeros((cells.n_classes, 1))}}
    return {dial: state | {"log_weights": log_weights} for dial, log_weights in dials.items()}


def row_weights(
    method: Method,
    groups: Attribute,
    rng: np.random.Generator,
    least_share: float = LEAST_GROUPED_SHARE,
) -> np.ndarray:
    """A row that the method draws twice weighs double. It never sees rows of unknown group."""
    weights = np.ones(len(groups.cells))
    if method.ignores_groups():
        groups = Attribute.from_cells(groups.cells)
    counted, cells = groups.in_large_group, groups.large_group_cells()
    own = np.bincount(method.rows(cells, rng), minlength=len(cells)) * method.weights(cells)
    share = max(counted.mean(), least_share)
    weights[counted] = share * own / own.sum()
    weights[~counted] = (1 - share) / max((~counted).sum(), 1)
    return weights * len(weights)


def _examples(
    features: FeatureMatrix, targets: np.ndarray, weights: np.ndarray, known: np.ndarray
) -> Examples:
    used = weights > 0
    codes = np.searchsorted(known, targets[used])
    return Examples(features[used], codes, weights[used] / weights[used].mean(), len(known))
