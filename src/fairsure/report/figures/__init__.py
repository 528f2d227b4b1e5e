"""Every figure, by the name that views use."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from fairsure.report.captions import FIGURE_CAPTIONS
from fairsure.report.figures import lines, points
from fairsure.report.figures.labels import place_labels
from fairsure.report.figures.style import STYLE, fonts
from fairsure.report.views import GENERATED, Legend, View
from fairsure.report.wording import caveats
from fairsure.results.gather import Results
from fairsure.storage import atomic, write_text

log = logging.getLogger(__name__)
FIGURES: dict[str, Callable[..., Figure]] = {
    draw.__name__: draw
    for draw in (
        points.tradeoff,
        points.across_setups,
        points.sweep,
        points.ood_difference,
        lines.balance,
        lines.rejection,
        lines.risk_coverage,
        lines.group_abstention,
    )
}
NO_FONT = (
    "No installed font has the letters of some names, which show as boxes. Install one, such as "
    "Noto Sans CJK, delete matplotlib's font cache and the figures, and run again."
)


def write_figure(view: View, results: Results, legend: Legend, folder: Path) -> None:
    """As PDF and PNG, with its caption and warnings in a text file."""
    notes = list(dict.fromkeys(c for panel in view.panels for c in caveats(results, legend, panel)))
    *pictures, caption = view.files
    with matplotlib.rc_context(STYLE | fonts()), warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("always", "Glyph .* missing")
        figure = FIGURES[view.draw](results, legend, view.panels, **view.options)
        if footer := [GENERATED] * legend.stand_in + ["See the caption's warnings."] * bool(notes):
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
    sentences = [FIGURE_CAPTIONS[view.draw], *[GENERATED] * legend.stand_in, *notes]
    write_text(folder / caption, " ".join(sentences) + "\n")
