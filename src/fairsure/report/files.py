"""Writes the machine-readable outputs: the result tables, `decision.json` and `provenance.json`.

They come from a *study*, which is one run of the training pipeline, or from an *audit* of an
existing model's predictions. A *setup* is one data set with one model, and its *decision* records
the model and the *policy* that were chosen for it, which is the rule for sending uncertain rows to
a person. "The paper" is Kuzmin et al. (2023).

`Results` holds the measured results as named data frames, with the stored warnings (`notes`) and a
record of each job. `StudyInfo` has the facts about the whole study or audit, such as its `config`.
*Bios* is the paper's data set of biographies. `Json` is a dictionary with string keys. `to_json`
turns a record into such plain values.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.writing import write_csv
from fairsure.decision.record import decision_of, is_recommended
from fairsure.paper.layouts import HUB_BIOS, NOT_THE_PAPERS
from fairsure.records import from_json, to_json
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results
from fairsure.results.lineage import StudyInfo
from fairsure.store.files import Json, read_json, read_table, write_json, write_table

# These frames of `Results` are each saved as a parquet file. docs/outputs.md describes them.
RESULT_TABLES = ("metrics", "curves", "balance", "calibration", "search", "sweep")
SUMMARY = "summary.txt"
PAGE = ["report.html", SUMMARY]  # the files that `page.Page` writes
FIGURES_FILE = "figures.json"
PUBLISHED = [  # the files that `write_results` writes
    *(f"{name}.parquet" for name in RESULT_TABLES),
    "metrics.csv",
    "provenance.json",
    "decision.json",
    FIGURES_FILE,
]
# These further frames are small, and are saved with the figures' descriptions.
FRAMES_FOR_FIGURES = ("cells", "usual", "less_discriminatory")


@dataclass(frozen=True)
class SavedFigures:
    """What is needed, beside the files of results, to draw a study's figures again."""

    views: list[View]  # each describes one figure
    legend: Legend  # the titles of the methods, scores and setups
    frames: dict[str, str]  # each of `FRAMES_FOR_FIGURES`, as pandas writes it in JSON

    @classmethod
    def read(cls, folder: Path) -> "SavedFigures":
        """Read the record in a folder of results."""
        if not (folder / FIGURES_FILE).exists():
            raise FairsureError(
                f"{folder} is from an earlier release, which saved too little to draw its figures "
                "again. Run its command once more, which trains nothing."
            )
        return from_json(cls, read_json(folder / FIGURES_FILE))

    def read_frames(self, folder: Path) -> dict[str, pd.DataFrame]:
        """Return the results in the same folder that figures are drawn from, by name."""
        tables = {
            name: read_table(folder / f"{name}.parquet").to_pandas() for name in RESULT_TABLES
        }
        return tables | {name: pd.DataFrame(json.loads(rows)) for name, rows in self.frames.items()}


def write_results(
    views: list[View], results: Results, legend: Legend, study_info: StudyInfo, folder: Path
) -> None:
    """Write the files of `PUBLISHED` into `folder`.

    `study_info.stand_in` is true for synthetic data, which the files are marked with. They also
    carry the notice `NOT_THE_PAPERS` if the data is the Hugging Face Hub's version of Bios, which
    has other rows than the paper's. A setup is "recommended" if its policy meets any limits that
    the user set, such as on the error rate, and no held-out rows speak against it. It must also
    rank first, on the validation rows, among the setups with the same rows and limits.
    """
    notice = {"notice": NOT_THE_PAPERS} if _uses_hugging_face_bios(study_info.config) else {}
    metadata = {
        "produced_by": f"fairsure {study_info.fairsure}",  # that field is the version
        "generated_data": study_info.stand_in,
    }
    for name in RESULT_TABLES:
        table = pa.Table.from_pandas(results[name], preserve_index=False)
        # The last argument is saved in the parquet file's schema.
        write_table(folder / f"{name}.parquet", table, metadata | notice)
    write_csv(folder / "metrics.csv", results["metrics"].assign(**notice))
    # The frame "decisions" has a row for each setup, from which `decision_of` reads its decision.
    decisions = {setup: decision_of(results, setup) for setup in results["decisions"]["setup"]}
    decision_file = {
        "setups": {setup: decision.as_json() for setup, decision in decisions.items()},
        "recommended": [setup for setup in decisions if is_recommended(results, setup)],
        "generated_data": study_info.stand_in,
    }
    write_json(folder / "decision.json", decision_file | notice)
    figures = SavedFigures(
        views=[view for view in views if view.kind == "figures"],
        legend=legend,
        frames={name: results[name].to_json(orient="records") for name in FRAMES_FOR_FIGURES},
    )
    write_json(folder / FIGURES_FILE, to_json(figures) | notice, indent=None)
    write_json(folder / "provenance.json", collect_provenance(results, study_info) | notice)


def _uses_hugging_face_bios(config: Json) -> bool:
    """Whether a setup reads the Hugging Face Hub's Bios data, which differs from the paper's.

    `HUB_BIOS` is the name by which a configuration asks for that data.
    """
    return any(setup["data"]["source"] == HUB_BIOS for setup in config.get("setups", {}).values())


def collect_provenance(results: Results, study_info: StudyInfo) -> Json:
    """Gather what `provenance.json` holds, from the study's own record and those of its jobs.

    A job is one step of the pipeline. The checksums are of the files that were read, and the
    revisions are the versions of the pretrained models that were downloaded or run. Each warning
    has the key "eval_split", which names the test set that it is about, or is null. A job's
    `device` is "cpu" or the name of a GPU.
    """
    jobs = results.jobs.values()
    versions_by_package: dict[str, set[str]] = {}
    checksums = dict(study_info.checksums)
    revisions = dict(study_info.revisions)
    for job in jobs:
        for package, version in job.versions.items():
            versions_by_package.setdefault(package, set()).add(version)
        checksums |= job.checksums
        revisions |= job.revisions
    return {
        **to_json(study_info),
        "versions": {
            package: sorted(versions) for package, versions in sorted(versions_by_package.items())
        },
        "checksums": checksums,
        "revisions": revisions,
        "devices": sorted({job.device for job in jobs}),
        "warnings": [{"eval_split": None} | to_json(note) for note in results.notes],
        "jobs": to_json(results.jobs),
    }
