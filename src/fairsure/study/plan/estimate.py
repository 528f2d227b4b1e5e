"""A rough guess at each job's time and disk, from the size of its data and its encoder.

It knows neither the machine's speed nor which texts are encoded already.
"""

from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from fairsure.study.config.schema import MINILM, Setup
from fairsure.study.plan.job import Job, Plan
from fairsure.study.plan.settings import Encode, Predict

CORE_FLOPS, CARD_FLOPS = 5e10, 1e13
START_SECONDS, STEP_SECONDS = 0.4, 1.5e-3
HIDDEN, USUAL_EPOCHS = 300, 12
# Stages that go through the rows once with no network: seconds for a thousand rows.
BY_ROWS = {
    "prepare": 0.02,
    "score": 0.22,
    "refit": 0.5,
    "baseline": 0.4,
    "fit": 0.15,
}
FIXED = {
    "figures": 1.5,
    "tables": 1.5,
    "recommend": 3.0,
    "deploy": 5.0,
    "report": 3.0,
    "encode": 4.0,
}


@dataclass(frozen=True)
class Size:
    rows: int
    train_rows: int
    ood_rows: int = 0
    tokens: float = 0  # of a text, on average
    width: int = 0  # of given features


@dataclass(frozen=True)
class Cost:
    seconds: float  # of one core, or of one card
    megabytes: float = 0


@dataclass(frozen=True)
class EncoderSize:
    weights: float = 0
    working: float = 0  # the weights outside the embeddings
    width: int = 0


BERT_BASE = EncoderSize(110e6, 85e6, 768)


def encoder_size(setup: Setup) -> EncoderSize | None:
    """None for an encoder that is not on this machine yet."""
    from huggingface_hub import try_to_load_from_cache

    if not setup.data.needs_encoder:
        return EncoderSize()
    if setup.model.encoder == MINILM:
        return EncoderSize(23e6, 11e6, 384)
    folder = Path(setup.model.encoder).expanduser()
    with suppress(ValueError):  # a name that the Hub would not take
        config = try_to_load_from_cache(
            setup.model.encoder, "config.json", None, setup.model.revision
        )
        folder = Path(config).parent if isinstance(config, str) and not folder.is_dir() else folder
    files = [*folder.glob("*.safetensors")] or [*folder.glob("pytorch_model*.bin")]
    weights = sum(file.stat().st_size for file in files) / 4
    return EncoderSize(weights, max(weights - 25e6, 0.1 * weights), 768) if weights else None


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    setups: dict[str, Setup]
    sizes: dict[str, Size]  # by setup, and by point of a sweep
    gpu: bool

    def costs(self) -> dict[str, Cost]:
        """By job. It is better once the encoders are downloaded."""
        costs = dict.fromkeys(self.plan.jobs, Cost(START_SECONDS))
        for name, setup in self.setups.items():
            size, encoder = self.sizes[name], encoder_size(setup) or BERT_BASE
            sizes = {None: size, name: size} | {p: self.sizes[p] for p in setup.points(name)}
            costs |= {
                job.id: _cost(job, setup, sizes[job.tags.setup], encoder, self.gpu)
                for job in self.plan.jobs.values()
                if job.tags.setup in sizes
            }
        return costs


def _cost(job: Job, setup: Setup, size: Size, encoder: EncoderSize, gpu: bool) -> Cost:
    settings, is_ood = job.settings, job.name.endswith("-ood")
    rows = size.ood_rows if is_ood else size.rows
    weights, working, width = astuple(encoder)
    flops, tuned = CARD_FLOPS if gpu else CORE_FLOPS, setup.model.fine_tune
    head = HIDDEN * (HIDDEN + (width or size.width))
    tokens = min(size.tokens, setup.model.max_tokens or size.tokens)
    encoding = 2 * working * tokens / flops  # seconds a row
    forward, network = 2 * head / flops + tuned * encoding, 4e-6 * (head + tuned * weights)
    seconds = START_SECONDS + FIXED.get(job.stage, 0) + BY_ROWS.get(job.stage, 0) * rows / 1000
    variants = 1 + 0.7 * (len(setup.eval_splits) > 1)  # the splits often choose different epochs
    if isinstance(settings, Encode):
        copy = 0 if is_ood else 4e-6 * weights
        return Cost(seconds + rows * encoding * (not tuned), copy + 4e-6 * rows * width)
    if job.stage in ("train", "fairlib"):
        epochs, batch = min(setup.training.max_epochs, USUAL_EPOCHS), setup.training.batch_size
        epoch = size.train_rows * (3 * forward + STEP_SECONDS / batch)
        return Cost(seconds + epochs * epoch, variants * network)
    if isinstance(settings, Predict):
        held_out = rows if is_ood else rows - size.train_rows
        passes = settings.mc_passes * held_out * ("mc_logits" in settings.reads)
        passes += rows * (job.stage == "predict")
        stored = 4e-6 * HIDDEN * rows * (job.stage == "predict")
        return Cost(seconds + variants * passes * forward, variants * stored)
    if job.stage in ("deploy", "install"):
        return Cost(seconds, 4e-6 * (head + weights * (tuned or job.stage == "install")) + 3)
    return Cost(seconds, 4e-6 * rows * size.width * (job.stage == "prepare") + 0.3)
