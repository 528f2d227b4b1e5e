"""Says in which module of `fairsure.study.stages` each stage, or type of job, has its code."""

# Each stage is the function of that name, in the module that it is listed under.
STAGES_BY_MODULE = {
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


def module_of_stage(stage: str) -> str:
    """Return the full name of the module that has a stage's function."""
    module = next(name for name, stages in STAGES_BY_MODULE.items() if stage in stages)
    return f"fairsure.study.stages.{module}"
