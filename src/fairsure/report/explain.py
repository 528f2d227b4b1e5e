"""A decision in plain words."""

import math

from fairsure.common.errors import in_full
from fairsure.data.copies import COPIES
from fairsure.data.groups import titles
from fairsure.decision.goals import EVERY_CLASS, Goals
from fairsure.decision.policy import EVIDENCE, TOO_LONG, Policy
from fairsure.decision.record import Cutoffs, Decision, Estimate, Evidence, Obstacle
from fairsure.report.views import Legend
from fairsure.report.wording import number, run_name

EVENTS = {
    "target_risk": "errors",
    "max_miss": "misses",
    "max_gap": "misses",
    "review_budget": "reviews",
}


def explain(decision: Decision, legend: Legend) -> list[str]:
    return decision.doubts() + _recommendation(decision, legend)


def policy_name(policy: Decision | Estimate, legend: Legend) -> str:
    parts = {"class offsets": policy.offsets, "the dial": policy.dial}
    rule = "".join(f"{name} and " for name, is_used in parts.items() if is_used)
    check = (
        "a threshold for each class"
        if policy.score == EVIDENCE
        else f"the score {legend.score(policy.score)}"
    )
    return f"{run_name(policy.debiasing, policy.seed, legend)} with {rule}{check}"


def _recommendation(decision: Decision, legend: Legend) -> list[str]:
    if decision.state == "none":
        return ["No model is recommended.", f"The reason: {decision.reason}."]
    choice = policy_name(decision, legend)
    if not decision.goals.promises:
        return [
            f"The choice on validation rows is {choice}.",
            f"It has the best balance there of {'cost' if decision.costs else 'accuracy'} and, "
            "where that can be measured, fairness. That score ranks its errors best in the "
            "worst-served group.",
            "Nothing is guaranteed, and there is no threshold for abstaining; a goal such as "
            "--max-miss 0.15 asks for both.",
        ]
    if decision.state == "unmet":
        return ["The goals cannot be guaranteed, so every row abstains.", *unmet(decision, choice)]
    review = f"It sends about {100 * (decision.review or 0):.0f}% of rows to review."
    return [deployment(decision, choice), review, *price(decision, legend), *guarantee(decision)]


def price(decision: Decision, legend: Legend) -> list[str]:
    """Who gets more wrong automatic decisions than under the incumbent."""
    if decision.incumbent is None:
        return []
    incumbent = run_name(decision.incumbent, decision.incumbent_seed, legend)
    cells = in_full(
        f"{p.title} ({p.missed:,} of {p.rows:,} held-out rows, against {p.incumbent_missed:,})"
        for p in decision.payers
    )
    if not cells:
        return [f"No cell of the held-out rows gets more wrong decisions than from {incumbent}."]
    opening = ["The goals are met at a price."] if decision.at_a_price else []
    return [*opening, f"More wrong automatic decisions than from {incumbent} go to {cells}."]


def deployment(decision: Decision, choice: str) -> str:
    """Whether to deploy a policy that met its goals."""
    if decision.is_refuted:
        return f"Do not deploy {choice}: held-out rows speak against it."
    return f"Deploy {choice}{', unless the repeated rows are copies' * decision.has_repeats}."


def guarantee(decision: Decision) -> list[str]:
    promises = "; ".join(_promises(decision.goals))
    sentences = [f"With {100 * decision.confidence:g}% confidence, {promises}."]
    if decision.counted_by:
        unit = "row with its copies" if decision.counted_by == COPIES else decision.counted_by
        sentences.append(
            f"In each of these shares every {unit} counts once, however many rows it has."
        )
    if not decision.goals.bounds_errors:
        sentences.append("No goal limits its errors, in any group.")
    elif not decision.max_miss:
        sentences.append("No goal limits the misses of a class within a group.")
    several = len({bound.attribute for bound in decision.bounds if bound.attribute}) > 1
    covered = dict.fromkeys(
        (b.attribute, b.group) for b in decision.bounds if b.attribute and b.group
    )
    if covered:
        names = titles([a for a, _ in covered], [g for _, g in covered], several)
        sentences.append(f"The groups covered: {in_full(names)}.")
    if decision.not_covered:
        sentences.append(f"For too few rows it leaves out {in_full(decision.not_covered)}.")
    rows = f"{decision.calibration_rows:,} calibration rows"
    if decision.review is not None:
        rows += f", of which {number(100 * decision.review)}% went to review"
    return [*sentences, f"The guarantee covers only data like the {rows}."]


def _promises(goals: Goals) -> list[str]:
    found = []
    for name, limit in sorted(goals.max_miss.items(), key=lambda goal: goal[0] == EVERY_CLASS):
        rest = "each other class" if len(goals.max_miss) > 1 else "each class"
        rows = rest if name == EVERY_CLASS else f"the class “{name}”"
        found.append(
            f"in every group at most {100 * limit:g}% of {rows} gets a wrong automatic decision"
        )
    if goals.max_gap:
        found.append(
            f"within a class no group is missed over {100 * goals.max_gap:g} points more often "
            "than another"
        )
    if goals.target_risk:
        found.append(
            f"in every group at most {100 * goals.target_risk:g}% of accepted rows are errors"
        )
    if goals.review_budget:
        found.append(f"at most {100 * goals.review_budget:g}% of all rows go to review")
    return found


def unmet(decision: Decision, choice: str) -> list[str]:
    rows = f"{decision.calibration_rows:,} calibration rows"
    sentences = [f"The best candidate, {choice}, fails on the {rows}."]
    if causes := in_full(_obstacle(o) for o in decision.obstacles):
        sentences.append(f"In the way: {causes}.")
    for option in decision.attainable:
        sentences.append(
            f"As an estimate, {as_options(option.goals)} could be met, with about "
            f"{100 * option.review:.0f}% review."
        )
    if decision.attainable:
        sentences.append("That draws on the calibration rows, so a second try on them proves less.")
    needed = f"roughly {decision.rows_needed:,}" if decision.rows_needed else "no number of"
    outlook = f"At the rates seen, {needed} calibration rows would meet the goals as they are."
    return [*sentences, outlook]


def _obstacle(obstacle: Obstacle) -> str:
    bound = obstacle.bound
    seen = f"{obstacle.events:,} {EVENTS[bound.goal]} in {obstacle.trials:,} rows"
    if obstacle.needed:
        seen = f"{obstacle.trials:,} rows, where it takes {obstacle.needed:,} even with no "
        seen += EVENTS[bound.goal]
    elif obstacle.gap is not None:
        seen += f", {number(100 * obstacle.gap, signed=True)} points from the best-served group"
    return f"{bound.option} for {bound.title} ({seen})"


def as_options(goals: Goals) -> str:
    words = [
        f"--max-miss {f'{name}=' * (name != EVERY_CLASS)}{v:g}"
        for name, v in goals.max_miss.items()
    ]
    others = {
        "max-gap": goals.max_gap,
        "target-risk": goals.target_risk,
        "review-budget": goals.review_budget,
    }
    return " ".join(words + [f"--{option} {value:g}" for option, value in others.items() if value])


def details(decision: Decision, legend: Legend) -> list[str]:
    """The numbers that make up the policy, for whoever applies it by hand."""
    found = []
    if decision.offsets:
        added = ", ".join(f"{offset:g}" for offset in decision.offsets)
        found.append(f"It adds {added} to the logits, in the sorted order of the classes.")
    if decision.dial and decision.dial.value:
        found.append(f"Its dial is at {decision.dial.value:g}.")
    if Policy.proposed(decision).infers_groups:
        found.append("It uses each row's likely group, which it infers from the row.")
    if decision.cutoffs:
        found.append(_cutoffs(decision.cutoffs))
    elif decision.evidence and decision.evidence.thresholds:
        found.append(_thresholds(decision.evidence))
    if decision.threshold is not None and not decision.evidence:
        found.append(
            f"It abstains where {legend.score(decision.score)} is above {decision.threshold} "
            f"(unit: {decision.unit})."
        )
    if decision.gate is not None:
        found.append(f"It abstains, as unfamiliar, at a novelty above {decision.gate}.")
    if decision.unreadable == TOO_LONG:
        found.append("It abstains on a text that is too long for the model.")
    elif decision.unreadable:
        found.append("It abstains, as unfamiliar, on a category or a gap that training never had.")
    return found


def _cutoffs(cuts: Cutoffs) -> str:
    low, high, score = cuts.low, cuts.high, cuts.score
    if cuts.decides and low == high:
        return f"It decides “{cuts.high_class}” where {score} is above {low}, and reviews none."
    if cuts.decides and low is not None and high is not None:
        return (
            f"It decides “{cuts.low_class}” where {score} is below {low}, and “{cuts.high_class}” "
            f"where it is above {high}. The rows between go to review."
        )
    rules = [(cuts.low_class, "at least", low), (cuts.high_class, "at most", high)]
    reviewed = [
        f"“{name}” where {score} is {side} {cut}" for name, side, cut in rules if cut is not None
    ]
    return f"It keeps the model's decisions, and reviews {' and '.join(reviewed) or 'none'}."


def _thresholds(evidence: Evidence) -> str:
    def listed(logs: tuple[float, ...]) -> str:
        return in_full(f"{math.exp(value):.4g}" for value in logs)

    text = (
        "It abstains where the evidence for another class is above that class's threshold: "
        f"{listed(evidence.thresholds)}, in the sorted order of the classes."
    )
    if evidence.overrule:
        text += f" Above {listed(evidence.overrule)} it decides for that class instead."
    return text


def who_pays(decision: Decision) -> list[str]:
    """What the policy gives the test rows, and the worst-served among them."""
    if not (test := decision.test) or not test.by_group:
        return []
    overall, title = test.overall, test.title
    reviews = decision.threshold is not None or overall.accepted < overall.rows
    if not (cells := [cell for cell in test.cells if not cell.tiny]):
        worst = max(test.by_group, key=lambda group: group.missed)
        return [f"On the test set it errs most in {title(worst)}: {number(worst.missed)}% of rows."]
    worst = max(cells, key=lambda cell: cell.missed)
    sentences = [
        f"On the test set its worst cell is “{worst.label}” in the group “{title(worst)}”.",
        f"Of those {worst.rows:,} rows {number(worst.missed)}% get a wrong automatic decision, "
        f"against {number(overall.missed)}% of all rows.",
    ]
    if test.fairness is not None:
        sentences.append(
            f"Its fairness {'after' if reviews else 'with no'} review is {number(test.fairness)}."
        )
    if reviews:
        most = min(test.by_group, key=lambda group: group.coverage)
        share = f"It sends {number(100 - overall.coverage)}% of rows to review"
        highest = (
            f"; the group “{title(most)}” has the highest share, {number(100 - most.coverage)}%"
        )
        sentences.append(share + highest * (overall.coverage < 100) + ".")
    return sentences


def alternatives(decision: Decision, legend: Legend) -> list[str]:
    chosen = next((e for e in decision.estimates if e.kind == "chosen"), None)
    if decision.state == "unmet" or not chosen or len(decision.estimates) < 2:
        return []

    def figures(estimate: Estimate) -> str:
        review = f"{100 * estimate.review:.0f}% review, " * decision.goals.promises
        errors = f"{100 * estimate.errors:.1f}% wrong automatic decisions"
        if decision.costs and estimate.weighted_errors is not None:
            errors += f" ({100 * estimate.weighted_errors:.1f}% weighed by cost)"
        return f"{review}{errors} and fairness {number(estimate.fairness)}"

    sentences = [estimates_caveat(decision), f"The chosen policy: {figures(chosen)}."]
    for other in (e for e in decision.estimates if e is not chosen):
        role = "fairest" if other.kind == "fairest" else "one with the least review"
        name = policy_name(other, legend)
        if name == policy_name(chosen, legend) and other.offsets == chosen.offsets:
            sentences.append(f"The chosen policy is also the {role}.")
        else:
            sentences.append(f"The {role} is {name}: {figures(other)}.")
    return sentences


def estimates_caveat(decision: Decision) -> str:
    if not decision.goals.promises:
        return "These are estimates from validation rows, so they differ from the test rows'."
    return (
        "These are forecasts from validation rows, made before the calibration rows set a "
        "threshold, so compare them only with each other."
    )
