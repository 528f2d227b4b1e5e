"""What each stage is told. All of it enters the job's key, but for fields marked `compare=False`.

A field at its default stays out of the key. So a field that is added later must default to what
was done before it existed, and that default must never change.
"""

from dataclasses import dataclass, field
from typing import Literal

from fairsure.common.notes import Note
from fairsure.data.dataset import ColumnSettings
from fairsure.decision.goals import Goals
from fairsure.report.views import Legend, View
from fairsure.results.lineage import StudyInfo
from fairsure.results.measure import Measures
from fairsure.store.feature_cache import SharedFeatures
from fairsure.store.files import Json
from fairsure.training.settings import TrainingSettings

Options = Json  # of a method or score, which declares their names and types itself
Fast = bool | Literal["auto"]


@dataclass(frozen=True)
class Settings:
    """Also the settings of a stage that has none."""


@dataclass(frozen=True)
class Generate(Settings):
    what: str  # "sources" or "encoders"


@dataclass(frozen=True)
class DownloadEncoder(Settings):
    encoder: str
    revision: str | None


@dataclass(frozen=True)
class DownloadSource(Settings):
    source: str
    copy: str | None  # the checksum of the user's own copy
    checksums: dict[str, str]
    stand_in: bool
    copy_path: str | None = field(compare=False)


@dataclass(frozen=True)
class Prepare(Settings):
    part: str  # "labelled" or "ood"
    source: str
    columns: ColumnSettings
    stand_in: bool
    sample: float
    checksums: dict[str, str]
    files: dict[str, str] = field(compare=False)  # by split, or by OOD set


@dataclass(frozen=True)
class PrepareLabelled(Prepare):
    split_seed: int
    calibration_share: float
    min_group: int = 0
    skew: str = "mild"  # of the demo's rows
    reweighting: bool = False  # whether a method refits on half of the validation rows


@dataclass(frozen=True)
class Resample(Settings):
    skew: float
    skews: tuple[float, ...]  # all of the sweep's, which share one number of training rows
    min_group: int
    split_seed: int


@dataclass(frozen=True)
class TextModel:
    fine_tune: bool
    pooling: str
    max_tokens: int | None
    checksum: str | None = None  # of the user's folder
    as_declared: bool = False
    prompt: str | None = None


@dataclass(frozen=True)
class Encode(Settings):
    part: str
    model: TextModel | None  # None where the rows come with features
    made_up: str | None
    folder: str | None = field(compare=False)
    shared: SharedFeatures | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Train(Settings):
    method: str
    training: TrainingSettings
    options: Options
    eval_splits: tuple[str, ...]
    fast: Fast
    keep_weights: bool
    spares_rows: bool = False  # for a post-hoc method to refit on


@dataclass(frozen=True)
class Refit(Settings):
    options: Options
    eval_splits: tuple[str, ...]
    method: str = field(compare=False)  # the job's tags hold it too
    min_skill: float = 0.0


@dataclass(frozen=True)
class Fit(Settings):
    learner: str
    learner_options: Options
    method: str
    options: Options
    eval_splits: tuple[str, ...]
    min_skill: float


@dataclass(frozen=True)
class Select(Settings):
    part: str  # "training" or "options"
    criterion: str
    min_skill: float = 0.0


@dataclass(frozen=True)
class Predict(Settings):
    reads: list[str]
    mc_passes: int
    mc_dropout: float
    fast: Fast
    float32: bool


@dataclass(frozen=True)
class Scoring(Settings):
    scores: dict[str, Options]
    eval_splits: tuple[str, ...]
    measures: Measures


@dataclass(frozen=True)
class MeasureBaseline(Settings):
    eval_splits: tuple[str, ...]


@dataclass(frozen=True)
class CheckGoals(Settings):
    goals: Goals


@dataclass(frozen=True)
class Recommend(Settings):
    goals: Goals
    scores: list[str]
    of_logits: list[str]  # those of them that can be worked out anew from shifted logits
    plain: list[str]  # the runs with no debiasing, of which one is the incumbent
    infer_groups: bool
    min_skill: float
    kept: Json  # a decision to keep for as long as it holds, if the study's origin has one


@dataclass(frozen=True)
class Deploy(Settings):
    scores: dict[str, Options]
    columns: ColumnSettings
    stand_in: bool
    legend: Legend


@dataclass(frozen=True)
class Collect(Settings):
    notes: list[Note]
    rivals: list[list[str]]  # setups with the same rows and goals
    # By setup, the name and title of the learner whose plain runs are its baseline.
    baselines: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Publish(Settings):
    about: StudyInfo


@dataclass(frozen=True)
class Draw(Settings):
    views: list[View]
    legend: Legend


@dataclass(frozen=True)
class Report(Settings):
    views: list[View]
    legend: Legend
    about: StudyInfo


@dataclass(frozen=True)
class Partial(Report):
    results: list[str]  # the folders that a finished study has
