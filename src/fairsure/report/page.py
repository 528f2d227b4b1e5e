"""`report.html`: one file that needs no network."""

import base64
import json
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairsure.report.answer import answer
from fairsure.report.explorer import explorer
from fairsure.report.tables import build_table
from fairsure.report.views import GENERATED, Legend, View
from fairsure.report.wording import run_name
from fairsure.results.comparisons import WIDER_BY
from fairsure.results.files import provenance
from fairsure.results.gather import Results
from fairsure.storage import Json, atomic


def write_page(
    views: list[View], results: Results, legend: Legend, about: Json, root: Path, path: Path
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
        unfinished=[
            note["text"].split(":")[0] for note in results.notes if note["kind"] == "missing"
        ],
        answers={name: answer(results, legend, scope) for name, scope in scopes.items()},
        explorers=[
            explorer(results, legend, scope) | {"title": legend.setups[name], "wider_by": WIDER_BY}
            for name, scope in scopes.items()
        ],
        findings=tables.pop("findings", None),
        tables=tables,
        figures={
            view.name: base64.b64encode((root / view.files[1]).read_bytes()).decode()
            for view in views
            if view.kind == "figures"
        },
        warnings=list(dict.fromkeys(_warning(note, legend) for note in results.notes)),
        provenance=facts,
        hours=sum(job["seconds"] + job.get("earlier_seconds", 0) for job in results.jobs.values())
        / 3600,
        config=json.dumps(facts["config"], indent=1, ensure_ascii=False),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _warning(note: Json, legend: Legend) -> str:
    about = [legend.setups[note["setup"]]] if len(legend.setups) > 1 and note.get("setup") else []
    if note.get("debiasing"):
        about += [run_name(note, legend), *filter(None, [note.get("eval_split")])]
    return f"{', '.join(about)}: {note['text']}" if about else note["text"]
