"""Declares every key of a config file, with its type and default. `docs/config.md` has the details.

A *study* is one run of the pipeline, and a *setup* is one data set with one model in it. A *method*
is a debiasing method, of which "standard" is no debiasing. A *score* is an uncertainty score. A
*learner* is a classifier other than the neural network, such as gradient-boosted trees.

A *policy* is a model with a rule for which rows to send to human review. A *goal* is a promise
about it, such as a limit on its error rate, which is tested on held-out calibration rows.

Results are measured on up to two *evaluation splits*: "imbalanced" is the held-out rows as they
are, and "balanced" a subsample with equal groups in each class. A *skew* is the share of each class
that one group has after resampling. OOD stands for out-of-distribution, and "the paper" is the
research paper that fairsure reproduces.

A *group* is the rows that share a value of a sensitive attribute, such as sex. The *demo* is a
built-in source of generated texts. An *encoder* is a pretrained model that turns texts into
vectors. `Method.named` looks up a method's class by its name.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from fairsure.common.notes import Note
from fairsure.data.bands import Bands, bands_of
from fairsure.data.columns import ColumnSettings
from fairsure.data.groups import MIN_GROUP
from fairsure.data.outcomes import outcomes_of
from fairsure.data.units import NO_UNIT, names_a_column
from fairsure.debiasing.base import Method, PostHoc
from fairsure.decision.goals import Goal, Goals
from fairsure.learners.base import FeatureLearner
from fairsure.metrics.selection import MIN_SKILL_SHARE
from fairsure.report.views import MAX_FIGURE_WIDTH, MIN_FIGURE_WIDTH
from fairsure.store.files import FORMAT_VERSION
from fairsure.store.origin import Origin

MINILM = "sentence-transformers/all-MiniLM-L6-v2"  # the default text encoder
# The default methods are: no debiasing, balanced training for equal opportunity, adversarial
# training with one discriminator and with several diverse ones, FairBatch, a penalty on the
# difference between groups' losses, balanced training over joint classes and groups, iterative
# nullspace projection, and a model that predicts class and group jointly.
METHODS = ["standard", "bteo", "adv", "dadv", "fairbatch", "gddiff", "btj", "inlp", "joint"]
# The default scores are: softmax response, three from Monte Carlo dropout (sampled maximum
# probability, probability variance, and Bayesian active learning by disagreement), Mahalanobis
# distance, deep deterministic uncertainty, the DeepFool attack's distance, hybrid uncertainty
# quantification, and one from the class probabilities before any reweighting.
SCORES = ["sr", "smp", "pv", "bald", "md", "ddu", "deepfool", "huq", "posterior"]


def _as_list(value: Any) -> Any:
    """Wrap a single value in a list, so that a user can write `seeds: 1` for `seeds: [1]`."""
    return value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_]*$")]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Share = Annotated[float, Field(gt=0, lt=1)]
Coverage = Annotated[float, Field(gt=0, le=1)]  # the share of rows that are decided automatically
Seed = Annotated[int, Field(ge=0, lt=2**32)]
OverridesByName = dict[str, dict[str, Any]]  # hyperparameters, by method, score or learner
EvalSplit = Literal["imbalanced", "balanced"]
# These are the names of the paper's data sets. First come the texts that serve as OOD rows.
OodSource = Literal["imdb", "20newsgroups", "trec", "sst2", "wmt16"]
# "bios" is biographies, and "bios_hub" their version on the Hugging Face Hub. "moji" is tweets, and
# "deepmoji" the same task as feature vectors.
Source = Literal["bios", "bios_hub", "moji", "deepmoji"] | OodSource


class Section(BaseModel):
    """The base of every section of the config. It refuses unknown keys, infinity and NaN."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class DataConfig(Section):
    """Where a setup's rows come from, and which of their columns hold what."""

    # "file" is the user's own data, "demo" is generated, and the others are the paper's data sets.
    source: Literal["file", "demo", "bios", "bios_hub", "moji", "deepmoji"] = "file"
    file: Path | None = None
    files: dict[Literal["train", "validation", "calibration", "test"], Path] = {}
    # The model reads either one column of text, or columns of features.
    text: str | None = None
    features: Names = []
    categorical: Names = []  # numeric columns whose values are categories
    label: str = "label"
    # These name the columns with sensitive attributes, such as sex, that put the rows in groups.
    group: Names = ["group"]  # columns whose combinations of values are the groups
    by: Names = []  # columns that are each an attribute
    identities: Names = []  # columns that are each a yes/no attribute
    bands: Bands = {}  # by numeric group column, the values at which its intervals start
    min_group: int = Field(default=MIN_GROUP, ge=0)  # a group with fewer rows is not compared
    split: str | None = None  # the column that says which split a row is in
    # The column that says which rows are not independent, such as those of one patient.
    unit: str | None = None
    time: str | None = None  # the column by which the latest rows are held out
    encoding: str = "utf-8"
    decimal: Literal[".", ","] = "."
    columns: Names = []  # the names of the columns, for a file with no header row
    cut: float | None = None  # a numeric label becomes 1 from this value up, and 0 below it
    missing: Names | None = None  # the words that stand for a missing label or group
    ood: dict[str, Path] = {}  # the user's files of OOD rows, by name
    ood_sources: list[OodSource] = []
    skew: Literal["mild", "strong"] = "mild"  # how closely the demo ties the label to the group
    split_seed: int = Field(default=0, ge=0)
    sample: float = Field(default=1.0, gt=0, le=1)  # the share of a built-in source's rows to use

    @field_validator("bands", mode="before")
    @classmethod
    def _parse_bands(cls, value: Any) -> Bands:
        """Read `bands` from a dictionary, or from one or more strings such as "age=35,50".

        Bands cut a numeric column into groups, here at the ages 35 and 50. `bands_of` parses them
        into `Bands`, which is a list of such cut points for each column.
        """
        if isinstance(value, dict):
            return bands_of(value)
        return bands_of([str(item) for item in _as_list(value)])

    @field_validator("ood", mode="before")
    @classmethod
    def _name_ood_files(cls, value: Any) -> Any:
        """Name OOD files that were given without names, so that "news.csv.gz" becomes "news"."""
        if isinstance(value, dict):
            return value
        paths = _as_list(value)
        paths_by_name = {Path(str(path).removesuffix(".gz")).stem: path for path in paths}
        if len(paths_by_name) < len(paths):
            raise ValueError("two OOD files have the same name. Give a mapping from name to file")
        return paths_by_name

    @model_validator(mode="after")
    def _reconcile_keys(self) -> Self:
        """Refuse contradictory keys, and set the defaults that depend on other keys."""
        if (self.by or self.identities) and "group" not in self.model_fields_set:
            self.group = []
        if self.source != "file":
            if self.file or self.files or self.features or self.by or self.identities:
                raise ValueError(f"source {self.source} takes no file, features, by or identities")
            # `unit` names a column unless it is unset, "" or "none".
            if names_a_column(self.unit) or self.time or self.bands:
                raise ValueError(f"source {self.source} takes no unit or time, nor bands")
            return self
        if not (self.group or self.by or self.identities):
            raise ValueError("name a column that holds the groups, as group, by or identities")
        if bool(self.file) == bool(self.files):
            raise ValueError("give either one file, or files with one for each split")
        if self.text and self.features:
            raise ValueError("give text or features, not both")
        if self.sample < 1:
            raise ValueError("sample applies to the built-in sources only")
        if not self.features and not self.text:
            self.text = "text"
        return self

    @property
    def needs_encoder(self) -> bool:
        """Whether the model's input is text, which a pretrained encoder turns into vectors."""
        if self.paths:
            # `input_kind` is the class for feature columns if `features` is set, or else for texts.
            return column_settings(self).input_kind.needs_encoder
        return self.source != "deepmoji"  # the only built-in source that consists of vectors

    @property
    def has_ood(self) -> bool:
        """Whether there are any OOD rows. The demo generates its own."""
        return bool(self.ood or self.ood_sources or self.source == "demo")

    @property
    def paths(self) -> dict[str, Path]:
        """The user's labelled files, by split. A single file with every split has the key "all"."""
        return {"all": self.file} if self.file else dict(sorted(self.files.items()))


def column_settings(data: DataConfig) -> ColumnSettings:
    """Copy the keys that say how to read a file into a plain dataclass, `ColumnSettings`.

    Its `unit` is "", which means that all rows are independent, if the user gave `unit: none` or
    the source is built in. `NO_UNIT` is the word "none".
    """
    columns = ColumnSettings(**data.model_dump(include=set(ColumnSettings.__dataclass_fields__)))
    if data.unit == NO_UNIT or data.source != "file":
        return replace(columns, unit="")
    return columns


class ModelConfig(Section):
    """The pretrained text encoder, and how it is used."""

    encoder: str = MINILM  # a name on the Hugging Face Hub, or a folder
    revision: str | None = None  # a commit on the Hub
    fine_tune: bool = False  # if false, the encoder is frozen and only an MLP on top is trained
    pooling: Literal["auto", "pooler", "first", "mean", "max", "last"] = "auto"
    prompt: str | None = None  # it is put before every text
    max_tokens: int | None = Field(default=None, ge=4)


class TrainingConfig(Section):
    """The hyperparameters of the neural network's training loop."""

    batch_size: int = Field(default=128, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    max_epochs: int = Field(default=20, ge=1)
    patience: int = Field(default=5, ge=1)
    # This picks the best epoch. DTO is the distance to the optimum of accuracy and fairness.
    criterion: Literal["balanced_dto", "loss", "accuracy"] = "balanced_dto"
    min_steps: int = Field(default=25, ge=0)  # an epoch repeats its batches until it has this many
    # To be picked by DTO, a model needs this share of the best balanced accuracy above chance.
    min_skill: float = Field(default=MIN_SKILL_SHARE, ge=0, le=1)


# These replace the defaults of `TrainingConfig` when the encoder is fine-tuned.
FINE_TUNING_DEFAULTS = {"batch_size": 32, "learning_rate": 3e-5}
# These are the values that a grid search tries by default, with and without fine-tuning.
FINE_TUNING_GRID = {
    "batch_size": [16, 32],
    "learning_rate": [1e-6, 5e-6, 1e-5, 3e-5, 5e-5],
    "weight_decay": [0, 1e-4],
}
MLP_GRID = {
    "batch_size": [64, 128, 256, 512, 1024],
    "learning_rate": [1e-2, 5e-3, 3e-3, 1e-3, 5e-4, 1e-4],
    "dropout": [0, 0.1, 0.2, 0.3],
}


class BalancedOverrides(Section):
    """The hyperparameters that differ for evaluation on rows with equal groups in each class."""

    training: dict[str, Any] = {}
    method_options: OverridesByName = {}


class Grid(Section):
    """The values that a hyperparameter search tries, in place of the default ones."""

    training: dict[str, list[Any]] = {}  # the values of each training key, which are all combined
    methods: dict[str, list[dict[str, Any]]] = {}  # for each method, the sets of options to try


# Each type of goal, such as `max_miss`, is an optional key of a setup whose value is the goal's
# limit. Some goals also take a limit for each class. pydantic takes a field as (type, default).
_goal_fields: dict[str, Any] = {
    name: (Share | dict[str, Share] | None if goal.takes_classes else Share | None, None)
    for name, goal in Goal.known().items()
}
GoalKeys: Any = create_model("GoalKeys", __base__=Section, **_goal_fields)


class Setup(GoalKeys):
    """One data set and model, with the debiasing methods, uncertainty scores and goals for it."""

    title: str | None = None
    data: DataConfig
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()
    methods: Names = Field(default=METHODS, min_length=1)
    scores: Names = Field(default=SCORES, min_length=1)
    learners: Names = ["auto"]
    ood_scores: Names | None = None  # the scores to compute on OOD rows; by default, all of them
    seeds: Annotated[list[Seed], BeforeValidator(_as_list)] = Field(default=[1, 2, 3], min_length=1)
    # The whole setup is repeated on rows that are resampled to each of these skews.
    skews: Annotated[list[Share], BeforeValidator(_as_list), Field(min_length=1)] | None = None
    eval_splits: list[EvalSplit] = Field(default=["imbalanced", "balanced"], min_length=1)
    method_options: OverridesByName = {}
    method_training: OverridesByName = {}  # for each method, the `training` keys that differ
    score_options: OverridesByName = {}
    learner_options: OverridesByName = {}
    balanced: BalancedOverrides = BalancedOverrides()
    share_runs: bool = True  # whether one training run may serve both evaluation splits
    # These are the number of passes and the dropout rate of Monte Carlo dropout.
    mc_passes: int = Field(default=20, ge=2)
    mc_dropout: float = Field(default=0.1, gt=0, lt=1)
    search: bool = False  # whether to tune the hyperparameters by grid search
    sweep: bool = False  # whether to report test results for every point of each method's grid
    grid: Grid = Grid()
    engine: Literal["fairsure", "fairlib"] = "fairsure"  # the library that trains the network
    fast: bool | Literal["auto"] = "auto"  # whether a GPU may use code faster than plain float32
    extra_metrics: bool = True  # whether to add metrics beyond the paper's, such as calibration
    bootstrap: int = Field(default=1000, ge=0)  # the number of draws for confidence intervals
    coverages: Annotated[list[Coverage], BeforeValidator(_as_list)] = [0.8]
    baseline: bool = True  # whether to fit a simple classifier to compare with
    recommend: bool = True  # whether to choose a policy and save its model
    costs: dict[str, Annotated[float, Field(gt=0)]] = {}  # by class, the cost of an error on it
    # This is the confidence level with which the goals must be shown to hold.
    confidence: float = Field(default=0.95, gt=0, lt=1)
    infer_groups: bool = False  # whether the policy may use a row's predicted group
    # This is the share of rows to hold out for testing the goals, if there are any.
    calibration_share: float = Field(default=0.4, gt=0, lt=1)

    @field_validator("methods", "scores", "learners", "seeds", "skews", "eval_splits", "coverages")
    @classmethod
    def _refuse_repeats(cls, values: list[Any] | None) -> list[Any] | None:
        """Return a list of config values unchanged, or raise an error if one occurs twice."""
        if values and len(set(values)) < len(values):
            raise ValueError("a value is given twice")
        return values

    @model_validator(mode="after")
    def _reconcile_keys(self) -> Self:
        """Refuse contradictory keys, and set the defaults that depend on other keys."""
        self.eval_splits = sorted(self.eval_splits, reverse=True)  # "imbalanced" comes first
        if self.model.fine_tune:
            explicit_training = self.training.model_dump(exclude_unset=True)
            self.training = TrainingConfig.model_validate(FINE_TUNING_DEFAULTS | explicit_training)
        if not self.data.needs_encoder and (self.model != ModelConfig() or self.data.ood_sources):
            raise ValueError("an encoder, fine_tune and ood_sources need text, not features")
        # fairlib is an external debiasing library that can train the network in place of fairsure.
        # It needs fixed features, which means inputs that training does not change, as fine-tuning
        # an encoder would.
        if self.engine == "fairlib" and "methods" not in self.model_fields_set:
            # "joint" is the only default method that cannot run with fairlib.
            self.methods = [name for name in self.methods if name != "joint"]
        if self.engine == "fairlib" and self.model.fine_tune:
            raise ValueError(
                "the fairlib engine trains on fixed features only: leave out engine or fine_tune"
            )
        if self.skews:
            if self.goals or ("recommend" in self.model_fields_set and self.recommend):
                raise ValueError(
                    "skews resamples the rows, so a policy for them would promise nothing about "
                    "yours: leave out the goals and recommend, or the skews"
                )
            self.skews = sorted(self.skews)
            self.recommend = False
        if self.goals and not (self.recommend and "imbalanced" in self.eval_splits):
            raise ValueError("a goal needs `recommend: true`, and imbalanced among eval_splits")
        return self

    @property
    def goals(self) -> Goals:
        """The goals' limits, `costs` and `confidence` as one record.

        `bool` of the record is False if there is neither a limit nor a cost. `Goals.of` picks those
        keys out of all the settings.
        """
        return Goals.of(**dict(self))

    def points(self, name: str) -> dict[str, float]:
        """Return each of `skews`, by the name of the copy of this setup that is resampled to it.

        `name` is this setup's own name. For "main" and the skew 0.9, the result is
        {"main_skew_90": 0.9}.
        """
        return {
            f"{name}_skew_{100 * skew:.10g}".replace(".", "_"): skew for skew in self.skews or []
        }

    @property
    def holds_out_validation_rows(self) -> bool:
        """Whether any method needs validation rows to be set aside for it alone.

        Only a post-hoc method can, which is one that refits a trained network's last layer. Its
        `holds_out` names the split from which it takes rows for that refit.
        """
        return any(
            issubclass(method, PostHoc) and method.holds_out == "validation"
            for method in map(Method.named, self.methods)
        )

    @property
    def learner_methods(self) -> list[str]:
        """The debiasing methods to try with each of `learners`, in one fit for each pair.

        They are "standard", always, and those of `methods` that need no network training loop.
        `FeatureLearner`, the base class of the learners, says which those are.
        """
        supported = (name for name in self.methods if FeatureLearner.supports(Method.named(name)))
        return list(dict.fromkeys(["standard", *supported]))

    @property
    def main_split(self) -> str:
        """The evaluation split whose held-out rows are used to choose among the models."""
        return "imbalanced" if "imbalanced" in self.eval_splits else "balanced"


class Cluster(Section):
    """The most memory and time that one job may ask a cluster's scheduler for."""

    max_memory_mb: int = Field(default=64_000, ge=500)
    max_minutes: int = Field(default=1440, ge=1)


class Study(Section):
    """The whole config of one run of the pipeline."""

    format_version: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    name: Name = "study"
    out: Annotated[str, Field(pattern=r"^[^{}]+$")] | None = None  # the folder for the results
    base: Literal["paper", "miniature", "laptop"] | None = None  # a shipped study to start from
    # These are Python files with the user's own methods, scores or learners.
    plugins: Annotated[list[Path], BeforeValidator(_as_list)] = []
    stand_in: bool = False  # whether to mark every output as made from generated data
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = Field(default=4, ge=1)  # for a job that runs an encoder on the CPU
    cache: Path | None = None  # a folder in which studies share encoded texts
    feature_cache_mb: int = Field(default=2000, ge=0)  # the most that this folder may hold
    # This is the width in inches at which the figures will be printed.
    figure_width: float | None = Field(default=None, ge=MIN_FIGURE_WIDTH, le=MAX_FIGURE_WIDTH)
    # These are the reports' words for the classes, such as "approved" for the class 1.
    outcomes: Annotated[dict[str, str], BeforeValidator(outcomes_of)] = {}
    cluster: Cluster = Cluster()
    sources: dict[Source, Path] = {}  # local copies of the paper's data sets
    checksums: dict[str, str] = {}  # the expected SHA-256 of their files
    # This names an earlier version of the training code, whose models are then not retrained.
    trained_with: Annotated[str, Field(pattern=r"^code-[0-9a-f]+$")] | None = None
    setups: dict[Name, Setup]
    _notes: list[Note] = []
    _origin: Origin = Origin(defaults={}, built_in=[])

    @property
    def origin(self) -> Origin:
        """The `Origin`: a record of the fairsure release with which the study was first run.

        It holds that release's defaults and the names of its methods, scores and learners, so that
        an upgrade changes no result.
        """
        return self._origin

    def set_origin(self, origin: Origin) -> None:
        """Attach the record of the defaults of the release that first ran the study.

        It is read from the results folder, and no config key sets it.
        """
        self._origin = origin

    @property
    def notes(self) -> list[Note]:
        """Warnings that say where the study differs from what its settings seem to ask for.

        Each `Note` has the text of one warning, and names the setup that it is about, if any.
        """
        return self._notes

    @property
    def folder(self) -> Path:
        """The folder that holds the study's results, and the cached outputs of its jobs."""
        return Path(self.out or f"results/{self.name}")
