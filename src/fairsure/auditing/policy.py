"""An audit's policy: `policy.json`, and applying it to new rows of the model's outputs."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.auditing.classifier import Classifier
from fairsure.auditing.columns import WITH_LOGITS, OutputColumns
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import Audit
from fairsure.auditing.ties import untied
from fairsure.common.errors import FairsureError, listing
from fairsure.data.coded import Coded
from fairsure.data.copies import copies_by_model
from fairsure.data.groups import GroupColumns
from fairsure.data.sheet import Sheet
from fairsure.decision.deployed.predictor import Predictor, signals_of
from fairsure.decision.gate import Gate, GateInput
from fairsure.decision.inferred_groups import GroupModel
from fairsure.decision.policy import Policy, Signals
from fairsure.decision.record import Decision, read_manifest
from fairsure.models.weights import read_weights, write_weights
from fairsure.records import to_json
from fairsure.store.files import checksum, write_json
from fairsure.store.ownership import is_outdated
from fairsure.uncertainty.base import Score, State

POLICY, FITTED = "policy.json", "policy.safetensors"
NO_POLICY = "it needs a goal such as --max-miss 0.15, or validation rows"


@dataclass(frozen=True)
class AuditManifest:
    """`policy.json`. A chosen model has `columns` or a `classifier`."""

    decision: Decision
    generated_data: bool
    label: str = "label"
    cut: float | None = None
    groups: GroupColumns | None = None
    columns: OutputColumns | None = None
    classifier: Classifier | None = None
    precedence: list[int] = field(default_factory=list)  # of the classes, in a tie
    checksum: str | None = None  # of `policy.safetensors`, which has any gate and group model
    fault: str | None = None  # why it must not be used

    @classmethod
    def of(
        cls, decision: Decision, audit: Audit, model: Predictions, precedence: list[int]
    ) -> "AuditManifest":
        known = cls(decision, audit.stand_in, audit.label, audit.cut, audit.groups)
        if isinstance(source := model.source, Classifier):
            return replace(known, classifier=source, precedence=precedence)
        own = {name: column for name, column in source.scores.items() if name == decision.score}
        is_ours = not (own or decision.evidence)
        reads_hidden = decision.gate is not None or Policy.proposed(decision).infers_groups
        reads_hidden |= is_ours and "hidden" in Score.named(decision.score)().reads()
        needed = replace(source, scores=own, hidden=source.hidden * reads_hidden)
        return replace(known, columns=needed, precedence=precedence)

    def save(self, folder: Path, fitted: State) -> None:
        saved = to_json(self) | {"decision": self.decision.as_json()}
        if fitted:
            write_weights(folder / FITTED, fitted)
            saved["checksum"] = checksum(folder / FITTED)
        write_json(folder / POLICY, saved)


class AuditPolicy(Predictor):
    reads_predictions = True

    def __init__(self, manifest: AuditManifest, fitted: State) -> None:
        if not (source := manifest.columns or manifest.classifier):
            raise FairsureError(f"The audit has no policy: {manifest.decision.reason}.")
        self._source, self._precedence, self.scale = source, manifest.precedence, source.scale
        self._manifest, self._fitted = manifest, fitted
        self.decision, self.classes, self.wanted = manifest.decision, source.classes, source.wanted
        self.generated_data, self.groups = manifest.generated_data, manifest.groups
        self.label, self.cut = manifest.label, manifest.cut
        self.has_probabilities = source.kind in WITH_LOGITS
        self.shows_probabilities = self.has_probabilities and source.kind != "score"
        self._is_own = bool(
            manifest.columns
            and self.decision.score in manifest.columns.scores
            and not self.decision.evidence
        )
        is_ours = not (self._is_own or self.decision.evidence)
        self._score = Score.saved_as(self.decision.score)() if is_ours else None

    @classmethod
    def load(cls, folder: Path) -> "AuditPolicy":
        manifest, path = read_manifest(folder / POLICY, AuditManifest), folder / FITTED
        if manifest.fault:
            raise FairsureError(f"The policy in {folder} cannot be used: {manifest.fault}.")
        if manifest.checksum and not (path.is_file() and checksum(path) == manifest.checksum):
            raise FairsureError(
                f"{path} is missing, damaged or another policy's. Copy it with {POLICY}."
            )
        policy = cls(manifest, read_weights(path) if manifest.checksum else {})
        policy.is_outdated = is_outdated(folder / POLICY)
        return policy

    def copies(self, sheet: Sheet, rows: pd.DataFrame) -> np.ndarray | None:
        if isinstance(source := self._source, Classifier):
            return super().copies(sheet, rows)
        outputs = source.outputs(source.with_decimal_mark(sheet))
        return copies_by_model(outputs.hidden, outputs.logits, rows)

    def save_with(self, decision: Decision, folder: Path) -> None:
        replace(self._manifest, decision=decision).save(folder, self._fitted)

    def _part(self, name: str) -> State:
        own = (key for key in self._fitted if key.startswith(f"{name}."))
        return {key.partition(".")[2]: self._fitted[key] for key in own}

    def signals(self, sheet: Sheet) -> Signals:
        source = self._source
        if isinstance(source, OutputColumns):
            self._refuse_other_models(sheet, source.model_column)
            sheet = source.with_decimal_mark(sheet)
        outputs = source.outputs(sheet)
        if self.has_probabilities:
            outputs = replace(outputs, logits=untied(outputs.logits, self._precedence))
        signals = replace(signals_of(outputs, self._score), unreadable=outputs.too_long)
        if self._is_own:
            signals = replace(signals, uncertainty=source.own_scores(sheet)[self.decision.score])
        gate, groups = self._part("gate"), self._part("groups")
        if self._fitted and outputs.hidden.shape[1] != (width := gate["means"].shape[1]):
            raise FairsureError(f"{sheet.source}: the audited hidden states had {width} units.")
        return replace(
            signals,
            novelty=Gate(gate).novelty(GateInput(outputs)) if gate else None,
            groups=GroupModel(groups).chances(Coded(outputs.hidden)) if groups else None,
        )

    def _refuse_other_models(self, sheet: Sheet, column: str) -> None:
        """A threshold means nothing for another model's outputs."""
        chosen = {column: self.decision.debiasing, "seed": self.decision.seed}
        chosen = {name: value for name, value in chosen.items() if name and value is not None}
        policy = listing(f"{name} {value}" for name, value in chosen.items())
        for name, value in chosen.items():
            if name in sheet:
                others = np.asarray(sheet.names(name, known=[str(value)]) != str(value))
                remedy = f"The policy is for {policy}: give its rows alone."
                sheet.refuse(name, others, f"another {name}", remedy)
