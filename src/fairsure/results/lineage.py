"""Define the records that say where results came from: which code, data, settings and devices.

A *study* is one run of the pipeline, which trains models. An *audit* analyses an existing model's
predictions. A study is made of *jobs*, each of which runs one *stage*, such as "train", and writes
to a folder of its own. A job's *key* is a hash of its settings and inputs, which names that folder
in the cache. `Tags` name the data set and model, debiasing method and seed that a job is for. An
*evaluation split* is a version of the held-out rows, "imbalanced" or "balanced" between groups.

A `Note` is a warning for the report, and `Json` is a dict that can be stored as JSON. `read_record`
reads a JSON file as an instance of a dataclass. These records are stored as JSON, so their fields
must keep their names.
"""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.common.notes import Note, Tags
from fairsure.store.files import Json, read_record

SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class StudyInfo:
    """The facts about a whole study or audit, which go in its output file `provenance.json`.

    Attributes:
        fairsure: The version of this package.
        config: The complete configuration.
        config_digest: A hash of the settings that differ from their defaults. It takes the place of
            `config` in job keys.
        code: An id for the version of a study's training code. A user can give it as the setting
            `trained_with`, to keep the trained models after that code has changed.
        training_code: The hashes behind that id, one for each stage and method.
        modified_code: A hash of each of fairsure's modules that the study used, and that differed
            from the release's.
        audit: Whether this is an audit. The fields below are set only for one.
        checksums: The SHA-256 of each input file, by path.
        published: The paths of the tables and figures that the audit writes.
        revisions: The version of each audited Hugging Face classifier, by name.
        reading: Sentences that say how each column of the input files was interpreted.
        positive: The name of the positive class.
    """

    fairsure: str
    config: Json = field(compare=False)
    config_digest: str = ""
    code: str | None = None
    training_code: dict[str, str] = field(default_factory=dict)
    modified_code: dict[str, str] = field(default_factory=dict)
    audit: bool = False
    checksums: dict[str, str] = field(default_factory=dict)
    published: list[str] = field(default_factory=list)
    revisions: dict[str, str] = field(default_factory=dict)
    reading: list[str] = field(default_factory=list)
    positive: str | None = None

    @property
    def stand_in(self) -> bool:
        """Whether synthetic data stands in for the real data, as the config's "stand_in" says.

        The results then say nothing about real people.
        """
        return self.config["stand_in"]


@dataclass
class Provenance:
    """The facts that a stage fills in while it runs.

    They are copied into the fields of the same names in `JobSummary`, which describes each.
    """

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
    """The record of how one finished job went.

    Attributes:
        stage: The stage that it ran.
        seconds: How long its last attempt took.
        finished: The time at which it ended.
        device: "cpu", or the name of the GPU.
        code: A hash of this package's source files.
        versions: The version of each library, by name.
        notes: Its warnings, for the report.
        revisions: The version of each model that it downloaded or ran.
        checksums: The SHA-256 of each file that it read.
        fast_path: Whether it used the optimised GPU code. None for a job that has no such choice.
        parameters: The number of parameters of the model that it trained.
        epochs: The number of epochs that it trained for.
        epoch: The epoch whose weights were kept, if training was done by fairlib, a third-party
            library of debiasing methods.
        earlier_seconds: The time that it had spent before it was interrupted and resumed.
        dials: By evaluation split, a strength from 0 to 1 that the validation rows chose. It is for
            a debiasing method that predicts pairs of a class and a group, and says how fully the
            pairs' probabilities are corrected for their unequal numbers of training rows.
        picked: By evaluation split, the hyperparameters that the validation rows chose for a method
            that fits the network's last layer anew after training.
    """

    stage: str
    seconds: float
    finished: str
    device: str
    code: str
    versions: dict[str, str]
    notes: list[Note]
    revisions: dict[str, str] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    fast_path: bool | None = None
    parameters: int | None = None
    epochs: int | None = None
    epoch: int | None = None
    earlier_seconds: float | None = None
    dials: dict[str, float] = field(default_factory=dict)
    picked: dict[str, Json] = field(default_factory=dict)

    @property
    def hours(self) -> float:
        """The job's total running time in hours, including any before an interruption."""
        return (self.seconds + (self.earlier_seconds or 0)) / SECONDS_PER_HOUR


@dataclass(frozen=True)
class JobRecord:
    """The fields that every job's `record.json` has, whatever its stage."""

    job: str  # the job's id
    tags: Tags
    settings: Json
    frames: list[str]  # the names of the data frames of results that it wrote
    generated_data: bool  # whether the data was synthetic
    lineage: dict[str, JobSummary]  # this job and all that it depends on, by id


def record_of(folder: Path) -> JobRecord:
    """Read the record of the job that wrote this output folder."""
    return read_record(folder / "record.json", JobRecord)
