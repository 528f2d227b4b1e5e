"""This module defines a study's origin: what it remembers from the release that began it.

A study is one run of the fairsure pipeline, with its folder of cached jobs. A job's results are
found by its key, a hash of its settings and inputs. A new release may have other defaults, or
compute keys in another way. The origin lets it continue the study without retraining any model or
changing the study's policy, which is the chosen model with its rule for sending rows to a person.

`Json` is a dictionary of JSON values, and `digest` gives a short hash of such values.
"""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.records import to_json
from fairsure.store.files import Json, digest, write_json

ORIGIN_FILE = ".fairsure/study.json"


@dataclass(frozen=True)
class Origin:
    """What a study remembers from the release that began it.

    The fields after the first two are filled only when it is upgraded from an earlier file format.
    """

    # The default of every setting, by a dotted path such as "training.patience".
    defaults: Json
    # The debiasing methods, uncertainty scores and types of classifier that the release had. A
    # setting such as `methods: all` goes on meaning only these.
    built_in: list[str]
    # The demo is the example study on generated data. These are the settings in which that
    # release's demo differed from the current release's.
    demo: Json = field(default_factory=dict)
    # The current name of each data set that has been renamed since, by its earlier name.
    sources: dict[str, str] = field(default_factory=dict)
    # The id of each job that an earlier release cached, by the key that it would have now.
    jobs: dict[str, str] = field(default_factory=dict)
    # The policies that were in use, as JSON, by `policy_key`.
    policies: dict[str, Json] = field(default_factory=dict)
    # Earlier releases hashed a whole plug-in, which is a user's Python file, into the keys. This
    # has the checksum that the file had at the upgrade, by the hash of each class's syntax in it.
    plugin_checksums: dict[str, str] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        """Write the origin into the study's folder."""
        write_json(folder / ORIGIN_FILE, to_json(self))


def policy_key(goals: Json, scores: Json, models: list[tuple[str, Json | None]]) -> str:
    """Hash all that a policy was chosen from, so that it is kept only while none of that changes.

    `goals` are the user's limits, such as on the error rate, and `scores` has the options of each
    uncertainty score. Each of the candidate `models` is the key of the job that trained it, with
    the options of the debiasing method that then replaced its last layer, or None if no method did.
    """
    return digest([goals, scores, sorted(map(digest, models))])
