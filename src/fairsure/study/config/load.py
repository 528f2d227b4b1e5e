"""Turns a user's settings into a checked `Study`, so that mistakes are found before any job starts.

A *study* is one run of the pipeline, and a *setup* is one data set with one model in it. A *method*
is a debiasing method, and a *score* is an uncertainty score. A *learner* is a classifier other than
the neural network, such as gradient-boosted trees. Users can add their own of all three in
*plug-ins*, which are Python files. `Raw` is a dictionary of settings that are not checked yet.

A study's *origin* is a record, in its results folder, of the defaults and the built-in methods,
scores and learners of the release that began it. It keeps an upgrade from changing the study.

`Study` and `Setup` are the pydantic models of the config. `Method`, `Score` and `Learner` are base
classes, whose `known` and `named` look up their subclasses by name. `FeatureLearner` is the base of
the learners other than the network. A class's *options* are its hyperparameters, and
`resolve_options` and `resolve_training` check overrides and fill in the defaults. `Tags` say which
setup a warning is about, and their `note` makes the warning from a category and a text. The *demo*
is the study of generated data that comes with fairsure.
"""

from pathlib import Path

from pydantic import ValidationError

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.common.registry import load_plugin
from fairsure.debiasing.base import Method
from fairsure.learners.base import FeatureLearner, Learner
from fairsure.store.migrations import predates_idle_keys
from fairsure.store.migrations.records import rename_sources, upgrade_config
from fairsure.store.origin import Origin
from fairsure.study.config.built_in import built_in_classes
from fairsure.study.config.defaults import keep_original_defaults, load_origin
from fairsure.study.config.idle import describe_idle_keys
from fairsure.study.config.layers import (
    Raw,
    combine_layers,
    merge,
    names_data,
    plugin_paths,
    results_folder,
    stack_layers,
)
from fairsure.study.config.messages import explain_validation_error, refuse_unknown_names
from fairsure.study.config.options import options_by_score, resolve_options, resolve_training
from fairsure.study.config.schema import Setup, Study
from fairsure.study.config.ungrouped import drop_methods_needing_groups
from fairsure.uncertainty.base import Score

__all__ = ["Raw", "json_schema", "load_study", "merge", "names_data"]

GENERATED_PREFIX = "generated_"  # it starts the name of every setup whose data is not real
# A saved model's folder has a file named after its learner, so no learner can have these names.
# They are those of its uncertainty score, its out-of-distribution check, its predictor of sensitive
# attributes such as sex, and its text encoder.
RESERVED_FILE_NAMES = {"score", "gate", "groups", "encoder", "training_rows"}


def load_study(user_settings: Raw, folder: Path | None = None) -> Study:
    """Build and check a study from a user's settings.

    Settings that name no data are applied on top of the demo study. `folder`, if given, replaces
    the results folder that the settings name. Warnings for the user are put in `study.notes`.
    """
    folder = folder or results_folder(user_settings)
    origin = load_origin(folder, plugin_paths(user_settings))
    settings = _merge_and_upgrade(user_settings, origin)
    # Where a default has changed since the study began, this writes the old value into the setup's
    # settings, and returns a message that says so.
    kept_default_messages = {
        name: keep_original_defaults(setup_settings, origin.defaults)
        for name, setup_settings in settings["setups"].items()
    }
    try:
        study = Study.model_validate(settings)
    except ValidationError as error:
        raise FairsureError(explain_validation_error(error, Study)) from None
    study.set_origin(origin)
    if folder != study.folder:
        study.out = str(folder)  # `study.folder` is derived from this key
    for plugin in study.plugins:
        load_plugin(plugin.resolve())  # this runs the file, so that `known` lists its classes
    setups = _resolve_setups(study, list(kept_default_messages.values()))
    _check_keys_have_effect(user_settings, study)
    _refuse_name_clashes(setups)
    if any(setup.data.source == "demo" for setup in setups.values()):
        study.stand_in = True  # every output will then say that the data is generated
    study.setups = setups
    return study


def _merge_and_upgrade(user_settings: Raw, origin: Origin) -> Raw:
    """Merge the user's settings with the config files that they build on, in today's format.

    The config files are called layers, and later ones override earlier ones. If an earlier release
    began the study, `origin.jobs` lists the pipeline steps whose results it stored, and
    `origin.demo` has the settings in which its demo differed. `origin.sources` has the new names of
    built-in data sets, which `rename_sources` writes into the settings.
    """
    has_jobs_of_earlier_release = bool(origin.jobs)
    # This drops an obsolete key about how texts are encoded. A value that is no longer supported is
    # dropped only with `is_stored`, since the texts have then been encoded already. Otherwise it
    # stays, and validation refuses it.
    upgraded = upgrade_config(user_settings, is_stored=has_jobs_of_earlier_release)
    settings = combine_layers(stack_layers(upgraded, demo_overrides=origin.demo))
    rename_sources(settings, origin.sources)
    return settings


def _resolve_setups(study: Study, kept_default_messages: list[list[str]]) -> dict[str, Setup]:
    """Expand and check each setup's methods, scores and learners in place, and collect warnings.

    `kept_default_messages` has a list for each setup, in order, about the defaults that it keeps
    from the study's origin. Returns the setups by their final names, which are prefixed if the data
    is generated, which means that it is the demo's or that the config sets `stand_in`.
    """
    newer_than_study = built_in_classes().keys() - study.origin.built_in
    setups = {}
    for (name, setup), messages in zip(study.setups.items(), kept_default_messages, strict=True):
        requested_methods = setup.methods if "methods" in setup.model_fields_set else None
        _resolve_methods_and_scores(setup, newer_than_study)
        _check_hyperparameters(setup)
        # If no training row has a sensitive attribute, such as sex, this removes the methods that
        # need one. It raises an error instead if the user listed such a method by name.
        left_out_messages = drop_methods_needing_groups(setup, requested_methods)
        _resolve_learners(setup, newer_than_study)
        if study.stand_in or setup.data.source == "demo":
            name = GENERATED_PREFIX + name.removeprefix(GENERATED_PREFIX)
        setups[name] = setup
        tags = Tags(setup=name)  # says which setup a warning is about
        study.notes.extend(tags.note("kept_default", text) for text in messages)
        study.notes.extend(tags.note("left_out", text) for text in left_out_messages)
    return setups


def _resolve_methods_and_scores(setup: Setup, newer_than_study: set[str]) -> None:
    """Expand "all", refuse unknown names, and sort a setup's methods and scores for display.

    "all" leaves out `newer_than_study`, the built-in ones released after the study began. `known`
    lists the classes in the order in which results are shown.
    """
    known_methods = Method.known()
    known_scores = Score.known()
    if setup.methods == ["all"]:
        setup.methods = [name for name in known_methods if name not in newer_than_study]
    if setup.scores == ["all"]:
        setup.scores = [name for name in known_scores if name not in newer_than_study]
    # `method_training` and `grid.methods` are dictionaries whose keys are names of methods.
    method_names = [*setup.methods, *setup.method_training, *setup.grid.methods]
    refuse_unknown_names("method", method_names, known_methods)
    # `ood_scores` lists the scores to compute on out-of-distribution rows.
    refuse_unknown_names("score", [*setup.scores, *(setup.ood_scores or [])], known_scores)
    setup.methods = [name for name in known_methods if name in setup.methods]
    setup.scores = [name for name in known_scores if name in setup.scores]
    # A score that is `across_seeds` combines models that were trained with different seeds.
    if all(known_scores[name].across_seeds for name in setup.scores):
        raise FairsureError(
            "Every score in scores needs an ensemble of several seeds. Add one that a single "
            "model has, such as sr (softmax response)."
        )


def _check_hyperparameters(setup: Setup) -> None:
    """Refuse any unknown or invalid hyperparameter of a method, a score or the training loop.

    That includes `setup.grid`, the values that a search tries, and `setup.balanced`, the overrides
    for evaluation on a subsample that is balanced by a sensitive attribute, such as sex. It also
    includes `setup.method_training`, the training settings that differ for each method. The
    resolved values are not kept.
    """
    for name, options in [*setup.method_options.items(), *setup.balanced.method_options.items()]:
        resolve_options(Method.named(name), options)
    for name, grid_points in setup.grid.methods.items():
        for options in grid_points:
            resolve_options(Method.named(name), options)
    for name, options in setup.score_options.items():
        resolve_options(Score.named(name), options)
    for overrides in [setup.balanced.training, *setup.method_training.values()]:
        resolve_training(setup.training, overrides)
    for key, values in setup.grid.training.items():
        for value in values:
            resolve_training(setup.training, {key: value})


def _resolve_learners(setup: Setup, newer_than_study: set[str]) -> None:
    """Expand "auto" and "none" in a setup's learners, then check their names and options.

    "auto" is gradient-boosted trees for feature columns, and otherwise logistic regression. It is
    no learner if that one cannot run or was released after the study began, or if `setup.baseline`
    is false, which means that the user wants no simple classifier to compare with.
    """
    # `options_by_score` gives the full options of each of the setup's scores.
    scores = (Score.named(name)(**options) for name, options in options_by_score(setup).items())
    # A learner needs inputs that training does not change, so the text encoder must not be
    # fine-tuned. It must also *feed* a score, that is, supply all the outputs that the score reads.
    learners_can_run = not setup.model.fine_tune and any(map(FeatureLearner.feeds, scores))
    if setup.learners == ["auto"]:
        default = "trees" if setup.data.features else "logistic"
        uses_default = setup.baseline and learners_can_run and default not in newer_than_study
        setup.learners = [default] if uses_default else []
    elif setup.learners == ["none"]:
        setup.learners = []
    valid_names = [
        name for name, learner in Learner.known().items() if issubclass(learner, FeatureLearner)
    ]
    refuse_unknown_names("learner", [*setup.learners, *setup.learner_options], valid_names)
    if setup.learners and not learners_can_run:
        raise FairsureError("learners need a frozen encoder or features, and a score such as sr.")
    # Results list learners and methods in one column, so a learner cannot have a method's name.
    if clashes := set(setup.learners) & {*setup.methods, *RESERVED_FILE_NAMES}:
        raise FairsureError(
            f"A learner cannot be named {min(clashes)!r}: that name is in use. Rename it."
        )
    for name, options in setup.learner_options.items():
        resolve_options(Learner.named(name), options)


def _check_keys_have_effect(user_settings: Raw, study: Study) -> None:
    """Refuse idle keys, which are those that the user set but that would have no effect.

    If the config or the study comes from a release that still accepted such keys, which
    `predates_idle_keys` tests, there are only warnings. Their category is "kept_default", as for
    all behaviour that a study keeps from an earlier release.
    """
    messages = list(describe_idle_keys(user_settings, study))
    if messages and not predates_idle_keys(user_settings, study.origin):
        raise FairsureError("\n".join(messages))
    study.notes.extend(Tags().note("kept_default", text) for text in messages)


def _refuse_name_clashes(setups: dict[str, Setup]) -> None:
    """Refuse a setup that has the name of a resampled copy of another.

    A setup with the key `skews` is repeated for each skew, which is the share of each class that
    one demographic group has after resampling. Each copy gets a name such as "main_skew_90".
    `setup.points` lists those names.
    """
    for name, setup in setups.items():
        for copy_name in setup.points(name):
            if copy_name in setups:
                raise FairsureError(
                    f"A setup cannot be named {copy_name!r}: one of the skews has that name. "
                    "Rename the setup."
                )


def json_schema() -> Raw:
    """Return the JSON Schema of a config file, for editors.

    Unlike in `Study`, every key is optional, and a setup's keys may also stand at the top level.
    """
    schema = Study.model_json_schema()
    schema["properties"] |= schema["$defs"]["Setup"]["properties"]
    del schema["required"], schema["$defs"]["Setup"]["required"]
    return schema
