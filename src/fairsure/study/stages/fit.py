"""This module has the stages of the pipeline for classifiers other than the neural network.

Such a classifier, like boosted trees, is called a *learner*. Its *state* is the named arrays that
hold all that it has learnt.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. A job's *notes* are
warnings for the report, each with a category and a text. Its *tags* label its results.
`task.returned_by(name, X)` reads the record, of dataclass X, that the input of that name returned.
These terms are also used:

- A *method* is a debiasing method. An `Attribute` is one way to group the rows, such as by sex, and
  holds each row's class and group. `attributes_of` gives one for each such way. A *cell* is the
  rows of one class in one group. A group is *large* if it is known, and has enough rows to be
  compared with the others.
- Under a method that has `cell_weights`, the learner predicts cells, and a weighted sum turns those
  into classes. The *dial*, from 0 to 1, is how strongly the weights make up for the cells' sizes.
  One fit then gives a state for each value of the dial. Any other method gives one, with dial None.
- An *evaluation split* is a version of the held-out rows: "imbalanced" is the rows as given, and
  "balanced" a subsample with equal-sized groups in each class. Each chooses its own best state. A
  *variant* is one chosen state, named after the evaluation splits that chose it.
- A `Performance` holds a model's accuracy, fairness and loss on some rows. Fairness is 100 if the
  groups have equal recall within each class, and lower otherwise.
- `Trained` is the record that a fitting stage returns: its variants, their validation results, and
  whether the loss diverged. `report_training` builds it, and stores as `used` any settings for
  people to read. `ChosenWeights` is the same without the results. `Prepared` and `Encoded` describe
  the model's input.
- A `FeatureMatrix` holds features as rows × columns. A `FeatureLearner` is a learner that reads
  one, and `Examples` are rows to fit it on. `named` looks up a learner's or a method's class by its
  name, and the *options* are that class's hyperparameters.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.features import FeatureMatrix
from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splits import in_split
from fairsure.debiasing.base import Method
from fairsure.learners.base import Examples, FeatureLearner
from fairsure.learners.baseline import Baseline
from fairsure.learners.fitting import fit_states_by_dial
from fairsure.metrics.cells import Attribute
from fairsure.metrics.selection import Performance, best_candidate
from fairsure.metrics.selective import aurc
from fairsure.models.weights import read_weights, write_weights
from fairsure.study.plan.settings import Fit, MeasureBaseline
from fairsure.study.stages.cached import (
    read_features,
    read_prepared_rows,
    read_tokens,
    write_outputs,
)
from fairsure.study.stages.facts import ChosenWeights, Encoded, Prepared, Trained
from fairsure.study.stages.fit_results import (
    merge_into_variants,
    method_or_no_debiasing,
    report_training,
)
from fairsure.study.stages.task import Task
from fairsure.uncertainty.base import State

# A learner that predicts cells keeps several numbers in memory for each pair of a row and a cell.
MAX_ROWS_TIMES_CELLS = 50_000_000


def fit(task: Task[Fit]) -> Trained:
    """Fit a learner under a method, and save each variant's state and its outputs on all rows."""
    settings = task.settings
    rows = read_prepared_rows(task)  # each row's id, split, label and groups
    features = read_features(task)
    is_train = (rows["split"] == "train").to_numpy()
    is_validation = (rows["split"] == "validation").to_numpy()
    # With several attributes, each combination of their groups is one group here.
    train_grouping = attribute_of(rows[is_train])
    learner = _make_learner(task)
    requested_method = Method.named(settings.method)(**settings.options)
    # A method that needs groups gives way to no debiasing if fewer than two groups are large.
    method = method_or_no_debiasing(task, requested_method, train_grouping)
    if _is_too_large_to_fit(method, train_grouping):
        task.add_note(
            "left_out", "It was left out: there are too many rows and cells to fit it on."
        )
        return report_training(task, variants={}, validation={}, diverged=False, used={})

    validation_rows, validation_features = rows[is_validation], features[is_validation]
    state_by_dial = fit_states_by_dial(
        learner,
        method,
        (features[is_train], train_grouping),
        (validation_features, attribute_of(validation_rows)),
        np.random.default_rng(task.seed),
    )
    trained = _choose_dials(task, learner, state_by_dial, validation_rows, validation_features)
    states = list(state_by_dial.values())
    for variant, state_index in trained.variants.items():
        write_weights(task.output_folder / f"{variant}.safetensors", states[state_index])
        _cache_outputs(task, rows, features, variant, states[state_index], trained)
    return trained


def _choose_dials(
    task: Task[Fit],
    learner: FeatureLearner,
    state_by_dial: dict[float | None, State],
    validation_rows: pd.DataFrame,
    validation_features: FeatureMatrix,
) -> Trained:
    """Let each evaluation split choose a state. The result has each variant's index among them.

    `best_candidate` picks it by the settings' `criterion`, which weighs accuracy and fairness.
    """
    dials = list(state_by_dial)
    attributes = attributes_of(validation_rows)
    no_optional_outputs: set[str] = set()  # it names any arrays wanted beyond the usual ones
    predictions_by_state = [
        learner.outputs(state, validation_features, no_optional_outputs).predictions
        for state in state_by_dial.values()
    ]
    best_index_by_split = {}
    best_performance_by_split = {}
    for eval_split in task.settings.eval_splits:
        mask = validation_rows[eval_split].to_numpy()  # a true-or-false column
        masked_attributes = [attribute[mask] for attribute in attributes]
        performances = [
            Performance.of(masked_attributes, predictions[mask])
            for predictions in predictions_by_state
        ]
        best_index = best_candidate(performances, task.settings.criterion, task.settings.min_skill)
        best_index_by_split[eval_split] = best_index
        best_performance_by_split[eval_split] = performances[best_index]
        best_dial = dials[best_index]
        if best_dial is not None:
            task.provenance.dials[eval_split] = best_dial  # for the record of how the job ran
    return report_training(
        task,
        # Evaluation splits that chose the same state share one variant.
        variants=merge_into_variants(best_index_by_split),
        validation=best_performance_by_split,
        diverged=False,
        used={},
    )


def apply(task: Task[Fit]) -> ChosenWeights:
    """Run the learner from the input "fit" on out-of-distribution rows, and cache its outputs."""
    trained = task.returned_by("fit", Trained)
    rows = read_prepared_rows(task)  # for this job, those are the out-of-distribution rows
    features = read_features(task)
    for variant in trained.variants:
        state = read_weights(task.input_folder("fit") / f"{variant}.safetensors")
        _cache_outputs(task, rows, features, variant, state, trained)
    return ChosenWeights(variants=trained.variants, diverged=False)


def baseline(task: Task[MeasureBaseline]) -> None:
    """Fit a plain scikit-learn classifier, and measure it on each evaluation split's test rows.

    It shows whether the neural networks are any good, in a study that has no other learner. Its
    AURC (area under the risk-coverage curve) ranks the rows by their largest log-probability.

    The learner, `Baseline`, is boosted trees or a logistic regression, whichever suits the data.
    """
    rows = read_prepared_rows(task)  # each row's id, split, label and groups
    learner, features = _make_baseline_with_features(task, len(rows))
    labels = rows["label"].cat.codes.to_numpy()

    def examples_in(split: str) -> Examples:
        """Return all the rows of the split "train" or "validation", with equal weights."""
        mask = in_split(rows, split, "imbalanced")
        return Examples(
            features=features[mask],
            targets=labels[mask],
            weights=np.ones(mask.sum()),
            n_targets=len(rows["label"].cat.categories),
        )

    state = learner.fit(examples_in("train"), examples_in("validation"), np.random.default_rng(0))
    results = []
    for eval_split in task.settings.eval_splits:
        is_test = in_split(rows, "test", eval_split)  # the test rows in this evaluation split
        log_probabilities = learner.logits(state, features[is_test])
        predictions = log_probabilities.argmax(axis=1)
        performance = Performance.of(attributes_of(rows[is_test]), predictions)
        results.append(
            {
                **replace(task.tags, eval_split=eval_split).as_dict(),  # what the result is of
                "model": learner.model_name,
                "accuracy": performance.accuracy,
                "fairness": performance.fairness,
                "aurc": aurc(predictions != labels[is_test], -log_probabilities.max(axis=1)),
            }
        )
    task.write_result_tables(baseline=pd.DataFrame(results))


def _make_baseline_with_features(task: Task, n_rows: int) -> tuple[Baseline, FeatureMatrix]:
    """Make the baseline classifier for the study's type of input, and read that input.

    The type is "tokens" for texts as token ids, "table" for columns that each have a meaning of
    their own, or "vectors" for embeddings. `n_rows`, the size of all the splits together, helps the
    baseline to choose its model.
    """
    model_input = task.returned_by("prepare", Prepared).input
    if task.returned_by("encode", Encoded).kind == "tokens":
        return Baseline(reads="tokens", rows=n_rows), FeatureMatrix(read_tokens(task).to_numpy())
    learner = Baseline(reads="table" if model_input.is_tabular else "vectors", rows=n_rows)
    return learner, read_features(task)


def _make_learner(task: Task[Fit]) -> FeatureLearner:
    """Make the learner that the job's settings name, with its options."""
    return FeatureLearner.named(task.settings.learner)(**task.settings.learner_options)


def _is_too_large_to_fit(method: Method, train_grouping: Attribute) -> bool:
    """Return whether the method makes the learner predict cells, on too many rows and cells."""
    # This has the class and group of each row whose group is known and large enough to compare.
    grouped_rows = train_grouping.large_group_cells()
    n_occupied_cells = int(np.count_nonzero(grouped_rows.sizes))  # the sizes are classes × groups
    predicts_cells = method.overrides("cell_weights")  # whether its class defines that function
    return predicts_cells and len(grouped_rows) * n_occupied_cells > MAX_ROWS_TIMES_CELLS


def _cache_outputs(
    task: Task[Fit],
    rows: pd.DataFrame,
    features: FeatureMatrix,
    variant: str,
    state: State,
    trained: Trained,
) -> None:
    """Write the learner's outputs, such as logits, to a file for each split of the rows.

    `learner.provides` has the names of those outputs. The files also get the names of the classes
    and groups, from `trained`.
    """
    learner = _make_learner(task)
    no_optional_outputs: set[str] = set()  # it names any arrays wanted beyond the usual ones
    for split, split_rows in rows.groupby("split", observed=True):
        outputs = learner.outputs(state, features[split_rows.index.to_numpy()], no_optional_outputs)
        if not np.isfinite(outputs.logits).all():
            raise FairsureError(f"{task.job.name} gives NaN on {split} rows.")
        arrays = {name: getattr(outputs, name) for name in sorted(learner.provides)}
        write_outputs(task, f"{variant}/{split}", split_rows, arrays, trained)
