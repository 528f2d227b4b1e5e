"""Checks the hyperparameters that a config overrides, and fills in the rest with their defaults.

Training settings, such as the learning rate, belong to the training loop. *Options* belong to one
debiasing method, uncertainty score or learner (a type of classifier). Each of those is a subclass
of `Registered`, and a dataclass whose fields are its options. `Raw` is a dictionary of settings.

`TrainingConfig` is the pydantic model of the training settings. `merge` overrides one dictionary by
another, at every depth. `explain_validation_error` words pydantic's error for the user.
"""

import dataclasses
from functools import cache, reduce
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fairsure.common.errors import FairsureError
from fairsure.common.registry import Registered
from fairsure.study.config.layers import Raw, merge
from fairsure.study.config.messages import explain_validation_error, refuse_unknown_names
from fairsure.study.config.schema import Setup, TrainingConfig
from fairsure.uncertainty.base import Score


def resolve_training(training: TrainingConfig, *overrides: Raw) -> Raw:
    """Return all the training settings, checked, after applying the overrides in order."""
    try:
        return TrainingConfig(**reduce(merge, overrides, training.model_dump())).model_dump()
    except ValidationError as error:
        raise FairsureError(explain_validation_error(error, TrainingConfig, "training.")) from None


def resolve_options(registered: type[Registered], *overrides: Raw) -> Raw:
    """Return all the options of a method, score or learner, after applying the overrides in order.

    Each value is converted to its declared type. An unknown option or a bad value is an error.
    """
    options: Raw = reduce(merge, overrides, {})
    valid_names = [field.name for field in dataclasses.fields(registered)]  # type: ignore[arg-type]
    refuse_unknown_names(f"option of {registered.name}", options, valid_names)
    try:
        return dataclasses.asdict(_validator_for(registered).validate_python(options))  # type: ignore[arg-type]
    except ValidationError as error:
        message = explain_validation_error(error, registered, f"{registered.name}.")
        raise FairsureError(message) from None


def options_by_score(setup: Setup) -> dict[str, Raw]:
    """Return all the options of each uncertainty score in a setup, by the score's name.

    A setup is the part of the config for one data set with one model. `setup.scores` names its
    scores, and `setup.score_options` has the user's overrides for each. `Score.named` looks up a
    score's class.
    """
    return {
        name: resolve_options(Score.named(name), setup.score_options.get(name, {}))
        for name in setup.scores
    }


@cache
def _validator_for(registered: type[Registered]) -> TypeAdapter[Any]:
    """Build pydantic's validator for a class's options.

    It is cached because planning a pipeline run asks for it thousands of times.
    """
    return TypeAdapter(registered)
