"""A learner other than the network: fitted and applied in one job, and to OOD rows in another."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.features import FeatureMatrix
from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splits import in_split
from fairsure.debiasing.base import Method
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.learners.baseline import Baseline
from fairsure.learners.fitting import states_by_dial
from fairsure.metrics.cells import Attribute
from fairsure.metrics.selection import Performance, balanced_dto
from fairsure.metrics.selective import aurc
from fairsure.models.weights import read_weights, write_weights
from fairsure.study.plan.settings import Fit, MeasureBaseline
from fairsure.study.stages.cached import features, prepared_rows, tokens, write_outputs
from fairsure.study.stages.facts import ChosenWeights, Encoded, Prepared, Trained
from fairsure.study.stages.fit_results import method_for, outcome, variants
from fairsure.study.stages.task import Task
from fairsure.uncertainty.base import State

MOST_ROWS_BY_CELLS = 50_000_000  # several numbers are in memory for each


def fit(task: Task[Fit]) -> Trained:
    settings, rows, coded = task.settings, prepared_rows(task), features(task)
    train, validation = ((rows["split"] == split).to_numpy() for split in ("train", "validation"))
    groups, learner = attribute_of(rows[train]), _learner(task)
    method = method_for(task, Method.named(settings.method)(**settings.options), groups)
    if _is_too_large(method, groups):
        task.note("left_out", "It was left out: there are too many rows and cells to fit it on.")
        return outcome(task, {}, {}, diverged=False, used={})
    held_out = coded[validation], attribute_of(rows[validation])
    states = states_by_dial(
        learner, method, (coded[train], groups), held_out, np.random.default_rng(task.seed)
    )
    dials, attributes = list(states), attributes_of(rows[validation])
    predictions = [
        learner.outputs(state, coded[validation], set()).predictions for state in states.values()
    ]
    chosen, results = {}, {}
    for split in settings.eval_splits:
        own = rows.loc[validation, split].to_numpy()
        found = [Performance.of([a[own] for a in attributes], p[own]) for p in predictions]
        chosen[split] = int(balanced_dto(found, settings.min_skill).argmin())
        results[split] = found[chosen[split]]
        if (dial := dials[chosen[split]]) is not None:
            task.provenance.dials = (task.provenance.dials or {}) | {split: dial}
    trained = outcome(task, variants(chosen), results, diverged=False, used={})
    for variant, place in trained.variants.items():
        write_weights(task.folder / f"{variant}.safetensors", states[dials[place]])
        _predict(task, rows, coded, variant, states[dials[place]], trained)
    return trained


def apply(task: Task[Fit]) -> ChosenWeights:
    trained, rows, coded = task.facts("fit", Trained), prepared_rows(task), features(task)
    for variant in trained.variants:
        state = read_weights(task.input("fit") / f"{variant}.safetensors")
        _predict(task, rows, coded, variant, state, trained)
    return ChosenWeights(trained.variants, diverged=False)


def baseline(task: Task[MeasureBaseline]) -> None:
    """Measure the baseline learner, in a study that runs no other."""
    rows, model_input = prepared_rows(task), task.facts("prepare", Prepared).input
    if task.facts("encode", Encoded).kind == "tokens":
        learner, coded = (
            Baseline(reads="tokens", rows=len(rows)),
            FeatureMatrix(tokens(task).to_numpy()),
        )
    else:
        reads: Any = "table" if model_input.is_tabular else "vectors"
        learner, coded = Baseline(reads=reads, rows=len(rows)), features(task)
    labels, classes = rows["label"].cat.codes.to_numpy(), len(rows["label"].cat.categories)
    train, validation = (
        Examples(coded[keep], labels[keep], np.ones(keep.sum()), classes)
        for keep in (in_split(rows, split, "imbalanced") for split in ("train", "validation"))
    )
    state, results = learner.fit(train, validation, np.random.default_rng(0)), []
    for eval_split in task.settings.eval_splits:
        test = in_split(rows, "test", eval_split)
        logits = learner.logits(state, coded[test])
        result = Performance.of(attributes_of(rows[test]), logits.argmax(axis=1))
        area = aurc(logits.argmax(axis=1) != labels[test], -logits.max(axis=1))
        scores = {"accuracy": result.accuracy, "fairness": result.fairness, "aurc": area}
        tags = replace(task.tags, eval_split=eval_split).as_dict()
        results.append(tags | {"model": learner.model_name} | scores)
    task.write_results(baseline=pd.DataFrame(results))


def _learner(task: Task[Fit]) -> FeatureLearner:
    return FeatureLearner.named(task.settings.learner)(**task.settings.learner_options)


def _is_too_large(method: Method, groups: Attribute) -> bool:
    cells = groups.large_group_cells()
    size = len(cells) * int(np.count_nonzero(cells.sizes))
    return method.overrides("cell_weights") and size > MOST_ROWS_BY_CELLS


def _predict(
    task: Task[Fit],
    rows: pd.DataFrame,
    coded: FeatureMatrix,
    variant: str,
    state: State,
    trained: Trained,
) -> None:
    learner = _learner(task)
    for split, part in rows.groupby("split", observed=True):
        found = learner.outputs(state, coded[part.index.to_numpy()], set())
        if not np.isfinite(found.logits).all():
            raise FairsureError(f"{task.job.name} gives NaN on {split} rows.")
        outputs = {name: getattr(found, name) for name in sorted(learner.provides)}
        write_outputs(task, f"{variant}/{split}", part, outputs, trained)
