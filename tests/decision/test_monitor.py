"""`monitor` on an audit's policy, where each later row's outputs can be set at will."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairsure

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def scored(size, seed=0, group=None, separation=1.3):
    rng = np.random.default_rng(seed)
    label, groups = rng.integers(2, size=size), group or rng.choice(["a", "b"], size)
    margin = 2 * rng.normal(separation * (2 * label - 1))
    return pd.DataFrame({"label": label, "group": groups, "prob_1": 1 / (1 + np.exp(-margin))})


def checked(rows, later, folder, random_sample=False, **goals):
    result = fairsure.audit(rows, bootstrap=0, **goals)
    assert result.decision.is_certified
    later.to_csv(folder / "later.csv", index=False)
    checkup = result.monitor(folder / "later.csv", random_sample=random_sample)
    return checkup.broken, str(checkup)


@pytest.mark.parametrize("labelled", [1, 0.7, 0.05])
def test_a_model_that_has_gone_constant_is_broken(labelled, tmp_path):
    later = scored(5000, 1).assign(prob_1=0.001)
    later["label"] = later["label"].mask(later.index >= labelled * 5000)
    # Such a file cannot be told from one that lacks the rows with other outcomes.
    _, text = checked(scored(6000), later, tmp_path, max_miss=0.05)
    assert "max_miss=0.05: ambiguous (broken, if" in text
    broken, text = checked(scored(6000), later, tmp_path, random_sample=True, max_miss=0.05)
    assert broken and "max_miss=0.05: broken" in text and "(100.0%)" in text


def test_a_few_complaints_among_many_unlabelled_rows_break_nothing(tmp_path):
    later = scored(20_000, 1)
    later["label"] = later["label"].where((later["prob_1"] - later["label"]).abs() > 0.95)
    broken, text = checked(scored(6000), later, tmp_path, max_miss=0.05)
    assert not broken and "no random sample" in text and "(100.0%)" in text


@pytest.mark.parametrize("in_the_audit", [40, 0])
def test_a_group_that_was_too_small_to_certify_or_is_new_is_tested(in_the_audit, tmp_path):
    rows = pd.concat([scored(6000), scored(in_the_audit, 2, "c")], ignore_index=True)
    later = pd.concat([scored(40_000, 1, separation=2), scored(1000, 3, "c", separation=-0.5)])
    later = later.sample(frac=1, random_state=0)
    broken, text = checked(rows, later, tmp_path, max_miss=0.1)
    assert broken and "max_miss=0.1: holds" in text
    assert "outside the certificate: broken" in text and "1 / c: " in text


@pytest.mark.parametrize("dropped", [[], ["group"]])
def test_under_a_budget_alone_misses_are_held_to_the_report(dropped, tmp_path):
    later = scored(5000, 1).drop(columns=dropped)
    assert not checked(scored(6000), later, tmp_path, review_budget=0.2)[0]
    blind = later.assign(prob_1=np.minimum(later["prob_1"], 1 - later["prob_1"]))
    broken, text = checked(scored(6000), blind, tmp_path, random_sample=True, review_budget=0.2)
    assert broken and "policy's report: broken" in text and "review_budget=0.2: broken" not in text


@pytest.mark.parametrize("size", [40, 80])
def test_a_group_too_small_to_certify_can_refute(size):
    def audited(separation):
        rows = pd.concat([scored(6000), scored(size, 2, "c", separation)], ignore_index=True)
        return rows, fairsure.audit(rows, max_miss=0.1, bootstrap=0)

    assert audited(1.3)[1].decision.is_certified
    rows, inverted = audited(-1.3)
    decision = inverted.decision
    assert (
        decision.state == "met" and "c" in decision.certificate.not_covered and decision.is_refuted
    )
    assert sum(obstacle.trials for obstacle in decision.certificate.refuted_by) == size
    assert "Do not use this model" in repr(inverted) and set(inverted.predict(rows)["reason"]) == {
        "uncertified"
    }
    wrapped = fairsure.SelectiveClassifier(LogisticRegression(), max_miss=0.1, random_state=0)
    if size == 80:
        wrapped.fit(rows[["prob_1"]], rows["label"], groups=rows["group"])
        assert wrapped.decide(rows[["prob_1"]])["abstain"].all()


def test_a_new_group_is_tested_under_a_budget_alone(tmp_path):
    later = pd.concat([scored(5000, 1), scored(150, 3, "c", separation=-1.3)])
    broken, text = checked(scored(6000), later, tmp_path, review_budget=0.1)
    assert broken and "1 / c:" in text


def test_a_perfect_model_that_reviews_nothing_holds(tmp_path):
    later = scored(5000, 1, separation=9)
    _, text = checked(scored(6000), later, tmp_path, random_sample=True, max_miss=0.05)
    assert "max_miss=0.05: holds" in text and "in doubt" not in text


def test_an_audit_whose_new_rows_refute_the_earlier_policy_withdraws_it(tmp_path):
    rows = scored(8000)
    fairsure.audit(rows, max_miss=0.08, bootstrap=0).save(tmp_path)
    more = pd.concat([rows, scored(80, 2, "c", separation=-2)], ignore_index=True)
    fairsure.audit(more, max_miss=0.08, bootstrap=0).save(tmp_path)
    assert fairsure.load(tmp_path).predict(rows)["abstain"].all()
