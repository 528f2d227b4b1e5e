"""The scores that an audited model's columns and splits allow."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.audit.predictions import Predictions
from fairsure.data.splits import in_split
from fairsure.results.scored import PREFIX, apply_scores, scored_frame
from fairsure.uncertainty.base import Outputs, Score

NEEDS = {
    "hidden": "hidden_<i> columns",
    "mc_logits": "dropout passes of the network",
    "output_weights": "the network's weights",
    "head_distance": "the network's weights",
}


def obstacle(score: Score, model: Predictions) -> str | None:
    """Why the score cannot be had, if it cannot."""
    if score.name in model.given:
        return "the file has its own column of that name"
    available = {"logits"} | ({"hidden"} if model.hidden is not None else set())
    if missing := sorted(score.reads() - available):
        return f"it needs {NEEDS.get(missing[0], missing[0])}"
    if model.from_probabilities and not score.takes_probabilities:
        return "it needs logits, not probabilities"
    for split in score.fits_on:
        if not _fitting_rows(score, model, split, "imbalanced").any():
            return f"it must be fitted on separate rows, and none has the split {split}"
    return None


def _fitting_rows(score: Score, model: Predictions, split: str, eval_split: str) -> np.ndarray:
    rows = in_split(model.rows, split, eval_split)
    # Validation rows are separate from the test rows too, so they may stand in for training rows.
    stand_in = not rows.any() and score.fits_on == ("train",)
    return in_split(model.rows, "validation", "imbalanced") if stand_in else rows


class Scorer:
    """One model's scored rows, within one evaluation split."""

    def __init__(self, model: Predictions, eval_split: str) -> None:
        self.model, self.eval_split = model, eval_split
        self.scores = {name: score for name, score in single_scores() if not obstacle(score, model)}
        self.states = {name: score.fit(*self._known(score)) for name, score in self.scores.items()}

    def _known(self, score: Score) -> Iterator[Outputs]:
        for split in ("train", "validation"):
            if split in score.fits_on:
                yield self.model.outputs(
                    _fitting_rows(score, self.model, split, self.eval_split), True
                )
            else:
                yield Outputs()

    def keep(self, split: str) -> np.ndarray:
        return in_split(self.model.rows, split, "imbalanced" if split == "ood" else self.eval_split)

    def __call__(self, split: str) -> pd.DataFrame:
        keep = self.keep(split)
        rows, outputs = self.model.rows[keep], self.model.outputs(keep)
        frame = rows[["ood_set"]] if split == "ood" else scored_frame(rows, outputs.logits)
        given = {PREFIX + name: values[keep] for name, values in self.model.given.items()}
        ours = {k: _rounded(v) for k, v in apply_scores(self.scores, self.states, outputs).items()}
        return frame.assign(**ours, **given)


def _rounded(values: np.ndarray) -> np.ndarray:
    """To 40 bits: a file's rounded numbers make true ties, which noise must not split."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2**40), exponents - 40)


def single_scores() -> list[tuple[str, Score]]:
    return [(name, kind()) for name, kind in Score.known().items() if not kind.across_seeds]
