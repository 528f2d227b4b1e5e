"""This module debiases by deep feature reweighting (Kirichenko et al. 2023).

It refits the last `Layer` of a trained network, which maps *hidden states* (rows × hidden units) to
logits. A *cell* is the rows of one class in one demographic group. `Cells` holds each row's class
(`labels`) and group, and the number of rows in each cell (`sizes`, classes × groups).

A `PostHoc` method starts from a network that was trained with no debiasing. Its hook `layers`
returns candidates for a new last layer, of which the caller keeps the best on the validation rows.
A `Layer` has a `weight` (classes × hidden units) and a `bias`, and `options` that record the
settings which gave it. `States` holds some rows' `hidden` states and their `cells`.
`cells.members()` gives the row positions of each cell that has rows. `grid` lists the
hyperparameters that a grid search tries.
"""

import warnings

import numpy as np

from fairsure.data.groups import MIN_CELL
from fairsure.debiasing.base import PostHoc, States
from fairsure.metrics.cells import Cells
from fairsure.models.layer import Layer

C_GRID = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)


class DeepFeatureReweighting(PostHoc):
    """Refits the last layer on subsets of held-out rows, in which the cells are equally large."""

    name = "dfr"
    title = "DFR"
    description = "Deep feature reweighting"
    order = 13
    grid = tuple({"c": c} for c in C_GRID)
    needs_training_groups = False  # only the validation rows need known groups
    holds_out = "validation"  # `layers` gets half of the validation rows as its `train`

    c: float | None = None  # scikit-learn's inverse penalty strength C; None tries all of C_GRID
    subsets: int = 20  # the number of random subsets whose fits are averaged

    def __post_init__(self) -> None:
        """Refuse hyperparameters that are out of range. `PostHoc` makes this class a dataclass."""
        if self.subsets < 1 or (self.c is not None and self.c <= 0):
            raise ValueError("c and subsets must be above 0")

    def layers(self, train: States, validation: States, rng: np.random.Generator) -> list[Layer]:
        """Return a candidate layer for each C: the mean of its L1 logistic fits to the subsets.

        The subsets are drawn from `train`, with equally large cells, and `validation` is not used.
        There are no candidates if a class has no rows, or if there are fewer than two groups that
        have any rows.
        """
        hidden = train.hidden.astype(float)
        cells = train.cells
        every_class_has_rows = cells.sizes.any(axis=1).all()
        n_groups_with_rows = np.count_nonzero(cells.sizes.any(axis=0))
        if not every_class_has_rows or n_groups_with_rows < 2:
            return []
        mean = hidden.mean(axis=0)
        scale = np.where(np.ptp(hidden, axis=0), hidden.std(axis=0), 1)  # 1 for a constant column
        standardised = (hidden - mean) / scale
        subsets = [draw_balanced_subset(cells, rng) for _ in range(self.subsets)]
        c_values = C_GRID if self.c is None else [self.c]
        candidates = []
        for c in c_values:
            fits = [_fit_l1_logistic(standardised[rows], cells.labels[rows], c) for rows in subsets]
            mean_fit = np.mean(fits, axis=0)
            # Fold the standardisation into the layer, so that it takes the raw hidden states.
            weight = mean_fit[:, :-1] / scale
            bias = mean_fit[:, -1] - weight @ mean
            candidates.append(Layer(weight=weight, bias=bias, options={"c": c}))
        return candidates


def draw_balanced_subset(cells: Cells, rng: np.random.Generator) -> np.ndarray:
    """Draw from each cell, without replacement, as many row positions as the smallest cell has.

    A cell of fewer than `MIN_CELL` (5) rows does not set that number, and gives all the rows it
    has. If every cell is that small, the largest sets it.
    """
    min_size_to_count = min(MIN_CELL, cells.sizes.max())
    rows_per_cell = cells.sizes[cells.sizes >= min_size_to_count].min()
    return np.concatenate(
        [rng.permutation(cell_rows)[:rows_per_cell] for cell_rows in cells.members().values()]
    )


def _fit_l1_logistic(features: np.ndarray, labels: np.ndarray, c: float) -> np.ndarray:
    """Fit an L1 logistic regression of each class against the rest.

    `c` is the inverse strength of the penalty. The result is classes × (features + 1), with the
    bias in the last column.
    """
    from sklearn.linear_model import LogisticRegression

    def fit_against_rest(label: int) -> np.ndarray:
        """Return the coefficients, followed by the intercept, that tell this class from others."""
        model = LogisticRegression(C=c, l1_ratio=1, solver="liblinear", random_state=0)
        # A fit need not converge, since many are averaged.
        with warnings.catch_warnings(action="ignore"):
            model.fit(features, labels == label)
        return np.append(model.coef_, model.intercept_)

    if labels.max() == 1:
        # Two classes need one fit. Its log-odds are split evenly between their two logits.
        return np.outer([-0.5, 0.5], fit_against_rest(1))
    return np.array([fit_against_rest(label) for label in range(labels.max() + 1)])
