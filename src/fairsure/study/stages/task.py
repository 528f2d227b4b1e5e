"""What a stage is handed: its job, where its inputs are, and where to write."""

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

Own = TypeVar("Own", bound=Settings, covariant=True)


@dataclass
class Task(Generic[Own]):
    job: Job
    root: Path  # the study's folder
    folder: Path  # a scratch folder, put in place once the stage has succeeded
    gpu: bool = False
    stand_in: bool = False
    notes: list[Note] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)
    frames: list[str] = field(default_factory=list)

    @property
    def settings(self) -> Own:
        return cast(Own, self.job.settings)

    @property
    def tags(self) -> Tags:
        return self.job.tags

    @property
    def seed(self) -> int:
        assert self.tags.seed is not None
        return self.tags.seed

    @property
    def eval_split(self) -> str:
        assert self.tags.eval_split is not None
        return self.tags.eval_split

    def inputs(self, role: str) -> list[Path]:
        return [self.root / path for path in self.job.inputs.get(role, [])]

    def input(self, role: str) -> Path:
        return self.inputs(role)[0]

    def facts(self, role: str, kind: type[Record]) -> Record:
        return facts_of(self.input(role), kind)

    def note(self, kind: Kind, text: str, eval_split: str | None = None) -> None:
        self.notes.append(self.tags.note(kind, text, eval_split))

    def write(self, name: str, table: pa.Table | pd.DataFrame, **meta: Any) -> None:
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False)
        producer = {"job": self.job.id, **self.tags.as_dict(), "settings": to_json(self.settings)}
        producer["code"] = self.provenance.code
        meta |= {"produced_by": producer, "generated_data": self.stand_in}
        write_table(self.folder / f"{name}.parquet", table, meta)

    def write_results(self, **frames: pd.DataFrame) -> None:
        """Write tables that `Results` gathers."""
        for name, frame in frames.items():
            if len(frame):
                self.write(name, frame)
                self.frames.append(name)


def facts_of(folder: Path, kind: type[Record]) -> Record:
    """What the finished job in this folder returned."""
    with reporting_damage(path := folder / "record.json", TypeError):
        return from_json(kind, upgrade_facts(read_json(path)))
