"""Defines the settings that each stage of the pipeline is given. A stage is a type of job.

A job's *key* is a hash that names its folder in the cache, and every field here enters it, except
those marked `compare=False`. A field at its default also stays out. So a field that is added later
must default to what was done before it existed, and that default must never change. Saved plans
refer to these classes by name.

A *study* is one run of the pipeline, and a *setup* is one data set with one model in it. A *method*
is a debiasing method, a *score* an uncertainty score, and a *learner* a classifier other than the
neural network. The *evaluation splits* are "imbalanced", the held-out rows as they are, and
"balanced", a subsample with equal groups in each class. A *policy* is a model with a rule for which
rows go to human review, and *goals* are promises about it, such as a limit on its error rate.
`min_skill` is the share of the best candidate's balanced accuracy above chance that a model needs
in order to be chosen. `stand_in` says that the data is generated. OOD is out-of-distribution.

A *group* is the rows that share a value of a sensitive attribute, such as sex. `Json` is a
dictionary of JSON values. `ColumnSettings` say which columns of a file hold what, and
`TrainingSettings` are the training loop's hyperparameters, such as the learning rate.
"""

from dataclasses import dataclass, field
from typing import Literal

from fairsure.common.notes import Note
from fairsure.data.columns import ColumnSettings, UserFiles
from fairsure.decision.goals import Goals
from fairsure.report.views import Legend, View
from fairsure.results.lineage import StudyInfo
from fairsure.results.measure import Measures
from fairsure.store.feature_cache import SharedFeatures
from fairsure.store.files import Json
from fairsure.training.settings import TrainingSettings

Options = Json  # the hyperparameters of a method, score or learner, whose class declares them
# Whether a GPU may use code that is faster than plain float32. Such code is checked first. If it
# fails, True stops the job, and "auto" goes on without it.
Fast = bool | Literal["auto"]
RUNS_FOLDER = "runs"  # in the study's folder; it has links to each trained model's results


@dataclass(frozen=True)
class Settings:
    """The base class of all settings. A stage that has none is given an instance of it."""


@dataclass(frozen=True)
class Generate(Settings):
    """Settings for writing made-up files that replace downloads in an offline test run."""

    what: str  # "sources" for data sets, or "encoders" for tiny text encoders


@dataclass(frozen=True)
class DownloadEncoder(Settings):
    """Settings for fetching a pretrained text encoder from the Hugging Face Hub."""

    encoder: str
    revision: str | None  # a commit on the Hub, or None for the latest


@dataclass(frozen=True)
class DownloadSource(Settings):
    """Settings for fetching a built-in data set, or for taking it from the user's local copy."""

    source: str  # the data set's name
    copy: str | None  # the checksum of the local copy, if there is one
    checksums: dict[str, str]  # the SHA-256 that the user expects of each file
    stand_in: bool
    copy_path: str | None = field(compare=False)


@dataclass(frozen=True)
class Prepare(Settings):
    """Settings for reading and checking rows. OOD rows need no more than these."""

    part: str  # which of a setup's rows: "labelled" or "ood"
    source: str  # "file" for the user's files, or else the name of a built-in data set
    columns: ColumnSettings
    stand_in: bool
    sample: float  # the share of a built-in data set's rows to use
    checksums: dict[str, str]  # of each of `files`
    files: dict[str, str] = field(compare=False)  # paths, by split or by the name of an OOD set
    # For each of `files`, this is a checksum of the images that its rows name, if there are any.
    image_checksums: dict[str, str] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class PrepareLabelled(Prepare):
    """Settings for reading the labelled rows, and dividing them into splits."""

    split_seed: int
    calibration_share: float  # the share of rows to hold out for testing the goals
    min_group: int = 0  # a group with fewer rows is not compared with the others
    skew: str = "mild"  # how closely generated labels are tied to the groups
    reweighting: bool = False  # whether to set half of the validation rows aside for a method's use


@dataclass(frozen=True)
class Resample(Settings):
    """Settings for drawing rows with a skew: the share of each class that one group has."""

    skew: float
    skews: tuple[float, ...]  # all of the setup's skews, which get the same number of training rows
    min_group: int  # a group with fewer rows is not drawn
    split_seed: int


@dataclass(frozen=True)
class TextModel:
    """How a pretrained encoder is to read texts. One of images has only the `checksum`."""

    fine_tune: bool
    pooling: str
    max_tokens: int | None
    checksum: str | None = None  # of the encoder's folder, if the user gave a local one
    # Whether to apply all that the encoder's files declare, such as a prompt and layers after
    # pooling. If false, only the pooling is taken from them.
    as_declared: bool = False
    prompt: str | None = None  # it is put before every text
    lora: int | None = None  # the rank of the adapter that is trained in place of all the weights


@dataclass(frozen=True)
class Encode(Settings):
    """Settings for turning texts into tokens, or texts or images into frozen features."""

    part: str  # which of a setup's rows: "labelled" or "ood"
    model: TextModel | None  # None if the rows already have features
    made_up: str | None  # the name of a generated tiny encoder, if one is used
    folder: str | None = field(compare=False)  # the encoder's folder, if the user gave a local one
    # The cache in which several studies share their encoded texts, if there is one.
    shared: SharedFeatures | None = field(default=None, compare=False)
    images: UserFiles | None = field(default=None, compare=False)  # where any images are named


@dataclass(frozen=True)
class Train(Settings):
    """Settings for training the neural network with one method."""

    method: str
    training: TrainingSettings
    options: Options  # the method's
    eval_splits: tuple[str, ...]  # each of these picks its own best epoch
    fast: Fast
    keep_weights: bool  # false if only the validation results are needed, as in a search
    spares_rows: bool = False  # whether to leave out training rows for refitting the last layer


@dataclass(frozen=True)
class Refit(Settings):
    """Settings for a post-hoc method, which fits a new last layer for a trained network."""

    options: Options  # the method's
    eval_splits: tuple[str, ...]
    method: str = field(compare=False)  # the method's name enters the key separately
    min_skill: float = 0.0
    criterion: str = "balanced_dto"  # the validation result by which to pick a layer


@dataclass(frozen=True)
class Fit(Settings):
    """Settings for fitting a learner with one method."""

    learner: str
    learner_options: Options
    method: str
    options: Options  # the method's
    eval_splits: tuple[str, ...]
    min_skill: float
    criterion: str = "balanced_dto"  # the validation result by which to pick a dial


@dataclass(frozen=True)
class Select(Settings):
    """Settings for picking the best point in one step of a hyperparameter grid search."""

    part: str  # what the step tunes: "training" (the training loop) or "options" (a method's)
    criterion: str  # the validation result by which to pick
    min_skill: float = 0.0


@dataclass(frozen=True)
class Predict(Settings):
    """Settings for running a trained network and storing its outputs."""

    # The optional outputs to compute: "mc_logits" from Monte Carlo dropout, and "head_distance",
    # the distance to the decision boundary that the DeepFool attack finds.
    reads: list[str]
    mc_passes: int  # the number of Monte Carlo dropout passes
    mc_dropout: float  # the dropout rate in those passes
    fast: Fast
    float32: bool  # whether to keep to plain float32, whatever `fast` says


@dataclass(frozen=True)
class Scoring(Settings):
    """Settings for computing scores from a model's stored outputs, and metrics from the scores."""

    scores: dict[str, Options]
    eval_splits: tuple[str, ...]
    measures: Measures  # whether to add bootstrap intervals, calibration error and the like


@dataclass(frozen=True)
class MeasureBaseline(Settings):
    """Settings for fitting and evaluating a simple classifier to compare the networks with."""

    eval_splits: tuple[str, ...]


@dataclass(frozen=True)
class CheckGoals(Settings):
    """Settings for the warning, before training, that there are too few rows to prove a goal."""

    goals: Goals


@dataclass(frozen=True)
class Recommend(Settings):
    """Settings for choosing a policy, and testing its goals on the calibration rows."""

    goals: Goals
    scores: list[str]  # the scores that the policy may use
    # These are the ones that can be recomputed after the policy has added offsets to the logits.
    of_logits: list[str]
    # The models with no debiasing. One is taken as what the user would run without fairsure.
    plain: list[str]
    infer_groups: bool  # whether the policy may use a row's predicted group
    min_skill: float
    kept: Json  # an earlier release's decision, to keep for as long as it meets the goals; or {}


@dataclass(frozen=True)
class Deploy(Settings):
    """Settings for saving the chosen policy and its model as a folder that can decide new rows."""

    scores: dict[str, Options]
    columns: ColumnSettings
    stand_in: bool
    legend: Legend  # the titles of the methods, scores and setups
    images: UserFiles | None = field(default=None, compare=False)  # where any images are named


@dataclass(frozen=True)
class Collect(Settings):
    """Settings for gathering the results of all jobs into one set of tables."""

    notes: list[Note]  # warnings about the config
    # These are lists of setups with the same rows and goals, so that the best of each can be named.
    rivals: list[list[str]]
    # By setup, the name and title of the learner that, with no debiasing, is its baseline.
    baselines: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class RunFolders:
    """The cache folders of one trained model, for one version of the held-out rows."""

    path: str  # the folder of links to its files: "runs/<setup>/<method>/seed_<seed>/<eval_split>"
    eval_split: str
    # Each has the folder for the labelled rows, and then any for the out-of-distribution rows.
    outputs: list[str]  # with logits and hidden states
    scores: list[str]  # with uncertainty scores


@dataclass(frozen=True)
class Publish(Settings):
    """Settings for writing the study's metrics, chosen policy and versions into its folder."""

    about: StudyInfo  # the config and the versions, for `provenance.json`
    views: list[View]  # those of the figures, which are saved so that they can be drawn again
    legend: Legend  # the titles of the methods, scores and setups
    runs: list[RunFolders]  # the results to make links to


@dataclass(frozen=True)
class Draw(Settings):
    """Settings for writing tables, or a figure."""

    views: list[View]  # each describes one table or figure
    legend: Legend  # the titles of the methods, scores and setups


@dataclass(frozen=True)
class Report(Settings):
    """Settings for writing the HTML report."""

    views: list[View]  # each describes one table or figure
    legend: Legend  # the titles of the methods, scores and setups
    about: StudyInfo  # the config and the versions


@dataclass(frozen=True)
class Partial(Report):
    """Settings for a report on the jobs that have finished so far."""

    results: list[str]  # the cache folders with results that the finished study will have
