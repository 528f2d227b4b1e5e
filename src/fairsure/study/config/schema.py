"""Declares every key of a config file. `make reference` lists them, with the docstrings here.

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
DINOV2 = "facebook/dinov2-small"  # the default encoder of images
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

    source: Literal["file", "demo", "bios", "bios_hub", "moji", "deepmoji"] = "file"
    """It is "file" for your own data, "demo" for generated rows, or one of the paper's data
    sets."""
    file: Path | None = None
    """One labelled file holds all the rows."""
    files: dict[Literal["train", "validation", "calibration", "test"], Path] = {}
    """Or there is a file for each of train and test, and perhaps validation and calibration."""
    text: str | None = None
    """This column has the text. It is "text" unless there are images or features."""
    image: str | None = None
    """Or this column has the image, as a path from the file's folder or as a record of the Hub."""
    features: Names = []
    """Or the model reads these columns of numbers, categories or vectors. Patterns are allowed."""
    categorical: Names = []
    """These numeric columns hold categories."""
    label: str = "label"
    """This column has the true class."""
    group: Names = ["group"]
    """The groups are the combinations of these columns. With `by` or `identities` there is no
    default."""
    by: Names = []
    """Each of these columns is an attribute of its own."""
    identities: Names = []
    """Each of these yes/no columns is an attribute of its own."""
    bands: Bands = {}
    """A numeric group column is cut at these values, as in `{age: [35, 50]}`. An empty list keeps
    every value."""
    min_group: int = Field(default=MIN_GROUP, ge=0)
    """A group with fewer rows in a split is shown, but not compared."""
    split: str | None = None
    """This column says which split a row is in. It is "split" if the file has that."""
    unit: str | None = None
    """This column has a row's person, author or template, or is "none". By default, copies of a row
    are one unit."""
    time: str | None = None
    """The latest rows by this column are held out."""
    encoding: str = "utf-8"
    """Text files have this encoding."""
    decimal: Literal[".", ","] = "."
    """Text files have this decimal mark."""
    columns: Names = []
    """These name the columns of a file with no header."""
    cut: float | None = None
    """A numeric label becomes 1 from this value up, and 0 below it."""
    missing: Names | None = None
    """These words stand for no value among labels, groups and numbers. Give `[]` for none."""
    ood: dict[str, Path] = {}
    """These files have out-of-distribution rows, as a list or by name."""
    ood_sources: list[OodSource] = []
    """These are among the paper's such sets: imdb, 20newsgroups, trec, sst2 and wmt16."""
    skew: Literal["mild", "strong"] = "mild"
    """This is how closely the demo ties the job to the gender. For your own rows, see `skews`."""
    split_seed: int = Field(default=0, ge=0)
    """This decides the splits, which training seeds never do."""
    sample: float = Field(default=1.0, gt=0, le=1)
    """This share of a built-in source's rows is used."""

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
            if self.paths or self.image or self.features or self.by or self.identities:
                raise ValueError(
                    f"source {self.source} takes no file, features, by or identities, nor an image"
                )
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
        if self.image and (self.text or self.features or self.ood_sources):
            raise ValueError("image goes with no text, features or ood_sources")
        if self.sample < 1:
            raise ValueError("sample applies to the built-in sources only")
        if not (self.features or self.image or self.text):
            self.text = "text"
        return self

    @property
    def needs_encoder(self) -> bool:
        """Whether the model's input is texts or images, which an encoder turns into vectors."""
        if self.paths:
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
    """The pretrained encoder, and how it is used. For images it takes only the first two keys."""

    encoder: str = MINILM
    """This is a Hugging Face name or a folder. Remote code is never run. For images the default is
    facebook/dinov2-small."""
    revision: str | None = None
    """This is a commit on the Hub. It is pinned for the defaults and BERT, or else the latest."""
    fine_tune: bool = False
    """If true, the whole encoder is trained, and not only an MLP on top."""
    lora: int | None = Field(default=None, ge=1, le=1024)
    """The encoder is fine-tuned through a LoRA adapter of this rank, and is otherwise frozen."""
    pooling: Literal["auto", "pooler", "first", "mean", "max", "last"] = "auto"
    """This says how token states become features. "auto" does as the model needs."""
    prompt: str | None = None
    """This is put before every text, in place of the encoder's own prompt."""
    max_tokens: int | None = Field(default=None, ge=4)
    """Longer texts are cut here. Without it they are read whole, or reviewed."""


class TrainingConfig(Section):
    """The hyperparameters of the neural network's training loop."""

    batch_size: int = Field(default=128, ge=1)
    """A step takes so many rows. With `fine_tune` or `lora` the default is 32."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The default is 3e-5 with `fine_tune`, and 3e-4 with `lora`."""
    optimiser: Literal["adam", "adamw"] = "adam"
    """With `lora` the default is adamw, which decouples the weight decay."""
    warmup_steps: int = Field(default=0, ge=0)
    """The learning rate rises linearly over so many first steps. With `lora` the default is 50."""
    weight_decay: float = Field(default=0.0, ge=0)
    """This is Adam's L2 penalty, or AdamW's decay. With `lora` the default is 0.01."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """This is the rate in the head. An encoder keeps its own."""
    max_epochs: int = Field(default=20, ge=1)
    """Training stops after so many epochs at the latest."""
    patience: int = Field(default=5, ge=1)
    """Training stops after so many epochs without a new best."""
    criterion: Literal["balanced_dto", "worst_group", "loss", "accuracy"] = "balanced_dto"
    """The best epoch is the best by this, on the validation rows. worst_group, the accuracy of the
    worst cell, also chooses among last layers, dials and a method's options."""
    min_steps: int = Field(default=25, ge=0)
    """An epoch repeats its batches until it has this many."""
    min_skill: float = Field(default=MIN_SKILL_SHARE, ge=0, le=1)
    """To be chosen by balanced DTO, a model needs this share of the best skill."""


# These replace the defaults of `TrainingConfig` when the encoder is fine-tuned.
FINE_TUNING_DEFAULTS = {"batch_size": 32, "learning_rate": 3e-5}
# With LoRA, these replace those in turn. They are the usual values, and were not tuned here.
LORA_DEFAULTS = {
    "learning_rate": 3e-4,
    "optimiser": "adamw",
    "weight_decay": 0.01,
    "warmup_steps": 50,
}
# These are the values that a grid search tries by default, with and without fine-tuning.
LORA_GRID = {"batch_size": [16, 32], "learning_rate": [1e-4, 3e-4, 1e-3]}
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
    """These `training` keys differ."""
    method_options: OverridesByName = {}
    """These options differ, by method."""


class Grid(Section):
    """The values that a hyperparameter search tries, in place of the default ones."""

    training: dict[str, list[Any]] = {}
    """These are the values of each `training` key, which are all combined. By default they are the
    paper's."""
    methods: dict[str, list[dict[str, Any]]] = {}
    """These are the sets of options to try, by method."""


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
    """Tables and figures show this. By default it is the file's name."""
    data: DataConfig
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()
    methods: Names = Field(default=METHODS, min_length=1)
    """These are the debiasing methods, or "all". With no groups in training, the default is
    standard, jtt, afr and dfr."""
    scores: Names = Field(default=SCORES, min_length=1)
    """These are the uncertainty scores, or "all"."""
    learners: Names = ["auto"]
    """These classifiers run beside the MLP: trees, logistic or none. "auto" is trees for a table
    and logistic for frozen features, unless `baseline` is false."""
    ood_scores: Names | None = None
    """These scores are computed on out-of-distribution rows, by default all. Leaving out those of
    Monte Carlo dropout saves its passes."""
    seeds: Annotated[list[Seed], BeforeValidator(_as_list)] = Field(default=[1, 2, 3], min_length=1)
    """Each method is trained once with each seed."""
    skews: Annotated[list[Share], BeforeValidator(_as_list), Field(min_length=1)] | None = None
    """The whole setup is repeated on rows that are resampled to each of these skews."""
    eval_splits: list[EvalSplit] = Field(default=["imbalanced", "balanced"], min_length=1)
    """The models are measured on these versions of the held-out rows: imbalanced, balanced."""
    method_options: OverridesByName = {}
    """These are the methods' own options, by method."""
    method_training: OverridesByName = {}
    """These `training` keys differ, by method."""
    score_options: OverridesByName = {}
    """These are the scores' options, by score."""
    learner_options: OverridesByName = {}
    """These are the learners' options, by learner."""
    balanced: BalancedOverrides = BalancedOverrides()
    share_runs: bool = True
    """If true, one training run serves both evaluation splits where their settings agree."""
    mc_passes: int = Field(default=20, ge=2)
    """Monte Carlo dropout makes so many passes."""
    mc_dropout: float = Field(default=0.1, gt=0, lt=1)
    """Monte Carlo dropout has this rate."""
    search: bool = False
    """If true, the hyperparameters are tuned by the paper's grid search."""
    sweep: bool = False
    """If true, every point of each method's grid is also tested, with the first seed."""
    grid: Grid = Grid()
    engine: Literal["fairsure", "fairlib"] = "fairsure"
    """This library trains the network. fairlib takes fixed features only."""
    fast: bool | Literal["auto"] = "auto"
    """On a GPU, "auto" takes the fast path if it passes its check. With true a failed check stops
    the study, and false keeps to plain float32."""
    extra_metrics: bool = True
    """If true, the metrics that the paper lacks are added, such as calibration."""
    bootstrap: int = Field(default=1000, ge=0)
    """The intervals take so many draws. With 0 there are none."""
    coverages: Annotated[list[Coverage], BeforeValidator(_as_list)] = [0.8]
    """Results by cell are also given with these shares of the rows accepted."""
    conformal: Share | None = None
    """Prediction sets are calibrated to cover this share of the rows, and measured by cell."""
    baseline: bool = True
    """If true, a plain classifier is fitted to compare with."""
    recommend: bool = True
    """If true, a policy is chosen and saved with its model. With `skews` it is false."""
    costs: dict[str, Annotated[float, Field(gt=0)]] = {}
    """An error on each named class counts so many times."""
    confidence: float = Field(default=0.95, gt=0, lt=1)
    """The goals are guaranteed with this confidence."""
    infer_groups: bool = False
    """If true, the policy may use a row's likely group, and Joint may be deployed."""
    calibration_share: float = Field(default=0.4, gt=0, lt=1)
    """With a goal or `conformal`, this share of the training rows is held out for calibration. If
    training has no groups, it is of the validation rows."""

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
        if self.data.image:
            encoder = self.model.model_dump(include={"encoder", "revision"}, exclude_unset=True)
            if self.model.model_dump() != ModelConfig(**encoder).model_dump():
                raise ValueError("an encoder of images stays frozen, and takes only a revision")
            self.model = ModelConfig.model_validate({"encoder": DINOV2} | encoder)
        if self.model.lora:
            self.model = self.model.model_copy(update={"fine_tune": True})
        if self.model.fine_tune:
            defaults = FINE_TUNING_DEFAULTS | (LORA_DEFAULTS if self.model.lora else {})
            explicit_training = self.training.model_dump(exclude_unset=True)
            self.training = TrainingConfig.model_validate(defaults | explicit_training)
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
        if self.engine == "fairlib" and (
            self.training.optimiser != "adam"
            or self.training.warmup_steps
            or self.training.criterion == "worst_group"
        ):
            raise ValueError("the fairlib engine has no adamw, warmup_steps or worst_group")
        if self.skews:
            if self.goals or ("recommend" in self.model_fields_set and self.recommend):
                raise ValueError(
                    "skews resamples the rows, so a policy for them would promise nothing about "
                    "yours: leave out the goals and recommend, or the skews"
                )
            self.skews = sorted(self.skews)
            self.recommend = False
        if self.conformal and (self.skews or "imbalanced" not in self.eval_splits):
            raise ValueError(
                "conformal needs test rows like its calibration rows: leave out skews, and keep "
                "imbalanced among eval_splits"
            )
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

    @property
    def needs_calibration_rows(self) -> bool:
        """Whether rows must be held out, to test the goals or to calibrate prediction sets."""
        return bool(self.goals or self.conformal)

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
    """A job asks for at most so many megabytes."""
    max_minutes: int = Field(default=1440, ge=1)
    """A job asks for at most so many minutes."""


class Study(Section):
    """The whole config of one run of the pipeline."""

    format_version: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    """This is the version of the config's format."""
    name: Name = "study"
    """The results go to `results/<name>`."""
    out: Annotated[str, Field(pattern=r"^[^{}]+$")] | None = None
    """Or they go to this folder."""
    base: Literal["paper", "miniature", "laptop"] | None = None
    """This is a shipped study to start from: paper, miniature or laptop."""
    plugins: Annotated[list[Path], BeforeValidator(_as_list)] = []
    """These Python files have your own methods, scores or learners."""
    stand_in: bool = False
    """If true, every output is marked as made from generated data."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """"auto" is a GPU if the machine has one that torch can use, and always on a cluster."""
    threads: int = Field(default=4, ge=1)
    """A job that runs an encoder on the CPU takes so many threads. Other jobs take one."""
    cache: Path | None = None
    """Studies share encoded texts in this folder. By default it is `FAIRSURE_CACHE`, if that is
    set."""
    feature_cache_mb: int = Field(default=2000, ge=0)
    """That folder holds at most so many megabytes. With 0 nothing is shared."""
    figure_width: float | None = Field(default=None, ge=MIN_FIGURE_WIDTH, le=MAX_FIGURE_WIDTH)
    """The figures will be printed at this width, in inches. The paper has 6.3."""
    outcomes: Annotated[dict[str, str], BeforeValidator(outcomes_of)] = {}
    """These are the report's words for the classes, as in `{1: approved, 0: declined}`."""
    cluster: Cluster = Cluster()
    sources: dict[Source, Path] = {}
    """These folders have local copies of the paper's data sets."""
    checksums: dict[str, str] = {}
    """These are the expected SHA-256 sums of their files."""
    trained_with: Annotated[str, Field(pattern=r"^code-[0-9a-f]+$")] | None = None
    """This names an earlier version of the training code, whose models are then kept."""
    setups: dict[Name, Setup]
    """These are several setups, by name. Setup keys at the top level apply to all of them."""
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
