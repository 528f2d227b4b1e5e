"""Estimates the memory and time that a job of the pipeline asks a cluster's scheduler for.

The estimate depends on the job's stage, which is its type, such as "train". It also depends on
`job.load`, which gives the size of the job's data set in `megabytes`, and says in `encoder` whether
the job runs a pretrained text encoder.

A `Job` is one step of the pipeline. `Machine` holds the user's caps on the memory and time of one
job. `attempt` counts the tries at a job, from 1. MB is megabytes.
"""

from dataclasses import dataclass

from fairsure.study.plan.job import Job, Machine


@dataclass(frozen=True)
class LinearCost:
    """An amount of memory or time that grows linearly with the size of the data."""

    base: float
    per_data_mb: float


# "prepare" reads and splits the rows, "resample" draws a subset of them, and "encode" turns texts
# into tokens or vectors. "fairlib" trains with the library of that name. "fit" and "baseline" fit a
# classifier other than the network, and "apply" runs one. "score" computes uncertainty scores.
# "sample" makes Monte Carlo dropout passes, and "refit" replaces a network's last layer.
# "recommend" chooses a model, and "deploy" saves it.
MEMORY_MB_BY_STAGE = {
    "prepare": LinearCost(base=1500, per_data_mb=8),
    "resample": LinearCost(base=1500, per_data_mb=8),
    "encode": LinearCost(base=2500, per_data_mb=30),
    "train": LinearCost(base=3000, per_data_mb=30),
    "fairlib": LinearCost(base=3000, per_data_mb=30),
    "predict": LinearCost(base=3000, per_data_mb=30),
    "sample": LinearCost(base=3000, per_data_mb=30),
    "fit": LinearCost(base=2500, per_data_mb=30),
    "apply": LinearCost(base=1500, per_data_mb=30),
    "refit": LinearCost(base=1500, per_data_mb=20),
    "baseline": LinearCost(base=1500, per_data_mb=30),
    "score": LinearCost(base=1500, per_data_mb=20),
    "recommend": LinearCost(base=2500, per_data_mb=30),
    "deploy": LinearCost(base=3000, per_data_mb=20),
}
DEFAULT_MEMORY_MB = LinearCost(base=1500, per_data_mb=2)
MINUTES_BY_STAGE = {
    "encode": LinearCost(base=15, per_data_mb=0.5),
    "train": LinearCost(base=20, per_data_mb=1),
    "fairlib": LinearCost(base=30, per_data_mb=3),
    "refit": LinearCost(base=15, per_data_mb=0.5),
    "fit": LinearCost(base=20, per_data_mb=1),
    "predict": LinearCost(base=15, per_data_mb=0.5),
    "sample": LinearCost(base=15, per_data_mb=0.5),
    "baseline": LinearCost(base=15, per_data_mb=0.5),
}
DEFAULT_MINUTES = LinearCost(base=10, per_data_mb=0.05)
# Data beyond this size adds nothing to a `LinearCost`. Such data is mostly feature vectors, which
# take far more bytes a row than text, so its size is no longer a guide to the work.
MAX_COUNTED_DATA_MB = 200
DATA_COPIES_IN_MEMORY = 3  # room for these is added whatever the data's size
ENCODER_MEMORY_MB = 5000
ENCODER_CPU_TIME_FACTOR = 3
# These are for an encoder on a GPU. docs/speed.md projects an hour for the longest of the paper's
# training runs on the plain path, and about five minutes for its dropout passes. With the 70 MB of
# that data, these ask for 104 and 16 minutes.
ENCODER_GPU_MINUTES_BY_STAGE = {
    "encode": LinearCost(base=10, per_data_mb=0.25),
    "train": LinearCost(base=20, per_data_mb=1.2),
    "predict": LinearCost(base=5, per_data_mb=0.15),
    "sample": LinearCost(base=5, per_data_mb=0.15),
}


def memory_mb(job: Job, attempt: int, machine: Machine) -> int:
    """Return the megabytes of memory to ask for, which doubles with each retry, up to a cap."""
    cost = MEMORY_MB_BY_STAGE.get(job.stage, DEFAULT_MEMORY_MB)
    data_mb = job.load.megabytes
    estimate = cost.base + cost.per_data_mb * min(data_mb, MAX_COUNTED_DATA_MB)
    estimate += DATA_COPIES_IN_MEMORY * data_mb
    if job.load.encoder:
        estimate += ENCODER_MEMORY_MB
    return min(round(estimate) * 2 ** (attempt - 1), machine.max_memory_mb)


def minutes(job: Job, attempt: int, machine: Machine, on_gpu: bool = False) -> int:
    """Return the minutes of run time to ask for, which doubles with each retry, up to a cap."""
    cost = MINUTES_BY_STAGE.get(job.stage, DEFAULT_MINUTES)
    factor = 1
    if job.load.encoder and on_gpu:
        cost = ENCODER_GPU_MINUTES_BY_STAGE[job.stage]
    elif job.load.encoder:
        factor = ENCODER_CPU_TIME_FACTOR
    estimate = factor * (
        cost.base + cost.per_data_mb * min(job.load.megabytes, MAX_COUNTED_DATA_MB)
    )
    return min(round(estimate) * 2 ** (attempt - 1), machine.max_minutes)
