"""A decision as frames of results."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import Entrant
from fairsure.decision.choose import Applied
from fairsure.decision.record import Decision
from fairsure.notes import Tags
from fairsure.results.reviewed import review_counts, review_thresholds


def decision_frames(
    decision: Decision, entrants: Sequence[Entrant], where: Tags
) -> dict[str, pd.DataFrame]:
    """The record, and what the cells of the test set get at its threshold and at others."""
    frames = {
        "decisions": pd.DataFrame({"setup": [where.setup], "decision": [json.dumps(decision)]})
    }
    for model in entrants:
        if (model.debiasing, model.seed) != (decision.debiasing, decision.seed):
            continue
        test = Applied.of(decision, model, "test")
        own = np.inf if decision.threshold is None else decision.threshold
        thresholds = np.unique([*review_thresholds(test.gated), own])[::-1]
        attributes, classes = attributes_of(test.rows), test.rows["label"].cat.categories
        counts = review_counts(attributes, classes, test.errors, test.gated, thresholds)
        place = int(np.flatnonzero(thresholds == own)[0])
        frames["reviewed"] = counts.assign(**where.tags, score=decision.score, certified=place)
    return frames
