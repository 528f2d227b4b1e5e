"""Every figure, by the name that views use."""

import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from fairsure.report.figures import lines, points
from fairsure.report.figures.labels import place_labels
from fairsure.report.figures.style import STYLE
from fairsure.report.views import GENERATED, Legend, View
from fairsure.report.wording import caveats
from fairsure.results.gather import Results
from fairsure.storage import atomic

FIGURES: dict[str, Callable[..., Figure]] = {
    draw.__name__: draw
    for draw in (
        points.tradeoff,
        points.sweep,
        points.ood_difference,
        lines.balance,
        lines.rejection,
        lines.risk_coverage,
        lines.group_abstention,
    )
}


def write_figure(view: View, results: Results, legend: Legend, folder: Path) -> None:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = FIGURES[view.draw](results, legend, view.panels, **view.options)
        notes = [GENERATED] * legend.stand_in
        notes += dict.fromkeys(c for panel in view.panels for c in caveats(results, legend, panel))
        width = int(figure.get_figwidth() * 18)
        footer = "\n".join(line for note in notes for line in textwrap.wrap(note, width))
        if footer:
            figure.set_figheight(figure.get_figheight() + 0.12 * (footer.count("\n") + 1))
            figure.supxlabel(footer, fontsize=7, color="#8a3b00")
        place_labels(figure)
        for name in view.files:
            with atomic(folder / name) as scratch:
                figure.savefig(
                    scratch,
                    dpi=200,
                    metadata={"CreationDate": None} if name.endswith("pdf") else None,
                )
