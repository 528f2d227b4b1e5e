"""This module detects that a classifier was trained on the rows that are meant to certify it.

A model makes too few errors on its own training rows, so a guarantee from them is void. Only the
model's outputs are used, and it is never fitted again. There are two signs:

- A flexible model, such as a random forest, gets nearly all its training rows right.
- Fitting makes the residuals sum to nearly zero along each feature. On new rows those sums vary by
  chance, so sums that are too small show that the rows were fitted.

A model that is strongly regularised may show neither, and neither shows a partial overlap.
"""

import numpy as np
from scipy.stats import norm

from fairsure.common.errors import FairsureError
from fairsure.uncertainty.probabilities import softmax

MIN_ROWS = 200
MIN_SUSPECT_RECALL = 0.99  # in every class
MAX_ROWS_FOR_RESIDUALS = 100_000  # The test needs all the rows at once.
MIN_ROWS_PER_SUM = 5
MAX_FEATURES = 200
MAX_FEATURES_WITH_STEPS = 20
STEP_QUANTILES = np.arange(1, 12) / 12
# This is the chance that each of the two tests of the residuals refuses rows that are held out.
SIGNIFICANCE_LEVEL = 0.00025


def refuse_training_rows(features: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> None:
    """Raise an error if a model's `logits` (rows × classes) look like those of its training rows.

    `labels` has each row's class as a code. `features` has any numeric features, as rows × columns.
    """
    if len(labels) < MIN_ROWS:
        return
    is_right = logits.argmax(axis=1) == labels
    if all(is_right[labels == code].mean() >= MIN_SUSPECT_RECALL for code in np.unique(labels)):
        sign = f"it gets {is_right.sum():,} of the {len(labels):,} right"
    elif len(labels) <= MAX_ROWS_FOR_RESIDUALS and _fits_features(features, labels, logits):
        sign = "its errors cancel along the features more exactly than chance allows"
    else:
        return
    raise FairsureError(
        f"The estimator seems to have been trained on these rows: {sign}. A guarantee from them "
        "would be void. Give rows that it has not seen, or leave out prefit=True so that some are "
        "held out. If it really has not seen them, give held_out=True."
    )


def _fits_features(features: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> bool:
    """Return whether the commonest class's residuals are too well balanced along the features.

    A linear model balances them along each feature, and trees on each side of a threshold.
    """
    commonest_class = np.bincount(labels).argmax()
    residuals = (labels == commonest_class) - softmax(logits)[:, commonest_class]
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
