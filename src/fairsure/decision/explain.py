"""A decision in plain words."""

import json

import pandas as pd

from fairsure.report.views import Legend
from fairsure.report.wording import run_name
from fairsure.results.gather import Results
from fairsure.storage import Json

STRAY_REPEATS = 0.001  # of the calibration rows; so few cannot move an error rate visibly


def decision_frame(setup: str, decision: Json) -> pd.DataFrame:
    return pd.DataFrame({"setup": [setup], "decision": [json.dumps(decision)]})


def decision_of(results: Results, setup: str) -> Json:
    saved = results.where("decisions", setup=setup)["decision"]
    return (
        json.loads(saved.iloc[0]) if len(saved) else {"state": "none", "reason": "runs are missing"}
    )


def doubts(decision: Json) -> list[str]:
    """Reasons not to act on a decision."""
    test, found = decision.get("test", {}), []
    if test.get("contradicts"):
        found.append(
            "Do not rely on the guarantee: a group has more test errors than chance explains,  "
            "so they are not like the calibration rows."
        )
    if test.get("collapsed"):
        found.append("Do not rely on this model: it predicts one class for nearly all test rows.")
    repeated = decision.get("repeated_rows", 0)
    if decision["state"] == "met" and repeated > STRAY_REPEATS * decision["calibration_rows"]:
        found.append(
            f"{repeated:,} of the calibration rows repeat a training row; if they are copies, "
            "as after oversampling, the guarantee is void."
        )
    return found


def explain(decision: Json, legend: Legend) -> list[str]:
    return doubts(decision) + _recommendation(decision, legend)


def _recommendation(decision: Json, legend: Legend) -> list[str]:
    if decision["state"] == "none":
        return ["No model is recommended.", f"The reason: {decision['reason']}."]
    choice = f"{run_name(decision, legend)} with the score {legend.score(decision['score'])}"
    if decision["state"] == "no_target":
        return [
            f"The choice on validation rows is {choice}.",
            "It has the best balance of accuracy and fairness there, and that score ranks its "
            "errors best in the worst-served group.",
            "No target was set, so there is no threshold for abstaining; --target-risk "
            "0.05 asks for one.",
        ]
    target = f"at most {100 * decision['target_risk']:g}% errors among accepted rows in every group"
    confidence, rows = (
        f"{100 * decision['confidence']:g}% confidence",
        f"{decision['calibration_rows']:,}",
    )
    if decision["state"] == "met":
        return [
            f"Deploy {choice}, and abstain above {decision['threshold']}.",
            f"That gives {target}, with {confidence}.",
            f"The guarantee covers data like the {rows} calibration rows, and no other.",
        ]
    group, size = decision["smallest_group"]
    outlook = (
        f"Roughly {decision['rows_needed']:,} would, if the error rates seen so far hold."
        if decision["rows_needed"]
        else "At the error rates seen so far no number of rows would: it takes a looser target, a "
        "better model, or rows of every group."
    )
    return [
        "The target cannot be guaranteed, so no threshold is set.",
        f"The {rows} calibration rows ({size:,} in the smallest group, {group}) "
        f"cannot show {target} "
        f"with {confidence}, even for the best candidate, {choice}.",
        outlook,
    ]


def who_pays(decision: Json) -> list[str]:
    if "test" not in decision:
        return []
    overall, *groups = decision["test"]["groups"]

    def rate(row: Json, part: str, whole: str = "rows") -> float:
        return 100 * row[part] / max(row[whole], 1)

    if decision["threshold"] is None:
        worst = max(groups, key=lambda row: rate(row, "errors"))
        return [
            f"The group with the highest error rate is {worst['group']}.",
            f"That model is wrong on {rate(worst, 'errors'):.1f}% of its "
            f"{worst['rows']:,} test rows, "
            f"against {rate(overall, 'errors'):.1f}% overall.",
        ]
    least = min(groups, key=lambda row: rate(row, "accepted"))
    worst = max(groups, key=lambda row: rate(row, "accepted_errors", "accepted"))
    return [
        f"On the test set it accepts {rate(overall, 'accepted'):.1f}% of rows.",
        f"The group accepted least is {least['group']}, at {rate(least, 'accepted'):.1f}%.",
        "Errors among accepted rows are "
        f"{rate(overall, 'accepted_errors', 'accepted'):.1f}% overall, "
        f"and highest for {worst['group']}, at {rate(worst, 'accepted_errors', 'accepted'):.1f}%.",
    ]
