"""The chosen model as a folder that needs nothing else."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.decision.deployed.model import ENCODER, GROUPS, Manifest, Model
from fairsure.decision.deployed.standing import kept_note
from fairsure.decision.policy import Policy
from fairsure.decision.record import Decision, read_manifest
from fairsure.learners.base import NETWORK
from fairsure.models.weights import read_weights, write_weights
from fairsure.report.summary.texts import model_card
from fairsure.results.analysis import fit_scores
from fairsure.results.lineage import record_of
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
    cached_run,
    chosen_folder,
    features,
    prepared_rows,
    unreadable_rows,
)
from fairsure.study.stages.facts import Chosen, Encoded, Prepared, Recommended
from fairsure.study.stages.gating import Gating
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Score

PROOF_ROWS, PROOF_TOLERANCE = 128, 2e-3
BORDERLINE_ROWS = 2  # rounding may take so many across a threshold
log = logging.getLogger(__name__)


def deploy(task: Task[Deploy]) -> None:
    folder, decision = task.folder / "model", task.facts("recommend", Recommended).decision
    manifest = Manifest(decision, task.stand_in)
    if decision.state != "none":
        manifest = _pack(task, decision, folder)
    manifest.save(folder)
    if decision.state != "none":
        cached, _ = _run_of(task, decision)
        _prove(task, folder, cached)
        jobs = list(record_of(cached.parent).lineage.values())
        card = model_card(manifest, prepared_rows(task), task.settings.legend, jobs)
        write_text(folder / "model_card.md", card)
        (folder / ENCODER).unlink(missing_ok=True)  # the cache has it once, and `install` adds it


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
    return cached, train / f"{facts_of(train, Chosen).variant_for(task.eval_split)}.safetensors"


def _prove(task: Task[Deploy], folder: Path, cached: Path) -> None:
    """The guarantee is about the cache, so the folder alone must give its outputs and decisions."""
    rows = prepared_rows(task)
    test = np.flatnonzero(rows["split"] == "test")
    judged = read_table(task.input("recommend") / "test.parquet").to_pandas()
    judged = judged.iloc[np.unique(np.linspace(0, len(judged) - 1, PROOF_ROWS).astype(int))]
    places = pd.Index(rows["id"].to_numpy()[test]).get_indexer(judged["id"])
    model = Model(folder)
    if task.facts("encode", Encoded).kind == "given":
        marks = unreadable_rows(task)
        inputs, unreadable = (
            features(task)[test[places]],
            None if marks is None else marks[test[places]],
        )
    else:
        texts = read_table(task.input("prepare") / "inputs.parquet")["text"]
        inputs, unreadable = model.encoded(texts.take(test[places]))
    found = model.outputs(inputs)
    for name in ("logits", "hidden"):
        expected = read_vectors(cached / "test.parquet", name)[places]
        distance = abs(getattr(found, name) - expected).max()
        if not distance <= PROOF_TOLERANCE * max(1, abs(expected).max()):
            raise _not_reproduced(f"its {name} differ by {distance:.2g}")
    verdicts = Policy.proposed(model.decision).apply(model.signals_for(inputs, unreadable))
    differs = (verdicts.predictions != judged["prediction"]) | (
        verdicts.abstains != judged["abstain"]
    )
    # Copies of one row cross a threshold together.
    if len(np.unique(inputs.values[differs], axis=0)) > BORDERLINE_ROWS:
        raise _not_reproduced(f"it decides {differs.sum()} of {len(differs)} test rows otherwise")


def _not_reproduced(how: str) -> FairsureError:
    return FairsureError(
        f"The saved model does not reproduce the study: {how}, so it is not deployed. Has a "
        "tokenizer or library changed? If the outputs were cached at a lower precision, delete "
        "cache/predict and run again."
    )


def _pack(task: Task[Deploy], decision: Decision, folder: Path) -> Manifest:
    name, (cached, trained) = decision.score, _run_of(task, decision)
    weights, trained_by = read_weights(trained), record_of(trained.parent).settings
    learner = trained_by.get("learner", NETWORK)
    # The cache has the last layer as it was used, a post-hoc method's included.
    if learner == NETWORK and "head.log_weights" not in weights:
        last = read_meta(cached / "test.parquet")
        weights["head.output.weight"] = np.array(last["output_weights"], np.float32)
        weights["head.output.bias"] = np.array(last["output_bias"], np.float32)
    encoded, prepared = task.facts("encode", Encoded), task.facts("prepare", Prepared)
    if encoded.kind == "features":
        folder.mkdir()
        shutil.copyfile(task.input("encode") / ENCODER, folder / ENCODER)
    if encoded.kind != "given":
        shutil.copytree(task.input("encode") / "tokenizer", folder / "tokenizer")
    rows, states, options = prepared_rows(task), {}, {}
    if not decision.evidence:
        score = Score.named(name)(**(options := task.settings.scores[name]))
        run = cached_run(task.tags, rows, cached, {"logits"} | score.reads())
        states = fit_scores(run, {"score": score})
    if decision.gate is not None:
        states["gate"] = Gating(task, rows, cached, decision.gate_noise).gate.state
    for file, arrays in {learner: weights, **states}.items():
        write_weights(folder / f"{file}.safetensors", arrays)
    if Policy.proposed(decision).infers_groups:
        shutil.copyfile(task.input("recommend") / GROUPS, folder / GROUPS)
    return Manifest(
        decision,
        task.stand_in,
        prepared.classes,
        task.settings.columns.text,
        prepared.table_encoder,
        encoded.architecture,
        options,
        label=task.settings.columns.label,
        cut=task.settings.columns.cut,
        groups=task.settings.columns.groups,
        learner=learner,
        learner_options=trained_by.get("learner_options", {}),
        checksums={file: checksum(folder / file) for file in files_in(folder)},
    )


def install(task: Task) -> None:
    """The deployed model from the cache to `model/`, where it replaces its predecessor."""
    (place,), outputs = task.job.published, OutputFolder(task.root)
    source = task.input("deploy") / "model"
    manifest = read_manifest(source / "model.json", Manifest)
    new, path = manifest.decision, task.root / place / "model.json"
    earlier = read_manifest(path, Manifest).decision if path.exists() else new
    if new.may_replace(earlier) and (new.state != "none" or earlier.state == "none"):
        outputs.mirror_files(_with_encoder(task, source, manifest), place, task.job.key)
    else:
        log.warning("Warning: %s", kept_note(place))
    write_json(task.root / task.job.folder / "installed.json", {"key": task.job.key})


def _with_encoder(task: Task, source: Path, manifest: Manifest) -> dict[str, Path]:
    """All the model's files, by name."""
    files = {name: source / name for name in files_in(source)}
    if expected := manifest.checksums.get(ENCODER):
        files[ENCODER] = task.input("encode") / ENCODER
        if checksum(files[ENCODER]) != expected:
            raise FairsureError(
                f"{files[ENCODER]} is not the encoder that this model was checked with. Delete "
                f"{task.input('deploy')} and run again."
            )
    return files
