"""A decision in plain words."""

from fairsure.decision.record import Decision
from fairsure.errors import listing
from fairsure.report.views import Legend
from fairsure.report.wording import number, run_name


def explain(decision: Decision, legend: Legend) -> list[str]:
    return decision.doubts() + _recommendation(decision, legend)


def _recommendation(decision: Decision, legend: Legend) -> list[str]:
    if decision.state == "none":
        return ["No model is recommended.", f"The reason: {decision.reason}."]
    model = run_name(decision.debiasing, decision.seed, legend)
    choice = f"{model} with the score {legend.score(decision.score)}"
    if decision.target_risk is None:
        return [
            f"The choice on validation rows is {choice}.",
            "It has the best balance there of accuracy and, where that can be measured, fairness. "
            "That score ranks its errors best in the worst-served group.",
            "No target was set, so there is no threshold for abstaining; --target-risk "
            "0.05 asks for one.",
        ]
    target = f"at most {100 * decision.target_risk:g}% errors among accepted rows in every group"
    confidence = f"{100 * decision.confidence:g}% confidence"
    rows = f"{decision.calibration_rows:,} calibration rows"
    if decision.state == "met":
        return [
            f"Deploy {choice}, and abstain above {decision.threshold}.",
            f"That gives {target}, with {confidence}.",
            f"The guarantee covers data like the {rows}, and no other.",
            *[f"It leaves out groups with too few of them: {listing(decision.not_covered, 30)}."]
            * bool(decision.not_covered),
        ]
    group, size = decision.smallest_group
    outlook = (
        f"Roughly {decision.rows_needed:,} would, if the error rates seen so far hold."
        if decision.rows_needed
        else "At the error rates seen so far no number of rows would: it takes a looser target, a "
        "better model, or rows of every group."
    )
    return [
        "The target cannot be guaranteed, so no threshold is set.",
        f"The {rows} ({size:,} in the smallest group, {group}) cannot show {target} "
        f"with {confidence}, even for the best candidate, {choice}.",
        outlook,
    ]


def who_pays(decision: Decision) -> list[str]:
    if not decision.test or not decision.test.by_group:
        return []
    overall, groups, title = decision.test.overall, decision.test.by_group, decision.test.title
    if decision.threshold is None:
        worst = max(groups, key=lambda group: group.error_rate)
        return [
            f"The group with the highest error rate is {title(worst)}.",
            f"That model is wrong on {worst.error_rate:.1f}% of its {worst.rows:,} test rows, "
            f"against {overall.error_rate:.1f}% overall.",
        ]
    least = min(groups, key=lambda group: group.coverage)
    worst = max(groups, key=lambda group: group.risk if group.accepted else -1)
    return [
        f"On the test set it accepts {overall.coverage:.1f}% of rows.",
        f"The group accepted least is {title(least)}, at {least.coverage:.1f}%.",
        f"Errors among accepted rows are {number(overall.risk)}% overall, "
        f"and highest for {title(worst)}, at {number(worst.risk)}%.",
    ]
