"""The figures in the card's five answers, against counts that are made here."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binom
from support import WORDS, loans, predictions, run_here, skewed_rows, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.decision.goals import Bound
from fairsure.decision.tally import BoundCount

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def audited(rows, **options):
    result = fairsure.audit(rows, **WORDS | {"bootstrap": 0} | options)
    (summary,) = result._summaries
    return result, summary, dict(summary.answers)


def decided_test_rows(result, rows):
    test = rows[rows["split"] == "test"]
    decided = result.predict(test)
    is_wrong = decided["prediction"].astype(int) != test["repaid"]
    return test.assign(reviewed=decided["abstain"], missed=is_wrong & ~decided["abstain"])


def test_the_break_evens_are_those_of_reviewers_who_err_alike_in_every_cell():
    rows = loans()
    result, summary, answers = audited(rows, max_miss=0.15)
    test = decided_test_rows(result, rows)
    cells = test.groupby(["repaid", "sex"])[["missed", "reviewed"]].mean()
    for_the_limit = int(100 * ((0.15 - cells["missed"]) / cells["reviewed"]).min())
    errors_alone = ((test["prob_1"] > 0.5) != test["repaid"]).sum()
    for_the_errors = int(100 * (errors_alone - test["missed"].sum()) / test["reviewed"].sum())
    cost = answers["What does it cost in review?"]
    assert 0 < for_the_limit < for_the_errors < 100
    assert "assume that reviewers are always right" in cost
    assert f"up to {for_the_limit}% of their reviews wrong" in cost
    assert f"over {for_the_errors}% of their reviews wrong" in summary.say("review_in_detail")


def test_simple_review_needs_the_least_share_that_passes_the_same_test():
    rows = loans()
    result, summary, _ = audited(rows, max_miss=0.1)
    certificate = result.decision.certificate
    held_out = rows[rows["split"] != "test"]
    if certificate.calibration_rows < len(held_out):
        held_out = rows[rows["split"] == "calibration"]

    def passes(share):
        doubt = (held_out["prob_1"] - 0.5).abs().groupby(held_out["split"]).rank(pct=True)
        missed = ((held_out["prob_1"] > 0.5) != held_out["repaid"]) & (doubt > share)
        cells = missed.groupby([held_out["repaid"], held_out["sex"]])
        return (binom.cdf(cells.sum(), cells.size(), 0.1) <= 0.05).all()

    needed = next(percent for percent in range(100) if passes(percent / 100))
    assert 100 * result.decision.comparison.review_by_confidence == pytest.approx(needed, abs=1)
    assert needed > summary.review_percent


def test_a_promise_counts_the_groups_that_it_covers():
    rows = loans(groups=("female", "male", "other"), shares=(0.499, 0.499, 0.002))
    small_cell = rows.query("sex == 'other' and split == 'test' and repaid == 1").index
    rows.loc[small_cell, "prob_1"] = [0.001] + [0.999] * (len(small_cell) - 1)
    _, summary, answers = audited(rows, max_miss=0.15)
    promise = answers["What is promised?"]
    size = len(small_cell)
    assert "within your 15% limit in 2 of 3 groups" in summary.say("headline")
    assert f"{100 / size:.1f}% of the {size} cases that should be approved in" in promise
    assert promise.startswith("In 2 of the 3 groups (“other” has too few cases), at most 15%")
    assert "every group" not in promise


def test_a_test_figure_above_its_limit_is_named():
    rows = loans(test_shift=1.5)
    result, summary, answers = audited(rows, max_miss=0.15)
    # A refuted policy reviews every row, so its cut-off is applied here.
    women = rows.query("split == 'test' and sex == 'female' and repaid == 1")
    missed = 100 * (women["prob_1"] < result.decision.cutoffs.low).mean()
    assert summary.say("headline").startswith("Do not use")
    assert f"{missed:.1f}% of cases that should be approved" in answers["What is promised?"]
    assert "“female”" in answers["What is promised?"]
    assert "would need" not in summary.say("against_simple_review")


def test_a_gap_names_both_groups_in_the_users_words():
    rows = loans()
    repaying = rows.query("split == 'test' and repaid == 1")
    declined = 100 * (repaying["prob_1"] < 0.5).groupby(repaying["sex"]).mean()
    assert (
        f"In the group “female”, {declined['female']:.1f}% of cases that should be approved are "
        f"wrongly declined, against {declined['male']:.1f}% in the group “male”."
    ) in audited(rows)[2]["Who gains and who loses?"]


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ({2: "approved"}, "class '2'"),
        ({0: "approved", 1: "approved"}, "one word of its own"),
        ("approved,declined", "one word of its own"),
    ],
)
def test_words_for_outcomes_must_fit_the_classes(outcomes, message):
    with pytest.raises(FairsureError, match=message):
        audited(loans(600), outcomes=outcomes)


def test_an_unmet_goal_has_no_chosen_policy_and_its_remedy_has_a_price(tmp_path):
    result, _, answers = audited(loans(), max_miss=0.05, review_budget=0.1)
    result.save(tmp_path)
    assert "takes more review than you allow" in answers["What is promised?"]
    assert "You could loosen your limit" in answers["What next?"]
    for path in [*tmp_path.glob("tables/*"), tmp_path / "report.html", tmp_path / "summary.txt"]:
        assert "chosen policy" not in path.read_text().lower(), path.name


def test_outputs_for_sharing_name_a_file_but_not_its_folder(tmp_path):
    private = tmp_path / "client_acme"
    settings = small_study(private, skewed_rows(3000), methods=["standard"], max_miss=0.3)
    study = run_here(settings, views=True)[1]
    predictions().to_csv(private / "scores.csv", index=False)
    fairsure.audit(private / "scores.csv", bootstrap=0).save(private / "audit")
    assert "rows.csv" in (study / "report.html").read_text()
    assert "scores.csv" in (private / "audit/report.html").read_text()
    shared = [study / "model/model_card.md"]
    for folder in (study, private / "audit"):
        shared += [folder / "report.html", folder / "summary.txt", *folder.glob("tables/*")]
    assert [path.name for path in shared if "client_acme" in path.read_text()] == []


def test_a_model_that_replaces_another_says_which():
    good = loans()
    noise = np.random.default_rng(1).normal(0, 3, len(good))
    models = {"old": good.assign(prob_1=expit(logit(good["prob_1"]) + noise)), "new": good}
    _, _, answers = audited(models, max_miss=0.15, incumbent="old")
    assert answers["Which model?"].startswith("Your model “new”, in place of “old”")
    assert answers["Who gains and who loses?"].startswith("We compare it with “old”.")


@pytest.mark.parametrize(("goal", "limit"), [("max_miss", 0.1), ("min_precision", 0.9)])
def test_a_figure_keeps_a_limit_from_above_or_below(goal, limit):
    bound = Bound(goal=goal, limit=limit)
    assert [BoundCount(bound, errors, 50).is_within_limit for errors in (4, 6)] == [True, False]
