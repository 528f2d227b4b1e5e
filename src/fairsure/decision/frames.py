"""A decision as frames of results."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairsure.common.notes import Tags
from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import chosen_among, reported
from fairsure.decision.record import Decision, decisions_frame
from fairsure.metrics.counts import Outcomes
from fairsure.results.reviewed import review_counts, review_thresholds


def decision_frames(
    decision: Decision, models: Sequence[CandidateModel], where: Tags
) -> dict[str, pd.DataFrame]:
    """The record, and what the cells of the test set get at its threshold and at others."""
    frames = {"decisions": decisions_frame({where.setup: decision})}
    if model := chosen_among(models, decision):
        test = reported(decision, model)
        ranking, threshold = test.decisions.ranking, decision.policy.threshold
        own = np.finfo(float).max if threshold is None else threshold
        thresholds = np.unique([*review_thresholds(ranking), own])[::-1]
        outcomes = Outcomes.along(test.decisions.predictions, ranking, thresholds)
        counts = review_counts(attributes_of(test.rows), test.classes, outcomes)
        place = int(np.flatnonzero(thresholds == own)[0])
        frames["reviewed"] = counts.assign(
            **where.as_dict(), score=decision.policy.score, certified=place
        )
    return frames
