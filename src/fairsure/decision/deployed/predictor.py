"""Deciding on new rows, whichever source turns them into a model's outputs."""

import shutil
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.registry import load_plugin
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.sheet import Sheet
from fairsure.decision.deployed.manifest import MODEL, POLICY, Manifest
from fairsure.decision.deployed.review import drift_warnings
from fairsure.decision.fitted import GATE, GROUPS, SCORE, group_clues
from fairsure.decision.gate import Gate
from fairsure.decision.inferred_groups import GroupModel
from fairsure.decision.policy import UNCERTIFIED
from fairsure.decision.record import Decision
from fairsure.results.scored import apply_score
from fairsure.sources.base import Signals
from fairsure.sources.ties import break_ties
from fairsure.store.ownership import is_outdated
from fairsure.uncertainty.base import Score, State

ADDED = ("prediction", "uncertainty", "abstain")
OUTDATED = "This policy is from earlier settings: a later run has not replaced it."


def manifest_in(folder: Path) -> Path:
    """Find the manifest of a study, a copy of its model, an audit, or the output of `certify`."""
    places = [folder / POLICY, folder / MODEL, folder / "model" / MODEL]
    paths = [
        path for path in (*places, *sorted(folder.glob(f"models/*/{MODEL}"))) if path.is_file()
    ]
    if len(paths) > 1:
        names = short_list(str(path.parent) for path in paths)
        raise FairsureError(f"{folder} holds several models; name one of {names}")
    if not paths:
        raise FairsureError(
            f"{folder} holds no {MODEL} or {POLICY}. Run its study or audit to the end; a study "
            "with skews saves no model."
        )
    return paths[0]


def load_model(folder: str | Path, plugins: Iterable[str | Path] = ()) -> "Predictor":
    """Open a deployed policy, with the model that it decides by.

    Args:
        folder: A study, a copy of its `model/`, an audit, or what `certify` wrote.
        plugins: The files of any plug-in that the model uses, since its folder holds no code.

    Example:
        >>> load_model("out").predict(new_rows)  # doctest: +SKIP
    """
    for plugin in plugins:
        load_plugin(Path(plugin).resolve())
    path = manifest_in(Path(folder))
    manifest = Manifest.read(path)
    # All is read now, so that a successor in the same folder cannot be mixed in later.
    return Predictor(manifest, manifest.read_parts(path), path)


class Predictor:
    """A source of outputs, a policy and its certificate. `predict` decides on new rows.

    Attributes:
        decision: Its policy, with the goals and what the test rows showed.
        classes: The class names, in the order of the probabilities.

    Example:
        >>> load_model("out").decision.is_certified  # doctest: +SKIP
    """

    def __init__(
        self, manifest: Manifest, parts: dict[str, State], path: Path | None = None
    ) -> None:
        self.manifest = manifest
        self.decision = manifest.decision
        self._parts = parts
        self._path = path
        if not manifest.source:
            raise FairsureError(
                f"No model was chosen, so there is no policy: {self.decision.reason}."
            )
        if manifest.fault:
            raise FairsureError(f"The policy {path} cannot be used: {manifest.fault}.")
        self.source, self.classes = manifest.source, manifest.source.classes
        self._is_outdated = path and is_outdated(path)
        policy = self.decision.policy
        self._score = None
        if not policy.evidence and policy.score not in self.source.own_score_names:
            self._score = Score.saved_as(policy.score or "sr")(**manifest.score_options)
        self.reads = self._score.reads() if self._score else set()
        if path:
            self.source.open(path.parent, parts)

    def signals(self, rows: Any) -> Signals:
        """All that the policy reads about these rows."""
        self.source.refuse_other_models(rows, self.decision.debiasing, self.decision.seed)
        return self.complete(self.source.signals(rows, self.reads))

    def complete(self, signals: Signals) -> Signals:
        """Add to a source's signals those that the policy's own parts give."""
        outputs, parts = signals.outputs, self._parts
        if self.manifest.precedence and self.source.has_logits:
            outputs = replace(outputs, logits=break_ties(outputs.logits, self.manifest.precedence))
        signals = replace(signals, outputs=outputs)
        if self._score:
            uncertainty = apply_score(self._score, parts.get(SCORE, {}), outputs)
            signals = replace(signals, uncertainty=uncertainty)
        if GATE in parts:
            if outputs.hidden.shape[1] != (width := parts[GATE]["means"].shape[1]):
                raise FairsureError(
                    f"The hidden states that the policy was fitted on had {width} units."
                )
            signals = replace(signals, novelty=Gate(parts[GATE]).novelty(signals))
        if GROUPS in parts:
            groups = GroupModel(parts[GROUPS]).group_probabilities(group_clues(signals))
            signals = replace(signals, groups=groups)
        return signals

    def predict(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """Decide on new rows.

        Args:
            rows: A data frame with the model's input columns, or texts.

        Returns:
            For each row: prediction, uncertainty, abstain, reason, policy_id and prob_<class>.

        Example:
            >>> load_model("out").predict(["She leads a transplant team."])
        """
        if not isinstance(rows := as_pandas(rows), pd.DataFrame):
            texts = [rows] if isinstance(rows, str) else rows
            rows = pd.Series(texts if isinstance(texts, pd.Series) else list(texts))
            rows = rows.to_frame(self.source.wanted[0])
        if rows.empty:
            return pd.DataFrame(columns=self._columns).astype({"abstain": bool})
        return self.warned(self.decide(self.signals(Sheet.of(rows)))).set_axis(rows.index)

    @property
    def _columns(self) -> list[str]:
        """Probabilities that are made from a score on another scale are not shown."""
        classes = self.classes if self.source.kind in ("logits", "probabilities") else []
        return [*ADDED, "reason", "policy_id", *(f"prob_{name}" for name in classes)]

    def decide(self, signals: Signals) -> pd.DataFrame:
        """With goals and no standing certificate, every row goes to review."""
        verdicts = self.decision.policy.apply(signals)
        if self.decision.lacks_certificate:
            verdicts.reasons[:] = UNCERTIFIED
        predictions = np.asarray(self.classes)[verdicts.predictions]
        columns: list = [predictions, verdicts.uncertainty, verdicts.abstains, verdicts.reasons]
        columns += [self.decision.policy_id, *np.exp(signals.log_probabilities).T]
        return pd.DataFrame(dict(zip(self._columns, columns, strict=False)))

    def warned(self, decided: pd.DataFrame) -> pd.DataFrame:
        """Pass the decisions on, with a warning for each reason not to rely on them."""
        decision = self.decision
        if decision.is_certified:
            notes = drift_warnings(decision, decided)
        elif decision.lacks_certificate:
            notes = ["No certificate stands for the goals, so every row abstains."]
        else:
            notes = [
                "No goal was set, so nothing is guaranteed and no row abstains for its uncertainty."
            ]
        notes += decision.reasons_for_distrust()
        if self._is_outdated:
            notes.append(OUTDATED)
        if self.manifest.generated_data:
            notes.append("This model was trained on generated data.")
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return decided

    def copy_to(self, folder: Path, decision: Decision) -> None:
        """Write a copy of a loaded predictor that decides by another policy."""
        assert self._path
        for name in self.manifest.checksums:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self._path.parent / name, folder / name)
        replace(self.manifest, decision=decision).write(folder / self._path.name)
