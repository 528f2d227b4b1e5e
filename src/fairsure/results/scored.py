"""Scored rows: a prediction and a column per score, from a study's cache or an audited file."""

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.metrics.selection import has_collapsed
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import log_softmax, log_sum_exp, rounded, softmax

PREFIX = "uncertainty_"


def scored_frame(rows: pd.DataFrame, outputs: Outputs) -> pd.DataFrame:
    classes, predictions = rows["label"].cat.categories, outputs.predictions
    return rows.assign(
        prediction=pd.Categorical.from_codes(predictions, classes),
        confidence=softmax(outputs.logits)[np.arange(len(rows)), predictions],
    )


def apply_scores(
    scores: dict[str, Score], states: dict[str, State], rows: Outputs
) -> dict[str, np.ndarray]:
    return {PREFIX + name: apply_score(score, states[name], rows) for name, score in scores.items()}


def apply_score(score: Score, state: State, rows: Outputs) -> np.ndarray:
    values = np.asarray(score.score(rows, state), dtype=np.float64)
    if values.shape != (len(rows.logits),) or not np.isfinite(values).all():
        raise FairsureError(f"The score {score.name!r} must give one finite number for each row.")
    return rounded(values)


def pool_seeds(logits: list[np.ndarray]) -> Outputs:
    """An ensemble's outputs: the log of its members' mean probability, and their own logits."""
    members = np.stack(logits, axis=1)
    mean = log_sum_exp(log_softmax(members).swapaxes(1, 2)) - np.log(len(logits))
    return Outputs(logits=mean, mc_logits=members)


def score_columns(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    names = [name for name in frame.columns if name.startswith(PREFIX)]
    return {name.removeprefix(PREFIX): frame[name].to_numpy() for name in names}


def predictions_of(frame: pd.DataFrame) -> np.ndarray:
    return frame["prediction"].cat.codes.to_numpy(np.int64)


def errors_of(frame: pd.DataFrame) -> np.ndarray:
    return frame["label"].cat.codes.to_numpy() != frame["prediction"].cat.codes.to_numpy()


def is_collapsed(frame: pd.DataFrame) -> bool:
    return has_collapsed(*(frame[c].cat.codes.to_numpy(np.int64) for c in ("label", "prediction")))
