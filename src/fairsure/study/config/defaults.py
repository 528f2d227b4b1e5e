"""Lets a study keep the defaults that it began with, so that a new default retrains nothing.

A study is one run of the pipeline, with its results in one folder. Its *origin* is a record in that
folder of the defaults, and of the built-in methods, scores and learners, of the fairsure release
that began it. A setup is one data set with one model in a study. A method is a debiasing method, a
score is an uncertainty score, and a learner is a type of classifier. A grid lists the values that a
hyperparameter search tries.

Defaults are kept in flat dictionaries whose keys are dotted paths, such as "training.patience".

`Json` is a dictionary of JSON values. `Setup` and `DataConfig` are the pydantic models of a setup's
config and of its `data` section. `Method`, `Score` and `Learner` derive from `Registered`, whose
`known` and `named` look up their subclasses by name. A subclass's *options* are its
hyperparameters. A model of texts has a pretrained *encoder*, which is either fine-tuned, or frozen
below an MLP. Each case has its own default grid of training settings.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from fairsure.common.registry import Registered
from fairsure.debiasing.base import Method
from fairsure.learners.base import Learner
from fairsure.records import to_json
from fairsure.store.files import Json
from fairsure.store.migrations import holds_a_study, stored_origin
from fairsure.store.origin import Origin
from fairsure.study.config.built_in import built_in_classes
from fairsure.study.config.schema import (
    DINOV2,
    FINE_TUNING_DEFAULTS,
    FINE_TUNING_GRID,
    LORA_DEFAULTS,
    LORA_GRID,
    MLP_GRID,
    DataConfig,
    Setup,
)
from fairsure.uncertainty.base import Score

# This starts the path of a default that applies only if the text encoder is fine-tuned.
FINE_TUNING_PREFIX = "fine_tuning."
LORA_PREFIX = "lora."  # These then apply if it is fine-tuned by LoRA.
IMAGES_PREFIX = "images."  # And these apply if the model reads images.
CONDITIONAL_PREFIXES = (FINE_TUNING_PREFIX, LORA_PREFIX, IMAGES_PREFIX)


def load_origin(folder: Path, plugins: Iterable[Path] = ()) -> Origin:
    """Return the origin of the study in this folder, or that of a new study if there is none.

    `plugins` are the user's Python files with their own methods, scores or learners. A folder
    *holds* a study once any release has run one in it. `stored_origin` reads that study's origin,
    or works it out from the cached results of an old release, some of which may have come from the
    plug-ins.
    """
    if holds_a_study(folder):
        return stored_origin(folder, plugins)
    return Origin(defaults=present_defaults(), built_in=list(built_in_classes()))


@cache
def present_defaults() -> Json:
    """Return this release's defaults for a setup and for the built-in classes, by dotted path."""
    # `model_construct` fills in the defaults without asking for the keys that are required.
    setup_defaults = Setup.model_construct(data=DataConfig.model_construct())
    method_options = _default_options(Method)
    # A method's `grid` lists the sets of options that a search tries by default.
    method_grids = {name: Method.named(name).grid for name in method_options}
    nested_defaults = setup_defaults.model_dump(mode="json") | {
        "method_options": method_options,
        "score_options": _default_options(Score),
        "learner_options": _default_options(Learner),
        "grid": {"methods": {name: grid for name, grid in method_grids.items() if grid}},
        "fine_tuning": {"training": FINE_TUNING_DEFAULTS},  # such as a lower learning rate
        "lora": {"training": LORA_DEFAULTS},
        "images": {"model": {"encoder": DINOV2}},
    }
    # These are not flattened, because a user's training grid replaces the default one as a whole.
    training_grids = {
        "grid.training": MLP_GRID,
        f"{FINE_TUNING_PREFIX}grid.training": FINE_TUNING_GRID,
        f"{LORA_PREFIX}grid.training": LORA_GRID,
    }
    return to_json(_flatten(nested_defaults) | training_grids)  # this turns tuples into lists


def _default_options(base: type[Registered]) -> dict[str, Json]:
    """Return the default options of each built-in subclass of `base`, by the subclass's name.

    A subclass's options are its instance attributes. `plugin_file` is the user's Python file that
    defines the subclass, or None if it is built in.
    """
    return {
        name: vars(subclass())
        for name, subclass in base.known().items()
        if subclass.plugin_file() is None
    }


def _flatten(nested: Json, prefix: str = "") -> Json:
    """Turn nested dictionaries into one whose keys are dotted paths that start with `prefix`."""
    flat: Json = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def keep_original_defaults(setup_settings: Json, original_defaults: Json) -> list[str]:
    """Write into a setup's nested settings the original value of each default that has changed.

    A key that the settings already have is left alone. Returns a sentence for the user about each
    default that was kept.
    """
    explicit_settings = _flatten(setup_settings)
    old_defaults = _applicable_defaults(present_defaults() | original_defaults, explicit_settings)
    new_defaults = _applicable_defaults(present_defaults(), explicit_settings)
    messages = []
    for path, new_value in new_defaults.items():
        old_value = old_defaults[path]
        if old_value == new_value or any(_paths_overlap(path, key) for key in explicit_settings):
            continue
        _set_at_path(setup_settings, path, old_value)
        messages.append(
            f"This study keeps {path}: {json.dumps(old_value)}, the default that it began with. "
            f"New studies get {json.dumps(new_value)}; set the key to change it."
        )
    return messages


def _applicable_defaults(defaults: Json, explicit_settings: Json) -> Json:
    """Select the defaults that matter to a setup with these settings. All are by dotted path.

    `explicit_settings` are those that the config sets. If they fine-tune the encoder or name
    images, the defaults for that replace the general ones.
    """
    general = {
        path: value for path, value in defaults.items() if not path.startswith(CONDITIONAL_PREFIXES)
    }
    source = explicit_settings.get("data.source", "file")  # "file", or a built-in data set's name
    if source != "file":
        # This key names the column that says which rows belong to one person. It applies only to a
        # user's own files.
        del general["data.unit"]
    # The "model" section describes the text encoder. Feature columns need none, and neither does
    # the built-in data set "deepmoji", which consists of vectors.
    if explicit_settings.get("data.features") or source == "deepmoji":
        return {path: value for path, value in general.items() if not path.startswith("model.")}
    has_lora = explicit_settings.get("model.lora")
    applies_by_prefix = {
        FINE_TUNING_PREFIX: has_lora
        or explicit_settings.get("model.fine_tune", general["model.fine_tune"]),
        LORA_PREFIX: has_lora,
        IMAGES_PREFIX: explicit_settings.get("data.image"),
    }
    overrides = {
        path.removeprefix(prefix): value
        for prefix, applies in applies_by_prefix.items()
        for path, value in defaults.items()
        if applies and path.startswith(prefix)
    }
    return general | overrides


def _paths_overlap(path: str, other_path: str) -> bool:
    """Return whether two dotted paths are equal, or one names a section that contains the other."""
    return f"{path}.".startswith(f"{other_path}.") or other_path.startswith(f"{path}.")


def _set_at_path(nested: Json, path: str, value: Any) -> None:
    """Set a value in nested dictionaries by its dotted path, creating any missing section."""
    *section_names, key = path.split(".")
    section = nested
    for name in section_names:
        section = section.setdefault(name, {})
    section[key] = value
