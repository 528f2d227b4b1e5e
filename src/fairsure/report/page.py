"""Writes `report.html`, which needs no network, and `summary.txt`, or every output at once.

A *study* is one run of the pipeline, and a *setup* is one data set with one model in it. A setup's
*scope* (`SetupScope`) lists its methods, uncertainty scores and test sets. A `View` describes one
table or figure, and each of its *panels* is one setup on one test set. The `Legend` holds the
display names of methods, scores and setups. A *sweep* repeats a setup at several skews, which are
strengths of the link between class and group in the training rows.

A *method* is a debiasing method. `Results` holds the measured results, the stored warnings
(`notes`) and a record of each *job*, or step of the pipeline. `StudyInfo` has the study's
configuration and versions. A `Summary` holds what the report says about one setup, with its
`decision`: the model chosen for deployment. A `Table` holds formatted text. The *result files* are
the parquet, CSV and JSON files of the measurements. `Json` is a dictionary with string keys.
"""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path

from fairsure.common.parallel import parallel_map
from fairsure.report.captions import page_title
from fairsure.report.explorer import Explorer
from fairsure.report.file_names import FileNames
from fairsure.report.files import SUMMARY, collect_provenance, write_results
from fairsure.report.rendering import jinja_environment, render, to_base64
from fairsure.report.skew import SkewResults
from fairsure.report.summary import Summary
from fairsure.report.summary.question import ReliabilityQuestion
from fairsure.report.summary.texts import as_text, summaries_of
from fairsure.report.table import Table
from fairsure.report.tables import build_table, write_table
from fairsure.report.views import Legend, SetupScope, View
from fairsure.report.wording import warnings_of
from fairsure.results.gather import Results
from fairsure.results.lineage import StudyInfo
from fairsure.store.files import Json, write_text

PAGE_TEMPLATES = ("report.html", "card.html", "parts.html")


@dataclass(frozen=True)
class EmbeddedFigure:
    """A figure as the page embeds it. `png` and `pdf` are the files' contents in base64."""

    title: str
    png: str
    pdf: str
    caption: str


def write_everything(
    views: list[View],
    results: Results,
    legend: Legend,
    study_info: StudyInfo,
    folder: Path,
    workers: int = 1,
) -> None:
    """Write the result files, tables and figures in parallel, and then the page that shows them.

    `workers` processes share the work, and show their progress under the title "Writing".
    """
    load_drawing_code(views)

    def write_output(view: View | None) -> Table | None:
        """Write a table and return it, or write a figure. None stands for the result files."""
        if view is None:
            write_results(views, results, legend, study_info, folder)
            return None
        if view.kind == "tables":
            return write_table(view, results, legend, folder)
        from fairsure.report.figures import write_figure

        write_figure(view, results, legend, folder)
        return None

    page = Page(views, results, legend, study_info)
    figures_then_tables = sorted(views, key=lambda view: view.kind == "tables")
    slowest_first = [None, *figures_then_tables]
    outputs = parallel_map(workers, write_output, slowest_first, "Writing", meanwhile=page.prepare)
    tables = {
        view.name: table
        for view, table in zip(slowest_first, outputs, strict=True)
        if view is not None and table is not None
    }
    page.write(root=folder, folder=folder, tables=tables)


def load_drawing_code(views: list[View]) -> None:
    """Import the code that draws figures, if there are any, so that forked workers share it."""
    if any(view.kind == "figures" for view in views):
        import_module("fairsure.report.figures")


@dataclass
class Page:
    """The report of these tables and figures, and its summary for the terminal."""

    views: list[View]
    results: Results
    legend: Legend
    study_info: StudyInfo

    def __post_init__(self) -> None:
        """Shorten the user's paths to file names, since a report is passed on to others."""
        self._file_names = FileNames.of(collect_provenance(self.results, self.study_info))
        notes = [
            replace(note, text=self._file_names.shorten(note.text)) for note in self.results.notes
        ]
        self.results = replace(self.results, notes=notes)

    @cached_property
    def _scopes(self) -> dict[str, SetupScope]:
        """What was run for each setup, by the setup's name."""
        return {panel.scope.setup: panel.scope for view in self.views for panel in view.panels}

    @cached_property
    def _summaries(self) -> list[Summary]:
        """The summary of each setup."""
        return summaries_of(self.results, self.legend, list(self._scopes.values()))

    @cached_property
    def _sweeps(self) -> dict[str, SkewResults]:
        """The results of each sweep over skew, by the name of its table."""
        return {
            view.name: SkewResults(self.results, self.legend, view.panels)
            for view in self.views
            if view.draw == "skew"  # `draw` names the function that makes the table
        }

    @cached_property
    def _summary_text(self) -> str:
        """The summaries, laid out for the terminal."""
        return as_text(self._summaries, self.results, sweeps=list(self._sweeps.values()))

    @cached_property
    def _contents(self) -> dict[str, object]:
        """The variables of the page's template, except for the tables and figures."""
        results, legend = self.results, self.legend
        provenance = self._file_names.shorten(collect_provenance(results, self.study_info))
        return {
            "legend": legend,
            "data_notice": " ".join(legend.notices),  # such as that the data is synthetic
            # These warnings say that some of the study's jobs had not finished.
            "unfinished_notes": [note.text for note in results.notes if note.kind == "unfinished"],
            "sweeps": self._sweeps,
            "setup_titles": _setup_titles(legend, self._scopes),
            "summaries": self._summaries,
            # Setups with the same rows are ranked on the validation rows. `outranked` maps each
            # loser to its winner.
            "outranked_setups": results.outranked,
            "comparisons_by_setup": _compare_methods(results, legend, self._summaries),
            "explorers": _build_explorers(results, legend, self._summaries),
            "warnings": warnings_of(results, legend),
            # This has the package versions, the checksums of the files read, and the jobs' records.
            "provenance": provenance,
            # `fast_path` says whether a job used the optimised GPU code.
            "fast_path_jobs": sum(bool(job.fast_path) for job in results.jobs.values()),
            "job_hours": sum(job.hours for job in results.jobs.values()),
            "config_json": json.dumps(provenance["config"], indent=1, ensure_ascii=False),
        }

    def prepare(self) -> object:
        """Do ahead of `write` all the work that needs no table or figure."""
        templates = [jinja_environment().get_template(name) for name in PAGE_TEMPLATES]
        return templates, self._contents, self._summary_text

    def write(self, root: Path, folder: Path, tables: dict[str, Table] | None = None) -> None:
        """Write `report.html` and `summary.txt` into `folder`.

        The figures must exist already in `root`, the study's output folder. `folder` can differ
        from it, since a job writes into a folder of its own. The tables are built here, unless the
        caller passes them by view name.
        """
        legend = self.legend
        table_views = [view for view in self.views if view.kind == "tables"]
        figure_views = [view for view in self.views if view.kind == "figures"]
        if not tables:
            tables = {view.name: build_table(view, self.results, legend) for view in table_views}
        page = render(
            "report.html",
            table_titles={view.name: page_title(view, legend) for view in table_views},
            tables=tables,
            figures={view.name: _read_figure(root, view, legend) for view in figure_views},
            **self._contents,
        )
        write_text(folder / "report.html", page)
        write_text(folder / SUMMARY, self._summary_text)


def _setup_titles(legend: Legend, scopes: dict[str, SetupScope]) -> list[str]:
    """List the titles for the page's heading: one for each sweep, then one for each other setup.

    `scope.point` is set only for a setup that is one skew of a sweep.
    """
    outside_sweeps = [legend.setups[setup] for setup, scope in scopes.items() if not scope.point]
    return [*legend.sweeps.values(), *outside_sweeps]


def _compare_methods(
    results: Results, legend: Legend, summaries: list[Summary]
) -> dict[str, list[tuple[str, str]]]:
    """Write, for each setup, whether debiasing made its models fairer and less reliable.

    A model is *reliable* if its uncertainty picks out its errors. `ReliabilityQuestion` records
    whether each method is better or worse than no debiasing in both respects. `headed_paragraphs`
    passes that to the Jinja macro "answer", and returns pairs of a conclusion and its evidence. The
    `scope` of a summary is optional, but is set in all of these.
    """
    paragraphs_by_setup = {}
    for summary in summaries:
        if scope := summary.scope:
            question = ReliabilityQuestion.of(results, legend, scope, summary.decision)
            paragraphs_by_setup[scope.setup] = summary.headed_paragraphs("answer", question)
    return paragraphs_by_setup


def _build_explorers(results: Results, legend: Legend, summaries: list[Summary]) -> list[Json]:
    """Build the data of the page's interactive section, for each setup that has results for it.

    That section is the `Explorer`, which plots fairness against how well a model's uncertainty
    picks out its errors. It needs an uncertainty score, and a model with test results.
    `models.lines` has an entry for each such model.
    """
    return [
        Explorer(results, legend, summary.scope, summary).as_json()
        for summary in summaries
        if summary.scope and summary.scope.scores and summary.models.lines
    ]


def _read_figure(root: Path, view: View, legend: Legend) -> EmbeddedFigure:
    """Read a figure's three files from the folder `root`, for embedding in the page.

    `view.files` has the paths of the PDF, the PNG and the caption's text.
    """
    pdf_name, png_name, caption_name = view.files
    return EmbeddedFigure(
        title=page_title(view, legend),
        pdf=to_base64((root / pdf_name).read_bytes()),
        png=to_base64((root / png_name).read_bytes()),
        caption=(root / caption_name).read_bytes().decode(),
    )
