"""`fairsure.audit`, `fairsure.load` and `fairsure.SelectiveClassifier`."""

import copy
import doctest
import importlib
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import check_estimator
from support import ROOT, metrics_of, predictions, run_here, skewed_rows, small_study, untidy_rows

import fairsure
from fairsure import SelectiveClassifier
from fairsure.common.errors import FairsureError
from fairsure.results.gather import select
from fairsure.uncertainty import DDU, Mahalanobis

pytestmark = pytest.mark.filterwarnings("ignore")


def rows(size, seed=0):
    frame = skewed_rows(size, seed)
    return frame[["x0", "x1"]], frame.label, frame.group


def test_the_readmes_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        exec(block, names)
    assert names["model"].decision_.state == names["result"].decision.state == "met"
    assert 0 < names["decisions"].abstain.mean() < 0.5
    assert (tmp_path / "audit/report.html").exists()


@pytest.mark.parametrize("estimator", [LogisticRegression(), KNeighborsClassifier(25), LinearSVC()])
def test_the_promise_holds_on_fresh_rows(estimator):
    (X, y, groups), (later, truth, whose) = rows(6000), rows(30_000, seed=1)
    model = SelectiveClassifier(estimator, max_miss=0.12, random_state=0).fit(X, y, groups=groups)
    decided = model.decide(later)
    missed = (decided.prediction != truth) & ~decided.abstain
    assert missed.groupby([truth, whose]).mean().max() <= 0.12
    assert decided.abstain.mean() == pytest.approx(model.decision_.review, abs=0.04)
    plain = clone(estimator).fit(X, y).predict(later) != truth
    assert plain.groupby([truth, whose]).mean().max() > 0.3
    assert model.decision_.comparison.incumbent == "the plain fit"


def test_no_held_out_row_is_trained_on():
    seen = []

    class Watched(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            seen.append(("fit", set(X.index)))
            return super().fit(X, y, sample_weight)

        def predict_proba(self, X):
            seen.append(("predict", set(X.index)))
            return super().predict_proba(X)

    X, y, groups = rows(2000)
    model = SelectiveClassifier(Watched(), max_miss=0.2).fit(X, y, groups=groups)
    fitted = frozenset().union(*(index for use, index in seen if use == "fit"))
    held_out = {frozenset(index) for use, index in seen if use == "predict" and not index & fitted}
    assert (len(fitted), sorted(map(len, held_out))) == (1200, [800])
    assert model.decision_.certificate.calibration_rows == 500
    assert len(fitted.union(*held_out)) == 2000


def test_it_is_a_scikit_learn_estimator():
    check_estimator(
        SelectiveClassifier(LogisticRegression(), random_state=0),
        on_skip=None,
    )
    X, y, groups = rows(2000)
    inner = make_pipeline(StandardScaler(), LogisticRegression())
    model = SelectiveClassifier(inner, max_miss={1: 0.2}, random_state=0)
    outer = make_pipeline(StandardScaler(), model)
    given = {"selectiveclassifier__groups": groups}
    assert cross_val_score(outer, X, (y == "yes") * 1, cv=2, params=given).min() > 0.75
    both = pd.DataFrame({"sex": groups, "region": ["north", "south", None, "south"] * 500})
    bounds = clone(model).fit(X, (y == "yes") * 1, both).decision_.certificate.bounds
    assert {(b.attribute, b.label) for b in bounds} == {("sex", "1"), ("region", "1")}


def test_a_trained_model_is_wrapped_as_it_is():
    trained = LogisticRegression().fit(*rows(1000, 5)[:2])
    model = clone(SelectiveClassifier(trained, review_budget=0.2, prefit=True)).fit(*rows(2000))
    assert model.estimator_ is trained and model.decision_.certificate.calibration_rows == 1250
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.decide(rows(50)[0]).equals(model.decide(rows(50)[0]))
        assert twin.decision_.certificate.bounds == model.decision_.certificate.bounds


def test_scores_that_are_not_the_estimators_decisions_are_not_taken_in_silence():
    from sklearn.model_selection import FixedThresholdClassifier

    X, y, _ = rows(600)
    with pytest.raises(FairsureError, match="Pairwise"):
        SelectiveClassifier(SVC(decision_function_shape="ovo")).fit(X, np.arange(600) % 3)
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.1)
    wrapped = SelectiveClassifier(tuned).fit(X, y)
    np.testing.assert_array_equal(wrapped.predict(X), wrapped.estimator_.predict(X))


@pytest.mark.parametrize("score", [Mahalanobis, DDU])
def test_the_density_scores_clone_and_end_a_pipeline(score):
    X, y, _ = rows(300)
    scaled = StandardScaler().fit_transform(X)
    found = clone(make_pipeline(StandardScaler(), score())).fit(X, y).score(X)
    np.testing.assert_allclose(found, score().fit(scaled, y).score(scaled))


def test_an_audit_in_memory_is_the_saved_one(tmp_path):
    frame = predictions(2000, classes=(0, 1), groups=("<b>", "c"))
    result = fairsure.audit(frame, max_miss=0.15, cost={1: 2}, bootstrap=0)
    result.save(tmp_path / "audit")
    loaded = fairsure.load(tmp_path / "audit")
    pd.testing.assert_frame_equal(loaded.metrics, result.metrics)
    assert loaded.decision == result.decision and result.decision.threshold
    assert result.predict(frame).prediction.dtype == frame.label.dtype
    assert loaded.predict(frame).equals(result.predict(frame))
    for shown in (result, loaded):
        assert "Errors stay within" in repr(shown) and "<table" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
    with pytest.raises(FairsureError, match="Did you mean 'max_miss'"):
        fairsure.audit(frame, maxmiss=0.1)


def test_a_study_opens_with_its_cached_outputs(tmp_path):
    data = {"by": ["group", "region"]}
    out = run_here(small_study(tmp_path, untidy_rows(), data=data, methods=["btj", "inlp"]))[1]
    study = fairsure.load(out)
    for method, split in [("btj", "imbalanced"), ("inlp", "balanced")]:
        found = study.outputs(method, seed=1, split="test", eval_split=split)
        where = {"debiasing": method, "eval_split": split, "metric": "accuracy"}
        accuracy = select(metrics_of(out), **where)["value"].item()
        assert 100 * (found.prediction == found.label).mean() == pytest.approx(accuracy)
        assert np.stack(found.hidden).shape == (len(found), 300) and "group:region" in found
    with pytest.raises(FairsureError, match="Runs: btj seed 1"):
        study.outputs("adv")
    study.save(tmp_path / "copy")
    assert (
        fairsure.load(tmp_path / "copy")
        .predict(untidy_rows(9))
        .equals(study.predict(untidy_rows(9)))
    )


@pytest.mark.parametrize(
    "package", ["", ".metrics", ".uncertainty", ".debiasing", ".decision", ".learners"]
)
def test_every_public_name_describes_its_parameters_and_has_an_example(package):
    public = importlib.import_module(f"fairsure{package}")
    for name in public.__all__:
        docstring = getattr(public, name).__doc__
        if inspect.signature(getattr(public, name)).parameters:
            assert "Args:" in docstring or "Attributes:" in docstring, name
        assert ">>>" in docstring, name
        assert "+SKIP" not in docstring, name


def modules_with_examples():
    source = Path(fairsure.__file__).parent
    paths = sorted(path for path in source.rglob("*.py") if ">>> " in path.read_text())
    return [".".join(path.relative_to(source.parent).with_suffix("").parts) for path in paths]


@pytest.mark.parametrize("module", modules_with_examples())
def test_the_examples_in_the_docstrings_are_right(module):
    results = doctest.testmod(importlib.import_module(module.removesuffix(".__init__")))
    assert results.attempted
    assert not results.failed
