"""This package draws the figures of a report from the measured `Results`.

A `View` describes one figure: the name of the function that draws it (`draw`), its `panels`,
further keyword `options`, and its `files`. Views are stored, so each such function must keep its
name, and that name must occur in only one module here. A *panel* is one test set (`eval_split`) of
one *setup* (a data set with a model), and its `scope` lists the setup's debiasing methods. The
`Legend` gives display names, and `notices` about the data, such as that it is synthetic.

`Results` holds data frames by name in `frames`. `results.where(name, column=value)` selects rows of
one, where None matches a missing value, and a panel's `where` has the conditions for its own rows.
The column `debiasing` names the method, and `score` the uncertainty score that a metric is for.

Start with `draw_figure` below, and then read `style.py` and `points.py`.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import matplotlib
import matplotlib.backends.backend_pdf  # Workers that are forked later need not each import it.
from fontTools import subset
from matplotlib.figure import Figure

from fairsure.decision.record import decision_of
from fairsure.report.captions import FIGURE_CAPTIONS
from fairsure.report.figures import alternatives, calibration, lines, points, sets, skew
from fairsure.report.figures.labels import place_labels
from fairsure.report.figures.style import (
    PRINT_RC_PARAMS,
    RC_PARAMS,
    SMALLEST_FONT_POINTS,
    find_font_params,
)
from fairsure.report.views import Legend, View
from fairsure.report.wording import caveats_across
from fairsure.results.gather import Results
from fairsure.store.files import write_text
from fairsure.store.scratch import atomic

log = logging.getLogger(__name__)
FIGURE_MODULES = alternatives, calibration, lines, points, sets, skew
MAX_METHODS = 16  # a reader cannot tell more apart in one figure
FIGURES_WITHOUT_METHOD_LIMIT = ("across_setups", "against_skew")  # these span several setups
FOOTER_HEIGHT_INCHES = 0.12
TYPESETTING_TABLES = ["GDEF", "GPOS", "GSUB", "MATH", "kern"]
MISSING_FONT_WARNING = (
    "No installed font has the letters of some names, which show as boxes. Install one, such as "
    "Noto Sans CJK, delete matplotlib's font cache and the figures, and run again."
)


class _LimitedView(NamedTuple):
    """A view and its results with at most `MAX_METHODS` methods, and a warning if any were cut."""

    view: View
    results: Results
    warnings: list[str]


def draw_figure(view: View, results: Results, legend: Legend) -> Figure:
    """Draw a view's figure. Its label, which `get_label` returns, is its caption.

    The caption ends with the warnings that apply. `caveats_across` lists those about the panels'
    results, such as that training diverged or that a number rests on few rows. Others say that
    methods were left out or that a font is missing. A drawing function can add a sentence to the
    caption by setting the figure's label. Only the `notices` about the data stand in the figure.
    """
    view, results, limit_warnings = _limit_methods(view, results)
    caption_warnings = caveats_across(results, legend, view.panels) + limit_warnings
    draw = view.function_in(FIGURE_MODULES)  # the function that `view.draw` names
    with _shared_look(legend), warnings.catch_warnings(record=True) as drawing_warnings:
        warnings.filterwarnings("always", "Glyph .* missing")
        figure = draw(results, legend, view.panels, **view.options)
        if legend.notices:
            figure.set_figheight(figure.get_figheight() + FOOTER_HEIGHT_INCHES)
            footer = " ".join(legend.notices)
            figure.supxlabel(footer, fontsize=SMALLEST_FONT_POINTS, color="#8a3b00", wrap=True)
        place_labels(figure)  # moves the points' labels so that they do not overlap
    if any("Glyph" in str(warning.message) for warning in drawing_warnings):
        caption_warnings.append(MISSING_FONT_WARNING)
        log.warning("Warning: %s: %s", view.name, MISSING_FONT_WARNING)
    sentences = [FIGURE_CAPTIONS[view.draw], str(figure.get_label())]
    figure.set_label(" ".join(filter(None, sentences + legend.notices + caption_warnings)))
    return figure


def write_figure(view: View, results: Results, legend: Legend, folder: Path) -> None:
    """Draw a view's figure, and write it as PDF and PNG, with its caption in a text file."""
    figure = draw_figure(view, results, legend)
    *image_files, caption_file = view.files  # the .pdf, .png and .txt paths within `folder`
    with _shared_look(legend), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The caption says so already.
        for file_name in image_files:
            _save_image(figure, folder / file_name)
    write_text(folder / caption_file, f"{figure.get_label()}\n")


def _shared_look(legend: Legend) -> AbstractContextManager[None]:
    """Return a context in which matplotlib has the fonts and sizes that all figures share."""
    sizes = PRINT_RC_PARAMS if legend.figure_width else {}
    return matplotlib.rc_context(RC_PARAMS | sizes | find_font_params())


def _save_image(figure: Figure, path: Path) -> None:
    """Save a figure atomically. A PDF gets no date, so that equal figures give equal files."""
    metadata = {"CreationDate": None} if path.suffix == ".pdf" else None
    with atomic(path) as temporary_path, _without_typesetting_tables():
        figure.savefig(temporary_path, dpi=200, metadata=metadata)


@contextmanager
def _without_typesetting_tables() -> Iterator[None]:
    """Leave a font's tables for typesetting out of the PDFs that are saved in this block.

    A PDF says where each glyph stands, so it has no use for them. Cutting them down to the glyphs
    in use would take a fifth of a figure's time. matplotlib has no setting for this, so it changes
    a default of fontTools. If that loses its name, figures only become slower.
    """
    dropped_tables = getattr(subset.Options, "_drop_tables_default", [])
    n_defaults = len(dropped_tables)
    dropped_tables += TYPESETTING_TABLES
    try:
        yield
    finally:
        del dropped_tables[n_defaults:]


def _limit_methods(view: View, results: Results) -> _LimitedView:
    """Cut a view and its results down to as many debiasing methods as a figure can show.

    Two are always kept: the one that was chosen for deployment, which `decision_of` reads, and
    Standard, which is no debiasing. The rest are those with the lowest mean DTO, the distance to
    the optimum of 100% accuracy and fairness. Fairness is 100 when each class has the same
    true-positive rate in all groups of people.
    """
    first_panel = view.panels[0]
    scope = first_panel.scope
    if len(scope.methods) <= MAX_METHODS or view.draw in FIGURES_WITHOUT_METHOD_LIMIT:
        return _LimitedView(view=view, results=results, warnings=[])
    dtos = results.where("metrics", **first_panel.where, metric="dto", score=None)
    methods_by_dto = dtos.groupby("debiasing")["value"].mean().sort_values().index
    chosen_method = decision_of(results, scope.setup).debiasing  # "" if none was chosen
    by_priority = [method for method in (chosen_method, scope.standard, *methods_by_dto) if method]
    kept_methods = list(dict.fromkeys(by_priority))[:MAX_METHODS]
    limited_scope = replace(scope, methods=[name for name in scope.methods if name in kept_methods])
    panels = [replace(panel, scope=limited_scope) for panel in view.panels]
    frames = {
        name: frame[frame["debiasing"].isin(kept_methods)] if "debiasing" in frame else frame
        for name, frame in results.frames.items()
    }
    warning = (
        f"It shows {len(kept_methods)} of {len(scope.methods)} models: any chosen one, and those "
        "with the best DTO on the test rows. The tables have them all."
    )
    return _LimitedView(
        view=replace(view, panels=panels),
        results=replace(results, frames=frames),
        warnings=[warning],
    )
