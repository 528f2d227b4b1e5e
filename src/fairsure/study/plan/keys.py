"""Computes a job's key: a hash of its code's version, its settings and the keys of its inputs.

The key names the job's folder in the cache of a study, which is one run of the pipeline. So a job
runs again exactly when its key changes. A job's *stage* is its type, such as "train", and its
*tags* say which data set, debiasing method, seed and so on it is about. *Options* are the
hyperparameters of a debiasing method, an uncertainty score or a learner (a type of classifier).

Two things let a study keep results whose keys would otherwise change. The config key `trained_with`
names an earlier version of the training code, whose models are then kept. And a study that was
upgraded from an earlier storage format lists which stored job stands for each of today's keys.

`Study` is the checked config, and `study.origin.jobs` is that list. `Settings` is the base class of
what a stage is told, with subclasses such as `Train`. `Code` describes the code that a job runs,
and `code.digest` is a hash of its installed version. The function `digest` gives a short hash of a
JSON value, and `Json` is a dictionary of such values.
"""

from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.records import to_json
from fairsure.store.files import Json, digest, read_json
from fairsure.store.migrations.rekey import carried_key
from fairsure.study.config.schema import Study
from fairsure.study.plan.code import Code, code_file
from fairsure.study.plan.settings import Deploy, Fit, Options, Refit, Scoring, Settings, Train

# These stages write the same bytes every time, so running one again outdates nothing built on it.
REPEATABLE_STAGES = {"generate", "download", "prepare", "encode", "resample"}
# These stages lead up to a trained model. `trained_with` keeps their results if their code changes.
# "fairlib" trains with the library of that name, "fit" fits a learner, and "select" picks the
# winner of a hyperparameter search.
TRAINING_STAGES = REPEATABLE_STAGES | {"train", "fairlib", "fit", "select"}


class KeyMaker:
    """Computes the keys of one study's jobs.

    Attributes:
        upgraded_jobs: The id of each job stored in an earlier format, by the key it would have
            today.
        plugin_checksums: What an earlier release hashed for each class of a plug-in.
        pinned_code: The code hashes that `trained_with` names, if it is set. They are listed by
            `Code.label`, which is a name for a stage together with any other code that it runs.
        training_code: The code hashes of the training stages planned so far, listed in the same
            way. They are saved with the study, so that a later `trained_with` can name them.
    """

    def __init__(self, study: Study) -> None:
        self.folder = study.folder
        self.upgraded_jobs = study.origin.jobs
        self.plugin_checksums = study.origin.plugin_checksums
        self.pinned_code: dict[str, str] = {}
        if study.trained_with:
            self.pinned_code = _read_pinned_code(self.folder, study.trained_with)
        self.training_code: dict[str, str] = {}

    def make_key(
        self, code: Code, tags: Tags, settings: Settings, input_keys: dict[str, list[str]]
    ) -> str:
        """Return a job's key, and record its code's hash if it belongs to a training stage.

        `input_keys` has the keys of the jobs that it reads, by the name under which it reads them.
        If a job stored in an earlier format stands for this one, that job's key is returned.
        """
        installed_hash = code.digest(self.plugin_checksums)
        code_hash = installed_hash
        if code.stage in TRAINING_STAGES:
            code_hash = self.pinned_code.get(code.label, installed_hash)
            self.training_code[code.label] = code_hash
        # `as_dict` has only the tags that are set.
        description = [code.stage, tags.as_dict() or None, _settings_for_key(settings)]
        # These two keys differ only if `trained_with` has replaced the hash of the code.
        key_with_installed_code = digest([*description, installed_hash, input_keys])
        key = digest([*description, code_hash, input_keys])
        for candidate in (key_with_installed_code, key):
            # `carried_key` looks the candidate up in `upgraded_jobs`. It returns the stored job's
            # old key, or None if there is no such job that can still be used.
            if stored_key := carried_key(self.folder, self.upgraded_jobs, code.stage, candidate):
                return stored_key
        return key


def _settings_for_key(settings: Settings) -> Json:
    """Return the JSON form of a job's settings as it is hashed.

    `to_json` leaves out fields at their default and, with `for_key`, those that cannot change the
    result. Options that are None are left out too. `Train` is for training a network, `Refit` for
    replacing its last layer, and `Fit` for fitting a learner. `Scoring` is for computing
    uncertainty scores, and `Deploy` for saving the chosen model.
    """
    hashed = to_json(settings, for_key=True)
    if isinstance(settings, Train | Refit | Fit):  # these hold a debiasing method's options
        hashed["options"] = _drop_unset(settings.options)
    if isinstance(settings, Fit):
        hashed["learner_options"] = _drop_unset(settings.learner_options)
    if isinstance(settings, Scoring | Deploy):  # these hold the options of several scores
        hashed["scores"] = {name: _drop_unset(options) for name, options in settings.scores.items()}
    return hashed


def _drop_unset(options: Options) -> Options:
    """Return the options whose value is not None.

    An option that a later release adds defaults to None, so leaving those out keeps the old keys.
    """
    return {name: value for name, value in options.items() if value is not None}


def _read_pinned_code(folder: Path, version: str) -> dict[str, str]:
    """Read the training stages' code hashes that the study in `folder` saved under `version`.

    They are *pinned* in that they take the place of the installed code's hashes in the keys.
    `code_file` is the path of the JSON file that holds them.
    """
    if not code_file(folder, version).exists():
        raise FairsureError(
            f"trained_with is {version}, which has trained nothing in {folder}. Copy the `code` "
            "value from that study's provenance.json, or leave the key out."
        )
    return read_json(code_file(folder, version))
