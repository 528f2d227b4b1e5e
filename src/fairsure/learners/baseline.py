"""This module has a plain scikit-learn classifier, against which the networks' accuracy is judged.

A `FeatureMatrix` holds some rows' features, and stores each categorical column as codes. Its
`levels` gives each column's number of categories, or 0 for a number. `dense` and `sparse` expand
the categories to one-hot, which gives `width` features. `Examples` are the rows to fit or validate
on: their `features`, their class codes (`targets`), and the number of classes (`n_targets`).

`FeatureLearner` is the interface of a classifier with `fit` and `logits`. Its `State` is a dict of
the arrays that `fit` learnt, which here is always empty.
"""

import warnings
from typing import Any, Literal, NamedTuple

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.uncertainty.base import State

C_GRID = (0.01, 0.1, 1.0, 10.0)  # scikit-learn's inverse strength of the L2 penalty
MIN_ROWS_FOR_TREES = 1000
# Each round of boosting grows a tree for each class over all the features, which can be too slow.
MAX_CLASSES_TIMES_FEATURES_FOR_TREES = 10_000
MAX_DENSE_VALUES = 20_000_000  # a larger one-hot matrix is kept sparse


class _Recipe(NamedTuple):
    """The unfitted scikit-learn objects that suit some data."""

    title: str  # the name under which the results show the model
    preprocessing_steps: list[Any]
    candidate_models: list[Any]


class Baseline(FeatureLearner):
    """Boosted trees or a logistic regression, whichever suits the data.

    It is never saved or deployed. So it has no `name` for users to choose it by, and it keeps the
    fitted model on `self` instead of returning arrays as its `State`.
    """

    # The type of input: texts as token ids ("tokens"), columns that each have a meaning ("table"),
    # or embeddings ("vectors").
    reads: Literal["tokens", "table", "vectors"]
    rows: int  # the number of rows in all splits together

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        """Fit each candidate model, and keep the one that is most accurate on validation.

        The result is empty, since the model stays on `self`. `rng` is not used.
        """
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.pipeline import make_pipeline

        recipe = self._choose_recipe(train)
        self.model_name = recipe.title  # The caller puts this in the results.
        self._preprocessor = make_pipeline(*recipe.preprocessing_steps)
        train_matrix = self._preprocessor.fit_transform(train.features)
        validation_matrix = self._preprocessor.transform(validation.features)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            models = [model.fit(train_matrix, train.targets) for model in recipe.candidate_models]
            self._model = max(
                models, key=lambda model: model.score(validation_matrix, validation.targets)
            )
        return {}

    def _choose_recipe(self, train: Examples) -> _Recipe:
        """Choose the preprocessing and the candidate models by the type and size of the input."""
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import FunctionTransformer, StandardScaler

        features = train.features
        to_dense = FunctionTransformer(FeatureMatrix.dense)
        regressions = [LogisticRegression(C=c, max_iter=300) for c in C_GRID]
        if self.reads == "tokens":
            # Here `features.values` has each text's list of token ids, which `dense` returns as it
            # is. So the vectoriser has nothing to tokenise.
            tf_idf = TfidfVectorizer(analyzer=list)
            return _Recipe("Logistic regression on tokens", [to_dense, tf_idf], regressions)
        if any(features.levels) and self.rows * features.width > MAX_DENSE_VALUES:
            to_sparse = FunctionTransformer(FeatureMatrix.sparse)
            return _Recipe("Logistic regression", [to_sparse], regressions)
        if (
            self.reads == "table"
            and len(train.targets) >= MIN_ROWS_FOR_TREES
            and train.n_targets * features.width <= MAX_CLASSES_TIMES_FEATURES_FOR_TREES
        ):
            trees = HistGradientBoostingClassifier(random_state=0, early_stopping=False)
            return _Recipe("Boosted trees", [to_dense], [trees])
        return _Recipe("Logistic regression", [to_dense, StandardScaler()], regressions)

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        """Return the fitted model's log-probabilities, as rows × classes. `state` is not used."""
        with np.errstate(divide="ignore"):
            return np.log(self._model.predict_proba(self._preprocessor.transform(features)))
