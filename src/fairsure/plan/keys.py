"""A job's key: a hash of its code's revisions, the settings that matter, and its inputs' keys."""

from pathlib import Path

from fairsure.config.defaults import first_defaults, origin_of
from fairsure.errors import FairsureError
from fairsure.migration import format1
from fairsure.notes import Tags
from fairsure.plan.code import Code, code_file
from fairsure.plan.settings import Deploy, Encode, Refit, Scoring, Settings, Train
from fairsure.records import to_json
from fairsure.storage import Json, digest, read_json

# The stages whose results `trained_with` keeps when their code changes.
TRAINING = {"generate", "download", "prepare", "encode", "train", "fairlib", "select"}


class Keys:
    def __init__(self, folder: Path, trained_with: str | None) -> None:
        self.origin, self.first_defaults = origin_of(folder), first_defaults()
        self.kept_code = _kept_code(folder, trained_with) if trained_with else {}
        self.training_code: dict[str, str] = {}  # what a later `trained_with` would keep

    def of(self, code: Code, tags: Tags, settings: Settings, inputs: dict[str, list[str]]) -> str:
        parts = [code.stage, tags.tags or None, self._settings(settings), self._code(code), inputs]
        return digest(parts)

    def _code(self, code: Code) -> str:
        hashed = code.digest
        if self.origin.format == 1 and code.stage in format1.KEPT and not code.revisions:
            hashed = format1.code_digest(code.stage, code.parts, tuple(code.plugins))
        if code.stage in TRAINING:
            hashed = self.training_code[code.label] = self.kept_code.get(code.label, hashed)
        return hashed

    def _settings(self, settings: Settings) -> Json:
        saved = to_json(settings, for_key=True)
        if isinstance(settings, Train | Refit):
            saved["options"] = self._options(f"method_options.{settings.method}", settings.options)
        if isinstance(settings, Scoring | Deploy):
            for name, options in settings.scores.items():
                saved["scores"][name] = self._options(f"score_options.{name}", options)
        if isinstance(settings, Encode):
            saved["model"] = saved["model"] or {}  # as format 1 had it
        return saved

    def _options(self, owner: str, options: Json) -> Json:
        """An option newer than format 1 counts only where it departs from its first default."""

        def counts(path: str, value: object) -> bool:
            return path in format1.DEFAULTS or self.first_defaults.get(path, ...) != value

        return {key: value for key, value in options.items() if counts(f"{owner}.{key}", value)}


def _kept_code(folder: Path, name: str) -> dict[str, str]:
    if not code_file(folder, name).exists():
        raise FairsureError(f"trained_with is {name}, which has trained nothing in {folder}.")
    saved = read_json(code_file(folder, name))
    return {format1.code_label(label): hashed for label, hashed in saved.items()}
