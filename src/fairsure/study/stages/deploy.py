"""The chosen model as a folder that needs nothing else."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.decision.deployed.certificate_status import kept_policy_warning
from fairsure.decision.deployed.manifest import MODEL, Manifest
from fairsure.decision.deployed.predictor import Predictor, load_model
from fairsure.decision.fitted import SCORE
from fairsure.decision.record import Decision
from fairsure.learners.base import NETWORK
from fairsure.models.weights import read_weights
from fairsure.report.summary.texts import model_card
from fairsure.results.analysis import fit_scores
from fairsure.results.lineage import record_of
from fairsure.sources.trained import ENCODER, TrainedModel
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
from fairsure.study.stages.cached import cached_run, chosen_folder, prepared_rows
from fairsure.study.stages.facts import ChosenWeights, Encoded, Prepared, Recommended
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Score

PROOF_ROWS, PROOF_TOLERANCE = 128, 2e-3
BORDERLINE_ROWS = 2  # rounding may take so many across a threshold
ENCODER_FILE = f"{ENCODER}.safetensors"
log = logging.getLogger(__name__)


def deploy(task: Task[Deploy]) -> None:
    folder, decision = task.folder / "model", task.facts("recommend", Recommended).decision
    if decision.state == "none":
        Manifest(decision, task.stand_in).write(folder / MODEL)
        return
    cached, trained = _run_of(task, decision)
    _pack(task, decision, cached, trained, folder)
    _prove(task, model := load_model(folder), cached)
    jobs = list(record_of(cached.parent).lineage.values())
    card = model_card(model.manifest, prepared_rows(task), task.settings.legend, jobs)
    write_text(folder / "model_card.md", card)
    (folder / ENCODER_FILE).unlink(missing_ok=True)  # the cache has it once, and `install` adds it


def _run_of(task: Task[Deploy], decision: Decision) -> tuple[Path, Path]:
    """The chosen run's cached outputs, and its weights."""
    predict, train = next(
        (predict, train)
        for predict, train in zip(task.inputs("predict"), task.inputs("train"), strict=True)
        if (tags := record_of(predict).tags).debiasing == decision.debiasing
        and tags.seed == decision.seed
    )
    cached = chosen_folder(predict, task.eval_split)
    assert cached is not None
    return (
        cached,
        train / f"{facts_of(train, ChosenWeights).variant_for(task.eval_split)}.safetensors",
    )


def _prove(task: Task[Deploy], model: Predictor, cached: Path) -> None:
    """The guarantee is about the cache, so the folder alone must give its outputs and decisions."""
    rows = prepared_rows(task)
    test = np.flatnonzero(rows["split"] == "test")
    judged = read_table(task.input("recommend") / "test.parquet").to_pandas()
    judged = judged.iloc[np.unique(np.linspace(0, len(judged) - 1, PROOF_ROWS).astype(int))]
    places = pd.Index(rows["id"].to_numpy()[test]).get_indexer(judged["id"])
    assert isinstance(model.source, TrainedModel)
    inputs = read_table(task.input("prepare") / "inputs.parquet").take(test[places])
    signals = model.complete(model.source.signals_for(inputs, model.reads))
    for name in ("logits", "hidden"):
        expected = read_vectors(cached / "test.parquet", name)[places]
        distance = abs(getattr(signals.outputs, name) - expected).max()
        if not distance <= PROOF_TOLERANCE * max(1, abs(expected).max()):
            raise _not_reproduced(f"its {name} differ by {distance:.2g}")
    verdicts = model.decision.policy.apply(signals)
    differs = verdicts.predictions != judged["prediction"]
    differs |= verdicts.abstains != judged["abstain"]
    # Copies of one row cross a threshold together.
    if len(np.unique(np.asarray(signals.embeddings)[differs], axis=0)) > BORDERLINE_ROWS:
        raise _not_reproduced(f"it decides {differs.sum()} of {len(differs)} test rows otherwise")


def _not_reproduced(how: str) -> FairsureError:
    return FairsureError(
        f"The saved model does not reproduce the study: {how}, so it is not deployed. Has a "
        "tokenizer or library changed? If the outputs were cached at a lower precision, delete "
        "cache/predict and run again."
    )


def _pack(
    task: Task[Deploy], decision: Decision, cached: Path, trained: Path, folder: Path
) -> None:
    weights, trained_by = read_weights(trained), record_of(trained.parent).settings
    learner = trained_by.get("learner", NETWORK)
    # The cache has the last layer as it was used, a post-hoc method's included.
    if learner == NETWORK and "head.log_weights" not in weights:
        last = read_meta(cached / "test.parquet")
        weights["head.output.weight"] = np.array(last["output_weights"], np.float32)
        weights["head.output.bias"] = np.array(last["output_bias"], np.float32)
    encoded, prepared = task.facts("encode", Encoded), task.facts("prepare", Prepared)
    folder.mkdir()
    if encoded.kind == "features":
        shutil.copyfile(task.input("encode") / ENCODER_FILE, folder / ENCODER_FILE)
    if (tokenizer := task.input("encode") / "tokenizer").exists():
        shutil.copytree(tokenizer, folder / "tokenizer")
    for part in task.input("recommend").glob("*.safetensors"):
        shutil.copyfile(part, folder / part.name)
    parts, options = {learner: weights}, {}
    if not decision.policy.evidence:
        options = task.settings.scores[decision.policy.score]
        score = Score.named(decision.policy.score)(**options)
        run = cached_run(task.tags, prepared_rows(task), cached, {"logits"} | score.reads())
        parts |= fit_scores(run, {SCORE: score})
    learner_options = trained_by.get("learner_options", {})
    model = TrainedModel(
        prepared.classes, prepared.input, encoded.architecture, learner, learner_options
    )
    manifest = Manifest(
        decision, task.stand_in, model, task.settings.columns.roles, score_options=options
    )
    manifest.write_with_parts(folder / MODEL, parts)


def install(task: Task) -> None:
    """The deployed model from the cache to `model/`, where it replaces its predecessor."""
    (place,), outputs = task.job.published, OutputFolder(task.root)
    source = task.input("deploy") / "model"
    manifest = Manifest.read(source / MODEL)
    new, path = manifest.decision, task.root / place / MODEL
    earlier = Manifest.read(path).decision if path.exists() else new
    if new.may_replace(earlier) and (new.state != "none" or earlier.state == "none"):
        outputs.mirror_files(_with_encoder(task, source, manifest), place, task.job.key)
    else:
        log.warning("Warning: %s", kept_policy_warning(place))
    write_json(task.root / task.job.folder / "installed.json", {"key": task.job.key})


def _with_encoder(task: Task, source: Path, manifest: Manifest) -> dict[str, Path]:
    """All the model's files, by name."""
    files = {name: source / name for name in files_in(source)}
    if expected := manifest.checksums.get(ENCODER_FILE):
        files[ENCODER_FILE] = task.input("encode") / ENCODER_FILE
        if checksum(files[ENCODER_FILE]) != expected:
            raise FairsureError(
                f"{files[ENCODER_FILE]} is not the encoder that this model was checked with. "
                f"Delete {task.input('deploy')} and run again."
            )
    return files
