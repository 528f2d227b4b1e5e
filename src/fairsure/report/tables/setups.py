"""One table across a study's setups."""

from itertools import product

from fairsure.common.errors import full_list
from fairsure.decision.record import decision_of, is_recommended
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.report.wording import DAGGER, caveats_across, mean_and_spread
from fairsure.results.gather import Results, select

STATES = {"met": "certified", "unmet": "goals not met", "no_target": "no goal"}
MEASURES = {
    "Accuracy": "accuracy",
    "Fairness": "fairness",
    "Largest gap": "tpr_gap",
    "AURC, %": "aurc",
}


def setups(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    scopes = {panel.scope.setup: panel.scope for panel in panels}
    splits = sorted({panel.eval_split for panel in panels}, reverse=True)
    caption = (
        "Every setup's models with no review, as mean ± spread over seeds. AURC is the mean error "
        f"among accepted rows, by {_scores(legend, scopes)}."
    )
    table = Table(caption, ["Setup", "Method", "Choice"], [], stubs=3, advice=2, has_sections=True)
    table.warnings = caveats_across(results, legend, panels)
    for split, title in product(splits, MEASURES):
        table.columns.append(title + " (balanced set)" * (split == "balanced"))
        table.headings[table.columns[-1]] = f"{split.capitalize()} test set", title
    for setup, scope in scopes.items():
        table.rules |= {len(table.rows)} - {0}
        metrics = results.where("metrics", setup=setup, attribute=None, metric=[*MEASURES.values()])
        flagged = set().union(*(results.flagged(setup, split) for split in scope.eval_splits))
        for method in scope.methods:
            name = legend.method(method) + DAGGER * (method in flagged)
            row = [legend.setups[setup], name, _choice(results, setup, method)]
            for split, metric in product(splits, MEASURES.values()):
                score, scale, digits = (
                    (scope.main_score, 100, 2) if metric == "aurc" else (None, 1, 1)
                )
                own = select(
                    metrics, eval_split=split, debiasing=method, metric=metric, score=score
                )
                row.append(mean_and_spread(scale * own["value"].to_numpy(), scope.seeds, digits))
            table.rows.append(row)
    return table


def _scores(legend: Legend, scopes: dict[str, SetupScope]) -> str:
    names = {setup: legend.score(scope.main_score) for setup, scope in scopes.items()}
    if len(set(names.values())) == 1:
        return next(iter(names.values()))
    return full_list(f"{name} for {legend.setups[setup]}" for setup, name in names.items())


def _choice(results: Results, setup: str, method: str) -> str:
    decision = decision_of(results, setup)
    if method != decision.debiasing:
        return ""
    role = "recommended" if is_recommended(results, setup) else "best of its setup"
    state = "refuted by the test rows" if decision.is_refuted else STATES.get(decision.state)
    return f"{role} ({state})"
