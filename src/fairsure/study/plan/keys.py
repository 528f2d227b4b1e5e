"""A job's key: a hash of its code's revisions, the settings that matter, and its inputs' keys."""

from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.records import to_json
from fairsure.store.files import Json, digest, read_json
from fairsure.store.migrations.rekey import carried_key
from fairsure.study.config.schema import Study
from fairsure.study.plan.code import Code, code_file
from fairsure.study.plan.settings import Deploy, Fit, Options, Refit, Scoring, Settings, Train

# These give the same bytes every time, so their age says nothing about what was built on them.
REPEATABLE = {"generate", "download", "prepare", "encode", "resample"}
# The stages whose results `trained_with` keeps when their code changes.
TRAINING = REPEATABLE | {"train", "fairlib", "fit", "select"}


class Keys:
    def __init__(self, study: Study) -> None:
        self.folder, self.stored_jobs = study.folder, study.origin.jobs
        self.kept_code = _kept_code(self.folder, study.trained_with) if study.trained_with else {}
        self.training_code: dict[str, str] = {}  # what a later `trained_with` would keep

    def of(self, code: Code, tags: Tags, settings: Settings, inputs: dict[str, list[str]]) -> str:
        kept = code.digest
        if code.stage in TRAINING:
            kept = self.training_code[code.label] = self.kept_code.get(code.label, kept)
        described = [code.stage, tags.as_dict() or None, _described(settings)]
        keys = [digest([*described, hashed, inputs]) for hashed in (code.digest, kept)]
        carried = (carried_key(self.folder, self.stored_jobs, code.stage, key) for key in keys)
        return next(filter(None, carried), keys[-1])


def _described(settings: Settings) -> Json:
    saved = to_json(settings, for_key=True)
    if isinstance(settings, Train | Refit | Fit):
        saved["options"] = _set(settings.options)
    if isinstance(settings, Fit):
        saved["learner_options"] = _set(settings.learner_options)
    if isinstance(settings, Scoring | Deploy):
        saved["scores"] = {name: _set(options) for name, options in settings.scores.items()}
    return saved


def _set(options: Options) -> Options:
    """An option that is added later defaults to None, and so changes no key."""
    return {name: value for name, value in options.items() if value is not None}


def _kept_code(folder: Path, name: str) -> dict[str, str]:
    if not code_file(folder, name).exists():
        raise FairsureError(f"trained_with is {name}, which has trained nothing in {folder}.")
    return read_json(code_file(folder, name))
