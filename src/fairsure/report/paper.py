"""The paper's 26 tables and 8 figures, as selections of the general views."""

from fairsure.report.captions import FIGURE_CAPTIONS
from fairsure.report.views import Panel, RequiredResults, SetupScope, View
from fairsure.store.files import Json

IMBALANCED, BALANCED = "imbalanced", "balanced"
BOTH = (IMBALANCED, BALANCED)
SETUPS = ("bert", "bertweet", "mlp")
Pairs = list[tuple[str, str]]  # setup and evaluation split


def _each(*setups: str) -> Pairs:
    return [(setup, split) for setup in setups for split in BOTH]


def _one_each(first: int, draw: str, need: str, pairs: Pairs) -> dict[int, tuple[str, str, Pairs]]:
    return {number: (draw, need, [pair]) for number, pair in enumerate(pairs, first)}


# By number: the view that draws it, the jobs that it needs, and its panels.
TABLES: dict[int, tuple[str, str, Pairs]] = {
    1: ("acronyms", "", []),
    **{n: ("hyperparameters", "choices", _each(setup)) for n, setup in enumerate(SETUPS, 2)},
    5: ("grid", "", [("bert", IMBALANCED)]),
    6: ("cost", "everything", [(setup, IMBALANCED) for setup in SETUPS]),
    **_one_each(7, "distribution", "rows", _each("bert", "bertweet")),
    11: ("sizes", "rows", _each("bert", "bertweet")),
    12: ("ood_sizes", "ood_rows", [("bert", IMBALANCED)]),
    **_one_each(13, "selective", "runs", _each("bert", "mlp", "bertweet")),
    **_one_each(19, "ood", "ood_runs", [("bertweet", BALANCED), ("bert", BALANCED)]),
    **_one_each(21, "tpr", "runs", _each("mlp", "bertweet", "bert")),
}
FIGURES: dict[int, tuple[str, str, Pairs]] = {
    1: ("tradeoff", "runs", _each("bertweet")),
    2: ("tradeoff", "runs", _each("bert")),
    3: ("sweep", "sweep", [("bert", IMBALANCED)]),
    4: ("rejection", "runs", [("bertweet", BALANCED), ("bert", BALANCED)]),
    5: ("ood_difference", "ood_runs", [("bertweet", IMBALANCED), ("bert", IMBALANCED)]),
    6: ("risk_coverage", "runs", [("bert", IMBALANCED)]),
    **_one_each(7, "tradeoff", "runs", _each("mlp")),
}
OPTIONS: dict[str, Json] = {"figure_6": {"methods": ["standard"]}}
NAMES = [*(f"table_{n}" for n in TABLES), *(f"figure_{n}" for n in FIGURES)]


def paper_views(scopes: list[SetupScope], stand_in: bool) -> list[View]:
    """The outputs that these setups allow. Made-up data is never set beside published figures."""
    by_name = {scope.setup.removeprefix("generated_"): scope for scope in scopes}
    views = []
    for name, (draw, need, pairs) in zip(NAMES, [*TABLES.values(), *FIGURES.values()], strict=True):
        panels = [Panel(by_name[s], split) for s, split in pairs if split in by_name[s].eval_splits]
        options = OPTIONS.get(name, {})
        if len(panels) == len(pairs) and all(_has(p.scope, draw, options) for p in panels):
            needs = [RequiredResults(need, **panel.where, **options) for panel in panels if need]
            kind = "figures" if draw in FIGURE_CAPTIONS else "tables"
            views.append(View(name, kind, draw, panels, options, needs))
    if not stand_in:
        panels = [Panel(by_name[s], split) for s in SETUPS for split in by_name[s].eval_splits]
        views.append(View("reproduction", "tables", "reproduction", panels))
    return views


def _has(scope: SetupScope, draw: str, options: Json) -> bool:
    conditions = {
        "ood": bool(scope.ood_scores),
        "ood_difference": bool(scope.ood_scores) and scope.compares_with_standard,
        "sweep": scope.sweep,
    }
    return conditions.get(draw, True) and set(options.get("methods", [])) <= set(scope.methods)
