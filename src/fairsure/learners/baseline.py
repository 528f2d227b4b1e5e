"""A plain scikit-learn classifier, which shows whether a study's models are any good."""

import warnings
from typing import Any, Literal

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.uncertainty.base import State

STRENGTHS = (0.01, 0.1, 1.0, 10.0)  # scikit-learn's C
# Trees need rows, and grow one for each class over all the features.
LEAST_ROWS, MOST_CLASSES_BY_FEATURES = 1000, 10_000
MOST_DENSE_VALUES = 20_000_000


class Baseline(FeatureLearner):
    """It has no name, since it is never deployed, and so it keeps its fitted pipeline itself."""

    reads: Literal["tokens", "table", "vectors"]  # with tokens, each value is a text's ids
    rows: int  # in all splits

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer, StandardScaler

        features, self.model_name = train.features, "Logistic regression"
        steps: list[Any] = [FunctionTransformer(FeatureMatrix.dense), StandardScaler()]
        models = [LogisticRegression(C=strength, max_iter=300) for strength in STRENGTHS]
        if self.reads == "tokens":
            steps[1], self.model_name = (
                TfidfVectorizer(analyzer=list),
                f"{self.model_name} on tokens",
            )
        elif any(features.levels) and self.rows * features.width > MOST_DENSE_VALUES:
            steps = [FunctionTransformer(FeatureMatrix.sparse)]
        elif (
            self.reads == "table"
            and len(train.targets) >= LEAST_ROWS
            and train.n_targets * features.width <= MOST_CLASSES_BY_FEATURES
        ):
            models = [HistGradientBoostingClassifier(random_state=0, early_stopping=False)]
            steps, self.model_name = steps[:1], "Boosted trees"
        self._steps = make_pipeline(*steps)
        values, held_out = (
            self._steps.fit_transform(features),
            self._steps.transform(validation.features),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = (model.fit(values, train.targets) for model in models)
            self._model = max(fitted, key=lambda model: model.score(held_out, validation.targets))
        return {}

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._model.predict_proba(self._steps.transform(features)))
