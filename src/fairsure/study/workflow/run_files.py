"""Tells the rule `run_files` which cached results belong at a readable path, and how to link them.

That path is `runs/<setup>/<method>/seed_<seed>/<eval_split>/` in a study's results folder, which is
the wildcard `out`. The `Pipeline` holds the study's plan, and `RunFolders` names the cache folders
of one trained model.
"""

import sys
from dataclasses import dataclass
from typing import Any

from fairsure.common.errors import unknown_name_message
from fairsure.study.plan.settings import RUNS_FOLDER, RunFolders
from fairsure.study.workflow.pipeline import Pipeline
from fairsure.study.workflow.stage import run_job_command


@dataclass(frozen=True, eq=False)
class RunFiles:
    """Supplies the functions that the rule `run_files` calls with a job's wildcards."""

    pipeline: Pipeline

    def _find_run(self, wildcards: Any) -> RunFolders:
        """Return the folders of the model that these wildcards name, or exit if there is none."""
        run_name = f"{wildcards.setup}/{wildcards.method}/seed_{wildcards.seed}"
        path = f"{RUNS_FOLDER}/{run_name}/{wildcards.eval_split}"
        runs = {run.path: run for run in self.pipeline.plan_for(wildcards.out).publishing.runs}
        if path not in runs:
            sys.exit(f"Error: {unknown_name_message('run', path, runs)}")
        return runs[path]

    def outputs(self, wildcards: Any) -> list[str]:
        """Return the cache folders with the model's logits and hidden states."""
        return [wildcards.out + folder for folder in self._find_run(wildcards).outputs]

    def scores(self, wildcards: Any) -> list[str]:
        """Return the cache folders with the model's uncertainty scores."""
        return [wildcards.out + folder for folder in self._find_run(wildcards).scores]

    def command(self, wildcards: Any, resources: Any) -> str:
        """Return the command. Taking `resources` keeps Snakemake from tracking changes in it."""
        plan = self.pipeline.plan_for(wildcards.out)
        return run_job_command(self.pipeline, plan, self._find_run(wildcards).path)
