"""Unknown, overlapping and tiny groups, and the results by cell."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from sklearn.metrics import accuracy_score, confusion_matrix, precision_score
from support import predictions, untidy_rows

from fairsure.api.options import audit_settings_from
from fairsure.auditing.run import PreparedAudit, run_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.decision.record import decision_of
from fairsure.metrics import aurc, fairness
from fairsure.report.summary import Summary
from fairsure.report.summary.question import ReliabilityQuestion
from fairsure.report.summary.texts import in_sentences
from fairsure.results.comparisons import positive_from
from fairsure.results.gather import select

SEVERAL = {"by": ["group", "region"], "identities": ["member"]}


def untidy(size=900):
    frame = (
        predictions(size)
        .drop(columns="group")
        .join(untidy_rows(size)[["group", "region", "member"]])
    )
    return frame.assign(predicted=np.where(frame.logit_yes > frame.logit_no, "yes", "no"))


def audited(folder, frame, **options):
    frame.to_csv(folder / "model.csv", index=False)
    done = PreparedAudit(audit_settings_from([folder / "model.csv"], options | {"stand_in": True}))
    results, summary = done.results, Summary.of(done.results, done.legend, done.scope)
    answer = summary.say(
        "answer", ReliabilityQuestion.of(results, done.legend, done.scope, summary.decision)
    )
    said = " ".join([in_sentences(summary), summary.say("certificate"), answer])
    return results, results.where("metrics", eval_split="imbalanced"), said


def groups_of(frame):
    member = (
        frame.member.ge(0.5).map({True: "member", False: "not member"}).mask(frame.member.isna())
    )
    return {"group": frame.group, "region": frame.region, "member": member}


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    return audited(tmp_path_factory.mktemp("several"), untidy(), **SEVERAL, coverages=(0.6,))


@pytest.mark.parametrize("attribute", ["group", "region", "member"])
@pytest.mark.parametrize(("suffix", "score"), [("", None), ("_at_60", "sr")])
def test_results_by_cell_agree_with_fairlearn(several, attribute, suffix, score):
    frame, metrics = untidy(), select(several[1], attribute=attribute, score=score)
    frame["sure"] = abs(frame.logit_yes - frame.logit_no).rank(ascending=False) <= (
        540 if suffix else 900
    )
    groups = groups_of(frame)[attribute]
    rows = frame[groups.notna() & frame.sure]

    def ours(metric, label):
        return select(metrics, metric=metric + suffix, label=label).set_index("group")["value"]

    for label in ("no", "yes"):
        theirs = fairlearn.MetricFrame(
            metrics={
                "tpr": fairlearn.true_positive_rate,
                "fpr": fairlearn.false_positive_rate,
                "precision": precision_score,
                "selection_rate": fairlearn.selection_rate,
                "false_positives": lambda y, p: confusion_matrix(y, p)[0, 1] / 100,
                "true_negatives": lambda y, p: confusion_matrix(y, p)[0, 0] / 100,
                "right": accuracy_score,
            },
            y_true=1 * (rows.label == label),
            y_pred=1 * (rows.predicted == label),
            sensitive_features=groups[rows.index],
        ).by_group
        for metric in theirs.columns[:-1]:
            assert dict(ours(metric, label)) == pytest.approx(dict(100 * theirs[metric]))
    assert dict(ours("error_rate", None)) == pytest.approx(dict(100 - 100 * theirs["right"]))
    assert dict(ours("rows", None)) == dict(groups[rows.index].value_counts())
    if suffix:
        assert dict(ours("abstained", None)) == pytest.approx(
            dict(100 - 100 * frame.sure.groupby(groups).mean())
        )


def test_unknown_and_tiny_groups_count_overall_and_in_no_fairness_figure(several):
    (results, metrics, said), frame = several, untidy()
    each = {}
    for name, groups in groups_of(frame).items():
        keep = groups.notna() & (groups != "isles")
        each[name] = fairness(frame.label[keep], frame.predicted[keep], groups=groups[keep])
    found = select(metrics, metric="fairness").fillna({"attribute": ""}).set_index("attribute")
    assert dict(found["value"]) == pytest.approx(each | {"": min(each.values())})
    accuracy = select(metrics, metric="accuracy")["value"].item()
    assert accuracy == pytest.approx(100 * accuracy_score(frame.label, frame.predicted))
    warnings = " ".join(note.text for note in results.notes)
    assert f"{frame.group.isna().sum()} of 900 rows have no value for group" in warnings
    assert "region: isles" in warnings and "isles" in said


def test_two_wrong_rows_set_no_headline_figure_or_balanced_split(tmp_path):
    plain = predictions()
    pair = pd.DataFrame(
        {"label": ["no", "yes"], "group": "pair", "logit_no": [0, 9], "logit_yes": [9, 0]}
    )
    (before, was, _), (after, now, said) = (
        audited(tmp_path, f) for f in (plain, pd.concat([plain, pair]))
    )
    for metric in ("fairness", "tpr_gap", "equalised_odds_gap"):
        assert (
            select(now, metric=metric)["value"].item() == select(was, metric=metric)["value"].item()
        )
    sizes = [r.where("cells", eval_split="balanced")["rows"].sum() for r in (before, after)]
    assert sizes[1] == sizes[0] + 2 and "100.0" not in said and "pair (2)" in said
    shown = select(now, metric="error_rate", group="pair")[["value", "low", "high"]].iloc[0]
    assert list(shown) == pytest.approx([100, 100 * 0.025**0.5, 100])
    counted = audited(tmp_path, pd.concat([plain, pair]), min_group=1)[1]
    assert select(counted, metric="tpr_gap")["value"].item() > 80


def test_a_cell_of_one_row_sets_no_gap_or_balanced_split(tmp_path):
    plain = predictions()
    third = plain.query("label == 'no'")[:40].assign(group="c")
    stray = third[:1].assign(label="yes", logit_no=9.0)
    (before, was, _), (after, now, _) = (
        audited(tmp_path, pd.concat([plain, third, *more])) for more in ([], [stray])
    )
    assert (
        select(now, metric="tpr_gap")["value"].item()
        == select(was, metric="tpr_gap")["value"].item()
    )
    sizes = [r.where("cells", eval_split="balanced")["rows"].sum() for r in (before, after)]
    assert sizes[1] == sizes[0] + 1 and any("tiny cells yes / c (1)" in n.text for n in after.notes)


def test_pooled_tiny_groups_do_not_cut_the_balanced_split(tmp_path):
    frame = predictions(1200).assign(race=["large"] * 1164 + ["p", "q", "r"] * 12)
    results, *_ = audited(tmp_path, frame, by=["group", "race"])
    assert results.where("cells", eval_split="balanced", attribute="group")["rows"].sum() > 1000


def test_an_identity_that_nobody_has_is_only_tiny(tmp_path):
    results, *_ = audited(tmp_path, untidy().assign(nobody=0.2), identities=["member", "nobody"])
    assert any("nobody (0)" in note.text for note in results.notes)


def test_a_model_near_chance_is_named_and_never_the_fairest(tmp_path):
    plain = predictions().assign(model="standard")
    noise = np.random.default_rng(0).normal(size=len(plain))
    said = audited(
        tmp_path, pd.concat([plain, plain.assign(model="coin", logit_no=0, logit_yes=noise)])
    )[2]
    assert "near chance looks fair: coin" in said


def test_with_no_two_groups_large_enough_the_report_says_so(tmp_path):
    predictions(60).assign(split=np.resize(["dev", "test", "test"], 60)).to_csv(
        tmp_path / "few.csv"
    )
    assert "No two groups have enough cases" in " ".join(
        run_audit(AuditSettings([tmp_path / "few.csv"]), tmp_path / "out").summary.split()
    )
    assert "No two groups have enough cases" in (tmp_path / "out/report.html").read_text()


def test_a_guarantee_names_the_groups_that_it_does_not_cover(tmp_path):
    results, _, said = audited(tmp_path, untidy(3000), **SEVERAL, target_risk=0.15)
    decision = decision_of(results, "generated_audit")
    assert (decision.state, decision.certificate.not_covered) == ("met", ["region: isles"])
    assert "it leaves out region: isles" in said
    assert {g.attribute for g in decision.test.by_group} == {"group", "region", "member"}


def test_a_guarantee_holds_for_every_attribute(tmp_path):
    frame = untidy(3000)
    south = (frame.region == "south") & (np.arange(3000) % 4 == 0)
    frame.loc[south, "label"] = frame.label.map({"no": "yes", "yes": "no"})
    by = {"met": ["group"], "unmet": ["group", "region"]}
    for state, columns in by.items():
        results, *_ = audited(tmp_path, frame, by=columns, target_risk=0.22)
        assert decision_of(results, "generated_audit").state == state


@pytest.mark.parametrize(
    "spelling", [{0: "FALSE", 1: "True"}, {0: 0.49, 1: 0.5}, {0: "no", 1: "yes"}]
)
def test_membership_is_read_however_it_is_written(spelling, tmp_path):
    frame = predictions(300).assign(member=np.resize([0, 1, 1, np.nan, 0], 300))
    plain, spelt = (
        audited(tmp_path, f, identities=["member"])[1]
        for f in (frame, frame.assign(member=frame.member.map(spelling)))
    )
    pd.testing.assert_frame_equal(plain, spelt)
    assert list(select(plain, metric="rows", label=None, attribute="member")["value"]) == [120, 120]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"identities": ["region"]}, "'region': no membership in 900 rows.*--by"),
        ({"identities": ["logit_no"]}, "no membership"),
        ({"by": ["region", "Region"]}, "given twice"),
        ({"coverages": (80,)}, "--coverage must lie between 0 and 1"),
    ],
)
def test_bad_attributes_are_refused(options, message, tmp_path):
    with pytest.raises(FairsureError, match=message):
        audited(tmp_path, untidy(), **options)


def test_intervals_for_all_models_together_are_wider(tmp_path):
    runs = [
        predictions(600, seed).assign(model=name) for seed, name in enumerate(["standard", *"abc"])
    ]
    _, metrics, _ = audited(tmp_path, pd.concat(runs), coverages=())
    alone, joint = (select(metrics, metric=f"fairness_vs_standard{end}") for end in ("", "_joint"))
    assert (joint["low"].to_numpy() < alone["low"].to_numpy()).all()


def test_reweighting_runs_from_the_test_set_to_a_balanced_one(tmp_path):
    frame = (
        untidy(2000)
        .dropna(subset="group")
        .assign(group=lambda f: np.where(np.arange(len(f)) % 5, f.label, "no"))
    )
    frame.loc[frame.index[::7], "group"] = "yes"
    results, metrics, _ = audited(tmp_path, frame)
    along = results.where("balance", score="sr").set_index("balance")
    right, cell = (
        frame.label == frame.predicted,
        frame.groupby(["label", "group"]).label.transform("size"),
    )
    weights = frame.groupby("label").label.transform("size") / (2 * cell)
    assert along.loc[0, "aurc"] == pytest.approx(
        aurc(~right, -abs(frame.logit_yes - frame.logit_no))
    )
    assert list(along.loc[[0, 100], "accuracy"]) == pytest.approx(
        [100 * right.mean(), 100 * np.average(right, weights=weights)]
    )
    assert positive_from(pd.Series([1, -1, 2, 3], [0, 5, 10, 15])) == 10
    assert positive_from(pd.Series([1, -1])) is None
