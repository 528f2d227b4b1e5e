"""Add a model's predictions and uncertainty scores to a data frame of rows, and read them back.

A `Score` is an uncertainty score. It gives one number per row, which is higher when the model is
less certain. Its `State` is the arrays that it learned when it was fitted. `Outputs` holds what a
model computed on some rows, such as its `logits` (rows × classes) and its `predictions` (class
indices). In the data frames, `label` (the true class) and `prediction` are categorical columns with
the same categories. A `FairsureError` is shown to the user without a traceback.
"""

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.metrics.selection import has_collapsed
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import drop_last_bits, log_softmax, log_sum_exp, softmax

PREFIX = "uncertainty_"  # a score's column is named by this, followed by the score's name


def scored_frame(rows: pd.DataFrame, outputs: Outputs) -> pd.DataFrame:
    """Return the rows with the predicted class, and with its probability as `confidence`."""
    classes = rows["label"].cat.categories
    predictions = outputs.predictions
    return rows.assign(
        prediction=pd.Categorical.from_codes(predictions, classes),
        confidence=softmax(outputs.logits)[np.arange(len(rows)), predictions],
    )


def apply_scores(
    scores: dict[str, Score], states: dict[str, State], outputs: Outputs
) -> dict[str, np.ndarray]:
    """Compute each fitted score on the outputs, and return its values under its column's name."""
    return {
        PREFIX + name: apply_score(score, states[name], outputs) for name, score in scores.items()
    }


def apply_score(score: Score, state: State, outputs: Outputs) -> np.ndarray:
    """Compute one fitted score, and check that it gave a finite number for each row.

    `drop_last_bits` rounds away the last bits of each value, so that floating-point noise does not
    split a tie.
    """
    values = np.asarray(score.score(outputs, state), dtype=np.float64)
    if values.shape != (len(outputs.logits),) or not np.isfinite(values).all():
        raise FairsureError(
            f"The score {score.name!r} must give one finite number for each row. Check that its "
            "`score` method returns a flat array with no NaN or infinity, or leave the score out."
        )
    return drop_last_bits(values)


def pool_seeds(seed_logits: list[np.ndarray]) -> Outputs:
    """Pool models that were trained with different seeds, and return this ensemble's outputs.

    `seed_logits` has each member's logits. The ensemble's logits are the log of the members' mean
    probabilities. The members' own logits are kept as `mc_logits`, the field for Monte Carlo
    samples, as rows × members × classes.
    """
    member_logits = np.stack(seed_logits, axis=1)
    log_probabilities = log_softmax(member_logits).swapaxes(1, 2)  # with the members last
    # `log_sum_exp` reduces the last axis.
    log_mean_probabilities = log_sum_exp(log_probabilities) - np.log(len(seed_logits))
    return Outputs(logits=log_mean_probabilities, mc_logits=member_logits)


def read_scores(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the values of each uncertainty score that the rows have, by the score's name."""
    columns = [column for column in rows.columns if column.startswith(PREFIX)]
    return {column.removeprefix(PREFIX): rows[column].to_numpy() for column in columns}


def read_predictions(rows: pd.DataFrame) -> np.ndarray:
    """Return each row's predicted class as an integer code."""
    return rows["prediction"].cat.codes.to_numpy(np.int64)


def mark_errors(rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows whose prediction differs from their label."""
    return rows["label"].cat.codes.to_numpy() != rows["prediction"].cat.codes.to_numpy()


def is_collapsed(rows: pd.DataFrame) -> bool:
    """Return whether the model has collapsed: it predicts one class for nearly all rows.

    `has_collapsed` takes the class that is predicted most often. It is true if the number of rows
    predicted to be any other class is under 5% of the number labelled as any other class.
    """
    labels = rows["label"].cat.codes.to_numpy(np.int64)
    return has_collapsed(labels, read_predictions(rows))
