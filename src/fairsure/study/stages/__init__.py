"""This package has the stages of a study, which is one run of the fairsure pipeline.

A *stage* is a function that does one type of work, such as `train`. A *job* is one call of a stage,
with particular settings and inputs. A stage reads files and writes files, and knows nothing of
Snakemake, the workflow engine that schedules the jobs.

Start with `task.py`, which is what each stage is given, and `runner.py`, which calls it. The main
path through the stages is then `prepare`, `encode`, `train`, `predict`, `score`, `recommend` and
`deploy`. `facts.py` has the records that stages return, and `cached.py`, `fit_results.py` and
`networks.py` have what several stages share.
"""

import importlib
from collections.abc import Callable
from typing import Any

from fairsure.study.plan.stage_modules import module_of_stage


def import_stage(stage: str) -> Callable[..., Any]:
    """Return a stage's function. Only its module is imported, since some others need torch."""
    return getattr(importlib.import_module(module_of_stage(stage)), stage)
