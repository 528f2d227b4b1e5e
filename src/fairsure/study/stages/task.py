"""This module defines what a stage is given: its settings, its inputs, and where to write.

A *study* is one run of the fairsure pipeline. A *stage* is a function that does one type of work in
it, such as training, and a *job* is one call of a stage. Each finished job has a folder with its
files. That folder's `record.json` holds the job's *facts*: the dataclass that the stage returned.

A job's inputs are the folders of earlier jobs. They are listed by *role*, which is usually the name
of the stage that made them, such as "prepare". A `Job` describes one job before it runs, and its
`id` is the path of its folder within the study's cache.

`Tags` are labels that say what a job is about. A `Note` is a warning for the report, with such
labels. `Provenance` is what a stage records about how it ran. `Record` stands for any dataclass.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import pandas as pd
import pyarrow as pa

from fairsure.common.notes import Kind, Note, Tags
from fairsure.records import Record, from_json, to_json
from fairsure.results.lineage import Provenance
from fairsure.store.files import read_json, reporting_damage, write_table
from fairsure.store.migrations.records import upgrade_facts
from fairsure.study.plan.job import Job
from fairsure.study.plan.settings import Settings

StageSettings = TypeVar("StageSettings", bound=Settings, covariant=True)


@dataclass
class Task(Generic[StageSettings]):
    """One job while it runs. It also gathers what the stage says about its own run."""

    job: Job
    study_folder: Path
    output_folder: Path  # a temporary folder, which is put in place once the stage has succeeded
    gpu: bool = False  # whether the job is to use a GPU
    has_generated_data: bool = False  # whether the study runs on synthetic data, not real data
    notes: list[Note] = field(default_factory=list)  # warnings for the study's report
    provenance: Provenance = field(default_factory=Provenance)  # such as the device that it used
    result_table_names: list[str] = field(default_factory=list)

    @property
    def settings(self) -> StageSettings:
        """The job's settings, as the dataclass that its stage takes."""
        return cast(StageSettings, self.job.settings)

    @property
    def tags(self) -> Tags:
        """The labels that say what the job is about, such as its debiasing method and its seed."""
        return self.job.tags

    @property
    def seed(self) -> int:
        """The random seed, of a job that has one."""
        assert self.tags.seed is not None
        return self.tags.seed

    @property
    def eval_split(self) -> str:
        """The version of the validation and test rows that the job uses, if it uses only one.

        It is "imbalanced" for the rows as given, or "balanced" for a subsample with equal-sized
        groups in each class.
        """
        assert self.tags.eval_split is not None
        return self.tags.eval_split

    def has_input(self, role: str) -> bool:
        """Return whether the job reads any earlier job in this role."""
        return role in self.job.inputs

    def input_folders(self, role: str) -> list[Path]:
        """Return the folders of the earlier jobs that this one reads in this role, if any."""
        return [self.study_folder / path for path in self.job.inputs.get(role, [])]

    def input_folder(self, role: str) -> Path:
        """Return the folder of the first job that this one reads in this role."""
        return self.input_folders(role)[0]

    def returned_by(self, role: str, facts_type: type[Record]) -> Record:
        """Read the facts that the first input job in this role returned, as this dataclass."""
        return facts_of(self.input_folder(role), facts_type)

    def add_note(self, kind: Kind, text: str, eval_split: str | None = None) -> None:
        """Add a warning for the report, about this job or about one version of its held-out rows.

        `kind` is the warning's category, such as "diverged".
        """
        # `tags.note` makes a `Note` that has the job's labels.
        self.notes.append(self.tags.note(kind, text, eval_split))

    def write_parquet(self, name: str, table: pa.Table | pd.DataFrame, **metadata: Any) -> None:
        """Write `<name>.parquet` in the output folder, with this metadata and the job's details."""
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False)
        produced_by = {
            "job": self.job.id,
            **self.tags.as_dict(),
            "settings": to_json(self.settings),
            "code": self.provenance.code,  # a hash of fairsure's source files
        }
        metadata |= {"produced_by": produced_by, "generated_data": self.has_generated_data}
        write_table(self.output_folder / f"{name}.parquet", table, metadata)

    def write_result_tables(self, **tables: pd.DataFrame) -> None:
        """Write each table that has rows, under its keyword, as one of the study's results.

        The job's record lists them, so that the tables of one name can be joined over all jobs.
        """
        for name, table in tables.items():
            if len(table):
                self.write_parquet(name, table)
                self.result_table_names.append(name)


def facts_of(job_folder: Path, facts_type: type[Record]) -> Record:
    """Read what a finished job returned, as this dataclass, even if an earlier release ran it.

    `upgrade_facts` adds the fields that an earlier release did not store. If the file cannot be
    read, `reporting_damage` raises an error that tells the user what to delete.
    """
    path = job_folder / "record.json"
    # A TypeError, from JSON that does not fit the dataclass, counts as damage too.
    with reporting_damage(path, TypeError):
        return from_json(facts_type, upgrade_facts(read_json(path)))
