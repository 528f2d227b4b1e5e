"""Merges a user's settings with the config files that they build on, before anything is checked.

A study is one run of the pipeline, and a setup is one data set with one model in it. A *layer* is
one dictionary of settings, and later layers override earlier ones. The user's settings are the last
layer. Before them comes the shipped study that their key `base` names, which may have a `base` of
its own. Settings that name neither a base nor any data build on the demo, which is `config.yaml`.

A shipped study is a YAML file that comes with fairsure, and the demo is a study of generated data.
`Study` and `Setup` are the pydantic models that later check the settings of the whole study and of
one setup.
"""

from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.paths import PIPELINE
from fairsure.study.config.messages import refuse_unknown_names
from fairsure.study.config.schema import Setup, Study

Raw = dict[str, Any]  # settings as typed, before they are checked
# PIPELINE is the folder that holds the Snakefile.
DEMO_CONFIG = PIPELINE / "config.yaml"
BASE_STUDIES_FOLDER = PIPELINE / "workflow" / "studies"


def merge(old: Any, new: Any) -> Any:
    """Return `old` overridden by `new`.

    Two dictionaries are merged key by key, at every depth. Anything else, lists too, is replaced.
    """
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merge(old.get(key), value) for key, value in new.items()}


def names_data(settings: Raw) -> bool:
    """Return whether the settings say which data to use, or list setups of their own.

    `data.file` and `data.files` name the user's files, and `data.source` a built-in data set.
    """
    if "setups" in settings:
        return True
    data = settings.get("data")
    return isinstance(data, dict) and any(key in data for key in ("file", "files", "source"))


def stack_layers(user_settings: Raw, demo_overrides: Raw) -> list[Raw]:
    """Return all the layers that the user's settings build on, followed by those settings.

    `demo_overrides` is merged into the demo's config. It lets a demo study that an earlier release
    began keep the settings that the demo had then.
    """
    layers = [user_settings]
    if "base" not in user_settings and not names_data(user_settings):
        layers.insert(0, merge(_read_yaml(DEMO_CONFIG), demo_overrides))
    while base := layers[0].get("base"):
        valid_bases = [path.stem for path in sorted(BASE_STUDIES_FOLDER.glob("*.yaml"))]
        if base not in valid_bases:
            # The message suggests the nearest valid name.
            raise FairsureError(unknown_name_message("base", str(base), valid_bases))
        layers.insert(0, _read_yaml(BASE_STUDIES_FOLDER / f"{base}.yaml"))
    return layers


def _read_yaml(path: Path) -> Raw:
    """Read a YAML config file as a dictionary of unchecked settings."""
    return yaml.safe_load(path.read_bytes())


def combine_layers(layers: list[Raw]) -> Raw:
    """Merge the layers into settings in the shape of `Study`, with each setup written out in full.

    A config that lists no setups gets one, named "main". `base` is the last one that a layer names.
    """
    valid_keys = [*Study.model_fields, *Setup.model_fields]
    for layer in layers:
        refuse_unknown_names("key", layer, valid_keys)
        if not isinstance(layer.get("setups", {}), dict):
            raise FairsureError("setups must map each setup's name to its settings.")
    study_settings = reduce(merge, (_keys_for(Study, layer) for layer in layers))
    setup_names = study_settings.get("setups") or ["main"]
    setups = {name: _combine_setup(layers, name) for name in setup_names}
    base = next((layer["base"] for layer in reversed(layers) if layer.get("base")), None)
    return study_settings | {"setups": setups, "base": base}


def _combine_setup(layers: list[Raw], name: str) -> Raw:
    """Return a copy of one setup's settings, merged from all the layers.

    A setup's key at a layer's top level applies to every setup. Within a layer the setup's own
    section overrides that, and a later layer overrides both.
    """
    settings: Raw = {}
    for layer in layers:
        settings = merge(settings, _keys_for(Setup, layer))
        settings = merge(settings, layer.get("setups", {}).get(name) or {})
    return deepcopy(settings)


def _keys_for(model: type[Study] | type[Setup], layer: Raw) -> Raw:
    """Return those top-level items of a layer that are fields of this pydantic model."""
    return {key: value for key, value in layer.items() if key in model.model_fields}


def results_folder(user_settings: Raw) -> Path:
    """Return the folder for a study's results, without checking its settings.

    It is the key `out` if that is set, and otherwise "results/<name>", from the key `name`.
    """
    merged = reduce(merge, stack_layers(user_settings, {}))
    folder_keys = {key: str(merged[key]) for key in ("name", "out") if merged.get(key) is not None}
    # This builds a `Study` without validation, only so that its `folder` can apply that rule.
    return Study.model_construct(None, **folder_keys).folder


def plugin_paths(user_settings: Raw) -> list[Path]:
    """Return the user's plug-in files, as far as they can be read from unchecked settings.

    A plug-in is a Python file that extends fairsure. The key `plugins` has one path or a list.
    """
    plugins = reduce(merge, stack_layers(user_settings, {})).get("plugins") or []
    if not isinstance(plugins, list):
        plugins = [plugins]
    return [Path(str(path)) for path in plugins]
