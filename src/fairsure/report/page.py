"""`report.html`, one file that needs no network, and `summary.txt`."""

import json
from dataclasses import dataclass
from pathlib import Path

from fairsure.report.captions import title_of
from fairsure.report.explorer import Explorer
from fairsure.report.files import SUMMARY, provenance
from fairsure.report.rendering import encoded, render
from fairsure.report.summary.question import Question
from fairsure.report.summary.texts import as_text, summaries_of
from fairsure.report.table import Table
from fairsure.report.tables import build_table
from fairsure.report.views import Legend, View
from fairsure.report.wording import ranking, warnings_of
from fairsure.results.gather import Results
from fairsure.results.lineage import About
from fairsure.store.files import write_text


@dataclass(frozen=True)
class Picture:
    png: str
    pdf: str
    caption: str


def write_page(
    views: list[View],
    results: Results,
    legend: Legend,
    about: About,
    root: Path,
    folder: Path,
    built: dict[str, Table] | None = None,
) -> None:
    """The figures are read from under `root`. The tables may be `built` already."""
    scopes = {panel.scope.setup: panel.scope for view in views for panel in view.panels}
    summaries = summaries_of(results, legend, list(scopes.values()))
    by_setup = [(summary, summary.scope) for summary in summaries if summary.scope]
    tables = built or {v.name: build_table(v, results, legend) for v in views if v.kind == "tables"}
    page = render(
        "report.html",
        legend=legend,
        notice=" ".join(legend.notices),
        unfinished=[note.text for note in results.notes if note.kind == "unfinished"],
        is_paper=legend.is_paper,
        cards=summaries,
        outranked=results.outranked,
        ranking=ranking(results, legend),
        answers={
            scope.setup: s.headed("answer", Question.of(results, legend, scope, s.decision))
            for s, scope in by_setup
        },
        explorers=[
            Explorer(results, legend, scope, s).as_json()
            for s, scope in by_setup
            if scope.scores and s.models.lines
        ],
        titles={view.name: title_of(view, legend) for view in views},
        tables=tables,
        figures={v.name: _picture(root / "figures", v.name) for v in views if v.kind == "figures"},
        warnings=warnings_of(results, legend),
        provenance=provenance(results, about),
        fast_jobs=sum(bool(job.fast_path) for job in results.jobs.values()),
        hours=sum(job.hours for job in results.jobs.values()),
        config=json.dumps(about.config, indent=1, ensure_ascii=False),
    )
    write_text(folder / "report.html", page)
    write_text(folder / SUMMARY, as_text(summaries, results))


def _picture(folder: Path, name: str) -> Picture:
    caption = (folder / f"{name}.txt").read_text(encoding="utf-8")
    png, pdf = (encoded((folder / f"{name}.{kind}").read_bytes()) for kind in ("png", "pdf"))
    return Picture(png, pdf, caption)
