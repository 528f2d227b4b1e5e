"""This module is the stage of the pipeline that runs a post-hoc debiasing method.

Such a method starts from a network that was trained with no debiasing, and fits new last layers to
its cached hidden states. The best of those on the validation rows is kept.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. A job's *notes* are
warnings for the report, each with a category and a text. Its *tags* label its results. What a stage
puts in `task.provenance` is kept as a record of how the job ran. `task.returned_by(name, X)` reads
the record, of dataclass X, that the input of that name returned. These terms are also used:

- An *evaluation split* is a version of the held-out rows: "imbalanced" is the rows as given, and
  "balanced" a subsample with equal-sized groups in each class. Each chose its own epoch of the
  network, and gets its own new layer.
- An `Attribute` is one way to group the rows, such as by sex, and `attributes_of` gives one for
  each such way. Its `cells` hold each row's class and group as integer codes. A group is *large* if
  it is known and has enough rows to be compared.
- A model has *collapsed* if it predicts one class for nearly all rows.
- A `Performance` holds a model's accuracy, fairness and loss on some rows. Fairness is 100 if the
  groups have equal recall within each class, and lower otherwise.
- A `PostHoc` is such a method. It is given `States`, which are hidden states with their rows'
  classes and groups. It returns candidates of the class `Layer`, each a linear map from hidden
  states to logits.
- A `ModelRun` reads the network's cached rows and outputs, for one split such as "train".
- `Trained` is what this stage returns: the chosen layers' numbers and validation results.
  `ChosenWeights`, from the input "predict", says whether the network's loss *diverged* to NaN.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splits import REWEIGHTING
from fairsure.data.splitter import rows_held_out_for_refit
from fairsure.debiasing.base import Method, PostHoc, States
from fairsure.metrics.cells import Attribute
from fairsure.metrics.selection import Performance, best_candidate
from fairsure.models.layer import Layer
from fairsure.models.weights import write_weights
from fairsure.results.analysis import ModelRun
from fairsure.store.files import read_meta
from fairsure.study.plan.settings import Refit
from fairsure.study.stages.cached import chosen_folder, open_cached_run, read_prepared_rows
from fairsure.study.stages.facts import ChosenWeights, Trained
from fairsure.study.stages.fit_results import (
    is_failure_of_grid_point,
    report_failed_grid_point,
    report_training,
    tuned_method_options,
)
from fairsure.study.stages.task import Task

NO_NEW_LAYER = 0  # the number of the chosen layer if none was usable; the others count from 1


def refit(task: Task[Refit]) -> Trained:
    """Fit and save a new last layer for each evaluation split.

    If the job tries a point of a grid search, and that point's settings cause an error, the failure
    is returned as its result, so that the search can go on.
    """
    try:
        return _refit_all_splits(task)
    except Exception as error:
        if is_failure_of_grid_point(task, error):
            return report_failed_grid_point(task, error)
        raise


def _refit_all_splits(task: Task[Refit]) -> Trained:
    """Refit the last layer for each evaluation split that the network has weights for."""
    # These are the method's hyperparameters, with any that a grid search chose.
    options = tuned_method_options(task)
    method = Method.named(task.settings.method)(**options)  # `named` looks up its class
    assert isinstance(method, PostHoc)
    rows = read_prepared_rows(task)  # each row's id, split, label and groups
    layer_numbers = {}
    performances = {}
    for eval_split in task.settings.eval_splits:
        # The input "predict" has the network's cached outputs, in a subfolder for each chosen
        # epoch. There is none if training gave this evaluation split no weights.
        outputs_folder = chosen_folder(task.input_folder("predict"), eval_split)
        if outputs_folder:
            layer_numbers[eval_split], performances[eval_split] = _refit_one_split(
                task, method, rows, outputs_folder, eval_split
            )
    return report_training(
        task,
        variants=layer_numbers,  # a variant is a set of weights, named after its evaluation split
        validation=performances,
        diverged=task.returned_by("predict", ChosenWeights).diverged,
        used={"options": options},  # these are stored for people to read
    )


def _refit_one_split(
    task: Task[Refit], method: PostHoc, rows: pd.DataFrame, outputs_folder: Path, eval_split: str
) -> tuple[int, Performance]:
    """Save the best of the method's layers, and return its number and its validation results.

    `best_candidate` picks it by the settings' `criterion`, which weighs accuracy and fairness. If
    no layer is usable, because all have collapsed, the network stays as it is.
    """
    tags = replace(task.tags, eval_split=eval_split)
    base_model = open_cached_run(tags, rows, outputs_folder, {"hidden", "logits"})  # arrays to read
    validation = base_model.outputs("validation")
    attributes = attributes_of(base_model.rows("validation"))
    original_layer = _read_original_layer(outputs_folder)
    rng = np.random.default_rng(task.seed)
    layers = _fit_candidate_layers(method, base_model, validation.hidden, original_layer, rng)
    layers = [layer for layer in layers if _is_finite(layer)]
    performances = [
        Performance.of(attributes, layer.logits(validation.hidden).argmax(axis=1))
        for layer in layers
    ]
    if all(performance.collapsed for performance in performances):
        text = "It found no usable layer, so it equals the model it starts from."
        task.add_note("unchanged", text, eval_split)
        return NO_NEW_LAYER, Performance.of(attributes, validation.logits.argmax(axis=1))
    best_index = best_candidate(performances, task.settings.criterion, task.settings.min_skill)
    _save_layer(task, layers[best_index], eval_split)
    if np.array_equal(layers[best_index].weight, original_layer.weight):
        task.add_note("unchanged", "No new layer beat the one it starts from.", eval_split)
    return best_index + 1, performances[best_index]


def _save_layer(task: Task, layer: Layer, eval_split: str) -> None:
    """Save a layer under the network's names for its last one, and record its hyperparameters."""
    arrays = {
        "head.output.weight": layer.weight.astype(np.float32),
        "head.output.bias": layer.bias.astype(np.float32),
    }
    write_weights(task.output_folder / f"{eval_split}.safetensors", arrays)
    if layer.options:  # these tell it from the other candidates, such as a penalty's strength
        task.provenance.picked[eval_split] = layer.options


def _read_original_layer(outputs_folder: Path) -> Layer:
    """Read the network's own last layer, which is cached in the metadata of its outputs."""
    metadata = read_meta(outputs_folder / "validation.parquet")
    return Layer(
        weight=np.array(metadata["output_weights"]), bias=np.array(metadata["output_bias"])
    )


def _fit_candidate_layers(
    method: PostHoc,
    base_model: ModelRun,
    validation_hidden: np.ndarray,
    original_layer: Layer,
    rng: np.random.Generator,
) -> list[Layer]:
    """Let the method fit its layers, unless it needs groups and fewer than two are large.

    They are fitted on the training rows, unless the method `holds_out` rows that the network has
    never seen. Those are either a part of the training rows, or a part of the validation rows,
    which forms the split REWEIGHTING and so has no say in the choice among the layers.
    """
    fitting_split = REWEIGHTING if method.holds_out == "validation" else "train"
    rows = base_model.rows(fitting_split)
    hidden = base_model.outputs(fitting_split).hidden
    if method.holds_out == "train":
        is_held_out = rows_held_out_for_refit(rows)  # a mask, the same one that training used
        rows, hidden = rows[is_held_out], hidden[is_held_out]
    # With several attributes, each combination of their groups is one group here.
    fitting_grouping = attribute_of(rows)
    if not (fitting_grouping.has_two_groups or method.ignores_groups()):
        return []
    # The method works on the groups that are large in its fitting rows, so it gets the same groups
    # of the validation rows. `is_large_group` has a true or false for each group.
    validation_grouping = replace(
        attribute_of(base_model.rows("validation")), is_large_group=fitting_grouping.is_large_group
    )
    return method.layers(
        _package_hidden_states(hidden, fitting_grouping, original_layer),
        _package_hidden_states(validation_hidden, validation_grouping, original_layer),
        rng,
    )


def _package_hidden_states(
    hidden: np.ndarray, grouping: Attribute, original_layer: Layer
) -> States:
    """Package hidden states (rows × units) for a method, with the rows' classes and groups.

    The method debiases on the rows in large groups. If there are other rows, it also gets, as
    `with_ungrouped`, the hidden states and labels of all the rows, on which to fit its classifier.
    """
    in_large_group = grouping.in_large_group
    # The cells have one more group than the named `groups`, for rows whose group is unknown. None
    # of these rows is in it, so it is no longer counted.
    cells = replace(grouping.cells[in_large_group], n_groups=len(grouping.groups))
    if in_large_group.all():
        return States(hidden=hidden, cells=cells, layer=original_layer)
    return States(
        hidden=hidden[in_large_group],
        cells=cells,
        with_ungrouped=(hidden, grouping.cells.labels),
        layer=original_layer,
    )


def _is_finite(layer: Layer) -> bool:
    """Return whether the layer's weights and biases are free of NaN and infinity."""
    return bool(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all())
