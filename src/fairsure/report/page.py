"""`report.html`, which needs no network, `summary.txt`, and all other outputs in one go."""

import json
from dataclasses import dataclass
from pathlib import Path

from fairsure.common.parallel import parallel_map
from fairsure.report.captions import title_of
from fairsure.report.explorer import Explorer
from fairsure.report.figures import write_figure
from fairsure.report.files import SUMMARY, provenance, write_results
from fairsure.report.rendering import encoded, render
from fairsure.report.skew import SkewResults
from fairsure.report.summary.question import ReliabilityQuestion
from fairsure.report.summary.texts import as_text, summaries_of
from fairsure.report.table import Table
from fairsure.report.tables import build_table, write_table
from fairsure.report.views import Legend, View
from fairsure.report.wording import ranking, warnings_of
from fairsure.results.gather import Results
from fairsure.results.lineage import StudyInfo
from fairsure.store.files import write_text


@dataclass(frozen=True)
class Picture:
    title: str
    png: str
    pdf: str
    caption: str


def write_page(
    views: list[View],
    results: Results,
    legend: Legend,
    about: StudyInfo,
    root: Path,
    folder: Path,
    built: dict[str, Table] | None = None,
) -> None:
    """The figures are read from under `root`. The tables may be `built` already."""
    scopes = {panel.scope.setup: panel.scope for view in views for panel in view.panels}
    summaries = summaries_of(results, legend, list(scopes.values()))
    by_setup = [(summary, summary.scope) for summary in summaries if summary.scope]
    tables = built or {v.name: build_table(v, results, legend) for v in views if v.kind == "tables"}
    sweeps = {v.name: SkewResults(results, legend, v.panels) for v in views if v.draw == "skew"}
    page = render(
        "report.html",
        legend=legend,
        notice=" ".join(legend.notices),
        unfinished=[note.text for note in results.notes if note.kind == "unfinished"],
        is_paper=legend.is_paper,
        sweeps=sweeps,
        subjects=[
            *legend.sweeps.values(),
            *(legend.setups[n] for n, s in scopes.items() if not s.point),
        ],
        cards=summaries,
        outranked=results.outranked,
        ranking=ranking(results, legend),
        answers={
            scope.setup: s.headed(
                "answer", ReliabilityQuestion.of(results, legend, scope, s.decision)
            )
            for s, scope in by_setup
        },
        explorers=[
            Explorer(results, legend, scope, s).as_json()
            for s, scope in by_setup
            if scope.scores and s.models.lines
        ],
        titles={v.name: title_of(v, legend) for v in views if v.kind == "tables"},
        tables=tables,
        figures={v.name: _picture(root, v, legend) for v in views if v.kind == "figures"},
        warnings=warnings_of(results, legend),
        provenance=provenance(results, about),
        fast_jobs=sum(bool(job.fast_path) for job in results.jobs.values()),
        hours=sum(job.hours for job in results.jobs.values()),
        config=json.dumps(about.config, indent=1, ensure_ascii=False),
    )
    write_text(folder / "report.html", page)
    write_text(folder / SUMMARY, as_text(summaries, results, sweeps=list(sweeps.values())))


def _picture(root: Path, view: View, legend: Legend) -> Picture:
    pdf, png, caption = ((root / name).read_bytes() for name in view.files)
    return Picture(title_of(view, legend), encoded(png), encoded(pdf), caption.decode())


def write_everything(
    views: list[View],
    results: Results,
    legend: Legend,
    about: StudyInfo,
    folder: Path,
    workers: int = 1,
) -> None:
    def write(view: View | None) -> Table | None:
        if view and view.kind == "tables":
            return write_table(view, results, legend, folder)
        if view:
            write_figure(view, results, legend, folder)
        else:
            write_results(results, about, folder)
        return None

    slowest_first = [None, *sorted(views, key=lambda view: view.kind == "tables")]
    written = zip(
        slowest_first, parallel_map(workers, write, slowest_first, "Writing"), strict=True
    )
    tables = {view.name: table for view, table in written if view and table}
    write_page(views, results, legend, about, folder, folder, tables)
