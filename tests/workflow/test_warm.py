"""Jobs as forks of a server that has our code loaded."""

import os
import shutil
import subprocess
import sys

from support import ROOT, small_study

from fairsure import __version__
from fairsure.results.lineage import record_of
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study

TWO_JOBS = """
import pathlib, subprocess, sys
from fairsure.study.warm import start_servers
servers, version = start_servers(), pathlib.Path(sys.argv[1])
subprocess.run(sys.argv[3:], check=True)
version.write_text("__version__ = '99'")
release = "from fairsure.study.plan.edits import ship_digests; ship_digests()"
subprocess.run([sys.executable, "-c", release], check=True)
subprocess.run([*sys.argv[3:-1], sys.argv[2]], check=True)
"""


def test_a_job_sees_an_upgrade_made_after_its_server_started(tmp_path):
    plan = plan_study(load_study(small_study(tmp_path)))
    prepare, encode = (
        next(j for j in plan.jobs.values() if j.stage == s) for s in ("prepare", "encode")
    )
    installed = shutil.copytree(ROOT / "src", tmp_path / "installed")
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    words = [encode.id, sys.executable, ROOT / "scripts/run_job.py", plan.save(), prepare.id]
    subprocess.run(
        [sys.executable, "-c", TWO_JOBS, installed / "fairsure/__init__.py", *words],
        env=os.environ | {"PYTHONPATH": str(installed)},
        check=True,
    )
    lineage = record_of(tmp_path / "out" / encode.folder).lineage
    assert [job.versions["fairsure"] for job in lineage.values()] == [__version__, "99"]
