"""Roughly estimates each job's time and disk space, for the progress bar and for a dry run.

The estimate counts floating-point operations from the sizes of the data and the model. It knows
neither the machine's real speed nor which texts have been encoded already.

A *plan* is the graph of a study's jobs, and a job's *stage* is its type, such as "train". A *setup*
is one data set with one model. The model is an MLP, called the *head*, on top of either feature
columns or a pretrained text *encoder*, which is frozen or fine-tuned. A setup may be repeated on
resampled rows, once for each *skew* (the share of each class that one group has). OOD stands for
out-of-distribution.

A `Job` is one step of a `Plan`, and its `settings` are what its stage is told: `Encode` for turning
texts into vectors, and `Predict` for running a trained network. `Setup` is a setup's config. Its
`model`, a `ModelConfig`, gives the encoder's name or folder, its `revision` (a commit on the
Hugging Face Hub), whether to `fine_tune` it, and the `max_tokens` to read of a text. `MINILM` is
the name of the default encoder. MB is megabytes.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairsure.study.config.schema import DINOV2, MINILM, ModelConfig, Setup, column_settings
from fairsure.study.plan.job import Job, Plan
from fairsure.study.plan.settings import Encode, Predict, Train

CORE_FLOPS_PER_SECOND = 5e10
GPU_FLOPS_PER_SECOND = 1e13
JOB_START_SECONDS = 0.4
TRAINING_STEP_OVERHEAD_SECONDS = 1.5e-3
HEAD_UNITS = 300  # in each of the head's two hidden layers
TYPICAL_EPOCHS = 12  # before training stops early
MB_PER_FLOAT = 4e-6
# These stages go through the rows once, with no neural network. "prepare" reads and splits them,
# "score" computes uncertainty scores, and "refit" replaces a network's last layer. "baseline" and
# "fit" fit other types of classifier.
SECONDS_PER_1000_ROWS_BY_STAGE = {
    "prepare": 0.02,
    "score": 0.22,
    "refit": 0.5,
    "baseline": 0.4,
    "fit": 0.15,
}
# "recommend" chooses a model for the user, and "deploy" saves it.
FIXED_SECONDS_BY_STAGE = {
    "figures": 1.5,
    "tables": 1.5,
    "recommend": 3.0,
    "deploy": 5.0,
    "report": 3.0,
    "encode": 4.0,
}
# A setup can be evaluated in two ways, on all held-out rows and on a balanced subsample. The two
# often pick different epochs as the best, and then both sets of weights are stored and run.
WEIGHT_SETS_FOR_TWO_EVAL_SPLITS = 1.7
SMALL_FILES_MB = 0.3  # what a job writes that stores neither weights nor vectors
SAVED_MODEL_EXTRAS_MB = 3  # a saved model's files other than the network's weights
TYPICAL_EMBEDDING_PARAMETERS = 25e6


@dataclass(frozen=True)
class Size:
    """The size of a setup's data."""

    rows: int  # all the labelled rows
    train_rows: int
    ood_rows: int = 0
    tokens: float = 0  # the mean number in a text, if the input is text
    width: int = 0  # the number of input values in a row, if the input is feature columns


# These are the built-in data sets at their full size. The first is the generated one of the demo.
SIZE_BY_SOURCE = {
    "demo": Size(rows=7000, train_rows=3700, ood_rows=300, tokens=35),
    "bios": Size(rows=99_000, train_rows=64_000, tokens=80),
    "bios_hub": Size(rows=150_000, train_rows=97_000, tokens=80),
    "moji": Size(rows=116_000, train_rows=100_000, tokens=25),
    "deepmoji": Size(rows=116_000, train_rows=100_000, width=2304),
}
BUILT_IN_OOD_ROWS = 37_000  # in all the built-in out-of-distribution sets together
USUAL_TRAINING_SHARE = 0.7
TOKENS_PER_IMAGE = 257  # the patches that the default encoder cuts an image into, and one more


def rough_size(setup: Setup) -> Size:
    """Return the size of a setup's data with no download. The user's files are read to count it."""
    data = setup.data
    columns = column_settings(data)
    if data.source in SIZE_BY_SOURCE:
        full_size = SIZE_BY_SOURCE[data.source]
        rows, train_rows = (round(data.sample * n) for n in (full_size.rows, full_size.train_rows))
        size = replace(full_size, rows=rows, train_rows=train_rows)
    else:
        sheets = [columns.open(path) for path in data.paths.values()]
        rows = sum(map(len, sheets))
        width = 0 if data.needs_encoder else len(columns.inputs(sheets[0]))
        size = Size(rows=rows, train_rows=round(USUAL_TRAINING_SHARE * rows), width=width)
    ood_rows = sum(len(columns.open(path)) for path in data.ood.values())
    ood_rows += BUILT_IN_OOD_ROWS if data.ood_sources else size.ood_rows
    return replace(size, ood_rows=ood_rows)


@dataclass(frozen=True)
class Cost:
    """The estimated time and disk space of one job."""

    seconds: float  # on one CPU core, or on one GPU
    megabytes: float = 0


@dataclass(frozen=True)
class EncoderSize:
    """The size of a text encoder. It is all zeros for a model that has none."""

    parameters: float = 0
    non_embedding_parameters: float = 0  # only these cost arithmetic for each token
    width: int = 0  # the length of its output vector


MINILM_SIZE = EncoderSize(parameters=23e6, non_embedding_parameters=11e6, width=384)
DINOV2_SIZE = EncoderSize(parameters=22e6, non_embedding_parameters=22e6, width=384)
BERT_BASE_SIZE = EncoderSize(parameters=110e6, non_embedding_parameters=85e6, width=768)


def encoder_size(setup: Setup) -> EncoderSize | None:
    """Estimate the size of a setup's encoder, or return None if it has not been downloaded yet.

    The default encoder's size is known. Any other's is judged from its weight files.
    """
    if not setup.data.needs_encoder:  # the input is not text
        return EncoderSize()
    if setup.model.encoder == MINILM:
        return MINILM_SIZE
    if setup.model.encoder == DINOV2:
        return DINOV2_SIZE
    folder = _find_encoder_folder(setup.model)
    weight_files = list(folder.glob("*.safetensors"))
    if not weight_files:
        weight_files = list(folder.glob("pytorch_model*.bin"))
    parameters = sum(file.stat().st_size for file in weight_files) / 4  # 4 bytes to a float32
    if not parameters:
        return None
    embedding_parameters = 0 if setup.data.image else TYPICAL_EMBEDDING_PARAMETERS
    return EncoderSize(
        parameters=parameters,
        non_embedding_parameters=max(parameters - embedding_parameters, 0.1 * parameters),
        width=BERT_BASE_SIZE.width,
    )


def _find_encoder_folder(model: ModelConfig) -> Path:
    """Return the encoder's local folder, or else its folder in the Hugging Face Hub's local cache.

    If there is neither, the path that is returned is no folder.
    """
    from huggingface_hub import try_to_load_from_cache

    folder = Path(model.encoder).expanduser()
    with suppress(ValueError):  # it is raised for a name that is not valid on the Hub
        # None stands for the default cache folder. The result is a path if the file is there.
        cached_config = try_to_load_from_cache(model.encoder, "config.json", None, model.revision)
        if isinstance(cached_config, str) and not folder.is_dir():
            return Path(cached_config).parent
    return folder


@dataclass(frozen=True)
class Forecast:
    """A plan, with everything that is needed to estimate the costs of its jobs."""

    plan: Plan
    setups: dict[str, Setup]
    sizes: dict[str, Size]  # by the name of a setup, or of its resampled copy for one skew
    gpu: bool  # whether the networks will run on a GPU

    def costs(self) -> dict[str, Cost]:
        """Estimate the cost of every job, by the job's id.

        An encoder that has not been downloaded is taken to be as large as BERT-base, so calling
        this again after the download gives a better estimate.
        """
        costs = dict.fromkeys(self.plan.jobs, Cost(seconds=JOB_START_SECONDS))
        for name, setup in self.setups.items():
            encoder = encoder_size(setup) or BERT_BASE_SIZE
            # `job.tags.setup` names a job's setup. It is None for a job of the whole study, which
            # ends up with the size of the last setup.
            sizes = {None: self.sizes[name], name: self.sizes[name]}
            # `setup.points` names the setup's resampled copies, one for each skew.
            for resampled_name in setup.points(name):
                sizes[resampled_name] = self.sizes[resampled_name]
            estimators = {
                setup_name: _JobEstimator(setup=setup, size=size, encoder=encoder, gpu=self.gpu)
                for setup_name, size in sizes.items()
            }
            for job in self.plan.jobs.values():
                if job.tags.setup in estimators:
                    costs[job.id] = estimators[job.tags.setup].cost(job)
        return costs


@dataclass(frozen=True)
class _JobEstimator:
    """Estimates the costs of one setup's jobs.

    A forward pass takes 2 floating-point operations for each parameter, and in an encoder for each
    parameter and token.
    """

    setup: Setup
    size: Size
    encoder: EncoderSize
    gpu: bool

    def cost(self, job: Job) -> Cost:
        """Estimate a job's cost, as its stage's usual time plus that of any network it runs."""
        # The name of a job that works on the OOD rows has this ending.
        is_ood = job.name.endswith("-ood")
        rows = self.size.ood_rows if is_ood else self.size.rows
        base_seconds = (
            JOB_START_SECONDS
            + FIXED_SECONDS_BY_STAGE.get(job.stage, 0)
            + SECONDS_PER_1000_ROWS_BY_STAGE.get(job.stage, 0) * rows / 1000
        )
        if isinstance(job.settings, Encode):
            work = self._encoding_cost(rows, is_ood)
        elif isinstance(job.settings, Train):
            work = self._training_cost(job.settings)
        elif isinstance(job.settings, Predict):
            work = self._prediction_cost(job.stage, job.settings, rows, is_ood)
        else:
            work = Cost(seconds=0, megabytes=self._megabytes_written(job.stage, rows))
        return Cost(seconds=base_seconds + work.seconds, megabytes=work.megabytes)

    def _encoding_cost(self, rows: int, is_ood: bool) -> Cost:
        """Estimate the cost of turning texts into vectors, and of storing them and the encoder.

        An encoder that is to be fine-tuned is not run yet. The job for OOD rows stores no encoder.
        """
        seconds = 0 if self.setup.model.fine_tune else rows * self._encoder_seconds_per_row
        encoder_mb = 0 if is_ood else MB_PER_FLOAT * self.encoder.parameters
        vectors_mb = MB_PER_FLOAT * rows * self.encoder.width
        return Cost(seconds=seconds, megabytes=encoder_mb + vectors_mb)

    def _training_cost(self, settings: Train) -> Cost:
        """Estimate the cost of training one network, counting a step as three forward passes."""
        training = self.setup.training
        overhead_per_row = TRAINING_STEP_OVERHEAD_SECONDS / training.batch_size
        epoch_seconds = self.size.train_rows * (
            3 * self._forward_seconds_per_row + overhead_per_row
        )
        # A point of a grid search may keep no weights, or those of a single evaluation split.
        weight_sets = (
            min(self._weight_sets, len(settings.eval_splits)) if settings.keep_weights else 0
        )
        return Cost(
            seconds=min(training.max_epochs, TYPICAL_EPOCHS) * epoch_seconds,
            megabytes=weight_sets * (MB_PER_FLOAT * self._trained_parameters),
        )

    def _prediction_cost(self, stage: str, settings: Predict, rows: int, is_ood: bool) -> Cost:
        """Estimate the cost of running a trained network.

        The stage "predict" runs it once on every row, and stores the hidden states. A job that is
        asked for "mc_logits" makes Monte Carlo dropout passes over the rows not used in training.
        The stage "sample" makes only those. `settings.reads` lists the outputs that it is asked
        for, and `settings.mc_passes` is the number of those passes.
        """
        forward_passes = 0  # each is of one row
        hidden_states_mb = 0.0
        if "mc_logits" in settings.reads:
            held_out_rows = rows if is_ood else rows - self.size.train_rows
            forward_passes += settings.mc_passes * held_out_rows
        if stage == "predict":
            forward_passes += rows
            hidden_states_mb = MB_PER_FLOAT * HEAD_UNITS * rows
        return Cost(
            seconds=self._weight_sets * forward_passes * self._forward_seconds_per_row,
            megabytes=self._weight_sets * hidden_states_mb,
        )

    def _megabytes_written(self, stage: str, rows: int) -> float:
        """Estimate the disk space of a job that neither encodes, trains nor predicts."""
        if stage == "prepare":  # it stores the checked rows, with their features
            return MB_PER_FLOAT * rows * self.size.width + SMALL_FILES_MB
        if stage == "deploy":  # it saves the chosen model's trained weights
            return MB_PER_FLOAT * self._trained_parameters + SAVED_MODEL_EXTRAS_MB
        if stage == "install":  # it copies that model for the user, with a frozen encoder too
            parameters = self._head_parameters + self.encoder.parameters
            return MB_PER_FLOAT * parameters + SAVED_MODEL_EXTRAS_MB
        return SMALL_FILES_MB

    @property
    def _flops_per_second(self) -> float:
        """The assumed floating-point operations a second, of the GPU or of one CPU core."""
        return GPU_FLOPS_PER_SECOND if self.gpu else CORE_FLOPS_PER_SECOND

    @property
    def _head_parameters(self) -> int:
        """The number of weights in the head's two hidden layers."""
        input_width = self.encoder.width if self.encoder.width else self.size.width
        return HEAD_UNITS * (HEAD_UNITS + input_width)

    @property
    def _trained_parameters(self) -> float:
        """The number of weights in the head, and in the encoder too if it is fine-tuned.

        A LoRA adapter is so small that it is left out.
        """
        if self.setup.model.fine_tune and not self.setup.model.lora:
            return self._head_parameters + self.encoder.parameters
        return self._head_parameters

    @property
    def _encoder_seconds_per_row(self) -> float:
        """The time of the encoder's forward pass over one text of average length."""
        tokens = self.size.tokens
        if self.setup.model.max_tokens:
            tokens = min(tokens, self.setup.model.max_tokens)
        return 2 * self.encoder.non_embedding_parameters * tokens / self._flops_per_second

    @property
    def _forward_seconds_per_row(self) -> float:
        """The time of the network's forward pass. A frozen encoder's output is already stored."""
        head_seconds = 2 * self._head_parameters / self._flops_per_second
        if self.setup.model.fine_tune:
            return head_seconds + self._encoder_seconds_per_row
        return head_seconds

    @property
    def _weight_sets(self) -> float:
        """The expected number of epochs whose weights one training run keeps.

        A setup's `eval_splits` are the sets of held-out rows that it is evaluated on: all of them,
        a subsample with equal demographic groups in each class, or both. Each picks its own best
        epoch.
        """
        return WEIGHT_SETS_FOR_TWO_EVAL_SPLITS if len(self.setup.eval_splits) > 1 else 1
