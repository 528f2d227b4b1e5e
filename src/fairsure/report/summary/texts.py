"""Renders a `Summary` for the terminal, a notebook, a model card and `fairsure certify`.

A *setup* is one data set with one model. Its *scope* (`SetupScope`) lists what was run on it, and
its `Summary` describes its *policy*: the chosen model's rule for deciding each row's class, and for
sending a row to a person for review, as when its uncertainty is above a threshold. A setup is
*outranked* if another with the same rows and *goals* (guarantees that the user asked for) did
better on the validation rows. The `Legend` holds display names, and *notices* such as that the data
is synthetic. A `Manifest` describes a saved policy and its model. A *job* is one step of the
pipeline. A `JobSummary` records how one went. `Results` holds the measurements and the stored
warnings, or `notes`. A `Manifest`'s `decision` is the chosen model with its policy, and its
`roles.label` names the column with the classes. `render` fills in a Jinja template.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from fairsure import __version__
from fairsure.common.terminal import printable
from fairsure.data.groups import GROUP, attribute_columns
from fairsure.decision.deployed.manifest import Manifest
from fairsure.report.rendering import render
from fairsure.report.skew import SkewResults
from fairsure.report.summary import Summary
from fairsure.report.table import Table
from fairsure.report.views import Legend, SetupScope
from fairsure.report.wording import number, warnings_of
from fairsure.results.gather import Results
from fairsure.results.lineage import JobSummary
from fairsure.sources.trained import TrainedModel

if TYPE_CHECKING:
    from fairsure.decision.production.renewal import Renewal

# These jobs train a model: the network, the network with the fairlib library, or another model.
TRAINING_STAGES = ("train", "fairlib", "fit")


def summaries_of(results: Results, legend: Legend, scopes: list[SetupScope]) -> list[Summary]:
    """Summarise each setup, with those that are outranked last."""
    ordered_scopes = sorted(scopes, key=lambda scope: scope.setup in results.outranked)
    return [Summary.of(results, legend, scope) for scope in ordered_scopes]


def as_text(
    summaries: list[Summary],
    results: Results,
    all_models: bool = False,
    sweeps: Sequence[SkewResults] = (),
) -> str:
    """Render the summaries for the terminal, without outranked setups unless all of them are.

    A *sweep* repeats a setup at several strengths of the link between class and group.
    `SkewResults` holds its results. It is shown as a whole, in place of those setups, which have
    `scope.point` set. With `all_models`, the table of each model's accuracy and gaps between groups
    is shown even beside a policy's results.
    """
    legend = summaries[0].legend
    best_summaries = [
        summary
        for summary in summaries
        if summary.scope and summary.scope.setup not in results.outranked
    ]
    if not best_summaries:
        best_summaries = summaries
    outside_sweeps = [
        summary for summary in best_summaries if not (summary.scope and summary.scope.point)
    ]
    return render(
        "summary.txt",
        sweeps=sweeps,
        summaries=outside_sweeps,
        notices=legend.notices,
        has_several_setups=len(summaries) > 1,
        all_models=all_models,
    )


def as_html(summaries: list[Summary], results: Results) -> str:
    """Render the summaries as an HTML fragment for a notebook."""
    legend = summaries[0].legend
    return render(
        "notebook.html",
        summaries=summaries,
        has_several_setups=len(summaries) > 1,
        notices=legend.notices,
        warnings=warnings_of(results, legend),
    )


def in_sentences(summary: Summary) -> str:
    """Write a summary as one paragraph: its warnings, headline, answers and decision rules."""
    answers = [f"{question} {answer}" for question, answer in summary.answers]
    sentences = [*summary.warnings, summary.say("headline"), *answers, summary.say("for_engineers")]
    return printable(" ".join(sentences))  # This spells out any control characters in names.


def changes(renewal: "Renewal") -> str:
    """Describe the changes that the command `fairsure certify` made to a policy's thresholds.

    That command chooses new thresholds on newly labelled rows. `renewal` holds the `earlier` policy
    and the new one (`decision`), each with its results on the same new test rows, and warnings
    about the new rows (`notes`). A table compares their review rates, and their rates of wrong
    automatic decisions (`miss_rate`) in each class of each group (`cells`), except where that has
    too few rows (`is_tiny`).
    """
    earlier = Summary.of_manifest(replace(renewal.manifest, decision=renewal.earlier))
    renewed = Summary.of_manifest(renewal.manifest)
    rows = [["Reviewed", number(earlier.review_percent or 0), number(renewed.review_percent or 0)]]
    for earlier_cell, cell in zip(earlier.cells, renewed.cells, strict=False):
        if not cell.is_tiny:
            title = f"{cell.title}, {cell.error_word}"  # it ends in "missed" or "wrongly flagged"
            rows.append([title, number(earlier_cell.miss_rate), number(cell.miss_rate)])
    columns = ["Percent of the new test rows", "Earlier", "Now"]
    return render(
        "changes.txt",
        earlier=earlier,
        renewed=replace(renewed, notes=renewal.notes),
        comparison=Table(caption="", columns=columns, rows=rows),
    )


def model_card(
    manifest: Manifest, rows: pd.DataFrame, legend: Legend, jobs: list[JobSummary]
) -> str:
    """Write a trained model's card in Markdown, from its data's rows and the jobs that made it.

    `rows` is the whole data set, with each row's split and groups. `Summary.of_decision` summarises
    the policy alone, with no other models.
    """
    summary = Summary.of_decision(manifest.decision, legend, label=manifest.roles.label)
    return render(
        "model_card.md",
        summary=replace(summary, notes=_model_card_warnings(jobs, legend)),
        data_facts=list(_describe_data(manifest, rows)),
        provenance_facts=list(_describe_provenance(jobs)),
    )


def _model_card_warnings(jobs: list[JobSummary], legend: Legend) -> list[str]:
    """List the jobs' warnings for a model card, each once.

    Warnings about the data are left out, because they name its files and the card is passed on to
    others. So are those about the test set (`eval_split`) that is subsampled to equal groups in
    each class. The other test set, "imbalanced", is the held-out rows as given.
    """
    warnings = []
    for job in jobs:
        for note in job.notes:
            if note.kind != "data" and note.eval_split in (None, "imbalanced"):
                # For the user's own rows, "the imbalanced test set" becomes "your test rows".
                warnings.append(legend.reworded(note.text))
    return list(dict.fromkeys(warnings))


def _describe_data(manifest: Manifest, rows: pd.DataFrame) -> Iterator[str]:
    """Yield sentences on the model's input columns, classes, groups and number of rows by split.

    `manifest.source` is the model that the policy applies, which here is one that fairsure trained.
    `GROUP` is the prefix "group:".
    """
    model = manifest.source
    assert isinstance(model, TrainedModel)
    # The held-out rows come in two versions: as given, and subsampled to equal groups. The card
    # counts the first, which the column "imbalanced" marks, and all the training rows.
    is_used = rows["imbalanced"] | (rows["split"] == "train")
    split_sizes = rows.loc[is_used, "split"].value_counts(sort=False)
    yield f"Inputs: {', '.join(model.input.columns)}."
    yield f"Classes of {manifest.roles.label}: {', '.join(model.classes)}."
    for column in attribute_columns(rows):  # one for each way to group rows, such as "group:sex"
        yield f"Groups by {column.removeprefix(GROUP)}: {', '.join(rows[column].cat.categories)}."
    sizes = [f"{size:,} {split}" for split, size in split_sizes.items() if size]
    yield f"Rows: {', '.join(sizes)}."


def _describe_provenance(jobs: list[JobSummary]) -> Iterator[str]:
    """Yield sentences on when the model was trained, with which packages, and from which files.

    A job's `revisions` are the versions of the pretrained models that it downloaded or ran, and its
    `checksums` are those of the files that it read. Its `stage` is the sort of step that it ran,
    and `finished` is its end time in ISO format.
    """
    finish_time = max(job.finished for job in jobs if job.stage in TRAINING_STAGES)
    finish_date = finish_time[: len("YYYY-MM-DD")]
    versions = {package: version for job in jobs for package, version in job.versions.items()}
    packages = [f"{package} {version}" for package, version in versions.items()]
    yield f"Trained on {finish_date}; packed by fairsure {__version__}."
    yield f"Versions: {', '.join(packages)}."
    for job in jobs:
        for name, revision in job.revisions.items():
            yield f"{Path(name).name if Path(name).is_absolute() else name}: revision {revision}."
        for name, checksum in job.checksums.items():
            yield f"{Path(name).name}: SHA-256 {checksum}."
