"""This module fits a learner, such as boosted trees, under a debiasing `Method`.

A method changes training so that the model treats demographic groups more equally. A learner has no
training loop, so the method's resampling and weighting both become row weights.

- A *cell* is the rows of one class in one demographic group. `Cells` holds each row's class
  (`labels`), group (`groups`) and cell number (`index`), and the cells' `sizes` (classes × groups).
  Its `totals` sums a value for each row within each cell.
- An `Attribute`, called a *grouping* here, holds some rows' `cells`, and says which groups are
  *large*: known, and with enough rows to be compared. The rows of the others are *ungrouped*.
  `in_large_group` is a mask of the grouped rows, and `large_group_cells()` has just those.
- A *target* is what the learner predicts. It is the class, unless the method has `cell_weights`.
  Then it is the cell, and a weighted sum of a class's cell probabilities is that class's score.
- The *dial*, from 0 to 1, is how strongly the weights in that sum make up for unequal cell sizes.
- A `State` is a dict of the named arrays that are saved for a fitted model.
- A `FeatureLearner` is a classifier whose `fit` takes `Examples` and returns such arrays.
  `Examples` are some rows' features (a `FeatureMatrix`), targets and weights in the loss.
"""

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.debiasing.base import MIN_GROUPED_SHARE, Method
from fairsure.learners.base import FITTED_PREFIX, Examples, FeatureLearner
from fairsure.learners.summary import fit_summary
from fairsure.metrics.cells import Attribute, Cells, divide_or_nan
from fairsure.uncertainty.base import State


def fit_states_by_dial(
    learner: FeatureLearner,
    method: Method,
    train: tuple[FeatureMatrix, Attribute],
    validation: tuple[FeatureMatrix, Attribute],
    rng: np.random.Generator,
) -> dict[float | None, State]:
    """Fit the learner once, and return a state for each of the method's values of the dial.

    The states differ only in "log_weights", the logs of the cells' weights in the sums over each
    class. `method.cell_weights` gives those by dial, as classes × large groups. If it gives none,
    there is one state, under the key None, in which each class is a single cell of weight 1.

    A state also has the learner's own arrays, and in "targets" the number of the class or cell that
    each of the learner's outputs stands for.
    """
    train_features, train_grouping = train
    validation_features, validation_grouping = validation
    train_cells, validation_cells = train_grouping.cells, validation_grouping.cells
    log_weights_by_dial = method.cell_weights(train_grouping.large_group_cells())
    if log_weights_by_dial:
        # The learner must estimate how probable each cell really is. So no weight is shifted from
        # the ungrouped rows to the others, as `row_weights` may do by default.
        train_weights = row_weights(method, train_grouping, rng, min_grouped_share=0)
        train_targets = _number_cells(train_cells, train_grouping)
        validation_targets = _number_cells(validation_cells, train_grouping)
    else:
        train_weights = row_weights(method, train_grouping, rng)
        train_targets = train_cells.labels
        validation_targets = validation_cells.labels

    # A validation row weighs what a training row of its cell does, on average. `divide_or_nan`
    # divides, and gives NaN for a cell with no training rows.
    mean_weight_by_cell = np.nan_to_num(
        divide_or_nan(train_cells.totals(train_weights), train_cells.sizes)
    )
    validation_weights = mean_weight_by_cell.ravel()[validation_cells.index]
    trained_targets = np.unique(train_targets[train_weights > 0])
    train_examples = _make_examples(train_features, train_targets, train_weights, trained_targets)
    if validation_weights.any():
        validation_examples = _make_examples(
            validation_features, validation_targets, validation_weights, trained_targets
        )
    else:  # No validation row has any weight, so the training rows stand in for them.
        validation_examples = train_examples

    fitted_arrays = learner.fit(train_examples, validation_examples, rng)
    # The prefix tells the learner's own arrays from those that are added here.
    state = {f"{FITTED_PREFIX}{name}": np.asarray(array) for name, array in fitted_arrays.items()}
    # `fit_summary` gives the arrays of a principal component analysis of the features. Uncertainty
    # scores read those components where they would read a neural network's last hidden layer.
    state |= fit_summary(train_features) | {"targets": trained_targets}
    if not log_weights_by_dial:
        return {None: state | {"log_weights": np.zeros((train_cells.n_classes, 1))}}
    # The ungrouped rows form one more group, whose log-weight is 0 whatever the dial.
    return {
        dial: state | {"log_weights": np.pad(log_weights, [(0, 0), (0, 1)])}
        for dial, log_weights in log_weights_by_dial.items()
    }


def row_weights(
    method: Method,
    grouping: Attribute,
    rng: np.random.Generator,
    min_grouped_share: float = MIN_GROUPED_SHARE,
) -> np.ndarray:
    """Return each training row's weight under the method, scaled to a mean of 1.

    `method.rows` draws the positions of the rows to train on, and `method.weights` gives every
    row's weight in the loss. A row that is drawn twice weighs double. A method that needs groups
    never sees the ungrouped rows. They all weigh the same, and their share of the weight is their
    share of the rows. It is lowered if that would leave the other rows under `min_grouped_share`,
    which by default is a half. A method that `ignores_groups` reads no groups in training, and sees
    all rows.
    """
    weights = np.ones(len(grouping.cells))
    if method.ignores_groups():
        grouping = Attribute.from_cells(grouping.cells)  # This counts every group as large.
    is_grouped = grouping.in_large_group
    grouped_cells = grouping.large_group_cells()
    n_draws = np.bincount(method.rows(grouped_cells, rng), minlength=len(grouped_cells))
    method_weights = n_draws * method.weights(grouped_cells)
    grouped_share = max(is_grouped.mean(), min_grouped_share)
    weights[is_grouped] = grouped_share * method_weights / method_weights.sum()
    weights[~is_grouped] = (1 - grouped_share) / max((~is_grouped).sum(), 1)
    return weights * len(weights)


def _number_cells(cells: Cells, train_grouping: Attribute) -> np.ndarray:
    """Return the number of each row's cell, where the cells are numbered class by class.

    `train_grouping` is that of the training rows. Each class has a cell for each large group with
    training rows, and a last one for its rows of all other groups.
    """
    train_cells = train_grouping.cells
    large_groups = np.unique(train_cells.groups[train_grouping.in_large_group])
    position_by_group = np.full(train_cells.n_groups, len(large_groups))
    position_by_group[large_groups] = np.arange(len(large_groups))
    cells_per_class = len(large_groups) + 1
    return cells.labels.astype(int) * cells_per_class + position_by_group[cells.groups]


def _make_examples(
    features: FeatureMatrix, targets: np.ndarray, weights: np.ndarray, trained_targets: np.ndarray
) -> Examples:
    """Package the rows of positive weight for a learner, with their weights scaled to a mean of 1.

    Each target becomes its position in `trained_targets`, the sorted ones that have training rows.
    """
    has_weight = weights > 0
    return Examples(
        features=features[has_weight],
        targets=np.searchsorted(trained_targets, targets[has_weight]),
        weights=weights[has_weight] / weights[has_weight].mean(),
        n_targets=len(trained_targets),
    )
