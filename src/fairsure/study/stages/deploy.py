"""This module has the stages of the pipeline that save the chosen model as a self-contained folder.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. From a finished job's
folder, `record_of` reads its settings and its *tags*, such as its debiasing method and seed, and
`facts_of` reads what it returned. `task.returned_by(name, X)` does the latter for the input of that
name, as the dataclass X: `Prepared` describes the labelled rows, `Encoded` the model's input,
`ChosenWeights` a run's variants, and `Recommended` holds the decision. These terms are also used:

- A *policy* is a model's decision rule, with the checks that make it abstain and send a row to a
  person. It is *certified* if held-out rows prove that it meets the user's goals, such as a limit
  on the error rate.
- A *decision*, from the input "recommend", records the chosen model and policy. Its state is "none"
  if no model could be chosen.
- A *run* is the model of one debiasing method and seed. Each run has an input job "train", with its
  weights, and one "predict", with its cached outputs. A *learner* is a type of classifier.
- The job's *evaluation split* is the version of the held-out rows that it uses, "imbalanced" (the
  rows as given) or "balanced" (a subsample with equal-sized groups in each class). Each of those
  chose its own *variant*, or set of weights, from a run.
- The *manifest* is the folder's `model.json`. It describes the model and the decision, and has the
  checksums of the other files.
- A `Predictor` is a saved model with its policy, loaded from that folder. Its `source` is the
  classifier, a `TrainedModel`. `Signals` are all that a policy looks at: the classifier's outputs,
  its encoded input (`embeddings`), and the scores that are computed from those.
- A *study* is one run of the pipeline. Its data is *generated* if it is synthetic.
"""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.splits import FITTING
from fairsure.decision.deployed.certificate_status import kept_policy_warning
from fairsure.decision.deployed.drift import Histogram, make_histograms
from fairsure.decision.deployed.history import made_today
from fairsure.decision.deployed.manifest import MODEL, Manifest
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.training_rows import TRAINING_ROWS, TrainingRows
from fairsure.decision.fitted import SCORE
from fairsure.decision.record import Decision
from fairsure.learners.base import NETWORK
from fairsure.models.weights import read_weights
from fairsure.report.summary.texts import model_card
from fairsure.results.analysis import fit_scores
from fairsure.results.lineage import record_of
from fairsure.sources.base import Signals
from fairsure.sources.trained import TrainedModel
from fairsure.store.files import (
    checksum,
    files_in,
    read_meta,
    read_table,
    read_vectors,
    write_json,
    write_text,
)
from fairsure.store.ownership import OutputFolder
from fairsure.study.plan.settings import Deploy
from fairsure.study.stages.cached import (
    chosen_folder,
    open_cached_run,
    read_features,
    read_prepared_rows,
)
from fairsure.study.stages.facts import ENCODER_FILE, ChosenWeights, Encoded, Prepared, Recommended
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Score, State

log = logging.getLogger(__name__)
MANIFEST_FILE = MODEL  # "model.json"
MAX_ROWS_TO_VERIFY = 128
# The saved model's outputs may differ from the cached ones by this share of their largest absolute
# value, or by this much if that value is under 1.
OUTPUT_TOLERANCE = 2e-3
MAX_ROWS_DECIDED_DIFFERENTLY = 2  # rounding may take this many rows across a threshold


@dataclass(frozen=True)
class _ChosenRun:
    """Where the cache has the chosen model. Both paths lie directly within their job's folder."""

    outputs_folder: Path
    weights_file: Path


def deploy(task: Task[Deploy]) -> None:
    """Save the chosen model in the job's subfolder `model/`, verify it, and add its model card.

    If no model was chosen, the folder gets only a manifest that says so.
    """
    model_folder = task.output_folder / "model"
    decision = task.returned_by("recommend", Recommended).decision
    if decision.state == "none":
        manifest = Manifest(decision=decision, generated_data=task.has_generated_data)
        manifest.write(model_folder / MANIFEST_FILE)
        return
    run = _locate_chosen_run(task, decision)
    _save_model(task, decision, run, model_folder)
    saved_model = Predictor.load(model_folder)
    _verify_saved_model(task, saved_model, run.outputs_folder)
    # A job's lineage has a summary of that job and of each one that it depends on.
    job_summaries = list(record_of(run.outputs_folder.parent).lineage.values())
    display_names = task.settings.legend  # of the debiasing methods, scores and data sets
    card = model_card(saved_model.manifest, read_prepared_rows(task), display_names, job_summaries)
    write_text(model_folder / "model_card.md", card)
    # The job "encode" has the large encoder already, and `install` will take it from there.
    (model_folder / ENCODER_FILE).unlink(missing_ok=True)


def _locate_chosen_run(task: Task[Deploy], decision: Decision) -> _ChosenRun:
    """Find the cached outputs and the weights of the run with the decision's method and seed."""

    def is_chosen(job_folder: Path) -> bool:
        """Return whether this job belongs to the chosen run."""
        tags = record_of(job_folder).tags
        return tags.debiasing == decision.debiasing and tags.seed == decision.seed

    folders_by_run = zip(task.input_folders("predict"), task.input_folders("train"), strict=True)
    predict_folder, train_folder = next(pair for pair in folders_by_run if is_chosen(pair[0]))
    outputs_folder = chosen_folder(predict_folder, task.eval_split)  # the variant's subfolder
    assert outputs_folder is not None
    variant = facts_of(train_folder, ChosenWeights).variant_for(task.eval_split)
    return _ChosenRun(
        outputs_folder=outputs_folder, weights_file=train_folder / f"{variant}.safetensors"
    )


def _save_model(task: Task[Deploy], decision: Decision, run: _ChosenRun, folder: Path) -> None:
    """Write all that the chosen model and its policy need into a new folder, with the manifest."""
    training_settings = record_of(run.weights_file.parent).settings
    learner_name = training_settings.get("learner", NETWORK)  # the neural network's jobs name none
    # Each entry is saved as a file of named arrays.
    arrays_by_file_stem = {learner_name: _read_weights_as_used(run, learner_name)}
    encoded = task.returned_by("encode", Encoded)
    prepared = task.returned_by("prepare", Prepared)
    folder.mkdir()
    _copy_supporting_files(task, encoded, folder)
    score_options = {}
    # A policy whose `evidence` is set has a threshold for each class, on a weighted probability of
    # that class. Any other sets one on an uncertainty score, which may have parameters that are
    # fitted to the model's outputs.
    if not decision.policy.evidence:
        score_name = decision.policy.score
        score_options = task.settings.scores[score_name]  # its hyperparameters
        score = Score.named(score_name)(**score_options)
        outputs_needed = {"logits"} | score.reads()  # the names of the outputs that it needs
        rows = read_prepared_rows(task)
        cached_run = open_cached_run(task.tags, rows, run.outputs_folder, outputs_needed)
        # `fit_scores` fits those parameters to the run's cached outputs. It returns them as named
        # arrays under SCORE, which is the file stem "score".
        arrays_by_file_stem |= fit_scores(cached_run, {SCORE: score})
    model_description = TrainedModel(
        classes=prepared.classes,
        input=prepared.input,  # which columns the model reads, and how
        architecture=encoded.architecture,  # of its text encoder, if it has one
        learner=learner_name,
        learner_options=training_settings.get("learner_options", {}),
    )
    manifest = Manifest(
        decision=decision,
        generated_data=task.has_generated_data,
        source=model_description,
        roles=task.settings.columns.roles,  # which columns of new rows hold labels and groups
        score_options=score_options,
        outcomes=task.settings.legend.outcomes,
        histograms=_summarise_held_out_rows(task, model_description, run),
        history=(made_today(decision, _data_checksums(task)),),
    )
    arrays_by_file_stem |= _sketch_training_rows(task, model_description)
    # This writes each `<stem>.safetensors`, and then the manifest with the folder's checksums.
    manifest.write_with_parts(folder / MANIFEST_FILE, arrays_by_file_stem)


def _summarise_held_out_rows(
    task: Task[Deploy], model: TrainedModel, run: _ChosenRun
) -> tuple[Histogram, ...]:
    """Make a histogram of each input column and of the model's score, to find later drift by.

    They are of the calibration rows, or of the validation rows if no goal needed any of those.
    """
    rows = read_prepared_rows(task)
    split = "calibration" if (rows["split"] == "calibration").any() else "validation"
    cached_run = open_cached_run(task.tags, rows, run.outputs_folder, {"logits", "plain_logits"})
    signals = Signals(cached_run.outputs(split))
    if not model.input.needs_encoder:  # The input is a table's columns, and not a text.
        features = read_features(task)[cached_run.rows(split).index.to_numpy()]
        signals = replace(signals, inputs=model.input.named_columns(features))
    return make_histograms(model, signals)


def _data_checksums(task: Task[Deploy]) -> list[str]:
    """List the SHA-256 of each of the user's files or, for a built-in data set, of its rows."""
    prepare_folder = task.input_folder("prepare")
    checksum_by_file = record_of(prepare_folder).settings.get("checksums", {})
    return list(checksum_by_file.values()) or [checksum(prepare_folder / "inputs.parquet")]


def _sketch_training_rows(task: Task[Deploy], model: TrainedModel) -> dict[str, State]:
    """Return, by its file's name, a noisy sketch of the rows that fitted or chose the model.

    It lets `monitor` and `certify` notice those rows in a later file. There is none if the input is
    of a kind in which equal rows are common, such as a few categories.
    """
    rows = read_prepared_rows(task)
    is_seen = rows["split"].isin([*FITTING, "validation"]).to_numpy()
    inputs = read_table(task.input_folder("prepare") / "inputs.parquet")
    keys = model.input.equality_keys(inputs.filter(is_seen))  # Equal inputs have equal keys.
    if keys is None:
        return {}
    return {TRAINING_ROWS: vars(TrainingRows.sketch(keys, rows["label"][is_seen]))}


def _read_weights_as_used(run: _ChosenRun, learner_name: str) -> dict[str, np.ndarray]:
    """Read the trained weights, with the last layer that produced the cached outputs.

    A debiasing method may have replaced a neural network's last layer after training, and the
    metadata of the cached outputs has the layer that was used. The exception is a network with
    "head.log_weights", which has one output for each pair of a class and a group. Its last layer is
    never replaced, and the metadata has only that layer's means by class.
    """
    weights = read_weights(run.weights_file)
    if learner_name == NETWORK and "head.log_weights" not in weights:
        metadata = read_meta(run.outputs_folder / "test.parquet")
        weights["head.output.weight"] = np.array(metadata["output_weights"], np.float32)
        weights["head.output.bias"] = np.array(metadata["output_bias"], np.float32)
    return weights


def _copy_supporting_files(task: Task[Deploy], encoded: Encoded, folder: Path) -> None:
    """Copy any frozen encoder, its preprocessing and the policy's fitted parts into the folder.

    Those parts are its out-of-distribution check, and its model for inferring a row's group.
    """
    encode_folder = task.input_folder("encode")
    # An encoder that was fine-tuned as a whole is part of the network.
    if encoded.kind == "features" or encoded.has_adapter:
        shutil.copyfile(encode_folder / ENCODER_FILE, folder / ENCODER_FILE)
    for name in ("tokenizer", "processor"):  # for texts, and for images
        if (encode_folder / name).exists():
            shutil.copytree(encode_folder / name, folder / name)
    for part_file in task.input_folder("recommend").glob("*.safetensors"):
        shutil.copyfile(part_file, folder / part_file.name)


def _verify_saved_model(task: Task[Deploy], model: Predictor, outputs_folder: Path) -> None:
    """Check that the saved model gives the cached outputs and decisions, on a sample of test rows.

    The policy was chosen and certified on the cached outputs. So its guarantee carries over only if
    the folder alone, starting from the raw texts or features, reproduces them.
    """
    rows = read_prepared_rows(task)
    test_positions = np.flatnonzero(rows["split"] == "test")
    # This has the "id" of each test row, and the policy's "prediction" and "abstain" for it.
    all_decisions = read_table(task.input_folder("recommend") / "test.parquet").to_pandas()
    evenly_spaced = np.unique(
        np.linspace(0, len(all_decisions) - 1, MAX_ROWS_TO_VERIFY).astype(int)
    )
    expected_decisions = all_decisions.iloc[evenly_spaced]
    test_ids = pd.Index(rows["id"].to_numpy()[test_positions])
    positions_within_test = test_ids.get_indexer(expected_decisions["id"])

    classifier = model.source
    assert isinstance(classifier, TrainedModel)
    all_inputs = read_table(task.input_folder("prepare") / "inputs.parquet")
    raw_inputs = all_inputs.take(test_positions[positions_within_test])
    outputs_needed = model.reads  # the names of the outputs that its uncertainty score needs
    # The classifier gives its outputs, and `complete` adds what is computed from those, such as the
    # uncertainty score.
    sheets = task.settings.images or ()
    signals = model.complete(classifier.signals_for(raw_inputs, sheets, outputs_needed))
    for output_name in ("logits", "hidden"):
        # This reads one parquet column as a matrix, with a row for each test row.
        cached = read_vectors(outputs_folder / "test.parquet", output_name)[positions_within_test]
        _check_outputs_match(output_name, getattr(signals.outputs, output_name), cached)
    _check_decisions_match(model, signals, expected_decisions)


def _check_outputs_match(output_name: str, recomputed: np.ndarray, cached: np.ndarray) -> None:
    """Raise an error if an output of the saved model is too far from the cached one, or is NaN."""
    largest_difference = abs(recomputed - cached).max()
    if not largest_difference <= OUTPUT_TOLERANCE * max(1, abs(cached).max()):
        raise _not_reproduced_error(f"its {output_name} differ by {largest_difference:.2g}")


def _check_decisions_match(model: Predictor, signals: Signals, expected: pd.DataFrame) -> None:
    """Raise an error if the saved policy predicts or abstains differently on more than a few rows.

    `signals` are the saved model's outputs and scores on the rows whose decisions are `expected`.
    """
    decisions = model.decision.policy.apply(signals)  # each row's prediction and abstention
    differs = decisions.predictions != expected["prediction"]
    differs |= decisions.abstains != expected["abstain"]
    # Copies of one row cross a threshold together, so rows with equal features count only once.
    features_by_row = np.asarray(signals.embeddings)
    if len(np.unique(features_by_row[differs], axis=0)) > MAX_ROWS_DECIDED_DIFFERENTLY:
        raise _not_reproduced_error(
            f"it decides {differs.sum()} of {len(differs)} test rows otherwise"
        )


def _not_reproduced_error(difference: str) -> FairsureError:
    """Make the error for a saved model that differs in this way from the study's cached results."""
    return FairsureError(
        f"The saved model does not reproduce the study: {difference}, so it is not deployed. Has a "
        "tokenizer or library changed? If the outputs were cached at a lower precision, delete "
        "cache/predict and run again."
    )


def install(task: Task) -> None:
    """Copy the model that `deploy` saved in the cache to its fixed place, such as `model/`.

    The model that is there already stays, with a warning, in two cases. One is that it is certified
    and the new one is not, unless the new decision is about the very same policy, and so reports
    that it has failed. The other is that the new decision has no model at all.
    """
    (target_name,) = task.job.published  # that place, relative to the study's folder
    outputs = OutputFolder(task.study_folder)  # it knows which files there fairsure wrote
    saved_folder = task.input_folder("deploy") / "model"
    manifest = Manifest.read(saved_folder / MANIFEST_FILE)
    if _may_install(manifest.decision, task.study_folder / target_name / MANIFEST_FILE):
        # This replaces the files that fairsure wrote there before, and leaves the user's own.
        files = _list_model_files(task, saved_folder, manifest)
        outputs.mirror_files(files, target_name, task.job.key)
    else:
        log.warning("Warning: %s", kept_policy_warning(target_name))
    # This file, in the job's own folder in the cache, shows that it has run. The job's key is a
    # hash of its settings and inputs.
    write_json(task.study_folder / task.job.folder / "installed.json", {"key": task.job.key})


def _may_install(new: Decision, installed_manifest: Path) -> bool:
    """Return whether a new decision may replace the installed one, by the rules in `install`.

    `may_replace` applies the first rule, which protects a certified policy.
    """
    installed = Manifest.read(installed_manifest).decision if installed_manifest.exists() else new
    would_lose_model = new.state == "none" and installed.state != "none"
    return new.may_replace(installed) and not would_lose_model


def _list_model_files(task: Task, saved_folder: Path, manifest: Manifest) -> dict[str, Path]:
    """Return where the cache has each of the saved model's files, by its relative path.

    A frozen text encoder is not in `saved_folder`, but in the job "encode". It must still have the
    checksum that it had when the model was verified.
    """
    # `files_in` lists the files at any depth, except hidden ones.
    files = {name: saved_folder / name for name in files_in(saved_folder)}
    expected_checksum = manifest.checksums.get(ENCODER_FILE)
    if expected_checksum:
        encoder_file = task.input_folder("encode") / ENCODER_FILE
        if checksum(encoder_file) != expected_checksum:
            raise FairsureError(
                f"{encoder_file} is not the encoder that this model was checked with. "
                f"Delete {task.input_folder('deploy')} and run again."
            )
        files[ENCODER_FILE] = encoder_file
    return files
