"""An example plug-in: a learner, or type of classifier, that is Gaussian naive Bayes.

Use it with `fairsure run … --plugin naive_bayes.py --learners naive_bayes`.

A *target* is the code that the model predicts for a row, usually its class. `features.dense()` is a
matrix of rows × features, with categories one-hot.
"""

import numpy as np

from fairsure.learners import FeatureLearner


class NaiveBayes(FeatureLearner):
    """Models the features as independent Gaussians, given the target."""

    name = "naive_bayes"
    title = "Naive Bayes"

    smoothing: float = 0.01  # it is added to every variance, so that none is 0

    def fit(self, train, validation, rng):
        """Return each target's weighted means and variances, and its unnormalised log-prior.

        The rows' weights must be used, since they are how a debiasing method acts on a learner.
        """
        values = train.features.dense()
        # This is targets × rows: each row's weight under its own target, and 0 under the others.
        weights = np.eye(train.n_targets)[train.targets].T * train.weights
        total_weights = weights.sum(axis=1, keepdims=True)
        means = weights @ values / total_weights
        variances = weights @ values**2 / total_weights - means**2 + self.smoothing
        return {"means": means, "variances": variances, "priors": np.log(total_weights[:, 0])}

    def logits(self, state, features):
        """Return log p(target, features) up to a constant, as rows × targets.

        `state` holds the arrays that `fit` returned.
        """
        squared_z_scores = (features.dense()[:, None] - state["means"]) ** 2 / state["variances"]
        return state["priors"] - (squared_z_scores + np.log(state["variances"])).sum(axis=2) / 2
