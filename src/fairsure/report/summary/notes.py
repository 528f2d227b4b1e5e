"""This module picks the stored warnings, each a `Note`, that a summary repeats.

A *run* is one method with one seed. A `Panel` is one setup on one test set (`eval_split`).
"""

from fairsure.common.notes import UNSOUND, Note
from fairsure.decision.record import Decision
from fairsure.report.cells import ShownModels
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.report.wording import format_note

# The summary repeats these kinds of stored warnings. In order, they say that something is amiss in
# the data, a number rests on few rows, a plain classifier beats the models, a method could not
# debias, the study had not finished, the code was modified, a package is missing, or a model
# diverged or predicts one class (`UNSOUND`). The report lists the other kinds further down.
SUMMARY_NOTE_KINDS = (
    "data",
    "few_rows",
    "baseline",
    "unchanged",
    "unfinished",
    "edited_code",
    "missing_package",
    *UNSOUND,
)


def notes_in_summary(
    notes: list[Note], shown: ShownModels, decision: Decision, panel: Panel, legend: Legend
) -> list[str]:
    """Write out the warnings that bear on the chosen run or on those that are shown, each once."""
    runs = _runs_in_summary(shown, decision, panel.scope)
    texts = (format_note(note, legend) for note in notes if _bears_on(note, panel, runs))
    return list(dict.fromkeys(texts))


def _runs_in_summary(
    shown: ShownModels, decision: Decision, scope: SetupScope
) -> set[tuple[str, int | None]]:
    """List the runs that a summary speaks of, each as its method and seed.

    They are the chosen run and each method's run in `shown`, whose seed is -1 if it has none, as
    can happen in an audit. A study that chose a model keeps only the runs of the chosen method and
    of the incumbent's method.
    """
    shown_runs = shown.metrics[["debiasing", "seed"]].drop_duplicates().fillna({"seed": -1})
    runs = {*shown_runs.itertuples(index=False, name=None), (decision.debiasing, decision.seed)}
    if scope.source == "audit" or decision.state == "none":
        return runs
    compared_methods = (decision.debiasing, decision.comparison.incumbent)
    return {(method, seed) for method, seed in runs if method in compared_methods}


def _bears_on(note: Note, panel: Panel, runs: set[tuple[str, int | None]]) -> bool:
    """Whether a stored warning belongs in the summary of these runs on one setup's test set.

    A field of the note that is None matches anything. `note.split` names the rows that it is about,
    such as "train" or "test", and `note.eval_split` names the test set.
    """
    is_about_runs = any(
        note.debiasing == method and note.seed in (None, seed) for method, seed in runs
    )
    return (
        note.kind in SUMMARY_NOTE_KINDS
        and note.setup in (None, panel.scope.setup)
        and note.eval_split in (None, panel.eval_split)
        and note.split in (None, "test")
        and (note.debiasing is None or is_about_runs)
    )
