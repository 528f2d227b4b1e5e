"""Runs one job of the pipeline. Every Snakemake rule calls this script.

Usage: run_job.py PLAN JOB [SERVER [GPU PICK_CARD GROUPED]]

PLAN       The JSON file, saved when the run began, that lists every job with its settings.
JOB        The id of one of those jobs, or "start" or "prune", which tidy the results folder.
           Or a model's folder under runs/, to make the links in it.
SERVER     The name of the warm server for the job: a process that has already imported the large
           libraries, and runs jobs in forks of itself. The default is "plain".
GPU        1 if the job runs on a GPU, and 0 (the default) if not. GPU jobs use no warm server.
PICK_CARD  1 if the job must itself wait for a free GPU on this machine, and 0 (the default) if not.
GROUPED    1 if the job shares a cluster job with others, and 0 (the default) if not.
"""

import sys

from fairsure.study.hand_over import hand_over

DEFAULT_OPTIONS = ["plain", "0", "0", "0"]

plan_file, job_id, *options = sys.argv[1:]
server_name, gpu, pick_card, grouped = options + DEFAULT_OPTIONS[len(options) :]
if gpu == "0":
    hand_over(server_name)  # if a server takes the job, this exits when the job is done

# These imports are slow, so they come after the hand-over, which makes them unnecessary.
from pathlib import Path  # noqa: E402

from fairsure.study.stages.runner import main  # noqa: E402

main(Path(plan_file), job_id, gpu != "0", pick_card != "0", grouped != "0")
