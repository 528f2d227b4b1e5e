"""Finds out, before any job starts, whether a local run of the pipeline can use this machine's GPU.

A *card* is one GPU. A *plan* lists the run's jobs, and `plan.machine.device` is the user's choice:
"cpu", "cuda", or "auto" for a GPU if one works. An *encoder* is a pretrained text model.

`visible_cards` lists the ids of the cards that this process may use, and `cards_to_check` those of
them to test. `driver_error` says why nvidia-smi failed, and is "" if it worked or is not installed.
`NO_GPU` is the template of the message that the GPU cannot be used, and why.
"""

import sys
from functools import cache

from fairsure.common.errors import FairsureError
from fairsure.gpu.cards import NO_GPU, cards_to_check, driver_error, visible_cards
from fairsure.gpu.checks import run_check
from fairsure.study.plan.job import Plan


def needs_cpu(plan: Plan) -> bool:
    """Return whether the run has to fall back to the CPU, because the GPU does not work.

    An error is raised instead if the user asked for "cuda", or if an encoder is to be fine-tuned on
    a card that fails its check. The answer is false if no GPU would be used anyway.
    """
    device = plan.machine.device
    # `unfinished` lists the jobs whose results are not cached. `job.load` says whether a job runs a
    # neural `network`, and whether that includes an `encoder`.
    network_jobs = [job for job in plan.unfinished() if job.load.network]
    if not network_jobs or device == "cpu":
        return False
    if device == "auto" and not visible_cards():
        if not driver_error():
            return False
        # A cluster's login node may have the driver's tools and no card, so this only warns.
        return _is_unusable(may_use_cpu=True, runs_encoder=False)
    encoder_jobs = [job for job in network_jobs if job.load.encoder]
    # These jobs train an encoder, or make Monte Carlo dropout passes with a fine-tuned one. Such
    # work is very slow on a CPU.
    fine_tunes = any(job.stage in ("train", "sample") for job in encoder_jobs)
    may_use_cpu = device == "auto" and not fine_tunes
    return _is_unusable(may_use_cpu=may_use_cpu, runs_encoder=bool(encoder_jobs))


@cache
def _is_unusable(may_use_cpu: bool, runs_encoder: bool) -> bool:
    """Test the GPU and return whether it failed. A failure warns if `may_use_cpu`, and else raises.

    The answer is cached, because the command `fairsure run` asks before it writes anything, and the
    Snakemake workflow then asks again. With `runs_encoder` the test includes an encoder.
    """
    fault = _find_fault(runs_encoder)
    if not fault:
        return False
    if not may_use_cpu:
        raise FairsureError(NO_GPU.format(fault))
    print(f"Warning: Running on the CPU. The GPU cannot be used: {fault}.", file=sys.stderr)
    return True


def _find_fault(runs_encoder: bool) -> str | None:
    """Return why the GPU cannot be used, or None if it can.

    `cards_to_check` gives one card if all are alike, and otherwise each. In a new process,
    `run_check` with "plain" compares a card's float32 results with the CPU's, on an encoder too if
    `runs_encoder`. The result's `fault` says what went wrong, if anything did.
    """
    cards = cards_to_check()
    if not cards:
        return driver_error() or "this machine shows none"
    for card in cards:
        if fault := run_check("plain", runs_encoder, card).fault:
            if len(cards) > 1:
                return f"{fault}. CUDA_VISIBLE_DEVICES can leave out card {card}"
            return fault
    return None
