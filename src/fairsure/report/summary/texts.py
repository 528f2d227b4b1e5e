"""A summary for the terminal, a notebook, a model's folder, and `fairsure certify`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from fairsure import __version__
from fairsure.data.groups import GROUP, attribute_columns
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.deployed.renewal import Renewal
from fairsure.report.rendering import render
from fairsure.report.skew import SkewResults
from fairsure.report.summary import Summary
from fairsure.report.table import Table
from fairsure.report.views import Legend, SetupScope
from fairsure.report.wording import number, ranking, warnings_of
from fairsure.results.gather import Results
from fairsure.results.lineage import JobSummary
from fairsure.sources.trained import TrainedModel


def summaries_of(results: Results, legend: Legend, scopes: list[SetupScope]) -> list[Summary]:
    """Those of the recommended setups come first."""
    ordered = sorted(scopes, key=lambda scope: scope.setup in results.outranked)
    return [Summary.of(results, legend, scope) for scope in ordered]


def as_text(
    summaries: list[Summary],
    results: Results,
    all_models: bool = False,
    sweeps: Sequence[SkewResults] = (),
) -> str:
    """A sweep stands for its points."""
    legend = summaries[0].legend
    leading = [s for s in summaries if s.scope and s.scope.setup not in results.outranked]
    return render(
        "summary.txt",
        sweeps=sweeps,
        summaries=[s for s in leading or summaries if not (s.scope and s.scope.point)],
        notices=[*legend.notices, *filter(None, [ranking(results, legend)])],
        several=len(summaries) > 1,
        all_models=all_models,
    )


def as_html(summaries: list[Summary], results: Results) -> str:
    legend = summaries[0].legend
    about = {"notices": legend.notices, "warnings": warnings_of(results, legend)}
    return render("notebook.html", summaries=summaries, several=len(summaries) > 1, **about)


def in_sentences(summary: Summary) -> str:
    points = (f"{heading}: {text}" for heading, text in summary.points)
    return " ".join([*summary.warnings, summary.say("headline"), *points, summary.say("rules")])


def changes(renewal: Renewal, manifest: Manifest) -> str:
    decisions = renewal.earlier, renewal.decision
    before, now = (Summary.of_manifest(replace(manifest, decision=own)) for own in decisions)
    rows = [["Reviewed", *(number(own.review or 0) for own in (before, now))]]
    for old, new in zip(before.cells, now.cells, strict=False):
        if not new.tiny:
            rows.append([f"{new.title}, {new.error}", number(old.missed), number(new.missed)])
    compared = Table("", ["Percent of the new test rows", "Earlier", "Now"], rows)
    now = replace(now, notes=renewal.notes)
    return render("changes.txt", before=before, now=now, compared=compared)


def model_card(
    manifest: Manifest, rows: pd.DataFrame, legend: Legend, jobs: list[JobSummary]
) -> str:
    """`jobs` are those behind the model."""
    notes = (note for job in jobs for note in job.notes if note.eval_split in (None, "imbalanced"))
    # Warnings about the data name its files, and this one is handed on.
    warnings = dict.fromkeys(legend.reworded(note.text) for note in notes if note.kind != "data")
    summary = Summary.of_decision(manifest.decision, legend, manifest.roles.label)
    facts = {"data": list(_data(manifest, rows)), "provenance": list(_provenance(jobs))}
    return render("model_card.md", s=replace(summary, notes=list(warnings)), **facts)


def _data(manifest: Manifest, rows: pd.DataFrame) -> Iterator[str]:
    assert isinstance(model := manifest.source, TrainedModel)
    is_used = rows["imbalanced"] | (rows["split"] == "train")
    sizes = rows.loc[is_used, "split"].value_counts(sort=False)
    yield f"Inputs: {', '.join(model.input.columns)}."
    yield f"Classes of {manifest.roles.label}: {', '.join(model.classes)}."
    for column in attribute_columns(rows):
        yield f"Groups by {column.removeprefix(GROUP)}: {', '.join(rows[column].cat.categories)}."
    yield f"Rows: {', '.join(f'{size:,} {split}' for split, size in sizes.items() if size)}."


def _provenance(jobs: list[JobSummary]) -> Iterator[str]:
    trained = max(job.finished for job in jobs if job.stage in ("train", "fairlib", "fit"))
    versions = {name: version for job in jobs for name, version in job.versions.items()}
    yield f"Trained on {trained[:10]}; packed by fairsure {__version__}."
    yield f"Versions: {', '.join(f'{name} {version}' for name, version in versions.items())}."
    for job in jobs:
        yield from (f"{name}: revision {value}." for name, value in job.revisions.items())
        yield from (f"{name}: SHA-256 {value}." for name, value in job.checksums.items())
