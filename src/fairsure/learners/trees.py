"""This module fits gradient-boosted trees, with LightGBM, as an alternative to the neural network.

A *target* is the code that the model predicts for a row, usually its class. A `State` is a dict of
the named arrays that are saved for a fitted model. A `FeatureMatrix` holds some rows' features. Its
`values` are rows × columns, with categories as codes, and its `levels` has each column's number of
categories, or 0 if it holds a number.

`Examples` are the rows to fit or validate on: their `features`, `targets` and loss `weights`, and
the number of distinct targets (`n_targets`). `FeatureLearner` is the interface of a classifier with
`fit` and `logits`.
"""

import ctypes
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.uncertainty.base import State

# This much work takes a few minutes on one core. Larger data gets fewer rounds of boosting.
MAX_ROWS_TIMES_COLUMNS_TIMES_TREES = 1e11
MIN_ROUNDS = 30  # that limit never cuts the rounds below this
# If the rounds are cut, the learning rate rises until its product with them is at least this.
MIN_LEARNING_RATE_TIMES_ROUNDS = 6
EARLY_STOPPING_ROUNDS = 30
MAX_PARSED_MODELS = 8


class BoostedTrees(FeatureLearner):
    """LightGBM's trees, stopped early on the validation loss."""

    name = "trees"  # what users choose it by
    title = "Trees"  # what tables and figures call it
    description = "Gradient-boosted trees"  # how the report explains it
    order = 1  # its position in tables

    rounds: int = 1000  # the most rounds of boosting
    learning_rate: float = 0.05
    leaves: int = 31  # the most leaves in a tree

    @classmethod
    def check_installed(cls) -> None:
        """Raise an error if LightGBM's library cannot be loaded.

        Its wheels need an OpenMP library from the system, and do not bring one. Loading the
        library alone is quicker than importing the package.
        """
        package = find_spec("lightgbm")
        assert package and package.origin
        for library in Path(package.origin).parent.glob("lib/lib_lightgbm.*"):
            try:
                ctypes.CDLL(str(library))
            except OSError as error:
                no_trees = setting("learners", "none")
                raise FairsureError(
                    f"Boosted trees need the OpenMP library, and LightGBM says: {error}. Install "
                    "it with `apt install libgomp1`, `dnf install libgomp` or on macOS `brew "
                    f"install libomp`. To run a study without trees, give {no_trees}."
                ) from error

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        """Fit the trees, and return them as the bytes of LightGBM's text format."""
        lightgbm = _import_lightgbm()
        values = train.features.values
        trees_per_round = 1 if train.n_targets == 2 else train.n_targets
        affordable_rounds = int(MAX_ROWS_TIMES_COLUMNS_TIMES_TREES / values.size / trees_per_round)
        n_rounds = min(self.rounds, max(MIN_ROUNDS, affordable_rounds))
        parameters = self._choose_parameters(train, trees_per_round, n_rounds, rng)
        categorical_columns = np.flatnonzero(train.features.levels).tolist()
        train_set = lightgbm.Dataset(
            values, train.targets, weight=train.weights, categorical_feature=categorical_columns
        )
        validation_set = train_set.create_valid(
            validation.features.values, validation.targets, validation.weights
        )
        early_stopping = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)
        model = lightgbm.train(
            parameters, train_set, n_rounds, [validation_set], callbacks=[early_stopping]
        )
        return {"model": np.frombuffer(model.model_to_string().encode(), np.uint8)}

    def _choose_parameters(
        self, train: Examples, trees_per_round: int, n_rounds: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return LightGBM's parameters, adapted to the data's size and set to be repeatable.

        `n_rounds` is the most rounds of boosting that will be run. It is below `self.rounds` if the
        data is too large for that many.
        """
        n_rows = len(train.features.values)
        # This is a category's mean number of rows, in the column that has the most categories.
        rows_per_category = n_rows / max([1, *train.features.levels])
        rounds_were_cut = n_rounds != self.rounds
        min_learning_rate = MIN_LEARNING_RATE_TIMES_ROUNDS / n_rounds if rounds_were_cut else 0.0
        return {
            "objective": "binary" if train.n_targets == 2 else "multiclass",
            "num_class": trees_per_round,
            "learning_rate": max(self.learning_rate, min_learning_rate),
            "num_leaves": self.leaves,
            "min_data_in_leaf": int(np.clip(n_rows // 50, 2, 20)),
            "lambda_l2": 1.0,
            "feature_fraction_bynode": 0.7,
            # At their defaults, these two keep the trees from splitting off any category with fewer
            # than ten rows.
            "min_data_per_group": int(np.clip(rows_per_category / 2, 2, 100)),
            "cat_smooth": float(np.clip(rows_per_category / 10, 1, 10)),
            "seed": int(rng.integers(2**31)),
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        """Return the saved trees' logits, as rows × targets."""
        model = _parse_model(_SameArray(state["model"]))
        raw_scores = np.asarray(model.predict(features.values, raw_score=True, num_threads=1))
        if raw_scores.ndim == 2:
            return raw_scores
        # With two targets, LightGBM gives only the log-odds of the second.
        return np.column_stack([np.zeros_like(raw_scores), raw_scores])


@dataclass(frozen=True, eq=False)
class _SameArray:
    """A key for a cache, which equals another if both hold the very same array."""

    array: np.ndarray

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameArray) and other.array is self.array


@lru_cache(maxsize=MAX_PARSED_MODELS)
def _parse_model(text: _SameArray) -> Any:
    """Parse saved trees. They are kept, since that takes far longer than deciding on a row."""
    lightgbm = _import_lightgbm()
    # LightGBM ignores `num_threads` while it parses a model, and would use every core.
    with _thread_pools().limit(limits=1, user_api="openmp"):
        return lightgbm.Booster(model_str=text.array.tobytes().decode())


@cache
def _import_lightgbm() -> ModuleType:
    """Import LightGBM, or raise an error that says what it lacks."""
    BoostedTrees.check_installed()
    import lightgbm

    return lightgbm


@cache
def _thread_pools() -> ThreadpoolController:
    """Find the thread pools of the libraries that are loaded, which is too slow to do each time."""
    return ThreadpoolController()
