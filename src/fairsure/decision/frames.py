"""Convert a decision to the data frames that are stored with a run's results.

A *decision* names the chosen model and its *policy*, which sends a row to a person for *review* if
its uncertainty is above a threshold. A *cell* is the rows of one class in one group. A *setup* is
one data set with one model architecture, and has one decision. A *run* is one use of the pipeline,
or of the analysis of a user's own model.

A `CandidateModel` is a trained classifier with its held-out rows, and `chosen_among` finds the one
that a decision names. `Tags` is a record of the names that a result is filed under, such as its
`setup`, training method and seed.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairsure.common.notes import Tags
from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import apply_to_test_rows, chosen_among
from fairsure.decision.record import Decision, decisions_frame
from fairsure.metrics.counts import Outcomes
from fairsure.results.reviewed import review_counts, review_thresholds


def decision_frames(
    decision: Decision, models: Sequence[CandidateModel], where: Tags
) -> dict[str, pd.DataFrame]:
    """Build the frames that store a decision, by their names.

    "decisions" has one row, with the setup's name and the decision as JSON text. "reviewed" holds
    its model's counts on the test rows, if that model is among `models`. That frame also gets a
    column for each of the tags in `where`.
    """
    frames = {"decisions": decisions_frame({where.setup: decision})}
    if model := chosen_among(models, decision):
        frames["reviewed"] = _count_at_thresholds(decision, model, where)
    return frames


def _count_at_thresholds(decision: Decision, model: CandidateModel, where: Tags) -> pd.DataFrame:
    """Count each cell's reviewed test rows and wrong automatic decisions, at many thresholds.

    The frame has one row of totals and then one for each cell, and the two counts are arrays by
    threshold. The thresholds fall, so that review grows by equal shares of the rows. The policy's
    own is among them, and the column "certified" has its position. The column "score" names the
    uncertainty score. A policy with no threshold is given the highest finite one.
    """
    # This has the test `rows`, the names of the `classes`, and the policy's `decisions` by row.
    test = apply_to_test_rows(decision, model)
    # The priority is the uncertainty, or infinity for a row that is reviewed at any threshold.
    priority = test.decisions.review_priority
    policy_threshold = decision.policy.threshold
    if policy_threshold is None:
        policy_threshold = float(np.finfo(float).max)
    # `review_thresholds` gives those that review 0%, 5%, and so on up to 95% of the rows.
    thresholds = np.unique([*review_thresholds(priority), policy_threshold])[::-1]
    # This has each row's class, and the first threshold at which it goes to review.
    outcomes_by_threshold = Outcomes.along(test.decisions.predictions, priority, thresholds)
    groupings = attributes_of(test.rows)  # one for each way to group the rows, such as by sex
    counts = review_counts(groupings, test.classes, outcomes_by_threshold)
    position = int(np.flatnonzero(thresholds == policy_threshold)[0])
    return counts.assign(**where.as_dict(), score=decision.policy.score, certified=position)
