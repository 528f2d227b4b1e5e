"""What a study says about itself, and what each finished job says about those behind it."""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.common.notes import Note, Tags
from fairsure.store.files import Json, read_record


@dataclass(frozen=True)
class StudyInfo:
    """The head of `provenance.json`."""

    fairsure: str
    config: Json = field(compare=False)  # in full; `config_digest` stands for it in keys
    config_digest: str = ""  # of the keys that are not at their default
    code: str | None = None  # a study's: what `trained_with` takes
    training_code: dict[str, str] = field(default_factory=dict)
    audit: bool = False
    checksums: dict[str, str] = field(default_factory=dict)  # of an audit's files
    published: list[str] = field(default_factory=list)  # an audit's tables and figures
    revisions: dict[str, str] = field(default_factory=dict)  # of an audited classifier
    reading: list[str] = field(default_factory=list)  # which column of an audit's files is what
    positive: str | None = None  # an audit's positive class

    @property
    def stand_in(self) -> bool:
        return self.config["stand_in"]


@dataclass
class Provenance:
    """What a stage says about its own run. It ends up in the `JobSummary`."""

    code: str = ""
    device: str = "cpu"
    fast_path: bool | None = None
    revisions: dict[str, str] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    parameters: int | None = None
    epochs: int | None = None
    epoch: int | None = None
    earlier_seconds: float | None = None
    dials: dict[str, float] = field(default_factory=dict)
    picked: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class JobSummary(Tags):
    """How one job went."""

    stage: str
    seconds: float
    finished: str
    device: str
    code: str  # a digest of the source files
    versions: dict[str, str]
    notes: list[Note]
    revisions: dict[str, str] = field(default_factory=dict)  # of what it downloaded or ran
    checksums: dict[str, str] = field(default_factory=dict)  # of the files that it read
    fast_path: bool | None = None  # None for a job that has no choice
    parameters: int | None = None
    epochs: int | None = None
    epoch: int | None = None  # the one that fairlib kept
    earlier_seconds: float | None = None  # spent before an interruption
    dials: dict[str, float] = field(default_factory=dict)  # `joint`'s, by evaluation split
    picked: dict[str, Json] = field(default_factory=dict)  # a refitted layer's options, likewise

    @property
    def hours(self) -> float:
        return (self.seconds + (self.earlier_seconds or 0)) / 3600


@dataclass(frozen=True)
class JobRecord:
    """The part of a `record.json` that every stage has."""

    job: str
    tags: Tags
    settings: Json
    frames: list[str]  # its tables of results
    generated_data: bool
    lineage: dict[str, JobSummary]  # this job and all behind it, by id


def record_of(folder: Path) -> JobRecord:
    return read_record(folder / "record.json", JobRecord)
