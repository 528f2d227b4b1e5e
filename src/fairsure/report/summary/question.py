"""The paper's question, for the methods as a whole and by the test of `tables/differences`."""

from collections import defaultdict
from dataclasses import dataclass

from fairsure.decision.record import Decision
from fairsure.metrics.selection import has_enough_skill
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.results.comparisons import coverage_of_widest_gap, has_many_groups, interval_verdict
from fairsure.results.gather import Results, find_standard, select


@dataclass(frozen=True)
class MethodVerdicts:
    """On one test set, the methods' names by their verdict against Standard."""

    test_set: str
    fairness: dict[str, list[str]]
    reliability: dict[str, list[str]]


@dataclass(frozen=True)
class Widening:
    """Abstention lowers the chosen model's errors, and widens the gap between its groups'."""

    coverage: int
    before: float
    after: float


@dataclass(frozen=True)
class ReliabilityQuestion:
    methods: int  # that are compared with Standard
    comparisons: list[MethodVerdicts]
    near_chance: list[str]
    score: str
    widening: Widening | None

    @classmethod
    def of(
        cls, results: Results, legend: Legend, scope: SetupScope, chosen: Decision
    ) -> "ReliabilityQuestion":
        panels = [Panel(scope, split) for split in scope.eval_splits]
        skills = results.where("metrics", **panels[0].where, metric="skill", score=None)
        skills = skills.groupby("debiasing")["value"].mean()
        apart = [*results.flagged(**panels[0].where), *scope.learner_runs]
        skills = skills.drop(apart, errors="ignore")
        trained = skills.index[has_enough_skill(skills.to_numpy(), scope.min_skill)]
        standard = find_standard(list(skills.index), "")
        rivals = [m for m in scope.methods if m in trained and m != standard] if standard else []
        weak = [legend.method(m) for m in skills.index.difference([*trained, standard])]
        measure = "tpr_gap" if has_many_groups(results, scope.setup) else "fairness"

        def verdicts(panel: Panel, metric: str, score: str | None) -> dict[str, list[str]]:
            rows = results.where("metrics", **panel.where, metric=f"{metric}_vs_standard")
            flagged = results.flagged(**panel.where)
            sound = [method for method in rivals if not flagged & {method, standard}]
            found = defaultdict(list)
            for row in select(rows, debiasing=sound, score=score, attribute=None).itertuples():
                found[interval_verdict(metric, row.low, row.high)].append(
                    legend.method(row.debiasing)
                )
            return found

        comparisons = [
            MethodVerdicts(
                legend.test_set(p.eval_split),
                verdicts(p, measure, None),
                verdicts(p, "rc_auc", scope.main_score),
            )
            for p in panels
        ]
        score = legend.score(scope.main_score)
        return cls(len(rivals), comparisons, weak, score, _widening(results, panels[0], chosen))


def _widening(results: Results, panel: Panel, chosen: Decision) -> Widening | None:
    if (
        chosen.state == "none" or chosen.goals or chosen.policy.dial
    ):  # the curves are of no such policy
        return None
    run = {"debiasing": chosen.debiasing, "seed": chosen.seed, "score": chosen.policy.score}
    curve = results.where("curves", **panel.where, **run, group=None).set_index("coverage")
    if curve.empty or not (at := coverage_of_widest_gap(curve)):
        return None
    return Widening(at, curve.loc[100, "risk_gap"], curve.loc[at, "risk_gap"])
