"""What `predict`, `monitor` and `certify` make of rows as production gives them."""

import json
import pickle
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from support import command, run_here, skewed_rows, small_study

import fairsure
from benchmarks import production
from benchmarks.production import HARDER, audit, generate
from fairsure.common.errors import FairsureError
from fairsure.decision import load_model
from fairsure.decision.deployed.training_rows import TrainingRows, _hash_rows, _positions_and_signs
from fairsure.decision.ranges import PlausibleRange

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INPUTS = Path(__file__).parent / "inputs"


def rows_of(name):
    return pd.read_parquet(INPUTS / f"{name}.parquet")


def drawn(size, seed=0, **changes):
    return generate(np.random.default_rng(seed), size, **changes)


def worst_miss(policy, rows):
    decided = policy.predict(rows)
    missed = (decided["prediction"].astype(str) != rows["label"].astype(str)) & ~decided["abstain"]
    return missed.groupby([rows["label"], rows["group"]], observed=True).mean().max()


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    command("audit", INPUTS / "first.parquet", "--max-miss=0.1", "--bootstrap=0", "--out", folder)
    return folder


@pytest.fixture(scope="module")
def policy():
    return audit(drawn(6000))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A model that reads x0, x1, the category x2, and an income."""
    settings = {"methods": ["standard"], "scores": ["sr"], "eval_splits": ["imbalanced"]}
    folder = tmp_path_factory.mktemp("study")
    return load_model(run_here(small_study(folder, earners(6000), max_miss=0.2, **settings))[1])


def earners(size, seed=0):
    incomes = np.random.default_rng([seed, 1]).uniform(15_000, 150_000, size).round()
    rows = skewed_rows(size, seed).assign(x_income=incomes)
    return rows.drop(columns="split") if seed else rows


# Where the labels came from


@pytest.mark.parametrize("name", ["queue_and_spot_checks", "approved_only"])
def test_selected_labels_never_hold_and_certify_nothing_until_the_user_vouches(name, first):
    model = load_model(first)
    report = model.monitor(rows_of(name))
    assert report.needs_attention and set(report.rates["state"]) == {"ambiguous"}
    assert "holds" not in str(report)
    with pytest.raises(FairsureError, match=r"no random sample.*random_sample=True"):
        model.certify(rows_of(name))
    vouched = model.monitor(rows_of(name), random_sample=True)
    assert "ambiguous" not in set(vouched.rates["state"])


def test_the_commands_exit_with_3_for_selected_labels_and_an_absent_group(first, tmp_path):
    said = command("monitor", first, INPUTS / "queue_and_spot_checks.parquet", status=3)
    assert "--random-sample" in said
    absent = INPUTS / "group_absent.parquet"
    said = command("certify", first, absent, "--out", tmp_path / "new", status=3)
    assert "south” (0 rows" in said and not load_model(tmp_path / "new").decision.is_certified


def test_errors_are_counted_on_the_spot_checks_alone_and_review_on_all_rows(first):
    model, rows = load_model(first), rows_of("with_spot_check_column")
    report = model.monitor(rows)
    by_group = report.rates.dropna(subset="group")
    assert report.broken and by_group["trials"].sum() == rows["spot_check"].sum()
    assert f"of {len(rows):,} rows" in str(report)
    renewed = model.certify(rows)
    assert renewed.decision.calibration_rows < rows["spot_check"].sum()
    assert worst_miss(renewed, rows_of("drifted")) <= 0.1


def test_a_file_of_just_the_spot_checks_and_the_queue_breaks_no_budget():
    budgeted = fairsure.audit(drawn(6000), review_budget=0.1, bootstrap=0)
    later = drawn(30_000, 1)
    decided = budgeted.predict(later, spot_check=0.05)
    kept = later.assign(spot_check=decided["spot_check"])[
        decided["spot_check"] | decided["abstain"]
    ]
    report = budgeted.monitor(kept)
    assert not report.needs_attention and "as if some were left out" in str(report)


@pytest.mark.parametrize("keeps_the_rows", [True, False])
def test_spot_checks_of_refused_rows_that_nobody_labelled_are_no_sample(keeps_the_rows, policy):
    later = drawn(30_000, 1)
    decided = policy.predict(later, spot_check=0.1)
    is_known = decided["abstain"] | (decided["prediction"] == 1)
    later = later.assign(spot_check=decided["spot_check"], label=later["label"].where(is_known))
    with pytest.raises(FairsureError, match="no random sample"):
        policy.certify(later if keeps_the_rows else later[is_known])
    assert "holds" not in str(policy.monitor(later[~decided["abstain"] & is_known]))


def test_labels_that_slightly_favour_the_queue_are_evened_out(policy):
    later = drawn(200_000, 1, harder=HARDER)
    chances = np.where(policy.predict(later)["abstain"], 0.42, 0.33)
    is_labelled = np.random.default_rng(0).random(len(later)) < chances
    report = policy.monitor(later.assign(label=later["label"].where(is_labelled)))
    worst = report.rates.iloc[0]
    assert worst["events"] / worst["trials"] == pytest.approx(worst_miss(policy, later), abs=0.01)


def test_a_smooth_shift_is_drift_and_a_jump_at_the_cut_offs_is_selection(policy):
    shifted = drawn(20_000, 1, positives=0.15)
    assert policy.certify(shifted).decision.is_certified
    later = drawn(50_000, 1)
    is_kept = (policy.predict(later)["prediction"] == 0) | (later.index % 3 == 0)
    with pytest.raises(FairsureError, match="no random sample"):
        policy.certify(later[is_kept])


def test_spot_checks_are_a_fresh_random_share_whatever_was_decided(first, tmp_path):
    out = tmp_path / "decided.csv"
    said = command("predict", first, INPUTS / "drifted.parquet", "--spot-check=0.1", "--out", out)
    decided = pd.read_csv(out)
    shares = decided.groupby("abstain")["spot_check"].mean()
    assert shares.between(0.07, 0.13).all() and "--max-miss 0.1 takes about" in said
    again = load_model(first).predict(rows_of("drifted"), spot_check=0.1)["spot_check"]
    assert (again & decided["spot_check"]).mean() < 0.02
    assert load_model(first).monitor(out).broken  # Its own output is a file to monitor.
    with pytest.raises(FairsureError, match="between 0 and 1"):
        load_model(first).predict(rows_of("drifted"), spot_check=2)


# Training rows


def test_a_studys_own_file_is_refused_with_a_count_and_fresh_rows_are_not(study):
    own = earners(6000).drop(columns="split")
    n_seen = 6000 - study.decision.calibration_rows - study.decision.test.overall.rows
    for use in (study.monitor, study.certify):
        with pytest.raises(FairsureError, match="labelled rows were used to train") as refusal:
            use(own)
    count = int(str(refusal.value).split("about ")[1].split()[0].replace(",", ""))
    assert count == pytest.approx(n_seen, rel=0.15)
    assert study.certify(earners(6000, 1)).decision.is_certified


def test_the_sketch_counts_many_rows_but_confirms_no_single_one():
    keys, labels = pd.Series(np.arange(40_000)), pd.Series(["yes"] * 40_000)
    sketch = TrainingRows.sketch(keys[:20_000], labels[:20_000])
    assert sketch.estimate_overlap(keys[19_000:22_000], labels[:3000]) == pytest.approx(1000, 0.3)
    assert sketch.estimate_overlap(keys[20_000:], labels[:20_000]) == 0
    # No value of a row's own counter is more than e times as common among the training rows.
    positions, signs = _positions_and_signs(_hash_rows(keys, labels), len(sketch.counters))
    counts = pd.crosstab(signs * sketch.counters[positions], keys < 20_000)
    common = counts[counts.sum(axis=1) > 500]
    assert (common[True] / common[False]).between(1 / 3.2, 3.2).all()


def test_inputs_that_are_equal_by_chance_are_no_overlap():
    rng = np.random.default_rng(0)
    train, later = (pd.Series(rng.integers(30_000, size=20_000)) for _ in range(2))
    labels = pd.Series(["yes"] * 20_000)
    assert TrainingRows.sketch(train, labels).estimate_overlap(later, labels) == 0


# Change over time


def test_a_change_after_a_long_history_is_found_dated_and_certified_from(first):
    model, rows = load_model(first), rows_of("drift_after_history")
    report = model.monitor(rows)
    assert report.broken and abs(report.changed_at - 60_000) < 500
    renewed = model.certify(rows)
    assert renewed.decision.calibration_rows < 4000 and "changed from about row" in repr(renewed)
    assert worst_miss(renewed, rows_of("drifted")) <= 0.1
    shuffled = rows.assign(day=rows.index // 100).sample(frac=1, random_state=0)
    assert "changed from about 60" in str(model.monitor(shuffled, time="day"))


def test_a_long_good_history_does_not_vouch_for_the_latest_rows(policy):
    good = drawn(100_000, 1, harder=-0.3)
    assert "max_miss=0.1: holds" in str(policy.monitor(good))
    for n_bad in (1500, 4000):
        later = pd.concat([good, drawn(n_bad, 2, harder=0.8)])
        assert "max_miss=0.1: holds" not in str(policy.monitor(later))


def test_a_rise_that_stays_under_the_limit_still_ends_the_rows_that_certify(policy):
    later = pd.concat([drawn(60_000, 1, harder=-0.8), drawn(20_000, 2, harder=-0.1)])
    assert not policy.monitor(later).broken
    assert production.judge(policy.certify(later), harder=-0.1) == "true"


def test_a_plain_breach_of_a_budget_is_broken():
    budgeted = fairsure.audit(drawn(6000), review_budget=0.1, bootstrap=0)
    later = drawn(30_000, 1).drop(columns="label")
    is_reviewed = budgeted.predict(later)["abstain"]
    later = pd.concat([later[is_reviewed][:1220], later[~is_reviewed][: 10_785 - 1220]])
    report = budgeted.monitor(later.sample(frac=1, random_state=0))
    assert "review_budget=0.1: broken\n  all rows: 1,220 of 10,785" in str(report)


@pytest.mark.parametrize("column", ["prob_1", "label", "group"])
def test_a_file_that_is_sorted_gives_the_verdict_of_a_shuffled_one(column, policy):
    later = drawn(20_000, 1, harder=-0.2)
    report = policy.monitor(later.sort_values(column, ascending=False))
    assert not report.needs_attention and report.changed_at is None and not report.drifts
    assert report.rates["events"].sum() == policy.monitor(later).rates["events"].sum()


def test_a_file_sorted_by_an_input_asks_whether_that_is_time_if_it_matters(study):
    later = earners(8000, 1)
    assert not study.monitor(later.sort_values("x_income")).needs_attention
    is_high = later["x_income"] > 100_000
    later = later.assign(x0=later["x0"].mask(is_high, later["x0"][::-1].to_numpy()))
    later = later.sort_values("x_income")
    with pytest.raises(FairsureError, match=r"time='x_income'.*time='none'"):
        study.monitor(later)
    assert study.monitor(later, time="x_income").broken
    assert study.monitor(later, time="none").changed_at is None


@pytest.mark.parametrize("column", ["prob_yes", "group"])
def test_sorting_each_days_batch_hides_no_change_and_makes_up_none(column, first):
    rows = rows_of("drift_after_history")
    batches = rows.assign(day=rows.index // 1000).sort_values(["day", column]).drop(columns="day")
    model = load_model(first)
    report = model.monitor(batches)
    assert report.broken and abs(report.changed_at - 60_000) <= 1000
    assert worst_miss(model.certify(batches), rows_of("drifted")) <= 0.1
    assert not model.monitor(batches[:60_000]).needs_attention


def test_a_file_with_its_newest_rows_first_is_refused_until_its_time_is_named(first):
    rows = rows_of("drift_after_history")
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index // 500, "D")
    for column in (dates, dates.strftime("%Y-%m-%d")):
        with pytest.raises(FairsureError, match="newest rows first.*time='decided_on'"):
            load_model(first).monitor(rows.assign(decided_on=column)[::-1])
    assert load_model(first).monitor(rows.assign(decided_on=dates)[::-1], time="decided_on").broken


def shifted(size, seed):
    """Every score is lower, so that drift shows with no labels, and class 1 is missed more."""
    return drawn(size, seed).assign(prob_1=lambda rows: expit(logit(rows["prob_1"]) - 2))


@pytest.mark.parametrize("unmarked", [False, np.nan])
def test_old_spot_checks_say_nothing_about_rows_that_have_drifted_since(unmarked, policy):
    old = drawn(30_000, 1, harder=-0.3).assign(spot_check=lambda rows: rows.index % 4 > 0)
    later = pd.concat([old, shifted(15_000, 2).assign(spot_check=unmarked)])
    assert ": holds" in str(policy.monitor(old))
    report = policy.monitor(later)
    assert report.needs_attention and ": holds" not in str(report)
    with pytest.raises(FairsureError, match="changed from about row (29,9|30,0).*too few"):
        policy.certify(later)


def test_no_goal_holds_by_labels_that_stopped_long_ago(policy):
    later = drawn(60_000, 1, harder=-0.3)
    report = policy.monitor(later.assign(label=later["label"].where(later.index < 20_000)))
    assert "holds" not in str(report) and "after the last label" in str(report)


def test_a_renewed_policy_is_not_broken_by_the_rows_from_before_its_own(policy):
    later = pd.concat([drawn(40_000, 1), shifted(8000, 2)])
    renewed = policy.certify(later, random_sample=True)
    grown = pd.concat([later, shifted(10_000, 3)])
    assert not renewed.monitor(grown, random_sample=True).needs_attention
    ids = np.repeat([policy.decision.policy_id, renewed.decision.policy_id], [48_000, 10_000])
    assert "48,000 rows of earlier policies" in str(renewed.monitor(grown.assign(policy_id=ids)))


def test_certifying_twice_does_not_lose_an_absent_group(first):
    absent = rows_of("group_absent")
    assert not load_model(first).certify(absent).certify(absent).decision.is_certified


# Drift, and values that cannot be right


def test_drift_is_named_before_any_label_and_only_a_large_one_needs_attention(study):
    later = earners(5000, 1).drop(columns="label")
    assert not study.monitor(later).drifts
    mild = study.monitor(later.assign(x_income=later["x_income"] * 1.02))
    assert not mild.needs_attention
    moved = later.assign(x2=later["x2"].where(later.index % 5 == 0, "red"))
    report = study.monitor(moved)
    assert report.needs_attention and [drift.column for drift in report.drifts] == ["x2"]
    with pytest.warns(UserWarning, match="drifted far.*'x2'"):
        study.predict(moved)


def test_a_recent_drift_of_the_score_shows_after_a_long_history(policy):
    later = pd.concat([drawn(100_000, 1), drawn(3000, 2, positives=0.9)]).drop(columns="label")
    report = policy.monitor(later)
    assert report.needs_attention and report.drifts[0].column == "prob_1"


def test_an_income_in_thousands_goes_to_review(study):
    later = earners(200, 1)
    with pytest.warns(UserWarning, match="'x_income' is outside its plausible range"):
        decided = study.predict(later.assign(x_income=later["x_income"] / 1000))
    assert set(decided["reason"]) == {"unfamiliar"}


@pytest.mark.parametrize(
    ("values", "plausible", "far"),
    [
        ([0.02, 0.97], [0.003, 1.0, 1.5], [55, -1]),
        ([0, 2000, 90_000], [0, 300, 150_000], [55, -999, 1e6]),
        ([-3, 3], [0, -8, 1e-9], [-20, 20]),
        ([7, 7], [7], [7.1, 0]),
    ],
)
def test_a_plausible_range_is_wide_but_stops_a_wrong_unit(values, plausible, far):
    allowed = PlausibleRange.around("x", np.array(values, float))
    assert not allowed.excludes(np.array([*plausible, np.nan])).any()
    assert allowed.excludes(np.array(far, float)).all()


def test_a_plausible_range_does_not_show_one_persons_extreme_value():
    incomes = np.random.default_rng(0).uniform(2e4, 1e5, 2000)
    assert PlausibleRange.around("x", np.append(incomes, 3.47e6)).high < 2e5


@pytest.mark.parametrize("options", [{}, {"probability": "prob_1", "threshold": 0.4}])
def test_a_missing_or_impossible_score_sends_its_own_row_to_review(options):
    result = fairsure.audit(drawn(6000), max_miss=0.1, bootstrap=0, **options)
    new = pd.DataFrame({"prob_1": [0.99, np.nan, 55, 0.004]})
    decided = result.predict(new)
    assert list(decided["abstain"]) == [False, True, True, False]
    assert decided["reason"][1] == "no score" and pd.isna(decided["prediction"][1])
    assert result.predict(new[1:2])["abstain"].all() and result.predict(new[2:3])["abstain"].all()
    later = drawn(5000, 1)
    later.loc[::100, "prob_1"] = np.nan
    assert "50 of them as no score" in str(result.monitor(later))
    assert result.certify(later).decision.is_certified


def test_probabilities_in_percent_are_still_refused(policy):
    with pytest.raises(FairsureError, match="Divide percentages by 100"):
        policy.predict(drawn(100, 1).eval("prob_1 = 100 * prob_1"))


# Reviewers, history and the report


def test_final_decisions_are_tested_and_the_reviewers_errors_are_counted_by_group(policy):
    later = drawn(40_000, 1, harder=-0.2)
    decided = policy.predict(later)
    is_misjudged = decided["abstain"] & (later["group"] == "south") & (later.index % 2 == 0)
    later["outcome"] = (later["label"] ^ is_misjudged.astype(int)).where(decided["abstain"])
    report = policy.monitor(later, final="outcome")
    n_reviewed = (decided["abstain"] & (later["group"] == "south")).sum()
    assert "max_miss=0.1: holds" in str(report) and "on final decisions: broken" in str(report)
    assert f"south: {is_misjudged.sum():,} of {n_reviewed:,} (" in str(report)
    assert "north: 0 of" in str(report)
    pending = policy.monitor(later.assign(outcome=np.nan), final="outcome")
    assert "on final decisions: too few rows" in str(pending)


def test_each_policy_records_its_date_parent_and_data_and_the_reports_show_them(first, tmp_path):
    drifted = INPUTS / "drifted.parquet"
    command("certify", first, drifted, "--out", tmp_path / "second")
    third = load_model(tmp_path / "second").certify(rows_of("drifted")[:9000], max_miss=0.12)
    third.save(tmp_path / "third")
    history = json.loads((tmp_path / "third/policy.json").read_text())["history"]
    ids = [version["policy_id"] for version in history]
    assert [version.get("parent") for version in history] == [None, *ids[:2]]
    assert (datetime.now(UTC).date() - datetime.fromisoformat(history[2]["date"]).date()).days <= 1
    for version, file in zip(history, (INPUTS / "first.parquet", drifted), strict=False):
        assert version["calibration_checksums"] == [sha256(file.read_bytes()).hexdigest()]
    later = rows_of("drifted").replace({"group": {"north": "<b>north"}})
    third.monitor(later, out=tmp_path / "checked")
    for folder in ("third", "checked"):
        page = (tmp_path / folder / "report.html").read_text()
        assert all(policy_id in page for policy_id in ids) and page.count('class="limit"') >= 6
    assert "<b>" not in page and "&lt;b&gt;north" in page
    with pytest.raises(FairsureError, match="is in the way"):
        third.monitor(later, out=first)


# Defaults


@pytest.mark.parametrize("trap", list(production.TRAPS))
def test_no_trap_gives_a_false_certificate(trap):
    assert not production.simulate(production.TRAPS[trap], draws=2)["false"]


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["Ten inputs recur", "certify, after a long history"])
def test_a_trap_that_is_certified_is_seldom_false(trap):
    endings = production.simulate(production.TRAPS[trap], draws=40)
    assert endings["false"] <= 4 and endings["true"] >= 30


@pytest.mark.parametrize("use", [name for name in production.HONEST_USES if "drift" in name])
def test_honest_use_is_not_refused(use):
    assert not production.simulate(production.HONEST_USES[use], draws=3)["refused"]


def test_a_recurring_input_among_the_training_rows_counts_by_row_too():
    rng = np.random.default_rng(0)

    def traffic(size):
        labels = rng.integers(2, size=size)
        X = np.column_stack([rng.normal(3 * labels - 1.5), rng.normal(size=size)])
        is_spam = rng.random(size) < 0.08
        X[is_spam], labels[is_spam] = [-1.2345678, 0.1234567], 1
        return X, labels

    for seed in range(6):
        model = fairsure.SelectiveClassifier(
            LogisticRegression(), max_miss=0.1, no_groups=True, random_state=seed
        )
        X, labels = traffic(50_000)
        decided = model.fit(*traffic(4000)).decide(X)
        missed = (decided["prediction"] != labels) & ~decided["abstain"]
        assert model.decision_.is_certified and missed[labels == 1].mean() <= 0.105


def test_with_named_units_the_promise_is_for_the_average_one_and_no_excess_is_called_chance():
    rows = drawn(6000).rename_axis("patient").reset_index()
    heavy = rows.query("label == 1 and prob_1 < 0.02")
    result = fairsure.audit(pd.concat([rows, *[heavy] * 30]), max_miss=0.1, unit="patient")
    text = " ".join(repr(result).split())
    assert "Each patient counts once" in text and "this figure counts every case" in text
    assert "so little that it could be chance" not in text


def test_a_new_audit_that_refutes_a_policy_with_a_gate_withdraws_it(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())

    def audit_into_folder(harder, max_miss):
        rows = drawn(6000, harder=harder).assign(
            hidden_0=np.random.default_rng(9).normal(size=6000)
        )
        fairsure.audit(rows, max_miss=max_miss, bootstrap=0).save(tmp_path)
        return load_model(tmp_path).decision

    assert audit_into_folder(0, 0.1).gate is not None
    assert audit_into_folder(0, 1e-5).is_certified  # The earlier policy still holds, and stays.
    assert not audit_into_folder(1.5, 1e-5).is_certified
    audit_into_folder(0, 0.1)
    fairsure.audit(drawn(6000, harder=1.5), max_miss=1e-5, bootstrap=0).save(tmp_path)
    assert not load_model(tmp_path).decision.is_certified  # It had no hidden states for the gate.


@pytest.mark.parametrize("positives", [0.3, 0.7])  # which class wins a tie
@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    "goals",
    [{"max_miss": {0: 0.03}}, {"max_miss": {1: 0.03}}, {"max_miss": 0.4}, {"max_miss": 0.1}],
)
def test_the_cut_offs_give_predicts_decisions_on_scores_in_tenths(goals, positive, positives):
    rows = drawn(6000, positives=positives).rename(columns={"prob_1": "risk"})
    rows["risk"] = abs(1 - positive - rows["risk"]).round(1)
    result = fairsure.audit(rows, probability="risk", positive=positive, bootstrap=0, **goals)
    cuts, tenths = result.decision.cutoffs, np.arange(11) / 10
    decided = result.predict(pd.DataFrame({"risk": tenths}))
    by_hand = np.select(
        [tenths < cuts.low, tenths > cuts.high], [cuts.low_class, cuts.high_class], ""
    )
    assert list(decided["prediction"].astype(str).mask(decided["abstain"], "")) == list(by_hand)


def test_splitting_units_by_time_gives_each_split_units_of_the_same_size():
    rng = np.random.default_rng(0)
    sizes = rng.choice([1, 12], 1500)
    rows = drawn(sizes.sum()).assign(patient=np.repeat(np.arange(1500), sizes))
    rows["day"] = rng.random(len(rows))
    decision = fairsure.audit(rows, max_miss=0.2, unit="patient", time="day", bootstrap=0).decision
    assert decision.calibration_rows / decision.calibration_units == pytest.approx(6.5, abs=1)
    assert decision.test.overall.rows / (0.4 * 1500) == pytest.approx(6.5, abs=1)


def test_a_budget_is_met_wherever_the_limit_on_misses_alone_stays_well_under_it():
    for seed in range(10):
        rows = drawn(1500, seed)
        alone = fairsure.audit(rows, max_miss=0.1, bootstrap=0).decision
        budget = round(alone.review + 0.07, 2)
        both = fairsure.audit(rows, max_miss=0.1, review_budget=budget, bootstrap=0)
        assert both.decision.is_certified and alone.review <= both.decision.review < budget


def test_a_given_estimators_own_threshold_decides():
    rows = drawn(6000)
    X, y = rows[["prob_1"]], rows["label"]
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(X[:500], y[:500])
    wrapped = fairsure.SelectiveClassifier(tuned, prefit=True, max_miss=0.1)
    wrapped.fit(X[500:], y[500:], groups=rows["group"][500:])
    assert wrapped.decision_.is_certified
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(wrapped)).predict(X), tuned.predict(X))
