"""What each rule does. A stage reads files and writes files, and knows nothing of Snakemake."""

import importlib
from collections.abc import Callable
from typing import Any

MODULES = {  # and the stages in each, which are functions of those names
    "sources": ["download", "generate"],
    "prepare": ["prepare"],
    "encode": ["encode"],
    "resample": ["resample"],
    "train": ["train"],
    "fairlib": ["fairlib"],
    "refit": ["refit"],
    "fit": ["fit", "apply", "baseline"],
    "search": ["select", "sweep"],
    "predict": ["predict", "sample"],
    "measure": ["score", "collect"],
    "decide": ["vet", "recommend"],
    "deploy": ["deploy", "install"],
    "publish": ["publish", "table", "tables", "figures", "report", "partial"],
}


def function_of(stage: str) -> Callable[..., Any]:
    """Only its own module is imported, since some of the others need torch."""
    module = next(name for name, stages in MODULES.items() if stage in stages)
    return getattr(importlib.import_module(f"{__name__}.{module}"), stage)
