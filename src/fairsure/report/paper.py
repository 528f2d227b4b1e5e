"""Lists the 26 tables and 8 figures of Kuzmin et al. (2023), and says how to make each one.

A *setup* is one data set with one model. The paper has three, which are named for their models:
"bert", "bertweet" and "mlp" (a multilayer perceptron). A setup's *scope* (`SetupScope`) lists what
is run on it. A *split* (`eval_split`) is a test set: "imbalanced" keeps the link between class and
group that the training rows have, and "balanced" has equal groups in each class. A `View` describes
one table or figure, and each of its *panels* is one setup on one split. OOD means out of
distribution. A *method* is a debiasing method. `RequiredResults` names the results that a view
reads, so that only the jobs behind them need to run. `Json` is a dictionary with string keys.
"""

from typing import NamedTuple

from fairsure.report.captions import FIGURE_CAPTIONS
from fairsure.report.views import Panel, RequiredResults, SetupScope, View
from fairsure.store.files import Json

IMBALANCED = "imbalanced"
BALANCED = "balanced"
SETUPS = ("bert", "bertweet", "mlp")
SetupAndSplit = tuple[str, str]


class PaperOutput(NamedTuple):
    """How to make one of the paper's tables or figures."""

    draw: str  # the name of the function that makes it; `captions.py` says what each one shows
    # Which results it reads: "rows" or "ood_rows" for the prepared data, "choices" for the chosen
    # hyperparameters, "runs" for the test results, "ood_runs" for those on OOD data too, "sweep"
    # for the test results of the hyperparameter grids, "everything", or "" for none.
    needs: str
    panels: list[SetupAndSplit]


def _on_both_splits(*setups: str) -> list[SetupAndSplit]:
    """Pair each setup with the imbalanced split, and then with the balanced one."""
    return [(setup, split) for setup in setups for split in (IMBALANCED, BALANCED)]


def _one_output_per_panel(
    first_number: int, draw: str, needs: str, panels: list[SetupAndSplit]
) -> dict[int, PaperOutput]:
    """Give each panel a table or figure of its own, numbered upward from `first_number`.

    `draw` and `needs` are the fields of `PaperOutput`, and are the same for all of them.
    """
    return {
        number: PaperOutput(draw, needs, [panel])
        for number, panel in enumerate(panels, first_number)
    }


# The keys of these two are the numbers in the paper.
TABLES: dict[int, PaperOutput] = {
    1: PaperOutput("acronyms", "", []),
    2: PaperOutput("hyperparameters", "choices", _on_both_splits("bert")),
    3: PaperOutput("hyperparameters", "choices", _on_both_splits("bertweet")),
    4: PaperOutput("hyperparameters", "choices", _on_both_splits("mlp")),
    5: PaperOutput("grid", "", [("bert", IMBALANCED)]),
    6: PaperOutput("cost", "everything", [(setup, IMBALANCED) for setup in SETUPS]),
    **_one_output_per_panel(7, "distribution", "rows", _on_both_splits("bert", "bertweet")),
    11: PaperOutput("sizes", "rows", _on_both_splits("bert", "bertweet")),
    12: PaperOutput("ood_sizes", "ood_rows", [("bert", IMBALANCED)]),
    **_one_output_per_panel(13, "selective", "runs", _on_both_splits("bert", "mlp", "bertweet")),
    19: PaperOutput("ood", "ood_runs", [("bertweet", BALANCED)]),
    20: PaperOutput("ood", "ood_runs", [("bert", BALANCED)]),
    **_one_output_per_panel(21, "tpr", "runs", _on_both_splits("mlp", "bertweet", "bert")),
}
FIGURES: dict[int, PaperOutput] = {
    1: PaperOutput("tradeoff", "runs", _on_both_splits("bertweet")),
    2: PaperOutput("tradeoff", "runs", _on_both_splits("bert")),
    3: PaperOutput("sweep", "sweep", [("bert", IMBALANCED)]),
    4: PaperOutput("rejection", "runs", [("bertweet", BALANCED), ("bert", BALANCED)]),
    5: PaperOutput("ood_difference", "ood_runs", [("bertweet", IMBALANCED), ("bert", IMBALANCED)]),
    6: PaperOutput("risk_coverage", "runs", [("bert", IMBALANCED)]),
    **_one_output_per_panel(7, "tradeoff", "runs", _on_both_splits("mlp")),
}
OUTPUTS_BY_NAME = {
    **{f"table_{number}": output for number, output in TABLES.items()},
    **{f"figure_{number}": output for number, output in FIGURES.items()},
}
NAMES = list(OUTPUTS_BY_NAME)
# These keyword arguments go to the function that makes the output. "standard" is no debiasing.
DRAW_OPTIONS: dict[str, Json] = {"figure_6": {"methods": ["standard"]}}


def paper_views(scopes: list[SetupScope], stand_in: bool) -> list[View]:
    """List the paper's tables and figures that can be made from these setups.

    A last table sets our results beside the published ones. It is left out if the data is
    synthetic, which `stand_in` says. The setups' names then begin with "generated_". `panel.where`
    is a dictionary of its setup's name and its split. `FIGURE_CAPTIONS` has a key for each function
    that draws a figure.
    """
    scope_by_setup = {scope.setup.removeprefix("generated_"): scope for scope in scopes}
    views = []
    for name, output in OUTPUTS_BY_NAME.items():
        panels = [Panel(scope_by_setup[setup], split) for setup, split in output.panels]
        options = DRAW_OPTIONS.get(name, {})
        if not all(_can_draw(panel, output.draw, options) for panel in panels):
            continue
        needs = []
        if output.needs:  # the only option is "methods", which also limits the results needed
            needs = [RequiredResults(output.needs, **panel.where, **options) for panel in panels]
        kind = "figures" if output.draw in FIGURE_CAPTIONS else "tables"
        views.append(
            View(
                name=name, kind=kind, draw=output.draw, panels=panels, options=options, needs=needs
            )
        )
    if not stand_in:
        paper_scopes = [scope_by_setup[setup] for setup in SETUPS]
        panels = [Panel(scope, split) for scope in paper_scopes for split in scope.eval_splits]
        views.append(View(name="reproduction", kind="tables", draw="reproduction", panels=panels))
    return views


def _can_draw(panel: Panel, draw: str, options: Json) -> bool:
    """Whether the panel's setup runs all that the function named `draw` needs for this panel.

    It must have the panel's split and the methods in `options`. An OOD table or figure needs
    uncertainty scores on OOD data (`ood_scores`), and "ood_difference", which shows how debiasing
    changes OOD detection, also needs both debiased and undebiased models
    (`compares_with_standard`). The figure "sweep" needs the test results of a grid of
    hyperparameters, which a setup has if `scope.sweep` is true.
    """
    scope = panel.scope
    has_results = {
        "ood": bool(scope.ood_scores),
        "ood_difference": bool(scope.ood_scores) and scope.compares_with_standard,
        "sweep": scope.sweep,
    }.get(draw, True)
    has_methods = set(options.get("methods", [])) <= set(scope.methods)
    return panel.eval_split in scope.eval_splits and has_results and has_methods
