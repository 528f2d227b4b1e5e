"""Sums up what a dry run would ask of a cluster: its jobs, their hours, and the disk space.

A *submission* is one job for the cluster's scheduler, which may hold a group of Snakemake's jobs. A
`Plan` lists the jobs of a `Study`, and a `Forecast` estimates what each of them will write.
"""

from collections.abc import Sequence

from fairsure.study.config.schema import Study
from fairsure.study.plan.estimate import Forecast, Size, rough_size
from fairsure.study.plan.job import Plan
from fairsure.study.workflow.engine import Submission


def megabytes_needed(study: Study, plan: Plan, outputs: set[str]) -> float:
    """Estimate the disk space of the plan's jobs whose folders are among these `outputs`."""
    sizes: dict[str, Size] = {}
    for name, setup in study.setups.items():
        sizes |= dict.fromkeys([name, *setup.points(name)], rough_size(setup))
    costs = Forecast(plan, study.setups, sizes, gpu=True).costs()
    return sum(costs[job.id].megabytes for job in plan.jobs.values() if job.folder in outputs)


def describe_totals(submissions: Sequence[Submission], megabytes: float) -> str:
    """Say how many jobs would be submitted with and without GPUs, for how long, and the disk."""
    with_gpus = [submission for submission in submissions if submission.gpus]
    without = [submission for submission in submissions if not submission.gpus]
    gpu_hours = sum(submission.gpus * submission.minutes for submission in with_gpus) / 60
    core_hours = sum(submission.cores * submission.minutes for submission in without) / 60
    gigabytes = float(f"{megabytes / 1000:.2g}")
    return (
        f"GPU jobs to submit: {len(with_gpus):,}, which request {gpu_hours:,.0f} GPU-hours.\n"
        f"CPU jobs to submit: {len(without):,}, which request {core_hours:,.0f} core-hours.\n"
        f"Disk needed: about {gigabytes:,g} GB."
    )
