"""What the summary says, against counts made here."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import comments, predictions

import fairsure
from fairsure.auditing.run import PreparedAudit
from fairsure.report.explorer import shorten_names
from fairsure.report.summary.question import ReliabilityQuestion
from fairsure.report.table import Table, as_csv, latex
from fairsure.report.tables import build_table
from fairsure.report.wording import count, mean_and_spread, number, with_interval

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def summarised(rows, **options):
    result = fairsure.audit(
        rows, **{"label": "toxic", "identities": "lgbtq", "bootstrap": 0} | options
    )
    return result, result._summaries[0]


def test_a_goal_takes_no_rows_from_the_gaps_and_the_identity_leads():
    rows = comments()
    (plain, without), (asked, summary) = summarised(rows), summarised(rows, review_budget=0.1)
    pd.testing.assert_frame_equal(asked.metrics, plain.metrics)
    flagged = 100 * rows.query("toxic == 0").eval("prob_1 > 0.5").groupby(rows["lgbtq"]).mean()
    said = (
        f"In the group “lgbtq”, {flagged[1]:.1f}% of “toxic = 0” cases are wrongly flagged as "
        f"“toxic = 1”, against {flagged[0]:.1f}% elsewhere. That is a clear gap."
    )
    assert (
        without.lines("gaps_with_no_review")[0] == summary.lines("gaps_with_no_review")[0] == said
    )
    assert "not lgbtq" not in " ".join(text for _, text in summary.answers)


def test_a_budget_alone_says_what_is_not_bounded():
    _, summary = summarised(comments(), review_budget=0.1)
    worst = max(cell.missed for cell in summary.test_results.cells if cell.group == "lgbtq")
    assert summary.say("headline").endswith("but nothing is promised about errors.")
    assert f"{worst:.1f}% of those in the group “lgbtq” are missed" in summary.say("not_promised")


def test_the_ledger_and_the_groups_figures_are_those_of_the_test_rows():
    rows = comments().assign(split=np.resize(["dev", "calibration", "test", "test"], 4000))
    result, summary = summarised(rows, max_miss={1: 0.15})
    test = rows[rows["split"] == "test"]
    decided, toxic = result.predict(test), test["toxic"] == 1
    reviewed, wrong = decided["abstain"], (test["prob_1"] > 0.5) != toxic
    least_sure = abs(test["prob_1"] - 0.5).rank() <= reviewed.sum()
    expected = [
        [1000 * np.mean(wrong & own & ~skipped) for skipped in (reviewed, np.False_, least_sure)]
        for own in (True, toxic, ~toxic)
    ]
    found = [[float(value) for value in row[1:]] for row in summary.comparison_table().rows[1:4]]
    np.testing.assert_allclose(found, expected, atol=0.51)
    members = test["lgbtq"] == 1
    flagged = ((decided["prediction"] == 1) & ~reviewed)[members]
    title, selected, _, precision, _ = summary.selection_table().rows[0]
    assert (title, selected) == ("lgbtq", f"{100 * flagged.mean():.1f}")
    assert precision == f"{100 * toxic[members][flagged].mean():.1f}"
    (chosen,) = (point for point in summary.test_results.curve if point.is_chosen)
    assert (chosen.review, chosen.missed) == pytest.approx(
        (100 * reviewed.mean(), expected[0][0] / 10)
    )
    assert chosen.incumbent_missed == pytest.approx(expected[0][2] / 10)
    assert (
        not summary.test_results.curve[0].meets_goals and summary.test_results.curve[-1].meets_goals
    )


def test_every_audited_model_gets_its_sentence_and_a_better_looking_one_its_reason():
    rows = comments()
    leaning = rows.assign(prob_1=expit(np.log(rows["prob_1"] / (1 - rows["prob_1"])) + 0.6))
    result, summary = summarised({"old": rows, "leaning": leaning}, review_budget=0.03)
    old, rival = (summary.say("model_paragraph", line) for line in summary.models.lines)
    assert result.decision.debiasing == "old" and old.startswith("“old”: In the group “lgbtq”")
    assert "not chosen, because it could leave a group worse off" in rival


def test_with_no_goal_the_incumbent_leads_and_is_named(tmp_path):
    rows = comments()
    fair = rows.assign(prob_1=rows["toxic"] * 0.8 + 0.1)
    for incumbent, said in [
        ("old", "“old” makes more"),
        ("new", "No clear gap"),
        (None, "“old” makes"),
    ]:
        result, summary = summarised({"old": rows, "new": fair}, incumbent=incumbent)
        assert summary.say("headline").startswith(said)
        result.save(tmp_path / said)
        assert said in repr(fairsure.load(tmp_path / said))


def test_the_papers_question_is_answered_by_the_verdicts_of_the_table():
    models = {"standard": predictions(3000), "twin": predictions(3000)}
    for seed in (1, 2):
        noise = np.random.default_rng(seed).normal(0, 1.2, 3000)
        models[f"noisy {seed}"] = predictions(3000).assign(
            logit_yes=predictions(3000)["logit_yes"] + noise
        )
    result = fairsure.audit(models, bootstrap=200)
    done: PreparedAudit = result._prepared
    question = ReliabilityQuestion.of(done.results, done.legend, done.scope, result.decision)
    (point, evidence), *_ = result._summaries[0].headed_paragraphs("answer", question)
    assert point == "On your test rows, 2 of 3 other models are less reliable than standard."
    table = build_table(
        next(v for v in done.views if v.draw == "differences"), done.results, done.legend
    )
    worse = [row[1] for row in table.rows if row[0].startswith("RC-AUC") and row[2] == "worse"]
    assert f"Less reliable: {' and '.join(worse)}." in evidence


def test_a_csv_table_has_a_column_for_each_number():
    rows = [
        [
            "é",
            mean_and_spread(np.array([1.0, 3.0]), 3),
            with_interval(-1, -2, 0.5, signed=True),
            count(1200),
        ],
        ["b", number(float("nan")), number(4), count(3)],
    ]
    text = as_csv(Table("", ["Name", "A", "B", "Rows"], rows))
    frame = pd.read_csv(io.BytesIO(text.encode())).set_index("Name")
    assert text.startswith("\ufeff") and all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
    assert frame.loc["é"].to_dict() == {
        **{"A": 2, "A, spread": 1.4, "A, seeds": 2},
        **{"B": -1, "B, low": -2, "B, high": 0.5, "Rows": 1200},
    }


def test_a_lone_score_is_not_bold():
    frame = predictions().assign(prediction="no", confidence=np.linspace(0.5, 1, 600))
    frame["prediction"] = np.where(frame.pop("logit_yes") > frame.pop("logit_no"), "yes", "no")
    done = fairsure.audit(frame, bootstrap=0)._prepared
    table = build_table(done.views[0], done.results, done.legend)
    assert (
        "RC{-}AUC SR" in (text := latex(table, "t")) and "textbf" not in text and "bold" not in text
    )


def test_long_names_get_labels_that_differ():
    names = [f"a model with a very long name, {n} of its kind and more" for n in ("one", "two")]
    names += [f"another model with a long name {n}" for n in (10, 11)] + ["short"]
    labels = shorten_names(names)
    assert len(set(labels)) == 5 and max(map(len, labels)) <= 21 and labels[-1] == "short"
