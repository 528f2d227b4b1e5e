"""`model_card.md`: a deployed model in one page."""

from collections.abc import Iterable, Iterator

import pandas as pd

from fairsure import __version__
from fairsure.data.groups import GROUP, attribute_columns
from fairsure.decision.deployed.model import Manifest
from fairsure.report.explain import as_options, details, explain, who_pays
from fairsure.report.tables.decisions import cells_under
from fairsure.report.tables.formats import escaped, markdown
from fairsure.report.views import Legend
from fairsure.results.lineage import Summary

LIMITS = [
    "Fairness here means equal true-positive rates between groups. A reviewed row counts as right.",
    "Nothing is known about groups, or combinations of them, that are not listed above.",
    "Check later rows with `fairsure monitor`, on a labelled random sample.",
    "The study's report has the warnings about its data, and sets this model beside a plain "
    "baseline and any other setups, which may beat it.",
]


def model_card(manifest: Manifest, rows: pd.DataFrame, legend: Legend, jobs: list[Summary]) -> str:
    """`jobs` are those behind the model."""
    decision, (title,) = manifest.decision, legend.setups.values()
    entries = [*legend.methods.values(), *legend.scores.values()]
    chosen = {legend.method(decision.debiasing), legend.score(decision.score), "DDU"}
    terms = [f"{e.title}: {e.description}." for e in entries if e.title in chosen and e.description]
    costs = [f"--cost {name}={cost:g}" for name, cost in decision.costs.items()]
    notes = (note for job in jobs for note in job.notes if note.eval_split in (None, "imbalanced"))
    # Warnings about the data quote its rows and paths, and this file is handed on.
    warnings = dict.fromkeys(note.text for note in notes if note.kind != "data")
    blocks = [
        f"# Model card: {escaped(title)}",
        *(f"**{escaped(notice)}**" for notice in legend.notices),
        "## Policy",
        escaped(" ".join(explain(decision, legend))),
        _bullets([f"Goals: {' '.join([as_options(decision.goals), *costs]).strip() or 'none'}."])
        + "\n"
        + _bullets([*details(decision, legend), *terms]),
        "## Data and groups",
        _bullets(_data(manifest, rows)),
        "## Results by cell",
        escaped(" ".join(who_pays(decision))),
        markdown(cells_under(decision)).strip(),
        "## Limits",
        "\n".join([*(f"- {text}" for text in LIMITS), _bullets(warnings)]).strip(),
        "## Provenance",
        _bullets(_provenance(jobs)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _bullets(texts: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(text)}" for text in texts)


def _data(manifest: Manifest, rows: pd.DataFrame) -> Iterator[str]:
    table = manifest.table_encoder
    inputs = [column.name for column in table.columns] if table else [manifest.text or "text"]
    sizes = rows.loc[rows["imbalanced"] | (rows["split"] == "train"), "split"].value_counts(
        sort=False
    )
    yield f"Inputs: {', '.join(inputs)}."
    yield f"Classes of {manifest.label}: {', '.join(manifest.classes)}."
    for column in attribute_columns(rows):
        yield f"Groups by {column.removeprefix(GROUP)}: {', '.join(rows[column].cat.categories)}."
    yield f"Rows: {', '.join(f'{size:,} {split}' for split, size in sizes.items() if size)}."


def _provenance(jobs: list[Summary]) -> Iterator[str]:
    trained = max(job.finished for job in jobs if job.stage in ("train", "fairlib", "fit"))
    versions = {name: version for job in jobs for name, version in job.versions.items()}
    yield f"Trained on {trained[:10]}; packed by fairsure {__version__}."
    yield f"Versions: {', '.join(f'{name} {version}' for name, version in versions.items())}."
    for job in jobs:
        yield from (f"{name}: revision {value}." for name, value in job.revisions.items())
        yield from (f"{name}: SHA-256 {value}." for name, value in job.checksums.items())
