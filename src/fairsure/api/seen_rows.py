"""This module detects that a classifier was trained on the rows that are meant to certify it.

A model makes too few errors on its own training rows, so a guarantee from them is void. There are
three signs:

- A very flexible model, such as a random forest, gets nearly all its training rows right.
- Fitting makes the residuals sum to nearly zero along each feature. On new rows those sums vary by
  chance, so sums that are too small show that the rows were fitted.
- A model does better on its training rows than its own probabilities expect. So does one that is
  merely too cautious. Only then is a copy fitted to part of the rows, to tell the two apart.

None of them shows a partial overlap. `compute_logits` gives a classifier's logits as rows ×
classes.
"""

import warnings
from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fairsure.api.estimators import columns_of, compute_logits
from fairsure.common.errors import FairsureError
from fairsure.uncertainty.probabilities import softmax

MIN_ROWS = 200
MIN_SUSPECT_RECALL = 0.99  # in every class
MAX_ROWS = 100_000  # The second and third signs need all the rows at once.
MIN_ROWS_PER_SUM = 5
MAX_FEATURES = 200
MAX_FEATURES_WITH_STEPS = 20
STEP_QUANTILES = np.arange(1, 12) / 12
# This is the chance that each of the two tests of the residuals refuses rows that are held out.
SIGNIFICANCE_LEVEL = 0.00025
SHARE_KEPT_FROM_COPY = 0.25
MIN_RELATIVE_GAIN = 0.15
MIN_STANDARD_ERRORS = 3


def refuse_training_rows(estimator: Any, X: Any, labels: np.ndarray, classes: np.ndarray) -> None:
    """Raise an error if a fitted classifier seems to have been trained on these rows.

    `labels` has each row's class as its position in the sorted `classes`.
    """
    if len(labels) < MIN_ROWS:
        return
    probabilities = softmax(compute_logits(estimator, X, classes))
    is_right = probabilities.argmax(axis=1) == labels
    if all(is_right[labels == code].mean() >= MIN_SUSPECT_RECALL for code in np.unique(labels)):
        sign = f"it gets {is_right.sum():,} of the {len(labels):,} right"
    elif len(labels) > MAX_ROWS:
        return
    elif _fits_features(X, labels, probabilities):
        sign = "its errors cancel along the features more exactly than chance allows"
    elif _fits_like_a_copy(estimator, X, labels, classes, probabilities):
        sign = "it fits them as closely as a copy of it fits its own training rows"
    else:
        return
    raise FairsureError(
        f"The estimator seems to have been trained on these rows: {sign}. A guarantee from them "
        "would be void. Give rows that it has not seen, or leave out prefit=True so that some are "
        "held out. If it really has not seen them, give held_out=True."
    )


def _fits_like_a_copy(
    estimator: Any, X: Any, labels: np.ndarray, classes: np.ndarray, probabilities: np.ndarray
) -> bool:
    """Return whether a classifier fits all the rows as well as a copy fits its own training rows.

    The classifier must beat the copy clearly on the rows that the copy has not seen, and differ
    from it by under a third as much on the others, both in Brier score and in errors. On held-out
    rows it is the other way round.
    """
    losses = _brier_scores(probabilities, labels)
    expected_losses = 1 - np.sum(probabilities**2, axis=1)
    if not _is_clearly_positive(expected_losses - losses):
        return False
    is_unseen = np.random.default_rng(0).random(len(labels)) < SHARE_KEPT_FROM_COPY
    seen_rows = np.flatnonzero(~is_unseen)
    try:
        with warnings.catch_warnings(action="ignore"):
            copy = clone(estimator).fit(_safe_indexing(X, seen_rows), classes[labels[seen_rows]])
        copys_probabilities = softmax(compute_logits(copy, X, classes))
    except Exception:  # An estimator that is given fitted need not allow another fit.
        return False
    copys_losses = _brier_scores(copys_probabilities, labels)
    loss_gains = copys_losses - losses
    # A smaller gain would do little harm, and is common for a model that learnt from more rows.
    is_large = loss_gains[is_unseen].mean() > MIN_RELATIVE_GAIN * copys_losses[is_unseen].mean()
    if not is_large or not _is_clearly_positive(loss_gains[is_unseen]):
        return False
    copy_is_wrong = copys_probabilities.argmax(axis=1) != labels
    error_gains = copy_is_wrong.astype(int) - (probabilities.argmax(axis=1) != labels)
    return all(
        abs(gains[~is_unseen].mean()) < gains[is_unseen].mean() / 3
        for gains in (loss_gains, error_gains)
    )


def _brier_scores(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's squared distance between its probabilities and its true class."""
    return np.sum((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2, axis=1)


def _is_clearly_positive(values: np.ndarray) -> bool:
    """Return whether the mean of some independent values is above 0 by far more than chance."""
    return bool(values.mean() > MIN_STANDARD_ERRORS * values.std() / np.sqrt(len(values)))


def _fits_features(X: Any, labels: np.ndarray, probabilities: np.ndarray) -> bool:
    """Return whether the commonest class's residuals are too well balanced along the features.

    A linear model balances them along each feature, and trees on each side of a threshold.
    """
    commonest_class = np.bincount(labels).argmax()
    residuals = (labels == commonest_class) - probabilities[:, commonest_class]
    numeric_columns = [values for values in columns_of(X) if values.dtype.kind == "f"]
    features = np.reshape(numeric_columns, (-1, len(labels))).T  # rows × columns
    features = features[:, np.isfinite(features).all(axis=0)][:, :MAX_FEATURES]
    features = features[:, np.ptp(features, axis=0) > 0]
    if not features.size:
        return False
    first_features = features[:, :MAX_FEATURES_WITH_STEPS]
    thresholds = np.quantile(first_features, STEP_QUANTILES, axis=0)
    steps = np.hstack([first_features > threshold for threshold in thresholds])
    standardised = (features - features.mean(axis=0)) / features.std(axis=0)
    return any(
        _balance_p_value(columns, residuals) < SIGNIFICANCE_LEVEL
        for columns in (standardised, steps - steps.mean(axis=0))
    )


def _balance_p_value(columns: np.ndarray, residuals: np.ndarray) -> float:
    """Return the chance that held-out rows give such small sums of residuals times `columns`.

    The sums are whitened. On independent rows, each is then nearly an independent normal variable
    with a variance of 1, and with a mean of 0 if the model is right. The chance of a value nearer
    to 0 than it is then uniform, and any other mean only raises it. This tests whether the mean of
    those chances is under a half, as in Edgington's method of combining p-values.
    """
    n_rows = len(residuals)
    columns = columns[:, : n_rows // MIN_ROWS_PER_SUM]
    products = np.column_stack([residuals, columns * residuals[:, None]])
    second_moments, directions = np.linalg.eigh(products.T @ products)
    varies = second_moments > 1e-10 * second_moments.max()
    sums = products.sum(axis=0) @ directions[:, varies] / np.sqrt(second_moments[varies])
    # The second moments include the squared means. This is the share of them that is variance.
    variance = max(n_rows - np.sum(sums**2), 1e-9) / (n_rows - len(sums))
    chances_of_smaller = 2 * norm.cdf(abs(sums) / np.sqrt(variance)) - 1
    return float(norm.cdf(chances_of_smaller.mean(), loc=0.5, scale=np.sqrt(1 / 12 / len(sums))))
