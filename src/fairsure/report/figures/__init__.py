"""Every figure. Each is a function in one of these modules, which a view names."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib

from fairsure.decision.record import decision_of
from fairsure.report.captions import FIGURE_CAPTIONS
from fairsure.report.figures import calibration, lines, points, skew
from fairsure.report.figures.labels import place_labels
from fairsure.report.figures.style import STYLE, fonts
from fairsure.report.views import Legend, View
from fairsure.report.wording import caveats_across
from fairsure.results.gather import Results, find_standard
from fairsure.store.files import write_text
from fairsure.store.scratch import atomic

log = logging.getLogger(__name__)
MODULES = calibration, lines, points, skew
MOST_METHODS = 16
NO_FONT = (
    "No installed font has the letters of some names, which show as boxes. Install one, such as "
    "Noto Sans CJK, delete matplotlib's font cache and the figures, and run again."
)


def write_figure(view: View, results: Results, legend: Legend, folder: Path) -> None:
    """As PDF and PNG, with its caption and warnings in a text file. Its label joins those."""
    view, results, cut = _within_limit(view, results)
    notes = caveats_across(results, legend, view.panels)
    notes += cut
    *pictures, caption = view.files
    with matplotlib.rc_context(STYLE | fonts()), warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("always", "Glyph .* missing")
        figure = view.function_in(MODULES)(results, legend, view.panels, **view.options)
        if footer := legend.notices + ["See the caption's warnings."] * bool(notes):
            figure.set_figheight(figure.get_figheight() + 0.12)
            figure.supxlabel(" ".join(footer), fontsize=7, color="#8a3b00")
        place_labels(figure)
        for name in pictures:
            undated = {"CreationDate": None} if name.endswith("pdf") else None
            with atomic(folder / name) as scratch:
                figure.savefig(scratch, dpi=200, metadata=undated)
    if any("Glyph" in str(warning.message) for warning in raised):
        notes.append(NO_FONT)
        log.warning("Warning: %s: %s", view.name, NO_FONT)
    sentences = [FIGURE_CAPTIONS[view.draw], str(figure.get_label()), *legend.notices, *notes]
    write_text(folder / caption, " ".join(filter(None, sentences)) + "\n")


def _within_limit(view: View, results: Results) -> tuple[View, Results, list[str]]:
    """With no more methods than a figure can tell apart, and a note if some had to go."""
    scope, split = view.panels[0].scope, view.panels[0].eval_split
    if len(scope.methods) <= MOST_METHODS or view.draw in ("across_setups", "against_skew"):
        return view, results, []
    distances = results.where(
        "metrics", setup=scope.setup, eval_split=split, metric="dto", score=None
    )
    best = distances.groupby("debiasing")["value"].mean().sort_values().index
    first = decision_of(results, scope.setup).debiasing, find_standard(scope.methods, "")
    kept = [*dict.fromkeys(filter(None, [*first, *best]))][:MOST_METHODS]
    fewer = replace(scope, methods=[method for method in scope.methods if method in kept])
    frames = {
        name: frame[frame["debiasing"].isin(kept)] if "debiasing" in frame else frame
        for name, frame in results.frames.items()
    }
    note = (
        f"It shows {len(kept)} of {len(scope.methods)} models: any chosen one, and those with "
        "the best DTO on the test rows. The tables have them all."
    )
    panels = [replace(panel, scope=fewer) for panel in view.panels]
    return replace(view, panels=panels), replace(results, frames=frames), [note]
