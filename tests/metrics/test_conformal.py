"""Conformal prediction sets, against MAPIE, values on paper and their own guarantee."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from support import metrics_of, predictions, run_here, skewed_rows, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.metrics.conformal import aps_scores, conformal_threshold, lac_scores, prediction_sets
from fairsure.results.gather import select
from fairsure.study.config.load import load_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def drawn(size, n_classes, rng):
    """A model that is overconfident, on classes of unequal size."""
    logits = rng.normal(size=(size, n_classes)) * 1.5 + np.linspace(0, 1.5, n_classes)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(1.4 * logits, axis=1), labels


class Given(ClassifierMixin, BaseEstimator):
    """Its features are its probabilities."""

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.arange(X.shape[1]), X.shape[1]
        return self

    def predict_proba(self, X):
        return np.asarray(X)

    def predict(self, X):
        return np.argmax(X, axis=1)


def mapies_sets(calibration, labels, test, level, score):
    from mapie.classification import SplitConformalClassifier

    model = SplitConformalClassifier(
        Given().fit(test, None), level, conformity_score=score, prefit=True, random_state=0
    )
    options = {"include_last_label": "randomized"} if score == "aps" else None
    return model.conformalize(calibration, labels).predict_set(test, options)[1][:, :, 0]


@pytest.mark.parametrize("level", [0.8, 0.9])
@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize(("size", "n_classes"), [(999, 3), (1500, 6)])
def test_the_sets_are_mapies(size, n_classes, score, level):
    rng = np.random.default_rng(size)
    (calibration, labels), (test, _) = drawn(size, n_classes, rng), drawn(700, n_classes, rng)

    def scores(probabilities):
        if score == "lac":
            return lac_scores(probabilities)
        # These are the numbers that MAPIE draws.
        return aps_scores(probabilities, np.random.RandomState(0).uniform(size=len(probabilities)))

    ours = prediction_sets(scores(calibration), labels, scores(test), level, is_by_class=False)
    np.testing.assert_array_equal(ours, mapies_sets(calibration, labels, test, level, score))
    # MAPIE has no sets by class, so it is calibrated on one class's rows at a time. It allows
    # that with LAC only.
    for label in range(n_classes if score == "lac" else 0):
        rows = labels == label
        alone = prediction_sets(scores(calibration[rows]), labels[rows], scores(test), level, True)
        theirs = mapies_sets(calibration[rows], labels[rows], test, level, score)
        np.testing.assert_array_equal(alone[:, label], theirs[:, label])


def test_scores_and_thresholds_on_paper():
    found = aps_scores(np.array([[0.2, 0.5, 0.3]]), np.array([0.5]))
    np.testing.assert_allclose(found, [[0.9, 0.25, 0.65]])
    assert conformal_threshold(np.arange(1.0, 20), 0.9) == 18  # 20 × 0.9 is 18.000000000000004
    assert conformal_threshold(np.arange(1.0, 10), 0.9) == 9
    assert conformal_threshold(np.arange(1.0, 9), 0.9) == np.inf
    scores = np.array([[0.1, 0.9], [0.3, 0.7], [0.4, 0.6]])
    sets = prediction_sets(scores, np.array([0, 0, 1]), np.array([[0.35, 0.99]]), 0.6, True)
    assert sets.tolist() == [[False, True]]  # One row is too few for the second class.


@pytest.mark.parametrize("is_adaptive", [False, True])
def test_sets_by_class_cover_each_class_and_marginal_ones_only_all_rows(is_adaptive):
    rng, covered = np.random.default_rng(0), {False: [], True: []}
    for _ in range(300):
        probabilities, labels = drawn(700, 3, rng)
        scores = aps_scores(probabilities, rng.random(700)) if is_adaptive else 1 - probabilities
        for is_by_class, rates in covered.items():
            sets = prediction_sets(scores[:400], labels[:400], scores[400:], 0.9, is_by_class)
            hits = pd.Series(sets[np.arange(300), labels[400:]])
            rates.append([hits.mean(), *hits.groupby(labels[400:]).mean()])
    marginal, by_class = np.mean(covered[False], axis=0), np.mean(covered[True], axis=0)
    assert marginal[0] == pytest.approx(0.9, abs=0.005) and marginal[1] < 0.87
    np.testing.assert_allclose(by_class, 0.905, atol=0.012)


def expected_lac(calibration, test, columns):
    """Each test row's coverage and size at 90%, from frames with a label and logits."""

    def true_and_all(rows):
        probabilities = softmax(np.stack(columns(rows)).astype(float), axis=1)
        return probabilities[np.arange(len(rows)), 1 * (rows["label"] == "yes")], probabilities

    least = np.sort(true_and_all(calibration)[0])[int(0.1 * (len(calibration) + 1) + 1e-9) - 1]
    true, every = true_and_all(test)
    return test.assign(set_coverage=100.0 * (true >= least), set_size=(every >= least).sum(axis=1))


def assert_measured(metrics, rows):
    for metric in ("set_coverage", "set_size"):
        found = select(metrics, metric=metric, score="lac").fillna({"label": "all", "group": "all"})
        assert len(found) == 9
        for entry in found.itertuples():
            chosen = rows[(rows["label"] == entry.label) | (entry.label == "all")]
            chosen = chosen[(chosen["group"] == entry.group) | (entry.group == "all")]
            assert entry.value == pytest.approx(chosen[metric].mean())


def test_an_audit_calibrates_on_its_calibration_rows_and_writes_every_view(tmp_path):
    rows = predictions(3000).assign(split=np.repeat(["validation", "calibration", "test"], 1000))
    result = fairsure.audit(rows, conformal=0.9, bootstrap=0)
    expected = expected_lac(
        rows[1000:2000], rows[2000:], lambda part: part[["logit_no", "logit_yes"]].to_numpy()
    )
    assert_measured(result.metrics, expected)
    result.save(tmp_path)
    cells = expected.groupby(["label", "group"])["set_coverage"].mean()
    assert f"with {cells.min():.1f}% of" in " ".join(repr(result).split())
    table = pd.read_csv(tmp_path / "tables/set_coverage.csv").set_index("Metric")
    assert len(table) == 4 * 9
    assert table.loc["LAC: all (1,000 rows)"].iloc[0] == round(expected["set_coverage"].mean(), 1)
    assert (tmp_path / "figures/prediction_sets.png").stat().st_size > 20_000


def test_an_audit_never_calibrates_on_rows_that_may_have_chosen_the_model():
    rows = predictions(3000).assign(split=np.repeat(["validation", "test"], [1000, 2000]))
    perfect = rows.assign(logit_yes=np.where(rows["label"] == "yes", 9.0, -9.0))
    flattered = pd.concat([perfect[:1000], rows[1000:]])
    first, second = (
        select(fairsure.audit(each, conformal=0.9, bootstrap=0).metrics, score="lac")
        for each in (rows, flattered)
    )
    pd.testing.assert_frame_equal(first.reset_index(drop=True), second.reset_index(drop=True))
    assert select(first, metric="set_rows", group=None, label=None)["value"].item() == 1000


def test_too_few_calibration_rows_are_not_passed_off_as_full_coverage(tmp_path):
    rows = predictions(2000).assign(split="test")
    for label, size in ("no", 300), ("yes", 8):
        rows.loc[rows.index[rows["label"] == label][:size], "split"] = "calibration"
    decisions = rows.assign(prediction=rows["label"]).drop(columns=["logit_no", "logit_yes"])
    result = fairsure.audit({"old": decisions, "new": rows}, conformal=0.9, bootstrap=0)
    result.save(tmp_path)
    for name in ("summary.txt", "tables/set_coverage.md", "figures/prediction_sets.txt"):
        text = " ".join((tmp_path / name).read_text().split())
        assert "on 308 rows. Too few of them are “yes” (8), so" in text
    assert "no prediction sets for old" in " ".join(repr(result).split())


def test_a_study_holds_out_rows_for_the_sets_of_every_method(tmp_path):
    settings = small_study(tmp_path, skewed_rows(3000), conformal=0.9, learners=["logistic"])
    out = run_here(settings, views=True)[1]
    study, metrics = fairsure.load(out), metrics_of(out)
    for method in ("standard", "btj", "logistic"):
        calibration, test = (study.outputs(method, 1, split) for split in ("calibration", "test"))
        expected = expected_lac(calibration, test, lambda part: part["logits"])
        assert_measured(select(metrics, debiasing=method), expected)
    assert "Prediction sets" in (out / "report.html").read_text()


def test_sets_are_refused_where_they_would_promise_nothing(tmp_path):
    decisions = predictions().assign(prediction="no").drop(columns=["logit_no", "logit_yes"])
    with pytest.raises(FairsureError, match="needs the probability of every class"):
        fairsure.audit(decisions, conformal=0.9)
    with pytest.raises(FairsureError, match="between 0 and 1"):
        fairsure.audit(predictions(), conformal=90)
    with pytest.raises(FairsureError, match="leave out skews"):
        load_study(small_study(tmp_path, conformal=0.9, skews=[0.5]))
