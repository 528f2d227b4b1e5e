"""The goal `min_precision`, through every way in. scikit-learn measures what it promises."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score
from support import predictions, run_here, small_study

import fairsure
from fairsure.decision import load_model
from fairsure.decision.goals import Bound, Goals
from fairsure.decision.tally import BoundRows
from fairsure.decision.unmet import impossible_goal_warnings
from fairsure.metrics.counts import Outcomes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GOAL = {"yes": 0.93}


def rows_of(size, seed, false_flags=1.0):
    """In the group "a", rows of the class "no" lean to "yes" by so many logits."""
    rows = predictions(size, seed)
    rows["logit_yes"] += false_flags * ((rows["group"] == "a") & (rows["label"] == "no"))
    return rows.assign(x0=rows["logit_yes"] - rows["logit_no"])


def least_precision(rows, decided, label="yes"):
    automatic = rows.assign(decided=decided["prediction"] == label)[~decided["abstain"]]
    groups = (part for _, part in automatic.groupby("group"))
    return min(precision_score(part["label"] == label, part["decided"]) for part in groups)


def command(folder, words):
    done = subprocess.run(
        [sys.executable, "-m", "fairsure", *words.split()],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    return done.returncode, " ".join(done.stdout.split())


def by_study(rows, folder):
    study = small_study(folder, rows, min_precision=GOAL, methods=["standard"], scores=["sr"])
    model = load_model(run_here(study)[1])
    return model.decision, model.predict


def by_audit(rows, folder):
    result = fairsure.audit(rows, min_precision=GOAL, bootstrap=0)
    return result.decision, result.predict


def by_estimator(rows, folder):
    model = fairsure.SelectiveClassifier(LogisticRegression(), min_precision=GOAL, random_state=0)
    model.fit(rows[["x0"]], rows["label"], groups=rows["group"])
    return model.decision_, lambda new: model.decide(new[["x0"]])


@pytest.mark.parametrize("way", [by_study, by_audit, by_estimator])
def test_the_precision_holds_on_new_rows_and_only_its_class_is_reviewed(way, tmp_path):
    """One sample in twenty may break the promise. `test_guarantee.py` measures how many do."""
    decision, decide = way(rows_of(12_000, 2), tmp_path)
    decided = decide(new := rows_of(60_000, 1))
    assert decision.is_certified and decision.min_precision == GOAL
    assert least_precision(new, decided.assign(abstain=False)) < 0.9
    assert 0.93 <= least_precision(new, decided) < 0.98
    assert (decided.query("reason == 'uncertain'")["prediction"] == "yes").all()


def test_monitor_sees_it_break_and_certify_mends_it(tmp_path):
    rows_of(12_000, 0).to_csv(tmp_path / "old.csv", index=False)
    rows_of(12_000, 1, false_flags=0).to_csv(tmp_path / "better.csv", index=False)
    rows_of(12_000, 2, false_flags=1.8).to_csv(tmp_path / "worse.csv", index=False)
    status, said = command(tmp_path, "audit old.csv --min-precision yes=0.93 --out a --bootstrap 0")
    assert status == 0 and "at least 93% of the automatic decisions for “label = yes”" in said
    assert "any other class&#39;s precision" in (tmp_path / "a/report.html").read_text()
    assert "--min-precision 0.93: holds" in command(tmp_path, "monitor a better.csv")[1]
    status, said = command(tmp_path, "monitor a worse.csv")
    assert status == 3 and "--min-precision 0.93: broken yes / a:" in said
    assert command(tmp_path, "certify a worse.csv --min-precision yes=0.85 --out b")[0] == 0
    new = rows_of(60_000, 3, false_flags=1.8)
    before, after = (least_precision(new, load_model(tmp_path / n).predict(new)) for n in "ab")
    assert before < 0.9 and 0.85 <= after < 0.93


def test_its_trials_are_the_automatic_decisions_for_the_class():
    rows = pd.DataFrame({"label": list("xxyyzzy"), "group": list("aaaaaab")}).astype("category")
    # The group "a" gets "y" four times. One is reviewed, one is right, and two are wrong.
    outcomes = Outcomes.of(np.array([1, 1, 1, 0, 1, 2, 1]), np.arange(7) == 0)
    tally = BoundRows([Bound("min_precision", 0.9, "group", "a", "y")], rows).tally(outcomes)
    assert (tally.events.item(), tally.trials.item()) == (2, 3)
    assert tally.p_values().item() == pytest.approx(1 - 0.1**3)


def test_what_is_within_reach_is_a_lower_precision():
    decision = fairsure.audit(rows_of(1500, 0), min_precision={"yes": 0.999}, bootstrap=0).decision
    (looser,) = decision.certificate.attainable
    assert decision.state == "unmet" and 0.8 < looser.goals.as_json()["min_precision"]["yes"] < 0.99


def test_too_few_rows_rule_it_out_before_any_training():
    rows = pd.DataFrame({"label": ["no", "yes"] * 80, "group": ["a", "a", "b", "b"] * 40})
    rows = rows.assign(split=np.repeat(["validation", "calibration"], 80)).astype("category")
    (text,) = impossible_goal_warnings(
        Goals.of(min_precision={"yes": 0.9}), rows.assign(imbalanced=True)
    )
    # 0.9 ** 29 is the first power under 0.05, and 0.05 ** (1 / 20) is 0.861.
    assert "it takes 29 calibration rows" in text and "allow 0.86 at best" in text


def test_a_person_with_one_flagged_row_counts_whole_however_many_others_they_have():
    """People with one row are flagged rightly, and those with twenty half the time: 75% in all."""
    rng, sizes = np.random.default_rng(0), np.tile([1, 20], 1500)
    person = np.repeat(np.arange(len(sizes)), sizes)
    flagged = np.diff(person, prepend=-1) > 0
    chances = np.where(flagged, np.where(sizes[person] == 1, 1, 0.5), 0.05)
    rows = pd.DataFrame({"person": person, "group": np.array(list("aabb"))[person % 4]})
    rows["label"] = (rng.random(len(rows)) < chances).astype(int)
    rows["prob_1"] = 0.6 * flagged + rng.uniform(0, 0.4, len(rows))
    strict, loose = (
        fairsure.audit(rows, unit="person", min_precision={1: limit}, bootstrap=0).decision
        for limit in (0.9, 0.65)
    )
    assert loose.is_certified and not strict.is_certified


def test_the_card_says_that_a_test_figure_is_below_the_least_precision():
    said = repr(fairsure.audit(rows_of(12_000, 2), min_precision=GOAL, bootstrap=0))
    assert "past the limit, but by so little that it could be chance" in " ".join(said.split())
