"""Layers of settings, merged and checked before any job starts."""

import dataclasses
import typing
from collections.abc import Iterable
from copy import deepcopy
from functools import cache, reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.notes import Tags
from fairsure.common.paths import PIPELINE
from fairsure.common.registry import Registered, load_plugin
from fairsure.debiasing.base import Method
from fairsure.learners.base import FeatureLearner, Learner
from fairsure.store.migrations import predates_idle_keys
from fairsure.store.migrations.records import rename_sources, upgrade_config
from fairsure.study.config.built_in import built_in
from fairsure.study.config.defaults import keep_defaults, origin_of
from fairsure.study.config.idle import idle_keys
from fairsure.study.config.schema import Setup, Study, TrainingConfig
from fairsure.study.config.ungrouped import suit_methods
from fairsure.uncertainty.base import Score

GENERATED = "generated_"  # starts the name of every setup whose data is not real
Raw = dict[str, Any]  # settings as typed, before they are checked


def load_study(given: Raw, folder: Path | None = None) -> Study:
    """A study from a user's settings. Those that name no data change the default study.

    `folder` takes the place of the settings' own.
    """
    folder = folder or folder_of(given)
    origin = origin_of(folder, _plugins(given))
    layers = _layers(upgrade_config(given, is_stored=bool(origin.jobs)), origin.demo)
    base = next((layer["base"] for layer in reversed(layers) if layer.get("base")), None)
    raw: Raw = _flatten(layers) | {"base": base}
    rename_sources(raw, origin.sources)
    kept = {name: keep_defaults(setup, origin.defaults) for name, setup in raw["setups"].items()}
    try:
        study = Study.model_validate(raw)
    except ValidationError as faults:
        raise FairsureError(_explain(faults, Study)) from None
    study.keep(origin)
    if folder != study.folder:
        study.out = str(folder)
    for plugin in study.plugins:
        load_plugin(plugin.resolve())
    setups, newer = {}, built_in().keys() - origin.built_in
    for (name, setup), texts in zip(study.setups.items(), kept.values(), strict=True):
        asked = setup.methods if "methods" in setup.model_fields_set else None
        _check_names(setup, newer)
        left_out = suit_methods(setup, asked)
        _check_learners(setup, newer)
        if study.stand_in or setup.data.source == "demo":
            name = GENERATED + name.removeprefix(GENERATED)
        setups[name] = setup
        study.notes.extend(Tags(setup=name).note("kept_default", text) for text in texts)
        study.notes.extend(Tags(setup=name).note("left_out", text) for text in left_out)
    if (idle := list(idle_keys(given, study))) and not predates_idle_keys(given, origin):
        raise FairsureError("\n".join(idle))
    study.notes.extend(Tags().note("kept_default", text) for text in idle)
    if taken := [p for name, setup in setups.items() for p in setup.points(name) if p in setups]:
        raise FairsureError(
            f"A setup cannot be named {taken[0]!r}: one of the skews has that name."
        )
    study.stand_in = study.stand_in or any(s.data.source == "demo" for s in setups.values())
    study.setups = setups
    return study


def _plugins(given: Raw) -> list[Path]:
    """As far as they can be told before the settings are checked."""
    named = reduce(merge, _layers(given, {})).get("plugins") or []
    return [Path(str(path)) for path in (named if isinstance(named, list) else [named])]


def folder_of(given: Raw) -> Path:
    """Where a study's results go, which is known before its settings are checked."""
    merged = reduce(merge, _layers(given, {}))
    named = {key: str(merged[key]) for key in ("name", "out") if merged.get(key) is not None}
    return Study.model_construct(None, **named).folder


def _layers(given: Raw, earlier_demo: Raw) -> list[Raw]:
    layers = [given]
    if "base" not in given and not names_data(given):
        layers.insert(0, merge(_read(PIPELINE / "config.yaml"), earlier_demo))
    while parent := layers[0].get("base"):
        known = [path.stem for path in sorted((PIPELINE / "workflow/studies").glob("*.yaml"))]
        if parent not in known:
            raise FairsureError(unknown_name_message("base", str(parent), known))
        layers.insert(0, _read(PIPELINE / f"workflow/studies/{parent}.yaml"))
    return layers


def names_data(given: Raw) -> bool:
    data = given.get("data")
    return "setups" in given or (
        isinstance(data, dict) and bool({"file", "files", "source"} & {*data})
    )


def _read(path: Path) -> Raw:
    return yaml.safe_load(path.read_bytes())


def merge(old: Any, new: Any) -> Any:
    """Mappings merge key by key; anything else, lists too, is replaced."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merge(old.get(key), value) for key, value in new.items()}


def _flatten(layers: list[Raw]) -> Raw:
    """Give every setup the keys that stand at the top level. Later layers win."""
    valid = [*Study.model_fields, *Setup.model_fields]
    for layer in layers:
        _known("key", layer, valid)
        if not isinstance(layer.get("setups", {}), dict):
            raise FairsureError("setups must map each setup's name to its settings.")
    study = reduce(merge, ({k: v for k, v in x.items() if k in Study.model_fields} for x in layers))
    setups = {}
    for name in study.get("setups") or ["main"]:
        settings: Raw = {}
        for layer in layers:
            settings = merge(settings, {k: v for k, v in layer.items() if k in Setup.model_fields})
            settings = merge(settings, layer.get("setups", {}).get(name) or {})
        setups[name] = deepcopy(settings)
    return study | {"setups": setups}


def _known(kind: str, names: Iterable[str], valid: Iterable[str]) -> None:
    for name in names:
        if name not in valid:
            raise FairsureError(unknown_name_message(kind, str(name), valid))


def _explain(faults: ValidationError, model: Any, prefix: str = "") -> str:
    lines = []
    for fault in faults.errors():
        *parents, last = [str(part) for part in fault["loc"] if part != "[key]"] or [""]
        where = prefix + ".".join([*parents, last]).removeprefix("setups.main").lstrip(".")
        if fault["type"] == "extra_forbidden":
            lines.append(f"{where}: {unknown_name_message('key', last, _fields(model, parents))}")
        elif fault["type"] in ("value_error", "missing"):
            lines.append(f"{where or 'config'}: {fault['msg'].removeprefix('Value error, ')}.")
        else:
            lines.append(f"{where}: {fault['msg']}, but is {fault['input']!r}.")
    return "\n".join(lines)


def _fields(model: Any, path: list[str]) -> list[str]:
    for part in path:
        is_model = isinstance(model, type) and issubclass(model, BaseModel)
        model = model.model_fields[part].annotation if is_model else typing.get_args(model)[1]
    return list(model.model_fields)


def training_with(training: TrainingConfig, *changes: Raw) -> Raw:
    try:
        return TrainingConfig(**reduce(merge, changes, training.model_dump())).model_dump()
    except ValidationError as faults:
        raise FairsureError(_explain(faults, TrainingConfig, "training.")) from None


def options_of(kind: type[Registered], *given: Raw) -> Raw:
    """A method's or score's options in full, each of its declared type."""
    chosen: Raw = reduce(merge, given, {})
    _known(f"option of {kind.name}", chosen, [f.name for f in dataclasses.fields(kind)])  # type: ignore[arg-type]
    try:
        return dataclasses.asdict(_validator(kind).validate_python(chosen))  # type: ignore[arg-type]
    except ValidationError as faults:
        raise FairsureError(_explain(faults, kind, f"{kind.name}.")) from None


def options_by_score(setup: Setup) -> dict[str, Raw]:
    given = setup.score_options
    return {name: options_of(Score.named(name), given.get(name, {})) for name in setup.scores}


@cache  # a plan asks thousands of times
def _validator(kind: type[Registered]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _check_names(setup: Setup, newer: set[str]) -> None:
    """`all` leaves out the methods and scores that are `newer` than the study."""
    methods, scores = Method.known(), Score.known()
    if setup.methods == ["all"]:
        setup.methods = [name for name in methods if name not in newer]
    if setup.scores == ["all"]:
        setup.scores = [name for name in scores if name not in newer]
    _known("method", [*setup.methods, *setup.method_training, *setup.grid.methods], methods)
    _known("score", [*setup.scores, *(setup.ood_scores or [])], scores)
    setup.methods = [name for name in methods if name in setup.methods]
    setup.scores = [name for name in scores if name in setup.scores]
    if all(scores[name].across_seeds for name in setup.scores):
        raise FairsureError("scores needs one that a single model has, such as sr.")
    for name, options in [*setup.method_options.items(), *setup.balanced.method_options.items()]:
        options_of(Method.named(name), options)
    for name, points in setup.grid.methods.items():
        for point in points:
            options_of(methods[name], point)
    for name, options in setup.score_options.items():
        options_of(Score.named(name), options)
    points = [{key: value} for key, values in setup.grid.training.items() for value in values]
    for changes in [setup.balanced.training, *setup.method_training.values(), *points]:
        training_with(setup.training, changes)


def _check_learners(setup: Setup, newer: set[str]) -> None:
    """`auto` is the one that suits the input, unless it is `newer` than the study."""
    known = [name for name, kind in Learner.known().items() if issubclass(kind, FeatureLearner)]
    scores = (Score.named(name)(**given) for name, given in options_by_score(setup).items())
    is_possible = not setup.model.fine_tune and any(map(FeatureLearner.feeds, scores))
    if setup.learners == ["auto"]:
        suited = "trees" if setup.data.features else "logistic"
        setup.learners = [suited] if setup.baseline and is_possible and suited not in newer else []
    elif setup.learners == ["none"]:
        setup.learners = []
    _known("learner", [*setup.learners, *setup.learner_options], known)
    if setup.learners and not is_possible:
        raise FairsureError("learners need a frozen encoder or features, and a score such as sr.")
    # The name stands beside the methods' in tables, and names a file in the model's folder.
    if taken := {*setup.learners} & {*setup.methods, "score", "gate", "encoder"}:
        raise FairsureError(f"A learner cannot be named {min(taken)!r}: that name is in use.")
    for name, options in setup.learner_options.items():
        options_of(Learner.named(name), options)


def json_schema() -> Raw:
    """The schema of a config file, in which every key is optional and a setup's may be on top."""
    schema = Study.model_json_schema()
    schema["properties"] |= schema["$defs"]["Setup"]["properties"]
    del schema["required"], schema["$defs"]["Setup"]["required"]
    return schema
