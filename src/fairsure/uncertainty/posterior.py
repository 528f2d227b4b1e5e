"""The posterior score is the model's own probability that its prediction is wrong.

It is meant for the debiasing method "joint", which models each class and demographic group jointly.
That method reweights its logits so that the groups of a class count more equally, by a strength
called the *dial*. This changes the prediction, but not which class is really likely. So the score
reads `plain_logits`, the logits from before the reweighting. For other methods those are empty, and
the score is the softmax response: 1 less the predicted class's probability.

`Outputs` is a record of a classifier's arrays on some rows, such as their `logits` and
`predictions`. A `State` holds, by name, the arrays that a `Score` learned in fitting. Nothing is
fitted here, so `state` is empty and unused.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import chance_of_error


class UnweightedPosterior(Score):
    """An uncertainty score that judges the reweighted prediction by unweighted probabilities."""

    name = "posterior"
    title = "Posterior"
    description = "The probability, before any dial, that the prediction is wrong"
    unit = "probability"
    order = 14

    def reads(self) -> set[str]:
        """Return the names of the fields of `Outputs` that the score needs."""
        return {"logits", "plain_logits"}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return the summed probability, before reweighting, of the classes not predicted."""
        logits = rows.plain_logits if rows.plain_logits.size else rows.logits
        return chance_of_error(logits, rows.predictions)
