"""Every key of a study, with its default. `docs/config.md` explains them."""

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
from fairsure.data.dataset import ColumnSettings
from fairsure.data.groups import MIN_GROUP
from fairsure.data.units import NO_UNIT, names_a_column
from fairsure.debiasing.base import Method, PostHoc
from fairsure.decision.goals import Goal, Goals
from fairsure.learners.base import FeatureLearner
from fairsure.metrics.selection import MIN_SKILL
from fairsure.store.files import FORMAT_VERSION
from fairsure.store.origin import Origin

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
METHODS = ["standard", "bteo", "adv", "dadv", "fairbatch", "gddiff", "btj", "inlp", "joint"]
SCORES = ["sr", "smp", "pv", "bald", "md", "ddu", "deepfool", "huq", "posterior"]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_]*$")]
Names = Annotated[list[str], BeforeValidator(_listed)]
Share = Annotated[float, Field(gt=0, lt=1)]
Coverage = Annotated[float, Field(gt=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Options = dict[str, dict[str, Any]]
EvalSplit = Literal["imbalanced", "balanced"]
OodSource = Literal["imdb", "20newsgroups", "trec", "sst2", "wmt16"]
Source = Literal["bios", "bios_hub", "moji", "deepmoji"] | OodSource


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class DataConfig(Section):
    source: Literal["file", "demo", "bios", "bios_hub", "moji", "deepmoji"] = "file"
    file: Path | None = None
    files: dict[Literal["train", "validation", "calibration", "test"], Path] = {}
    text: str | None = None
    features: Names = []
    categorical: Names = []
    label: str = "label"
    group: Names = ["group"]
    by: Names = []
    identities: Names = []
    bands: Bands = {}
    min_group: int = Field(default=MIN_GROUP, ge=0)
    split: str | None = None
    unit: str | None = None
    time: str | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] = "."
    columns: Names = []
    cut: float | None = None
    missing: Names | None = None
    ood: dict[str, Path] = {}
    ood_sources: list[OodSource] = []
    skew: Literal["mild", "strong"] = "mild"
    split_seed: int = Field(default=0, ge=0)
    sample: float = Field(default=1.0, gt=0, le=1)

    @field_validator("bands", mode="before")
    @classmethod
    def _as_bands(cls, given: Any) -> Bands:
        return bands_of(given if isinstance(given, dict) else list(map(str, _listed(given))))

    @field_validator("ood", mode="before")
    @classmethod
    def _name_by_file(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given
        named = {Path(str(path).removesuffix(".gz")).stem: path for path in _listed(given)}
        if len(named) < len(_listed(given)):
            raise ValueError("two OOD files have the same name")
        return named

    @model_validator(mode="after")
    def _one_kind_of_input(self) -> Self:
        if (self.by or self.identities) and "group" not in self.model_fields_set:
            self.group = []
        if self.source != "file":
            if self.file or self.files or self.features or self.by or self.identities:
                raise ValueError(f"source {self.source} takes no file, features, by or identities")
            if names_a_column(self.unit) or self.time or self.bands:
                raise ValueError(f"source {self.source} takes no unit or time, nor bands")
            return self
        if not (self.group or self.by or self.identities):
            raise ValueError("give an attribute, as group, by or identities")
        if bool(self.file) == bool(self.files):
            raise ValueError("give either one file, or files with one for each split")
        if self.text and self.features:
            raise ValueError("give text or features, not both")
        if self.sample < 1:
            raise ValueError("sample applies to the built-in sources only")
        if not self.features:
            self.text = self.text or "text"
        return self

    @property
    def needs_encoder(self) -> bool:
        return (
            column_settings(self).input_kind.needs_encoder
            if self.paths
            else self.source != "deepmoji"
        )

    @property
    def has_ood(self) -> bool:
        return bool(self.ood or self.ood_sources or self.source == "demo")

    @property
    def paths(self) -> dict[str, Path]:
        """The labelled files by split; a single file's split is "all"."""
        return {"all": self.file} if self.file else dict(sorted(self.files.items()))


def column_settings(data: DataConfig) -> ColumnSettings:
    columns = ColumnSettings(**data.model_dump(include=set(ColumnSettings.__dataclass_fields__)))
    return replace(columns, unit="") if data.unit == NO_UNIT or data.source != "file" else columns


class ModelConfig(Section):
    encoder: str = MINILM
    revision: str | None = None
    fine_tune: bool = False
    pooling: Literal["auto", "pooler", "first", "mean", "max", "last"] = "auto"
    prompt: str | None = None
    max_tokens: int | None = Field(default=None, ge=4)


class TrainingConfig(Section):
    batch_size: int = Field(default=128, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    max_epochs: int = Field(default=20, ge=1)
    patience: int = Field(default=5, ge=1)
    criterion: Literal["balanced_dto", "loss", "accuracy"] = "balanced_dto"
    min_steps: int = Field(default=25, ge=0)
    min_skill: float = Field(default=MIN_SKILL, ge=0, le=1)


FINE_TUNING = {"batch_size": 32, "learning_rate": 3e-5}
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
    """What differs for the balanced evaluation split."""

    training: dict[str, Any] = {}
    method_options: Options = {}


class Grid(Section):
    training: dict[str, list[Any]] = {}
    methods: dict[str, list[dict[str, Any]]] = {}


_goal_keys: dict[str, Any] = {
    name: (Share | dict[str, Share] | None if goal.takes_classes else Share | None, None)
    for name, goal in Goal.known().items()
}
GoalKeys: Any = create_model("GoalKeys", __base__=Section, **_goal_keys)


class Setup(GoalKeys):
    """One data set and model, with all that is run on them."""

    title: str | None = None
    data: DataConfig
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()
    methods: Names = Field(default=METHODS, min_length=1)
    scores: Names = Field(default=SCORES, min_length=1)
    learners: Names = ["auto"]
    ood_scores: Names | None = None
    seeds: Annotated[list[Seed], BeforeValidator(_listed)] = Field(default=[1, 2, 3], min_length=1)
    skews: Annotated[list[Share], BeforeValidator(_listed), Field(min_length=1)] | None = None
    eval_splits: list[EvalSplit] = Field(default=["imbalanced", "balanced"], min_length=1)
    method_options: Options = {}
    method_training: Options = {}
    score_options: Options = {}
    learner_options: Options = {}
    balanced: BalancedOverrides = BalancedOverrides()
    share_runs: bool = True
    mc_passes: int = Field(default=20, ge=2)
    mc_dropout: float = Field(default=0.1, gt=0, lt=1)
    search: bool = False
    sweep: bool = False
    grid: Grid = Grid()
    engine: Literal["fairsure", "fairlib"] = "fairsure"
    fast: bool | Literal["auto"] = "auto"
    extra_metrics: bool = True
    bootstrap: int = Field(default=1000, ge=0)
    coverages: Annotated[list[Coverage], BeforeValidator(_listed)] = [0.8]
    baseline: bool = True
    recommend: bool = True
    costs: dict[str, Annotated[float, Field(gt=0)]] = {}
    confidence: float = Field(default=0.95, gt=0, lt=1)
    infer_groups: bool = True
    calibration_share: float = Field(default=0.4, gt=0, lt=1)

    @field_validator("methods", "scores", "learners", "seeds", "skews", "eval_splits", "coverages")
    @classmethod
    def _no_repeats(cls, values: list[Any] | None) -> list[Any] | None:
        if values and len(set(values)) < len(values):
            raise ValueError("a value is given twice")
        return values

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self.eval_splits = sorted(self.eval_splits, reverse=True)
        if self.model.fine_tune:
            given = self.training.model_dump(exclude_unset=True)
            self.training = TrainingConfig.model_validate(FINE_TUNING | given)
        if not self.data.needs_encoder and (self.model != ModelConfig() or self.data.ood_sources):
            raise ValueError("an encoder, fine_tune and ood_sources need text, not features")
        if self.engine == "fairlib" and "methods" not in self.model_fields_set:
            self.methods = [name for name in self.methods if name != "joint"]
        if self.engine == "fairlib" and self.model.fine_tune:
            raise ValueError("the fairlib engine trains on fixed features only")
        if self.skews:
            if self.goals or ("recommend" in self.model_fields_set and self.recommend):
                raise ValueError(
                    "skews resamples the rows, so a policy for them would promise nothing about "
                    "yours: leave out the goals and recommend, or the skews"
                )
            self.skews, self.recommend = sorted(self.skews), False
        if self.goals and not (self.recommend and "imbalanced" in self.eval_splits):
            raise ValueError("a goal needs recommend, and the imbalanced evaluation split")
        return self

    @property
    def goals(self) -> Goals:
        return Goals.of(**dict(self))

    def points(self, name: str) -> dict[str, float]:
        """The skews, by the names of the setups that they become."""
        return {f"{name}_skew_{100 * s:.10g}".replace(".", "_"): s for s in self.skews or []}

    @property
    def reweights(self) -> bool:
        """Whether one of its methods refits on rows that are held out of validation."""
        kinds = map(Method.named, self.methods)
        return any(issubclass(k, PostHoc) and k.holds_out == "validation" for k in kinds)

    @property
    def learner_methods(self) -> list[str]:
        """Those that each of `learners` runs under. It always runs plainly too."""
        supported = (m for m in self.methods if FeatureLearner.supports(Method.named(m)))
        return list(dict.fromkeys(["standard", *supported]))

    @property
    def main_split(self) -> str:
        """The evaluation split on which a model is chosen."""
        return "imbalanced" if "imbalanced" in self.eval_splits else "balanced"


class Cluster(Section):
    max_memory_mb: int = Field(default=64_000, ge=500)
    max_minutes: int = Field(default=1440, ge=1)


class Study(Section):
    format_version: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    name: Name = "study"
    out: Annotated[str, Field(pattern=r"^[^{}]+$")] | None = None
    base: Literal["paper", "miniature", "laptop"] | None = None
    plugins: Annotated[list[Path], BeforeValidator(_listed)] = []
    stand_in: bool = False
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = Field(default=4, ge=1)
    cache: Path | None = None
    feature_cache_mb: int = Field(default=2000, ge=0)
    cluster: Cluster = Cluster()
    sources: dict[Source, Path] = {}
    checksums: dict[str, str] = {}
    trained_with: Annotated[str, Field(pattern=r"^code-[0-9a-f]+$")] | None = None
    setups: dict[Name, Setup]
    _notes: list[Note] = []  # where it differs from what its settings would seem to say
    _origin: Origin = Origin({}, [])

    def keep(self, origin: Origin) -> None:
        self._origin = origin

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def notes(self) -> list[Note]:
        return self._notes

    @property
    def folder(self) -> Path:
        return Path(self.out or f"results/{self.name}")
