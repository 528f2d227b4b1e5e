"""Plans the studies behind one run of Snakemake, and answers the rules' questions about them.

A *study* is all that one config runs, and its *plan* is the graph of its jobs. One Snakefile serves
two studies: the user's, and the one that reproduces "the paper", the research paper that fairsure
is based on. A plan's *targets* are the names that a user can ask for, such as "all", or "table_1"
for the paper's first table.

Every path in the rules starts with the Snakemake wildcard `out`, which is a study's results folder
with a trailing slash. It tells which plan a job belongs to. `Raw` is a config that is not checked
yet.

Most jobs write into a folder that is named by a hash of their settings, but tables and figures have
fixed names. The rule `start` runs before those are written. It deletes the outdated ones, and
leaves a *start marker*, a file that is named by a hash of the plan.

A *cluster job* is one that a scheduler such as Slurm runs, in a Snakemake process of its own. A
Snakemake *module* is this Snakefile as another workflow imports it. A job's `stage` is its type,
and its `published` are the files with fixed names that it writes. `plan.key` is the hash of the
plan. `names_data` says whether a config names its own data, `results_folder` gives its results
folder, and `FairsureError` is an error that the user can mend.
"""

import atexit
import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from fairsure.common.errors import FairsureError
from fairsure.common.paths import PIPELINE
from fairsure.common.terminal import show
from fairsure.gpu.cards import visible_cards
from fairsure.report.files import SUMMARY
from fairsure.study.config.layers import Raw, names_data, results_folder
from fairsure.study.config.load import load_study
from fairsure.study.config.schema import Study
from fairsure.study.plan.job import Plan
from fairsure.study.plan.study import plan_study
from fairsure.study.stages.spares import discard_spares
from fairsure.study.workflow.claim import claim
from fairsure.study.workflow.device import needs_cpu
from fairsure.study.workflow.engine import Engine, ancient
from fairsure.study.workflow.servers import serve
from fairsure.study.workflow.totals import describe_totals, megabytes_needed

# This environment variable tells cluster jobs where the run's plans were saved. It holds JSON: the
# path of each plan's file, by the Snakemake module's name and then by `out`.
SAVED_PLANS_VARIABLE = "FAIRSURE_PLANS"
# `fairsure run` sets this environment variable to say that it prints the final summary itself.
WATCHED = "FAIRSURE_WATCHED"
# This file is rewritten when a run begins, so it is newer than any output of an earlier run.
FRESH_FILE = ".snakemake/fairsure-now"
MATCH_NOTHING = "(?!)"  # a regular expression

WildcardFunction = Callable[..., Any]  # Snakemake calls such a function with a job's wildcards


class Pipeline:
    """The studies behind one run of Snakemake. The Snakefile creates it, and all rules consult it.

    Attributes:
        engine: Answers questions about the running Snakemake.
        user_plan: The plan of the user's study. It is not set in a cluster job.
        user_folder: The value of `out` for the user's study.
        paper_folder: The value of `out` for the paper's study.
        plans_in_use: The plans that any rule has asked for so far, by `out`.
        cpu_only: Whether this machine's GPU turned out not to work, so that jobs use the CPU.
    """

    def __init__(self, workflow: Any, config: Raw) -> None:
        """Plan the user's study, from the `workflow` and `config` objects of the Snakefile.

        A cluster job reads the Snakefile again. It loads the plans that the main process saved, so
        that it does not see a config that has been edited since.
        """
        self.engine = Engine(workflow)
        self.config = config
        self.plans_in_use: dict[str, Plan] = {}
        self.cpu_only = False
        self._studies: list[tuple[Plan, Study]] = []  # each plan made here, with its config
        # Every job of a group takes the one unit of this resource that a cluster job has. They then
        # run in turn, and ask for the memory and GPUs of the largest, and not for their sum.
        self.engine.limit_resource("turn", 1)
        plan_files = _read_saved_plan_files().get(self.engine.module_name)
        if plan_files and not self.engine.is_main_process:
            self.plans_in_use = {out: Plan.load(Path(file)) for out, file in plan_files.items()}
            # A cluster job finds its plan by `out`, so these two only have to be valid folders.
            self.user_folder = self.paper_folder = next(iter(self.plans_in_use))
            return
        with _exit_on_user_error():
            self.user_plan = self._load_and_plan(
                config, one_job_per_table=self._shares_paper_folder
            )
            self.user_folder = _as_out_wildcard(self.user_plan.folder)
            self.paper_folder = _as_out_wildcard(results_folder(self._paper_config))
        # A local job that uses a GPU takes one unit of this resource, so each gets a GPU to itself.
        # `visible_cards` lists the GPUs that this process may use.
        self.engine.limit_resource("local_gpu", max(len(visible_cards()), 1))
        Path(FRESH_FILE).parent.mkdir(exist_ok=True)
        # Snakemake would not count the file as newer if its content were unchanged.
        Path(FRESH_FILE).write_text(uuid.uuid4().hex)
        atexit.register(self._print_totals)  # Snakemake has no hook for the end of a dry run.

    def _load_and_plan(self, config: Raw, one_job_per_table: bool = False) -> Plan:
        """Check a config, print any warnings about it, and return its study's plan.

        With `one_job_per_table` each table gets its own job, and otherwise one may write them all.
        """
        study = load_study(config)
        for note in study.notes:
            show(note.text, file=sys.stderr)
        plan = plan_study(study, one_job_per_table)
        self._studies.append((plan, study))
        return plan

    def _print_totals(self) -> None:
        """After a dry run for a cluster, print what its jobs would ask for, and their disk."""
        if not (self.engine.is_dry_run and self.engine.on_cluster):
            return
        outputs = self.engine.planned_outputs()
        if not outputs:
            return
        megabytes = 0.0
        for plan, study in self._studies:
            out = _as_out_wildcard(plan.folder)
            if self.plans_in_use.get(out) is plan:
                own_outputs = {path.removeprefix(out) for path in outputs}
                with _exit_on_user_error():
                    megabytes += megabytes_needed(study, plan, own_outputs)
        show(describe_totals(self.engine.planned_submissions(), megabytes))

    @property
    def environment(self) -> str | None:
        """The file of the conda environment that `--sdm conda` builds for the jobs.

        `fairsure run` gives that option only for fairlib's sake, so there it is None, and the other
        jobs run where fairsure is installed.
        """
        return None if WATCHED in os.environ else str(PIPELINE / "envs" / "fairsure.yaml")

    @property
    def _shares_paper_folder(self) -> bool:
        """Whether the user's study and the paper's have one results folder.

        They do if the config sets the folder, with its key `out` or `name`, but names no data. Such
        a config applies to both studies. Only one rule can make the tables in a folder, so the
        user's study then has to have a job for each table, as the paper's has.
        """
        return not names_data(self.config) and ("out" in self.config or "name" in self.config)

    @property
    def _user_study_is_paper(self) -> bool:
        """Whether the user's study is itself a version of the paper's, with its numbered tables."""
        return "table_1" in self.user_plan.targets

    @property
    def _paper_config(self) -> Raw:
        """The config of the paper's study. Its key `base` names a built-in config to start from.

        The user's settings apply to it too, unless they name their own data or another base.
        """
        if self._user_study_is_paper:
            return self.config
        if names_data(self.config) or "base" in self.config:
            return {"base": "paper"}
        return self.config | {"base": "paper"}

    @cached_property
    def paper_plan(self) -> Plan:
        """The plan of the paper's study, which is made only when a rule first needs it."""
        return (
            self.user_plan if self._user_study_is_paper else self._load_and_plan(self._paper_config)
        )

    @property
    def out_pattern(self) -> str:
        """The regular expression that `out` must match, which allows only the studies' folders.

        If another workflow imports these rules, this keeps them from matching that workflow's
        files.
        """
        folders = sorted({self.user_folder, self.paper_folder, *self.plans_in_use})
        return _pattern_for(folders)

    @property
    def table_files(self) -> list[str]:
        """The files of the one job that writes all the tables of the user's study.

        It is empty if the study has a job for each table instead, as the paper's does.
        """
        plan = self.plans_in_use.get(self.user_folder) or self.user_plan
        return next((job.published for job in plan.jobs.values() if job.stage == "tables"), [])

    @property
    def all_tables_out_pattern(self) -> str:
        """The regular expression for `out` in the rule that writes all of a study's tables."""
        return _pattern_for([self.user_folder]) if self.table_files else MATCH_NOTHING

    @property
    def single_table_out_pattern(self) -> str:
        """The regular expression for `out` in the rule that writes one table.

        It matches the folders that `all_tables_out_pattern` does not, so no file has two rules.
        """
        if not self.table_files:
            return self.out_pattern
        if self.paper_folder == self.user_folder:
            return MATCH_NOTHING
        return _pattern_for([self.paper_folder])

    def plan_for(self, out: str, paper: bool = False) -> Plan:
        """Return the plan for a results folder. The first call also gets the folder ready for jobs.

        If both studies have the same folder, the first call picks between them, by `paper`.
        """
        if out not in self.plans_in_use:
            with _exit_on_user_error():
                plan = self.paper_plan if paper or out != self.user_folder else self.user_plan
                self.plans_in_use[out] = plan
                if self.engine.is_main_process:
                    _remove_empty_job_folders(plan)
                if self.engine.runs_jobs:  # it is false in a dry run and in a cluster job
                    self._begin_run(out, plan)
                # `carried_over` lists the cached jobs that an earlier release ran, under other
                # Snakemake rules. `forget_job` deletes Snakemake's record of how they were run, so
                # that it does not take the difference as a reason to run them again.
                for job_id in plan.carried_over:
                    self.engine.forget_job(f"{out}cache/{job_id}")
        return self.plans_in_use[out]

    def _begin_run(self, out: str, plan: Plan) -> None:
        """Check the GPU, lock the results folder, and save the plan for the jobs to read.

        A local run also starts servers that import the large libraries once, and fork for each job.
        An `onstart` hook could not do this work, because Snakemake runs none for a workflow that is
        imported as a module.
        """
        # The rule `partial` only reports on finished jobs, so it needs no GPU or lock.
        only_partial_report = self._only_reports_progress
        if not (self.engine.on_cluster or only_partial_report):
            # This tests the GPU, and is true if it does not work and the jobs may use the CPU
            # instead.
            self.cpu_only |= needs_cpu(plan)
        claim(plan, partial=only_partial_report)  # checks, locks and sets up the results folder
        plan_files = _read_saved_plan_files()
        plan_files.setdefault(self.engine.module_name, {})[out] = str(plan.save().resolve())
        os.environ[SAVED_PLANS_VARIABLE] = json.dumps(plan_files)
        # A job in a conda environment of its own cannot be a fork of this environment's Python.
        if not (self.engine.on_cluster or (self.engine.deploys_software and self.environment)):
            serve(plan)  # starts those servers

    def target_inputs(self, name: str, paper: bool = False) -> WildcardFunction:
        """Return a Snakemake input function for a target of the user's study, or of the paper's."""

        def list_files(wildcards: Any) -> list[str]:
            """Return the start marker and the target's files."""
            out = self.paper_folder if paper else self.user_folder
            targets = self.plan_for(out, paper).targets
            if name not in targets:
                sys.exit(f"Error: with these settings the study has no {name}.")
            return [self._start_marker_in(out), *(out + path for path in targets[name])]

        return list_files

    def _start_marker_in(self, out: str) -> str:
        """Return the path of the start marker for the plan of a results folder."""
        return f"{out}cache/started/{self.plan_for(out).key}"

    def start_marker(self, wildcards: Any) -> str:
        """Return the start marker, as an input for a rule that writes files with fixed names."""
        return self._start_marker_in(wildcards.out)

    def rerun_if_plan_changed(self, wildcards: Any) -> str:
        """Return an input for the rule `start` that counts as new if this plan has no start marker.

        Without it, Snakemake would take an old table for current, although its inputs have changed.
        """
        return rerun_if(not Path(self.start_marker(wildcards)).exists())

    def finish(self) -> None:
        """After a successful run, delete its spare results and print each study's summary.

        `fairsure run` prints that itself. It starts Snakemake with the variable `WATCHED` set.
        """
        for out, plan in self.plans_in_use.items():
            if not self._only_reports_progress:
                discard_spares(plan, Path(out))
            if WATCHED not in os.environ:
                show(final_summary(Path(out)), end="", file=sys.stderr)

    @property
    def _only_reports_progress(self) -> bool:
        """Whether the one target is `partial`, which may be made while another run is at work."""
        targets = self.engine.targets  # the rules and files named on the command line
        return bool(targets) and all(name.endswith("partial") for name in targets)


def final_summary(folder: Path) -> str:
    """Return a study's text summary and the path of its report, or "" if it has none yet.

    `folder` is its results folder, and `SUMMARY` the name of the summary's file there.
    """
    summary_file = folder / SUMMARY
    if not summary_file.exists():
        return ""
    return f"\n{summary_file.read_text('utf-8')}\nReport: {folder.resolve() / 'report.html'}\n"


def rerun_if(needed: bool) -> str:
    """Return an input file that makes Snakemake run a job again if, and only if, `needed` is true.

    The file is newer than the job's outputs. Marking it `ancient` makes Snakemake ignore its date.
    """
    return FRESH_FILE if needed else ancient(FRESH_FILE)


def _remove_empty_job_folders(plan: Plan) -> None:
    """Remove the empty cache folders that a killed run left, which would pass for finished jobs.

    Snakemake makes a job's folder before it runs the job, to hold the files that its rule names.
    """
    for job in plan.jobs.values():
        with suppress(OSError):  # The folder is absent, or has results in it.
            Path(plan.folder, job.folder).rmdir()


def _read_saved_plan_files() -> dict[str, dict[str, str]]:
    """Return the path of each plan saved by this run, by Snakemake module and then by `out`."""
    return json.loads(os.environ.get(SAVED_PLANS_VARIABLE, "{}"))


def _as_out_wildcard(folder: str | Path) -> str:
    """Write a results folder as a value of `out`. For the working directory that is ""."""
    return "" if Path(folder) == Path() else f"{Path(folder).as_posix()}/"


def _pattern_for(folders: list[str]) -> str:
    """Return a regular expression that matches any of these values of `out`.

    The brackets keep it from being empty for the value "". Snakemake would ignore an empty pattern.
    """
    return f"(?:{'|'.join(map(re.escape, folders))})"


@contextmanager
def _exit_on_user_error() -> Iterator[None]:
    """Exit with only the message of a `FairsureError`. Snakemake would add a traceback."""
    try:
        yield
    except FairsureError as error:
        sys.exit(f"Error: {error}")
