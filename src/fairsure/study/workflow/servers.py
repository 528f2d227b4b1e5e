"""Starts the warm servers for a plan, which is a list of jobs, and picks a server for each job.

A *warm server* (see `study/warm.py`) is a process that has already imported the large libraries. A
local job runs as a fork of one, and so starts quickly.

A `Job` is one step of the pipeline. Its `stage` is its type, its `settings` are what it is told,
and `job.load.network` says whether it runs a neural network. `Encode` is the settings of the job
that turns rows into a model's inputs, and its `model` describes the pretrained text encoder.
"""

from fairsure.study.plan.job import Job, Plan
from fairsure.study.plan.settings import Encode
from fairsure.study.warm import start_servers

_server_handles: list[object] = []  # the servers would end if these were garbage-collected


def serve(plan: Plan) -> None:
    """Start the warm servers, unless this process has already started them for any plan.

    Those that the plan's unfinished jobs will use do their imports at once.
    """
    if not _server_handles:
        needed_servers = {choose_server(plan, job) for job in plan.unfinished()}
        _server_handles.extend(start_servers(eager=needed_servers))


def choose_server(plan: Plan, job: Job) -> str:
    """Return the name of the warm server that has imported what a job needs.

    It is "plain" for a job that needs no torch. Otherwise it is "text", which has also imported the
    transformers library, if the plan encodes any texts, and "torch" if it does not.
    """
    runs_network = job.load.network
    # A "deploy" job saves the chosen model, and runs the saved copy to check it.
    if not (runs_network or job.stage == "deploy" or _encodes_texts(job)):
        return "plain"
    return "text" if any(map(_encodes_texts, plan.jobs.values())) else "torch"


def _encodes_texts(job: Job) -> bool:
    """Return whether a job turns texts into tokens or vectors.

    An `Encode` job for rows that already have numeric features has no text model, and does not.
    """
    return isinstance(job.settings, Encode) and job.settings.model is not None
