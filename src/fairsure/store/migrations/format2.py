"""This module describes storage format 2: its defaults, and how it described a job.

A job is one step of a study, which is one run of the fairsure pipeline. Its results are cached
under its key, a hash of its settings, code and inputs.
"""

from fairsure.store.files import Json
from fairsure.store.migrations import format1

# What a study that began in format 2 has to remember of it, as fields of `store.origin.Origin`.
ORIGIN_FIELDS: Json = {
    "defaults": {},  # each study stored its own
    # Format 2 added the debiasing method "joint" and the uncertainty score "posterior".
    "built_in": [*format1.ORIGIN_FIELDS["built_in"], "joint", "posterior"],
}
# These settings say only where files are and how large a cache may grow, and changed no result.
SETTINGS_NOT_IN_KEY = ("copy_path", "files", "folder", "feature_cache_mb")


def settings_in_key(job: Json) -> Json:
    """Return those of a stored job's settings that were hashed into its key."""
    settings = job["settings"]
    return {name: value for name, value in settings.items() if name not in SETTINGS_NOT_IN_KEY}


def plugin_checksums(job: Json) -> list[str]:
    """Return the checksums of the plug-ins, the user's own Python files, that a stored job ran."""
    return list(job["code"]["plugins"].values())
