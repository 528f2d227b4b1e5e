"""`report.html`: one file that needs no network."""

import base64
import json
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairsure.report.answer import answer
from fairsure.report.explorer import explorer
from fairsure.report.files import provenance
from fairsure.report.tables import build_table
from fairsure.report.views import GENERATED, Legend, View
from fairsure.report.wording import warnings_of
from fairsure.results.comparisons import WIDER_BY
from fairsure.results.gather import Results
from fairsure.results.lineage import About
from fairsure.storage import atomic


def write_page(
    views: list[View], results: Results, legend: Legend, about: About, root: Path, path: Path
) -> None:
    """The figures are read from under `root`."""
    scopes = {panel.scope.setup: panel.scope for view in views for panel in view.panels}
    tables = {v.name: build_table(v, results, legend) for v in views if v.kind == "tables"}
    facts = provenance(results, about)
    environment = Environment(
        loader=PackageLoader("fairsure.report"), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html").render(
        legend=legend,
        generated=GENERATED if legend.stand_in else "",
        unfinished=[note.text for note in results.notes if note.kind == "unfinished"],
        answers={name: answer(results, legend, scope) for name, scope in scopes.items()},
        explorers=[
            explorer(results, legend, scope) | {"title": legend.setups[name], "wider_by": WIDER_BY}
            for name, scope in scopes.items()
            if scope.scores
        ],
        findings=tables.pop("findings", None),
        tables=tables,
        figures={
            view.name: base64.b64encode(
                (root / "figures" / f"{view.name}.png").read_bytes()
            ).decode()
            for view in views
            if view.kind == "figures"
        },
        warnings=warnings_of(results, legend),
        provenance=facts,
        hours=sum(job.hours for job in results.jobs.values()),
        config=json.dumps(about.config, indent=1, ensure_ascii=False),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
