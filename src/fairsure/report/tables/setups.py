"""One table across a study's setups."""

from fairsure.decision.record import decision_of, is_recommended
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import caveats, mean_and_spread, method_titles
from fairsure.results.gather import Results, select

STATES = {"met": "certified", "unmet": "goals not met", "no_target": "no goal"}


def setups(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    caption = (
        "Every setup's models on its test rows, with no review, as mean ± spread over seeds. AURC "
        "is the mean error among accepted rows."
    )
    columns = ["Setup", "Method", "Choice", "Accuracy", "Fairness", "Largest gap", "AURC, %"]
    table = Table(caption, [*columns, "Its score"], [], stubs=3, advice=2)
    for panel in panels:
        scope, decision = panel.scope, decision_of(results, panel.scope.setup)
        metrics = results.where("metrics", **panel.where, attribute=None)
        wanted = {"accuracy": None, "fairness": None, "tpr_gap": None, "aurc": scope.main_score}
        role = "recommended" if is_recommended(results, scope.setup) else "best of its setup"
        state = "refuted by the test rows" if decision.is_refuted else STATES.get(decision.state)
        table.rules |= {len(table.rows)} - {0}
        table.warnings += [
            text for text in caveats(results, legend, panel) if text not in table.warnings
        ]
        for method, name in method_titles(results, legend, panel).items():
            choice = f"{role} ({state})" if method == decision.debiasing else ""
            row = [legend.setups[scope.setup], name, choice]
            for metric, score in wanted.items():
                values = select(metrics, debiasing=method, metric=metric, score=score)["value"]
                scale, digits = (100, 2) if metric == "aurc" else (1, 1)
                row.append(mean_and_spread(scale * values.to_numpy(), scope.seeds, digits))
            table.rows.append([*row, legend.score(scope.main_score)])
    return table
