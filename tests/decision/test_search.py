"""Which policy is chosen, and what is said when none can be certified."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import recommend
from fairsure.decision.goals import Goals
from fairsure.decision.search import SearchSettings
from fairsure.report.summary import Summary
from fairsure.report.summary.texts import in_sentences
from fairsure.report.views import Legend
from fairsure.uncertainty import Outputs, softmax_response

SPLITS = ["validation", "calibration", "test"]


def model(name, bias=0.0, strength=1.5, rare=0.5, size=4000, reads=None, shift=0.0, infers=False):
    """`bias` pushes group b toward the class "no", of which `rare` is the other's share."""

    @cache
    def parts(split):
        rng = np.random.default_rng(SPLITS.index(split))
        labels, groups = 1 * (rng.random((2, size)) < [[rare], [0.5]])
        margin = 2 * strength * rng.normal(strength * (2 * labels - 1) - bias * groups)
        rows = pd.DataFrame(
            {
                "label": pd.Categorical.from_codes(labels, ["no", "yes"]),
                "group": pd.Categorical.from_codes(groups, ["a", "b"]),
            }
        )
        logits = np.column_stack([np.zeros(size), margin + np.log(rare / (1 - rare)) + shift])
        likely = expit(rng.normal(6 * groups - 3))[:, None].repeat(2, axis=1)
        rows["uncertainty_sr"] = softmax_response(logits)
        return rows, Outputs(logits), np.stack([1 - likely, likely], axis=2)

    def rows(split):
        (reads if reads is not None else []).append((name, split))
        return parts(split)[0]

    groups = (lambda split: parts(split)[2]) if infers else None
    return CandidateModel(name, 1, rows, lambda split: parts(split)[1], groups=groups)


def decide(goals, *models, size=4000, **settings):
    """The first model is the incumbent."""
    models = [replace(models[0], is_plain=True), *models[1:]]
    return recommend(models, SearchSettings(goals, ["sr"], ["sr"], size, **settings))


def worst_miss(decision, label=None):
    return max(cell.missed for cell in decision.test.cells if label in (None, cell.label))


def words(decision):
    return in_sentences(Summary.of_decision(decision, Legend({}, {}, {}, True)))


def test_calibration_and_test_rows_are_read_only_after_the_choice():
    reads = []
    decision = decide(
        Goals.of(target_risk=0.03),
        model("weak", strength=1, reads=reads),
        model("good", reads=reads),
        model("middling", strength=1.5, reads=reads),
    )
    assert (decision.debiasing, decision.state) == ("good", "met")
    later = reads[reads.index(("good", "calibration")) :]
    assert {split for _, split in reads[: -len(later)]} == {"validation"}
    # The incumbent's rows are read for the comparison with it, and no other model's are.
    assert ("good", "test") in later and {name for name, _ in later} == {"good", "weak"}


@pytest.mark.parametrize(
    "goals",
    [
        Goals.of(max_miss={"*": 0.1}),
        Goals.of(target_risk=0.03),
        Goals.of(review_budget=0.1),
        Goals.of(max_gap=0.08),
    ],
)
def test_one_model_keeps_its_decisions_so_no_row_is_worse_off(goals):
    biased = model("m", bias=0.6, rare=0.25, infers=True)
    decision = decide(goals, biased)
    test = biased.apply_policy(decision.policy, "test")
    assert (
        decision.is_certified and test.decisions.abstains.any() and not decision.comparison.payers
    )
    assert (test.decisions.predictions == biased.outputs("test").predictions).all()


def test_a_model_that_meets_the_goal_by_moving_errors_is_made_harmless_or_loses():
    plain, leaning = model("plain", rare=0.1), model("leaning", rare=0.1, shift=3)
    goals = Goals.of(max_miss={"yes": 0.1})
    assert decide(goals, leaning).review == 0  # and so it would have the least review
    decision = decide(goals, plain, leaning)
    assert all(cell.accepted_errors <= cell.incumbent_errors for cell in decision.test.cells)
    assert decision.comparison.incumbent == "plain" and decision.review > 0


def test_a_better_model_replaces_the_incumbent():
    decision = decide(
        Goals.of(max_miss={"*": 0.06}), model("biased", bias=0.8), model("good", strength=2)
    )
    assert decision.debiasing == "good" and worst_miss(decision) < 6 and decision.review < 0.05
    assert not decision.comparison.payers
    assert [e.kind for e in decision.comparison.estimates] == ["chosen", "fairest", "least review"]


def test_a_threshold_for_each_class_spares_the_common_class_most_of_the_review():
    rare, goals = model("m", rare=0.08, strength=1.2), Goals.of(max_miss={"*": 0.2})
    by_class, by_score = decide(goals, rare), decide(goals, replace(rare, has_probabilities=False))
    assert by_class.evidence and by_score.score == "sr" and worst_miss(by_class) < 22
    assert by_class.review < by_score.review - 0.01


def test_validation_rows_calibrate_only_where_they_chose_nothing():
    goals, one = Goals.of(max_miss={"*": 0.05}), model("m")
    assert decide(goals, one, can_pool_validation_rows=True).calibration_rows == 8000
    for models, alike in [
        ([one], False),
        ([one, model("n")], True),
        ([model("m", infers=True)], True),
    ]:
        assert decide(goals, *models, can_pool_validation_rows=alike).calibration_rows == 4000


def test_a_budget_is_used_and_aimed_at_the_cell_that_suffers():
    blind, aimed = (
        decide(Goals.of(review_budget=0.1), model("m", bias=0.6, strength=1, infers=infers))
        for infers in (False, True)
    )
    assert 0.085 < blind.review < 0.1 and 0.085 < aimed.review < 0.1
    assert aimed.test.fairness > blind.test.fairness + 5


def test_costs_aim_a_budget_and_harm_nobody():
    plain, costly = (
        decide(Goals.of(review_budget=0.15, costs=c), model("m", strength=1))
        for c in ({}, {"yes": 5})
    )
    assert worst_miss(costly, "yes") < 0.7 * worst_miss(plain, "yes") and not costly.payers


def test_a_gap_is_certified_and_holds_on_the_test_rows():
    decision = decide(Goals.of(max_gap=0.05), model("m", bias=0.8, infers=True))
    misses = np.reshape([cell.missed for cell in decision.test.cells], (2, 2))
    assert decision.is_certified and np.ptp(misses, axis=0).max() < 5 and decision.review < 0.3
    assert "5 points" in words(decision)


@pytest.mark.parametrize("shift", [-3, 3])
def test_goals_that_only_harm_could_meet_are_unmet_and_get_the_budget_that_would_do(shift):
    shifted = model("m", strength=1.1, shift=shift)
    decision = decide(Goals.of(max_miss=0.2, review_budget=0.1), shifted)
    assert decision.state == "unmet" and not decision.comparison.payers
    assert [obstacle.bound.goal for obstacle in decision.obstacles] == ["review_budget"]
    (looser,) = [option.goals for option in decision.attainable if option.goals.budget > 0.1]
    assert looser.miss_limit("yes") == 0.2 and f"budget {looser.budget:g}" in words(decision)
    with_that_budget = decide(looser, shifted)
    assert with_that_budget.is_certified and not with_that_budget.comparison.payers


def test_with_no_goal_the_dial_evens_the_groups_and_nothing_is_reviewed():
    def skewed(infers):
        base = model("m", strength=1, infers=infers)

        @cache
        def parts(split):
            """Each class is 90% one group, and the model knows it."""
            rows, rng = base.rows(split), np.random.default_rng(len(split))
            groups = rows["label"].cat.codes.to_numpy() ^ (rng.random(len(rows)) < 0.1)
            logits = base.outputs(split).logits + np.log(9) * np.eye(2)[groups]
            rows = rows.assign(group=pd.Categorical.from_codes(groups, ["a", "b"]))
            return rows, Outputs(logits), np.eye(2)[groups][:, None].repeat(2, axis=1)

        groups = (lambda split: parts(split)[2]) if infers else None
        return CandidateModel("m", 1, lambda s: parts(s)[0], lambda s: parts(s)[1], groups=groups)

    plain, dialled = (decide(Goals(), skewed(infers)) for infers in (False, True))
    assert plain.dial is None and dialled.dial and dialled.threshold is None
    assert plain.test.fairness < 60 and dialled.test.fairness > 85


def test_costs_alone_promise_nothing():
    decision = decide(Goals.of(costs={"yes": 5}), model("m", strength=1))
    assert (decision.state, decision.threshold) == ("no_target", None) and decision.offsets[1] > 0


def test_unmet_goals_name_the_cell_and_offer_goals_that_can_be_met():
    biased = model("m", bias=1.0)
    decision = decide(Goals.of(max_miss={"yes": 0.02, "no": 0.02}, review_budget=0.1), biased)
    assert (decision.state, decision.threshold, decision.certificate.rows_needed) == (
        "unmet",
        None,
        None,
    )
    assert {obstacle.bound.title for obstacle in decision.obstacles} & {"yes / b", "all rows"}
    assert len(decision.certificate.attainable) == 2
    assert all(
        decide(option.goals, biased).state == "met" for option in decision.certificate.attainable
    )
    assert "As an estimate, --max-miss" in words(decision)


def test_too_few_rows_are_told_from_an_impossible_goal():
    few = decide(Goals.of(max_miss={"*": 0.02}), model("m", size=300), size=300)
    assert few.state == "unmet" and few.rows_needed == pytest.approx(1200, rel=0.5)
    assert "where it takes 183 even with none missed" in words(few)  # 0.98¹⁸³ < 0.025


def test_review_rescues_a_model_that_never_predicts_the_rare_class():
    rare = model("m", rare=0.04, strength=0.4)
    assert decide(Goals(), rare).state == "none"
    assert decide(Goals.of(max_miss={"*": 0.3}), rare).is_certified


def test_a_goal_for_a_class_with_no_rows_is_unmet():
    decision = decide(Goals.of(max_miss={"yes": 0.2}), model("m", rare=1e-9))
    assert (decision.state, decision.obstacles[0].trials) == ("unmet", 0)


def test_a_small_cell_that_shows_no_loss_is_no_evidence_of_no_harm():
    def with_a_small_cell(name, strength, size):
        """The model is right on all the few validation rows of "yes" in group b."""
        base = model(name, strength=strength)
        rows = base.rows("validation")
        in_cell = ((rows["label"] == "yes") & (rows["group"] == "b")).to_numpy()
        both_right = ~model("", strength=1).errors("validation") & ~base.errors("validation")
        kept = ~in_cell | (both_right & (np.cumsum(in_cell & both_right) <= size))
        return replace(
            base,
            rows=lambda split: rows[kept] if split == "validation" else base.rows(split),
            outputs=lambda split: base.outputs(split)[kept if split == "validation" else ...],
        )

    for size, chosen in ((37, "incumbent"), (200, "other")):
        models = with_a_small_cell("incumbent", 1, size), with_a_small_cell("other", 1.5, size)
        decision = decide(Goals.of(max_miss=0.1), *models)
        assert decision.debiasing == chosen
        assert [rejected.reason for rejected in decision.passed_over] == [
            "harm" if chosen == "incumbent" else "review"
        ]
