"""What a study keeps from its beginning, so that a new release retrains and changes nothing."""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.records import to_json
from fairsure.store.files import Json, digest, write_json

ORIGIN = ".fairsure/study.json"


@dataclass(frozen=True)
class Origin:
    """The fields after the first two are filled when a study is upgraded."""

    defaults: Json  # every setting as it resolved with nothing given, by path: "training.patience"
    built_in: list[str]  # the methods and scores that `all` stands for
    demo: Json = field(default_factory=dict)  # how the demo differed from today's config.yaml
    sources: dict[str, str] = field(default_factory=dict)  # today's name of each renamed source
    jobs: dict[str, str] = field(default_factory=dict)  # the id of a stored job, by today's key
    policies: dict[str, Json] = field(default_factory=dict)  # those in use, by `policy_key`

    def save(self, folder: Path) -> None:
        write_json(folder / ORIGIN, to_json(self))


def policy_key(goals: Json, scores: Json, models: list[tuple[str, Json | None]]) -> str:
    """Stands for all that a policy was chosen from: a model is its job, and any refit's options."""
    return digest([goals, scores, sorted(map(digest, models))])
