"""A certificate rests on real rows that the model has not seen, in the columns that it knows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import Pipeline, make_pipeline
from support import run_here, small_study

from fairsure import SelectiveClassifier
from fairsure.api.seen_rows import refuse_training_rows
from fairsure.common.errors import FairsureError
from fairsure.data.interpolated import refuse_interpolated_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INPUTS = Path(__file__).parents[1] / "data" / "inputs"
TREES = LGBMClassifier(verbose=-1, n_jobs=1)


def noisy_rows(size, columns=10, rare_share=0.5):
    shape = {"n_informative": min(columns, 5), "n_redundant": 0, "weights": [1 - rare_share]}
    return make_classification(size, columns, flip_y=0.1, class_sep=0.7, random_state=0, **shape)


def smote(X, y):
    """Chawla et al.'s method, with the new rows at the end as imbalanced-learn leaves them."""
    rng, rare, size = np.random.default_rng(0), X[y == 1], np.sum(y == 0) - np.sum(y == 1)
    starts = rng.integers(len(rare), size=size)
    ends = NearestNeighbors().fit(rare).kneighbors()[1][starts, rng.integers(5, size=size)]
    made_up = rare[starts] + rng.random((size, 1)) * (rare[ends] - rare[starts])
    return np.r_[X, made_up], np.r_[y, np.ones(size, int)]


def fit(X, y, estimator=None, units=None, **options):
    estimator = LogisticRegression() if estimator is None else estimator
    model = SelectiveClassifier(estimator, max_miss=0.15, random_state=0, **options)
    return model.fit(X, y, groups=np.resize(["a", "b"], len(y)), units=units)


@pytest.mark.parametrize(
    ("columns", "rare_share", "stored_as"),
    [
        (2, 0.1, np.asarray),
        (10, 0.3, np.float32),
        (10, 0.05, pd.DataFrame),
        (100, 0.1, sparse.csr_array),
        (300, 0.1, np.asarray),
    ],
)
def test_rows_made_up_by_smote_are_refused_in_any_order(columns, rare_share, stored_as):
    X, y = smote(*noisy_rows(2000, columns, rare_share))
    order = np.random.default_rng(0).permutation(len(y))
    with pytest.raises(FairsureError, match="class '1'.*SMOTE.*inside the estimator"):
        fit(stored_as(X[order]), y[order])


def test_rounded_smote_rows_show_by_their_place_and_the_user_can_vouch_for_rows():
    X, y = smote(*noisy_rows(2000, rare_share=0.2))
    with pytest.raises(FairsureError, match="The last .* very near its earlier rows"):
        fit((10 * X).round()[:-500], y[:-500])
    real, labels = noisy_rows(6000, rare_share=0.2)
    first_of_each = np.sort(
        np.r_[[np.flatnonzero(labels == code)[:1000] for code in (0, 1)]].ravel()
    )
    assert fit(real[first_of_each], labels[first_of_each]).decision_.is_certified
    assert fit(X, y, units="none").decision_.is_certified


def test_oversampling_inside_the_estimator_is_certified_on_real_rows():
    class Smote(TransformerMixin, BaseEstimator):
        fit_resample = staticmethod(smote)

        def fit(self, X, y):
            return self

        def transform(self, X):
            return X

    class ResamplingPipeline(Pipeline):
        """As in imbalanced-learn, the last step gets more rows than there are weights."""

        def fit(self, X, y, **options):
            return super().fit(*self[0].fit_resample(X, y), **options)

    X, y = noisy_rows(24_000, rare_share=0.15)
    pipeline = ResamplingPipeline([("smote", Smote()), ("trees", TREES)])
    decided = fit(X[:4000], y[:4000], pipeline).decide(X[4000:])
    is_missed = (decided["prediction"] != y[4000:]) & ~decided["abstain"]
    assert is_missed.groupby(y[4000:]).mean().max() < 0.15 and decided["abstain"].mean() < 0.9


def test_a_study_refuses_smote_rows_unless_they_only_train(tmp_path):
    X, y = noisy_rows(3000, rare_share=0.2)
    train_rows, train_y = smote(X[1000:], y[1000:])
    rows = pd.DataFrame(np.r_[X[:1000], train_rows]).add_prefix("x")
    rows = rows.assign(label=np.r_[y[:1000], train_y], group=np.resize(["a", "b"], len(rows)))
    with pytest.raises(FairsureError, match="SMOTE.*only `train`"):
        run_here(small_study(tmp_path / "mixed", rows), only={"prepare"})
    rows["split"] = ["validation"] * 500 + ["test"] * 500 + ["train"] * len(train_y)
    _, out = run_here(small_study(tmp_path, rows), only={"prepare"})
    assert list(out.glob("cache/prepare/*/rows.parquet"))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x[:, :2].round(1),
        lambda x: x[:, :3].round(1).astype(np.float32),
        lambda x: x[:, :2].round(2),
        lambda x: np.c_[x[:, 0], 1.19 * x[:, 0], x[:, 1].round() / 2],
        lambda x: np.c_[1e6 * x[:, 0], 1e-6 * x[:, 1]],
        lambda x: x * (x > 1.5),
        lambda x: np.c_[x[:, 0], x[:, 0] * (10 * x[:, 1]).round()],  # a price, and times a quantity
    ],
)
def test_grids_and_proportional_columns_are_not_taken_for_smote(make):
    X, y = noisy_rows(20_000, rare_share=0.1)
    columns = list(make(X).astype(float).T)
    rows, is_held_out = pd.DataFrame({"label": y}), np.ones(len(y), bool)
    assert refuse_interpolated_rows(columns, rows, is_held_out, "") is None


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(30, random_state=0),
        RandomForestClassifier(20, min_samples_leaf=3, random_state=0),
        LGBMClassifier(n_estimators=30, class_weight="balanced", verbose=-1, n_jobs=1),
        TREES,
        LogisticRegression(),
    ],
)
def test_a_prefit_estimators_own_training_rows_are_refused(estimator):
    X, y = noisy_rows(8000, 20)
    estimator.fit(X[:4000], y[:4000])
    with pytest.raises(FairsureError, match="trained on these rows.*has not seen"):
        fit(X[:4000], y[:4000], estimator, prefit=True)
    assert fit(X[4000:], y[4000:], estimator, prefit=True).decision_.is_certified
    assert fit(X[:4000], y[:4000], estimator, prefit=True, held_out=True).decision_.is_certified


@pytest.mark.parametrize("estimator", [LogisticRegression(), AdaBoostClassifier(n_estimators=10)])
def test_held_out_rows_are_not_taken_for_training_rows(estimator):
    X, y = noisy_rows(60_000)
    estimator.fit(X[:20_000], y[:20_000])
    for rows in np.split(np.arange(20_000, 60_000), 50):
        assert refuse_training_rows(estimator, X[rows], y[rows], np.arange(2)) is None


@pytest.mark.parametrize("prefit", [False, True])
def test_columns_are_matched_by_name(prefit):
    train, new = (pd.read_csv(INPUTS / f"order_{name}.csv") for name in ("train", "new"))
    train, new = (rows.rename(columns={"p": "p one"}) for rows in (train, new))
    trained_on, reordered = list(train)[:4], list(new)[:4]
    estimator = TREES.fit(train[trained_on], train["label"])
    rows, columns = (new, reordered) if prefit else (train, trained_on)
    model = SelectiveClassifier(estimator, max_miss=0.1, prefit=prefit, random_state=0)
    model.fit(rows[columns], rows["label"], groups=rows["group"])
    decided = model.decide(new[reordered])
    pd.testing.assert_frame_equal(decided, model.decide(new[trained_on]))
    assert ((decided["prediction"] != new["label"]) & ~decided["abstain"]).mean() < 0.1
    assert model.decide(pa.table(new[reordered])).equals(decided)
    for renamed in ({"q": "Q"}, str.upper):
        with pytest.raises(FairsureError, match="lacks columns.* q"):
            model.decide(new[trained_on].rename(columns=renamed))


def test_numbered_columns_are_matched_too_and_a_dropped_column_is_not_needed():
    X, y = noisy_rows(2000, 5)
    numbered = pd.DataFrame(X)
    model = fit(numbered, y, TREES)
    assert model.decide(numbered[[4, 3, 2, 1, 0]]).equals(model.decide(numbered))
    named = numbered.add_prefix("x")
    model = fit(named, y, make_pipeline(make_column_transformer(("passthrough", ["x1"])), TREES))
    assert model.decide(named.rename(columns={"x0": "note"})).equals(model.decide(named))
