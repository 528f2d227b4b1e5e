import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.uncertainty.base import State

# Rows × columns × trees: a few minutes of one core. Large data gets fewer and bolder rounds.
MOST_WORK, FEWEST_ROUNDS = 1e11, 30
PATIENCE = 30


class BoostedTrees(FeatureLearner):
    """LightGBM, stopped early on the validation loss, and stored in its own text format."""

    name = "trees"
    title = "Trees"
    description = "Gradient-boosted trees"
    order = 1

    rounds: int = 1000
    learning_rate: float = 0.05
    leaves: int = 31

    def fit(self, train: Examples, validation: Examples, rng: np.random.Generator) -> State:
        import lightgbm

        values, is_binary = train.features.values, train.n_targets == 2
        trees = 1 if is_binary else train.n_targets
        rounds = min(self.rounds, max(FEWEST_ROUNDS, int(MOST_WORK / values.size / trees)))
        rows_per_level = len(values) / max([1, *train.features.levels])
        settings = {
            "objective": "binary" if is_binary else "multiclass",
            "num_class": trees,
            "learning_rate": max(self.learning_rate, 0.0 if rounds == self.rounds else 6 / rounds),
            "num_leaves": self.leaves,
            "min_data_in_leaf": int(np.clip(len(values) // 50, 2, 20)),
            "lambda_l2": 1.0,
            "feature_fraction_bynode": 0.7,
            # At their defaults, these two hide every category with fewer than ten rows.
            "min_data_per_group": int(np.clip(rows_per_level / 2, 2, 100)),
            "cat_smooth": float(np.clip(rows_per_level / 10, 1, 10)),
            "seed": int(rng.integers(2**31)),
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        categories = np.flatnonzero(train.features.levels).tolist()
        fitted = lightgbm.Dataset(
            values, train.targets, weight=train.weights, categorical_feature=categories
        )
        held_out = fitted.create_valid(
            validation.features.values, validation.targets, validation.weights
        )
        stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
        model = lightgbm.train(settings, fitted, rounds, [held_out], callbacks=[stopping])
        return {"model": np.frombuffer(model.model_to_string().encode(), np.uint8)}

    def logits(self, state: State, features: FeatureMatrix) -> np.ndarray:
        import lightgbm

        model = lightgbm.Booster(model_str=state["model"].tobytes().decode())
        found = np.asarray(model.predict(features.values, raw_score=True, num_threads=1))
        return found if found.ndim == 2 else np.column_stack([np.zeros_like(found), found])
