"""Gathers the answer to the project's question: does debiasing make a model less reliable?

Each debiasing *method*, stored under the name `debiasing`, is compared with *Standard*, which is no
debiasing. In an audit, the incumbent takes its place. The test is a paired interval over test rows
and seeds, for each method on its own.
Reliability is measured by RC-AUC, the area under the risk-coverage curve of an uncertainty *score*.
*Coverage* is the percent of rows that the model does not abstain on. A method is *unsound* if one
of its runs diverged or predicts one class for nearly all rows.

A *setup* is one data set with one model, and its *scope* (`SetupScope`) lists what was run on it.
Its *main score* is the one to show where there is room for only one. A `Panel` is one setup on one
test set (`eval_split`), and its `where` selects its results. A `Decision` records the model chosen
for deployment and its `policy`, the rule for when it abstains. The `Legend` holds display names.

`Results` holds the measured results as named data frames, and `results.where(name, column=value)`
selects rows of one, where None matches an empty value. `select` does the same on any data frame.
The frame "metrics" has a row for each measured value. Its "attribute" names a way to group rows,
such as sex, and is empty for an overall value. `results.flagged` gives the unsound methods.
*Fairness* is 100 if all groups have the same true-positive rates.
"""

from collections import defaultdict
from dataclasses import dataclass

from fairsure.decision.record import Decision
from fairsure.metrics.selection import has_enough_skill
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.results.comparisons import coverage_of_widest_gap, has_many_groups, interval_verdict
from fairsure.results.gather import Results, select


@dataclass(frozen=True)
class MethodVerdicts:
    """The methods' display names on one test set, by their verdict against Standard.

    A verdict is "better", "worse", "tie" or "cannot tell".
    """

    test_set: str  # its display name
    fairness: dict[str, list[str]]
    reliability: dict[str, list[str]]


@dataclass(frozen=True)
class WidenedGap:
    """Abstaining lowers a model's error rate, but widens the gap between groups' error rates."""

    coverage: int  # at which the gap is widest
    gap_before: float  # in percentage points, with no abstention
    gap_after: float  # in percentage points, at that coverage


@dataclass(frozen=True)
class Contenders:
    """Which methods can be compared with Standard."""

    standard: str  # Standard's name as the results spell it, or "" if it is absent or unsound
    compared: list[str]
    near_chance: list[str]  # left out, because a model near chance looks perfectly fair


@dataclass(frozen=True)
class ReliabilityQuestion:
    """The facts from which the report writes its section "The models compared"."""

    standard_title: str  # the display name of Standard, or of an audit's incumbent
    method_count: int  # how many are compared with Standard
    seed_count: int  # how many seeds each was trained with
    comparisons: list[MethodVerdicts]  # one for each test set
    near_chance: list[str]  # the display names of the methods that are left out as too weak
    score_title: str  # the display name of the score that reliability is measured with
    widened_gap: WidenedGap | None  # of the model that was chosen for deployment

    @classmethod
    def of(
        cls, results: Results, legend: Legend, scope: SetupScope, decision: Decision
    ) -> "ReliabilityQuestion":
        """Compare each method's fairness and reliability with Standard's, on each test set.

        With more than two groups, counted over all attributes, fairness is judged by the largest
        gap between two groups' true-positive rates ("tpr_gap"). The setup's main test set, which is
        its first, decides which methods are compared. `decision` says which model was chosen for
        deployment.
        """
        panels = [Panel(scope, split) for split in scope.eval_splits]
        contenders = _find_contenders(results, panels[0])
        fairness_metric = "tpr_gap" if has_many_groups(results, scope.setup) else "fairness"

        def group_by_verdict(panel: Panel, metric: str, score: str | None) -> dict[str, list[str]]:
            """Group the methods' display names by how they compare with Standard in one metric.

            A method is left out if it, or Standard, is unsound on this panel's test set. The metric
            "<metric>_vs_standard" is the difference from Standard, with its interval from `low` to
            `high`. The verdict is "tie" if that holds 0, and "cannot tell" if it is missing.
            """
            unsound_methods = results.flagged(**panel.where)
            methods = [
                method
                for method in contenders.compared
                if not unsound_methods & {method, contenders.standard}
            ]
            differences = results.where("metrics", **panel.where, metric=f"{metric}_vs_standard")
            overall = select(differences, debiasing=methods, score=score, attribute=None)
            names_by_verdict = defaultdict(list)
            for difference in overall.itertuples():
                verdict = interval_verdict(metric, difference.low, difference.high)
                names_by_verdict[verdict].append(legend.method(difference.debiasing))
            return names_by_verdict

        comparisons = [
            MethodVerdicts(
                test_set=legend.test_set(panel.eval_split),
                fairness=group_by_verdict(panel, fairness_metric, score=None),
                reliability=group_by_verdict(panel, "rc_auc", score=scope.main_score),
            )
            for panel in panels
        ]
        return cls(
            standard_title=legend.method(scope.standard) if scope.standard else "Standard",
            method_count=len(contenders.compared),
            seed_count=scope.seeds,
            comparisons=comparisons,
            near_chance=[legend.method(method) for method in contenders.near_chance],
            score_title=legend.score(scope.main_score),
            widened_gap=_find_widened_gap(results, panels[0], decision),
        )


def _find_contenders(results: Results, panel: Panel) -> Contenders:
    """Sort the methods into those that can be compared with Standard and those that are too weak.

    A method's *skill* is its balanced accuracy above chance. Its mean skill over seeds must be at
    least the share `min_skill` of the best method's. Unsound methods are in neither list, and nor
    are models other than the neural network (`learner_runs`), such as boosted trees.
    """
    scope = panel.scope
    skill_rows = results.where("metrics", **panel.where, metric="skill", score=None)
    skills = skill_rows.groupby("debiasing")["value"].mean()
    unsound_methods = results.flagged(**panel.where)
    skills = skills.drop([*unsound_methods, *scope.learner_runs], errors="ignore")
    skilled = skills.index[has_enough_skill(skills.to_numpy(), scope.min_skill)]
    standard = scope.standard if scope.standard in skills.index else ""
    compared = []
    if standard:
        compared = [method for method in scope.methods if method in skilled and method != standard]
    near_chance = list(skills.index.difference([*skilled, standard]))
    return Contenders(standard=standard, compared=compared, near_chance=near_chance)


def _find_widened_gap(results: Results, panel: Panel, decision: Decision) -> WidenedGap | None:
    """Find where abstaining most widens the gap between the groups' errors, for the chosen model.

    It returns None if the gap does not widen, or if no model was chosen (the state "none"). It also
    does if the stored curves, which are of the model's own decisions, do not describe what would be
    deployed. That is so if the user set a limit, such as on the error rate, or gave errors a cost
    (`decision.goals` is then true). It is also so if the policy reweights the classes'
    probabilities by each row's likely group (`policy.dial`). The frame "curves" has the error rates
    at each coverage, and `group=None` selects those of all rows.
    """
    if decision.state == "none" or decision.goals or decision.policy.dial:
        return None
    curve = results.where(
        "curves",
        **panel.where,
        debiasing=decision.debiasing,
        seed=decision.seed,
        score=decision.policy.score,
        group=None,
    ).set_index("coverage")
    if curve.empty:
        return None
    # This is None unless some coverage of 50% or more both lowers the overall error rate and widens
    # the gap by at least one percentage point.
    coverage = coverage_of_widest_gap(curve)
    if coverage is None:
        return None
    # This is the worst group's error rate minus the best's, on the rows that are not abstained on.
    gaps = curve["risk_gap"]
    return WidenedGap(coverage=coverage, gap_before=gaps.loc[100], gap_after=gaps.loc[coverage])
