"""This module describes storage format 2: its defaults, and how it described a job.

A job is one step of a study, which is one run of the fairsure pipeline. Its results are cached
under its key, a hash of its settings, code and inputs.

A *format* is a numbered version of the way that fairsure stores its files. A *stored job* is a
job's description, as a dictionary of JSON values (`Json`), in a file that format 2 wrote.
"""

from fairsure.store.files import Json
from fairsure.store.migrations import format1

# What a study that began in format 2 has to remember of it, as fields of `store.origin.Origin`.
ORIGIN_FIELDS: Json = {
    "defaults": {},  # each study stored its own
    # These are the names of its debiasing methods and uncertainty scores. It added the method
    # "joint" and the score "posterior".
    "built_in": [*format1.ORIGIN_FIELDS["built_in"], "joint", "posterior"],
}
# The first three of these settings say where files are, and the last how many megabytes a cache may
# take. They changed no result.
SETTINGS_NOT_IN_KEY = ("copy_path", "files", "folder", "feature_cache_mb")


def settings_in_key(job: Json) -> Json:
    """Return those of a stored job's settings that were hashed into its key."""
    settings = job["settings"]
    return {name: value for name, value in settings.items() if name not in SETTINGS_NOT_IN_KEY}


def plugin_checksums(job: Json) -> list[str]:
    """Return the checksums of the plug-ins, the user's own Python files, that a stored job ran."""
    return list(job["code"]["plugins"].values())
