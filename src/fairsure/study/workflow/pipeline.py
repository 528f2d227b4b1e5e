"""The plans behind a run of Snakemake: the user's study and the paper's."""

import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from fairsure.common.errors import FairsureError
from fairsure.gpu.cards import visible_cards
from fairsure.report.files import SUMMARY
from fairsure.study.config.load import Raw, folder_of, load_study, names_data
from fairsure.study.plan.job import Plan
from fairsure.study.plan.study import plan_study
from fairsure.study.workflow.claim import claim
from fairsure.study.workflow.device import needs_cpu
from fairsure.study.workflow.engine import Engine, ancient
from fairsure.study.workflow.servers import serve

FROZEN = "FAIRSURE_PLANS"  # the plan files of a run, by module and folder
WATCHED = "FAIRSURE_WATCHED"  # set by `fairsure run`, which says the closing words itself
NOW = ".snakemake/fairsure-now"  # newer than any output
OfWildcards = Callable[..., Any]


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Snakemake would show a traceback."""
    try:
        yield
    except FairsureError as fault:
        sys.exit(f"Error: {fault}")


def _prefix(folder: str | Path) -> str:
    """A study's folder as the `out` wildcard spells it."""
    return "" if Path(folder) == Path() else f"{Path(folder).as_posix()}/"


class Pipeline:
    def __init__(self, workflow: Any, config: Raw) -> None:
        self.engine, self.config = Engine(workflow), config
        frozen = json.loads(os.environ.get(FROZEN, "{}")).get(self.engine.module)
        self.used: dict[str, Plan] = {}  # by the `out` wildcard
        self.cpu_only = False  # whether torch turned out unable to use this machine's card
        if frozen and not self.engine.is_main_process:
            # A cluster job reads the workflow again, but must not see a config edited since.
            self.used = {out: Plan.load(Path(file)) for out, file in frozen.items()}
            self.own_folder = self.paper_folder = next(iter(self.used))
            return
        with _plain_errors():
            self.study = self._planned(config, self._shares_its_folder)
            self.own_folder = _prefix(self.study.folder)
            self.paper_folder = _prefix(folder_of(self._paper_config))
        self.engine.limit("local_gpu", len(visible_cards()) or 1)
        Path(NOW).parent.mkdir(exist_ok=True)
        Path(NOW).write_text(uuid.uuid4().hex)  # with unchanged content it would not count as newer

    @staticmethod
    def _planned(config: Raw, tables_apart: bool = False) -> Plan:
        study = load_study(config)
        for note in study.notes:
            print(note.text, file=sys.stderr)
        return plan_study(study, tables_apart)

    @property
    def _shares_its_folder(self) -> bool:
        """With the paper, as under `--config out=`. One rule then makes both studies' tables."""
        return not names_data(self.config) and bool({"out", "name"} & set(self.config))

    @property
    def _paper_config(self) -> Raw:
        if "table_1" in self.study.targets:
            return self.config
        keeps = not names_data(self.config) and "base" not in self.config
        return (self.config if keeps else {}) | {"base": "paper"}

    @cached_property
    def paper(self) -> Plan:
        return self.study if "table_1" in self.study.targets else self._planned(self._paper_config)

    @property
    def folders(self) -> str:
        """The pattern of the `out` wildcard. The rules claim no file of an importing workflow."""
        folders = sorted({self.own_folder, self.paper_folder, *self.used})
        return f"(?:{'|'.join(map(re.escape, folders))})"  # an empty pattern would be ignored

    @property
    def tables(self) -> list[str]:
        """The files of the one job that writes the study's tables. The paper's have no such job."""
        plan = self.used.get(self.own_folder) or self.study
        return next((job.published for job in plan.jobs.values() if job.stage == "tables"), [])

    @property
    def table_folders(self) -> tuple[str, str]:
        """The patterns of `out` for the rules `tables` and `table`. Each claims its own study's."""
        never, own, paper = "(?!)", re.escape(self.own_folder), re.escape(self.paper_folder)
        if not self.tables:
            return never, self.folders
        return f"(?:{own})", never if own == paper else f"(?:{paper})"

    def plan(self, out: str, paper: bool = False) -> Plan:
        """The plan for this folder. Its first use in a real run claims the folder."""
        if out not in self.used:
            with _plain_errors():
                self.used[out] = self.paper if paper or out != self.own_folder else self.study
                if self.engine.executes:
                    self._begin(out)
                for job in self.used[out].carried_over:  # they ran under other rules than these
                    self.engine.forget(f"{out}cache/{job}")
        return self.used[out]

    def _begin(self, out: str) -> None:
        """This is no `onstart` hook, because Snakemake runs none for a module."""
        targets = self.engine.targets
        partial = bool(targets) and all(target.endswith("partial") for target in targets)
        if not (self.engine.on_cluster or partial):
            self.cpu_only |= needs_cpu(self.used[out])
        claim(self.used[out], partial=partial)
        frozen = json.loads(os.environ.get(FROZEN, "{}"))
        frozen.setdefault(self.engine.module, {})[out] = str(self.used[out].save().resolve())
        os.environ[FROZEN] = json.dumps(frozen)
        if not self.engine.on_cluster:
            serve(self.used[out])

    def target(self, name: str, paper: bool = False) -> OfWildcards:
        def files(wildcards: Any) -> list[str]:
            out = self.paper_folder if paper else self.own_folder
            targets = self.plan(out, paper).targets
            if name not in targets:
                sys.exit(f"Error: with these settings the study has no {name}.")
            return [self._stamp(out), *(out + path for path in targets[name])]

        return files

    def _stamp(self, out: str) -> str:
        return f"{out}cache/started/{self.plan(out).key}"

    def started(self, wildcards: Any) -> str:
        """The output of `start`, which comes before any file with a fixed name."""
        return self._stamp(wildcards.out)

    def if_changed(self, wildcards: Any) -> str:
        """Without this, Snakemake would take an old table for current when its inputs are new."""
        return rerun_if(not Path(self.started(wildcards)).exists())

    def finish(self) -> None:
        for out in self.used if WATCHED not in os.environ else []:
            print(final_summary(Path(out)), end="", file=sys.stderr)


def final_summary(folder: Path) -> str:
    if not (folder / SUMMARY).exists():
        return ""
    return (
        f"\n{(folder / SUMMARY).read_text('utf-8')}\nReport: {folder.resolve() / 'report.html'}\n"
    )


def rerun_if(needed: bool) -> str:
    """A file just written, which makes a job run again unless it is marked `ancient`."""
    return NOW if needed else ancient(NOW)
