"""Impact ratios, less discriminatory alternatives, signed calibration and the gate for CI."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from support import command

import fairsure
from fairsure.auditing.less_discriminatory import Search
from fairsure.common.errors import FairsureError
from fairsure.results.gather import select

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REAL_DATA = Path(os.environ.get("FAIRSURE_TEST_DATA", "none"))
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="FAIRSURE_TEST_DATA names no folder with COMPAS and ACS"
)


def applicants(size=6000, seed=0, noise=1.0, noise_seed=0):
    """Group b repays less often, and the model knows it. The third group is tiny."""
    rng = np.random.default_rng(seed)
    group = rng.choice(["a", "b", "tiny"], size, p=[0.6, 0.398, 0.002])
    margin = rng.normal(0.6 - 0.9 * (group == "b") + 5 * (group == "tiny"), 1.5)
    label = (rng.random(size) < expit(margin)).astype(int)
    margin = margin + noise * np.random.default_rng([noise_seed, 1]).normal(size=size)
    return pd.DataFrame({"label": label, "group": group, "prob_1": expit(margin).round(4)})


def audit(rows, **options):
    return fairsure.audit(rows, **{"bootstrap": 0, "stand_in": True} | options)


def by_group(result, metric, column="value", **where):
    rows = select(result.metrics, metric=metric, eval_split="imbalanced", **where)
    return rows.dropna(subset="group").set_index("group")[column].to_dict()


def fairlearn_ratios(labels, predictions, groups, favourable, reference):
    rates = fairlearn.MetricFrame(
        metrics=lambda y, p: fairlearn.selection_rate(y, p, pos_label=favourable),
        y_true=labels,
        y_pred=predictions,
        sensitive_features=groups.astype(str),
    ).by_group
    return (100 * rates / rates[reference]).to_dict()


@pytest.mark.parametrize(
    ("favourable", "named", "reference"), [(1, [], "a"), (0, [], "b"), (1, "b", "b")]
)
def test_impact_ratios_agree_with_fairlearn(favourable, named, reference):
    rows = applicants().query("prob_1 != 0.5")
    result = audit(rows, favourable=favourable, reference=named)
    decided = (rows.prob_1 > 0.5).astype(int)
    expected = fairlearn_ratios(rows.label, decided, rows.group, favourable, reference)
    assert by_group(result, "impact_ratio") == pytest.approx(expected)
    assert by_group(result, "impact_reference") == {reference: 1}  # The tiny group never is.


@needs_real_data
def test_compas_gives_african_americans_0_632_of_the_caucasian_rate():
    rows = pd.read_csv(REAL_DATA / "compas_for_aequitas.csv")
    columns = {"label": "label_value", "prediction": "score", "by": "race"}
    result = audit(rows, **columns, favourable=0, reference="Caucasian")
    expected = fairlearn_ratios(rows.label_value, rows.score, rows.race, 0, "Caucasian")
    assert by_group(result, "impact_ratio") == pytest.approx(expected)
    assert round(expected["African-American"], 1) == 63.2
    assert "0.63" in repr(result)


@needs_real_data
@pytest.mark.parametrize("attribute", ["SEX", "RAC1P"])
def test_impact_ratios_on_census_incomes_agree_with_fairlearn(attribute):
    old, new = (pd.read_parquet(REAL_DATA / f"acs_{s}.parquet") for s in ("colorado", "nebraska"))
    trees = HistGradientBoostingClassifier(max_iter=20, random_state=0)
    decided = trees.fit(old.drop(columns="PINCP"), old.PINCP).predict(new.drop(columns="PINCP"))
    rows = pd.DataFrame({"label": new.PINCP, "prediction": decided, "group": new[attribute]})
    rows = rows.astype(int)
    expected = fairlearn_ratios(rows.label, rows.prediction, rows.group, 1, "1")
    result = audit(rows, favourable=1, reference="1")
    assert by_group(result, "impact_ratio") == pytest.approx(expected)


def test_the_favourable_class_is_never_guessed_and_wrong_names_are_refused():
    rows = applicants(600).assign(other=lambda frame: frame.group[::-1].to_numpy())
    assert not by_group(audit(rows), "impact_ratio")
    for options, message in [
        ({"reference": "a"}, "needs"),
        ({"favourable": "approved"}, "Unknown class"),
        ({"favourable": 1, "reference": "c"}, "Unknown group"),
        ({"favourable": 1, "reference": ["a", "b"]}, "two groups"),
        ({"favourable": 1, "reference": "a", "by": ["group", "other"]}, "Say which"),
    ]:
        with pytest.raises(FairsureError, match=message):
            audit(rows, **options)


def test_the_summary_names_every_group_below_four_fifths_and_no_other():
    approved = {"north": 100, "south": 80, "east": 79, "west": 40}
    rows = pd.DataFrame(
        [(int(i < 110), int(i < n), g) for g, n in approved.items() for i in range(200)],
        columns=["label", "prediction", "group"],
    )
    (summary,) = audit(rows, favourable=1)._summaries
    text = summary.say("model_paragraph", summary.models.lines[0]).partition("good outcome")
    assert "“west” gets" in text[0] and "0.40" in text[2] and "“east” 0.79" in text[2]
    assert "south" not in text[2]


def test_the_range_under_a_policy_is_what_reviewers_could_reach():
    rows = applicants(12_000).query("group != 'tiny'")
    rows["split"] = np.resize(["validation", "calibration", "test"], len(rows))
    result = audit(rows, favourable=1, reference="a", max_miss=0.15)
    test = rows.query("split == 'test'")
    decided = result.predict(test)
    assert 0.1 < decided.abstain.mean() < 0.9

    def ratio(reviewers_decisions):
        final = decided.prediction.mask(decided.abstain, reviewers_decisions).astype(int)
        rates = final.groupby(test.group).mean()
        return pytest.approx(100 * rates["b"] / rates["a"])

    assert by_group(result, "policy_impact_ratio")["b"] == ratio(test.label)
    assert by_group(result, "policy_impact_ratio_min")["b"] == ratio(1 * (test.group == "a"))
    assert by_group(result, "policy_impact_ratio_max")["b"] == ratio(1 * (test.group == "b"))


def alternatives_of(frames):
    found = audit(frames, favourable=1, incumbent="old")._results["less_discriminatory"]
    return found.dropna(subset="purpose").drop_duplicates("purpose").set_index("purpose")


@pytest.fixture
def two_models():
    split = np.resize(["validation", "test"], 6000)
    return {
        name: applicants(noise=noise).assign(split=split).query("group != 'tiny'")
        for name, noise in {"old": 1.5, "new": 0.3}.items()
    }


def test_an_alternative_is_the_best_on_some_rows_and_its_rule_gives_its_figures(two_models):
    def figures(name, split, threshold):
        rows = two_models[name].query("split == @split")
        approved = rows.prob_1 >= threshold
        rates = approved.groupby(rows.group).mean()
        return 100 * (approved == rows.label).mean(), 100 * rates.min() / rates.max()

    chosen = alternatives_of(two_models).loc["Most accurate with no ratio under 0.8"]
    threshold = float(chosen.rule.removeprefix("prob_1 at least "))
    measured = figures(chosen.debiasing, "test", threshold)
    assert measured == pytest.approx((chosen.accuracy, chosen.impact_ratio))
    accuracy, ratio = figures(chosen.debiasing, "validation", threshold)
    others = [figures(name, "validation", t) for name in two_models for t in np.arange(1, 60) / 100]
    assert ratio >= 80 and accuracy >= max(a for a, r in others if r >= 80)


def test_the_rows_that_measure_an_alternative_do_not_choose_it(two_models):
    before = alternatives_of(two_models)
    for rows in two_models.values():
        rows.loc[rows.split == "test", "prob_1"] **= 2
    after = alternatives_of(two_models)
    assert before[["debiasing", "rule"]].equals(after[["debiasing", "rule"]])
    assert (before.accuracy != after.accuracy).all()


def test_with_no_marked_splits_the_two_parts_share_no_row(monkeypatch):
    searches, run = [], Search.run
    monkeypatch.setattr(
        Search, "run", lambda self, models: searches.append(self) or run(self, models)
    )
    audit(applicants(), favourable=1)
    positions = [*searches[0].choosing.positions, *searches[0].measuring.positions]
    assert sorted(positions) == list(range(6000))


@pytest.mark.parametrize("options", [{}, {"probability": "prob_1", "threshold": 0.3}])
def test_calibration_has_a_sign_also_under_a_threshold(options):
    rows = applicants().query("group != 'tiny'")
    rows["prob_1"] **= np.where(rows.group == "a", 1.4, 0.6)
    result = audit(rows, **options)
    expected = (100 * (rows.prob_1 - rows.label).groupby(rows.group).mean()).to_dict()
    assert by_group(result, "calibration_bias") == pytest.approx(expected, abs=1e-4)
    assert by_group(result, "calibration_bias", "high")["a"] < 0
    assert by_group(result, "calibration_bias", "low")["b"] > 0


def test_a_score_that_is_no_probability_has_no_calibration():
    rows = applicants().eval("points = 850 * prob_1").drop(columns="prob_1")
    result = audit(rows, probability="points", threshold=400)
    assert by_group(result, "auc") and not by_group(result, "calibration_bias")


def test_the_gate_exits_with_3_and_names_the_cell_that_got_worse(tmp_path):
    old = applicants()
    old.to_csv(tmp_path / "old.csv", index=False)
    applicants(noise_seed=1).to_csv(tmp_path / "equal.csv", index=False)
    lowered = old.prob_1.mask((old.group == "b") & (old.label == 1), old.prob_1 - 0.15).clip(0)
    old.assign(prob_1=lowered).to_csv(tmp_path / "new.csv", index=False)
    options = "--incumbent", "old", "--fail-if-worse", 0.02, "--bootstrap", 50, "--out"
    command("audit", "old.csv", "equal.csv", *options, "passed", cwd=tmp_path)
    output = command("audit", "new.csv", "old.csv", *options, "out", cwd=tmp_path, status=3)
    assert "Worse: With “new”" in output
    table = pd.read_csv(tmp_path / "out/tables/regressions.csv").query("Verdict == 'worse'")
    assert table.Cell.iloc[0].endswith("b") and not table.Cell.str.endswith("/ a").any()
    is_cell = (old.group == "b") & (old.label == 1)
    assert table.After.iloc[0] == pytest.approx(100 * (lowered[is_cell] < 0.5).mean(), abs=0.1)


def test_the_gate_pairs_rows_by_id_and_refuses_what_it_cannot_pair():
    old = applicants().assign(id=range(6000))
    options = {"incumbent": "old", "fail_if_worse": 0}
    result = audit({"old": old, "new": old.sample(frac=1, random_state=0)}, **options)
    assert not result.regressions
    assert set(select(result.metrics, metric="error_rate_rise").value) == {0}
    with pytest.raises(FairsureError, match="row by row"):
        audit({"old": old, "new": old[:-5]}, **options)
    with pytest.raises(FairsureError, match="only one"):
        audit({"old": old}, **options)


def test_differences_are_taken_from_the_incumbent(two_models):
    metrics = audit(two_models, incumbent="old", bootstrap=100).metrics
    accuracy = select(metrics, metric="accuracy", eval_split="imbalanced").set_index("debiasing")
    (row,) = select(metrics, metric="accuracy_vs_standard", eval_split="imbalanced").itertuples()
    assert row.debiasing == "new" and row.low > 0
    assert row.value == pytest.approx(accuracy.value["new"] - accuracy.value["old"])


def test_reviewers_can_take_the_most_favoured_group_below_another():
    """Only group a is ever reviewed, and refusing those rows would put it below group b."""
    rows = applicants(12_000).query("group != 'tiny'")
    rows["split"] = np.resize(["validation", "calibration", "test"], len(rows))
    rows["prob_1"] = rows.prob_1.mask(rows.group == "b", 0.01 + 0.98 * rows.label)
    result = audit(rows, favourable=1, max_miss=0.05)
    test = rows.query("split == 'test'")
    decided = result.predict(test)
    rates = ((decided.prediction == 1) & ~decided.abstain).groupby(test.group).mean()
    assert by_group(result, "policy_impact_reference") == {"a": 1} and rates["a"] < 0.8 * rates["b"]
    assert by_group(result, "policy_impact_ratio_min")["a"] == pytest.approx(
        100 * rates.a / rates.b
    )
    assert "whatever the reviewers decide" not in " ".join(repr(result).split())


def test_the_alternatives_count_every_group_that_the_summary_does():
    rows = applicants().query("group == 'a'").reset_index(drop=True)
    rows.loc[:1499, "group"] = "b"
    rows.loc[:49, ["group", "prob_1"]] = "small", 0.01
    as_it_is = audit(rows, favourable=1)._results["less_discriminatory"].iloc[0]
    assert (as_it_is.group, as_it_is.impact_ratio) == ("small", 0)


def impact_sentence(rows, **options):
    (summary,) = audit(rows, favourable=1, **options)._summaries
    return dict(summary.answers)["Who gains and who loses?"]


def test_the_worst_seed_sets_the_verdict_and_a_tiny_group_does_not():
    rows = applicants().assign(group=np.resize(["a", "b"], 6000))
    rows.loc[:2, ["group", "prob_1"]] = "tiny", 0.01
    assert "passes" in impact_sentence(rows) and "tiny" in impact_sentence(rows)
    harsh = rows.assign(prob_1=rows.prob_1 ** np.where(rows.group == "b", 3, 1))
    text = impact_sentence(pd.concat([rows.assign(seed=1), harsh.assign(seed=2)]))
    assert "seed 2" in text and "fails" in text
    with pytest.raises(FairsureError, match="no ratio to it"):
        impact_sentence(rows, reference="tiny")


def test_the_gate_tests_rows_of_unknown_group_and_a_failed_model_is_not_the_policy(two_models):
    for rows in two_models.values():
        rows.loc[rows.index % 12 == 1, "group"] = None
    new = two_models["new"]
    is_cell = new.group.isna() & (new.label == 1)
    new.loc[is_cell, "prob_1"] = 0.1
    assert audit(two_models).decision.debiasing == "new"
    result = audit(two_models, fail_if_worse=0.02)
    rise = result.regressions[0]
    assert (rise.attribute, rise.group, rise.rows, rise.after) == (
        "group",
        None,
        is_cell.sum(),
        100,
    )
    assert result.decision.debiasing == "old"
    with pytest.raises(FairsureError, match="fail_if_worse"):
        _ = audit(two_models).regressions
