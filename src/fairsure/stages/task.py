"""What a stage is handed: its job, where its inputs are, and where to write."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fairsure.plan.job import Job
from fairsure.storage import Json, read_json, write_table


@dataclass
class Task:
    job: Job
    root: Path  # the study's folder
    folder: Path  # a scratch folder, put in place once the stage has succeeded
    gpu: bool = False
    stand_in: bool = False
    notes: list[Json] = field(default_factory=list)
    provenance: Json = field(default_factory=dict)
    frames: list[str] = field(default_factory=list)

    @property
    def settings(self) -> Json:
        return self.job.settings

    def inputs(self, role: str) -> list[Path]:
        return [self.root / path for path in self.job.inputs.get(role, [])]

    def input(self, role: str) -> Path:
        return self.inputs(role)[0]

    def record(self, role: str) -> Json:
        return record_of(self.input(role))

    def tuned(self, part: str) -> Json:
        """The "training" or "options" settings, with the search's winners in place."""
        settings = self.settings[part]
        for folder in self.inputs("tuned"):
            settings = settings | record_of(folder).get(part, {})
        return settings

    def note(self, kind: str, text: str, eval_split: str | None = None) -> None:
        """A warning that follows the result into the tables and the report."""
        self.notes.append({"eval_split": eval_split, **self.job.tags, "kind": kind, "text": text})

    def write(self, name: str, table: pa.Table | pd.DataFrame, **meta: Any) -> None:
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False)
        job = self.job
        producer = {"job": job.id, **job.tags, "settings": job.settings, "code": job.code_digest}
        meta |= {"produced_by": producer, "generated_data": self.stand_in}
        write_table(self.folder / f"{name}.parquet", table, meta)

    def write_results(self, **frames: pd.DataFrame) -> None:
        """Write tables that `Results` gathers."""
        for name, frame in frames.items():
            if len(frame):
                self.write(name, frame)
                self.frames.append(name)


def record_of(folder: Path) -> Json:
    """What a finished job says about itself."""
    return read_json(folder / "record.json")


def variant_for(record: Json, eval_split: str) -> str | None:
    """The name of the weights that an evaluation split chose; None if training gave none."""
    return next((name for name in record["variants"] if eval_split in name.split("+")), None)
