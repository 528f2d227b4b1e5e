"""This module loads a saved policy, and applies it to new rows.

A *policy* is a classifier's decision rule together with checks that *abstain* on some rows, which
then go to a person for review. A *goal* is a limit that the user set on its errors or its review.
The policy is *certified* if held-out rows showed that it keeps its goals. It `lacks_certificate` if
it has goals and is not certified. A `Decision` is the record of the chosen model, its policy, and
what was certified. An uncertainty `Score` computes from the model's outputs how unsure it is of
each row.

A *study* trains models, an *audit* analyses an existing one, and the command `certify` sets a
policy's thresholds anew. Each saves a *manifest*, the JSON file that describes the policy, and the
policy's fitted *parts*, such as a network's weights. A part's `State` is a mapping from names to
arrays. The manifest names a *source*, which turns rows into the model's outputs, such as its
logits. `Signals` holds those outputs and all else that the policy reads about each row. A `Sheet`
is a user's table.

A *plug-in* is a user's Python file that defines a custom uncertainty score, or a custom *learner*,
which is a type of model such as boosted trees.
"""

import shutil
import warnings
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import called_from_python
from fairsure.common.registry import load_plugin
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.sheet import Sheet
from fairsure.data.unknown_tokens import UNKNOWN_SHARE
from fairsure.decision.deployed.drift import Drift, find_drift, watched_columns
from fairsure.decision.deployed.manifest import MODEL, POLICY, Manifest
from fairsure.decision.deployed.review import review_warnings
from fairsure.decision.deployed.spot_checks import SPOT_CHECK, draw_spot_checks
from fairsure.decision.deployed.training_rows import TRAINING_ROWS, TrainingRows
from fairsure.decision.fitted import GATE, GROUPS, SCORE, group_clues
from fairsure.decision.gate import Gate
from fairsure.decision.inferred_groups import GroupModel
from fairsure.decision.policy import UNCERTIFIED
from fairsure.results.scored import apply_score
from fairsure.sources.base import Signals
from fairsure.sources.ties import break_ties
from fairsure.store.files import checksum
from fairsure.store.ownership import is_outdated
from fairsure.uncertainty.base import Score, State

# The first columns of every table of decisions.
MAIN_COLUMNS = ("prediction", "uncertainty", "abstain")
# The uncertainty score of a policy that names none: softmax response, or 1 − the probability of the
# predicted class.
DEFAULT_SCORE = "sr"


def find_manifest(folder: Path) -> Path:
    """Find the manifest of a study, a copy of its model, an audit, or the output of `certify`.

    It is `policy.json` (POLICY) or `model.json` (MODEL). To find none, or several, is an error. A
    study of several data sets or models has a folder for each under `models/`. A study with
    *skews*, which resample the rows so that each class comes mostly from one demographic group,
    saves none. `short_list` joins the first few names for the message.
    """
    candidates = [
        folder / POLICY,
        folder / MODEL,
        folder / "model" / MODEL,
        *sorted(folder.glob(f"models/*/{MODEL}")),
    ]
    paths = [path for path in candidates if path.is_file()]
    if len(paths) > 1:
        names = short_list(str(path.parent) for path in paths)
        raise FairsureError(f"{folder} holds several models; name one of {names}")
    if not paths:
        raise FairsureError(
            f"{folder} holds no {MODEL} or {POLICY}. Run its study or audit to the end; a study "
            "with skews saves no model."
        )
    return paths[0]


class Predictor:
    """A policy with its model, ready to decide on new rows. `load_model` opens one.

    Attributes:
        decision: The policy, with its goals, what is certified, and what the test rows showed.
        classes: The class names, in the order of the probabilities.
        manifest: The description of the policy, as it is saved.
        source: The object that turns rows into the model's outputs.
        reads: The names of the model's outputs that the uncertainty score needs, such as "logits".
    """

    def __init__(
        self, manifest: Manifest, parts: dict[str, State], path: Path | None = None
    ) -> None:
        """Set up a policy from its manifest and its fitted parts.

        `path` is the manifest's file, or None for a policy that exists only in memory. It is an
        error if the manifest has no model, or has a `fault`, which is a recorded reason not to use
        the policy.
        """
        self.manifest = manifest
        self.decision = manifest.decision
        self._parts = parts
        self._path = path
        if not manifest.source:  # `reason` then says why no model could be chosen.
            raise FairsureError(
                f"No model was chosen, so there is no policy: {self.decision.reason}."
            )
        if manifest.fault:
            raise FairsureError(f"The policy {path} cannot be used: {manifest.fault}.")
        self.source = manifest.source
        self.classes = manifest.source.classes
        # Whether the study has since been run with other settings, and has left this policy there.
        self._is_outdated = path is not None and is_outdated(path)
        # A noisy sketch of the rows that trained the model, if the policy was saved with one.
        self.training_rows = (
            TrainingRows(**parts[TRAINING_ROWS]) if TRAINING_ROWS in parts else None
        )
        self._score = self._build_score()
        self.reads = self._score.reads() if self._score else set()
        if path:
            self.source.open(path.parent, parts)  # A model that fairsure trained is built here.

    @classmethod
    def load(cls, folder: str | Path, plugins: Iterable[str | Path] = ()) -> Self:
        """Open the policy in a folder, after running the user's Python files in `plugins`.

        The command line calls this and not `load_model`, so that its error messages name
        command-line options and not Python keywords.
        """
        for plugin in plugins:
            load_plugin(Path(plugin).resolve())
        path = find_manifest(Path(folder))
        manifest = Manifest.read(path)
        # All files are read now, so that a newer model saved in the same folder cannot be mixed in.
        return cls(manifest, manifest.read_parts(path), path)

    def _build_score(self) -> Score | None:
        """Build the uncertainty score that the policy puts its threshold on, if it needs one built.

        It needs none if the user supplies the score as a column. Nor does a policy with `evidence`,
        which reviews a row if the probability of a class that was not predicted, multiplied by a
        weight of the policy's, is too high.
        """
        policy = self.decision.policy
        if policy.evidence or policy.score in self.source.supplied_score_names:
            return None
        # `policy.score` is the score's name, by which `saved_as` looks up its class.
        score_type = Score.saved_as(policy.score if policy.score else DEFAULT_SCORE)
        return score_type(**self.manifest.score_options)

    def signals(self, rows: Any) -> Signals:
        """Compute all that the policy reads about these rows.

        `rows` is a `Sheet`, or the `X` of a scikit-learn model. It is an error if one of a sheet's
        columns says that the rows are the outputs of another model or training seed.
        """
        model_name = self.decision.debiasing  # its debiasing method, or the user's name for it
        self.source.refuse_other_models(rows, model_name, self.decision.seed)
        return self.complete(self.source.signals(rows, self.reads))

    def complete(self, signals: Signals) -> Signals:
        """Add to a model's outputs the signals that the policy's own fitted parts give.

        First, ties between logits are broken in the saved order of the classes (`precedence`). The
        uncertainty score is then computed, with any arrays that were fitted for it in the part
        SCORE. The part GATE, the out-of-distribution detector, gives its `novelty`, which is higher
        the less it is like the training rows. GROUPS estimates which demographic group it is in.
        Each part may be absent.
        """
        if signals.has_no_scores:  # Every row goes to review, so nothing need be computed.
            return signals
        outputs = signals.outputs
        # `has_logits` is false if the model gives only its predicted class, or that one's
        # probability.
        if self.manifest.precedence and self.source.has_logits:
            outputs = replace(outputs, logits=break_ties(outputs.logits, self.manifest.precedence))
        signals = replace(signals, outputs=outputs)
        if self._score:
            uncertainty = apply_score(self._score, self._parts.get(SCORE, {}), outputs)
            signals = replace(signals, uncertainty=uncertainty)
        if GATE in self._parts:
            # The detector keeps each class's mean hidden state.
            class_means = self._parts[GATE]["means"]  # classes × hidden units
            if outputs.hidden.shape[1] != class_means.shape[1]:
                raise FairsureError(
                    "The hidden states that the policy was fitted on had "
                    f"{class_means.shape[1]} units. Give those of the same model and layer."
                )
            signals = replace(signals, novelty=Gate(self._parts[GATE]).novelty(signals))
        if GROUPS in self._parts:
            features = group_clues(signals)  # the model's input features, or else its hidden states
            group_probabilities = GroupModel(self._parts[GROUPS]).group_probabilities(features)
            signals = replace(signals, groups=group_probabilities)
        return signals

    def predict(
        self, rows: pd.DataFrame | Iterable[str], spot_check: float | None = None
    ) -> pd.DataFrame:
        """Decide on new rows, with a warning for each reason not to rely on the decisions.

        Args:
            rows: A pandas, Polars or Arrow data frame with the model's input columns, or texts.
            spot_check: The share of the rows to mark at random, whatever is decided, in a last
                column `spot_check`. Find out the true class of those, for `monitor` and `certify`.

        Returns:
            For each row: prediction, uncertainty, abstain, reason (for abstaining), policy_id (a
            hash of the policy), and a column prob_<class> with each class's probability.
        """
        with called_from_python():  # Messages then name keywords, and not command-line options.
            frame = self._to_frame(rows)
            if not len(frame):
                columns = [*MAIN_COLUMNS, "reason", "policy_id", *self._probability_columns]
                decisions = pd.DataFrame(columns=columns).astype({"abstain": bool})
            else:
                signals = self.signals(Sheet.of(frame))
                decisions = self.decide(signals)
                decisions.index = frame.index
                self.warn_if_unreliable(signals, decisions)
            if spot_check is not None:
                decisions[SPOT_CHECK] = draw_spot_checks(len(decisions), spot_check)
            return decisions

    def _to_frame(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """Return the rows as a pandas frame. Bare texts become the model's first input column."""
        rows = as_pandas(rows)  # This converts a Polars or Arrow frame, and leaves the rest.
        if isinstance(rows, pd.DataFrame):
            return rows
        if isinstance(rows, str):
            rows = [rows]
        texts = rows if isinstance(rows, pd.Series) else pd.Series(list(rows))
        input_columns = self.source.wanted  # the names of the columns that the model reads
        return texts.to_frame(input_columns[0])

    @property
    def _probability_columns(self) -> list[str]:
        """The names of the decisions' columns of class probabilities.

        There are none unless what the model gives (`source.kind`) is logits or probabilities. Those
        made from anything else, such as a score on an arbitrary scale, would mislead.
        """
        if self.source.kind not in ("logits", "probabilities"):
            return []
        return [f"prob_{name}" for name in self.classes]

    def decide(self, signals: Signals) -> pd.DataFrame:
        """Apply the policy to these signals, and return a table with each row's decision.

        "reason" says which check abstained, and "policy_id" is a hash that identifies the policy.
        If there are goals and the policy is not certified, every row abstains, with the reason
        "uncertified". The columns prob_<class> have the model's own probabilities.
        """
        row_decisions = self.decision.policy.apply(signals)
        if self.decision.lacks_certificate:
            row_decisions.reasons[:] = UNCERTIFIED  # A row abstains if it has any reason to.
        columns = {
            "prediction": np.asarray(self.classes)[row_decisions.predictions],
            "uncertainty": row_decisions.uncertainty,
            "abstain": row_decisions.abstains,
            "reason": row_decisions.reasons,
            "policy_id": self.decision.policy_id,
        }
        probabilities = np.exp(signals.log_probabilities)
        for index, name in enumerate(self._probability_columns):
            columns[name] = probabilities[:, index]
        decisions = pd.DataFrame(columns, copy=False)
        if signals.lacks_score is not None:  # The model has said nothing about those rows.
            for column in ("prediction", "uncertainty", *self._probability_columns):
                decisions[column] = decisions[column].mask(signals.lacks_score)
        return decisions

    @property
    def reported_outcomes(self) -> np.ndarray:
        """How many of the policy's test rows were decided as each class, and last were reviewed.

        All are 0 if its record has no such counts.
        """
        test = self.decision.test
        if not test or not test.classes or any(counts.selected is None for counts in test.classes):
            return np.zeros(len(self.classes) + 1, int)
        n_decided = {counts.label: counts.selected for counts in test.classes}
        n_reviewed = test.overall.rows - test.overall.accepted
        return np.array([*(n_decided.get(name, 0) for name in self.classes), n_reviewed])

    def find_drift(
        self,
        signals: Signals,
        rows: np.ndarray | slice = slice(None),
        is_in_time_order: bool = False,
    ) -> list[Drift]:
        """List the input columns, and the score, that have moved since the policy was made.

        `rows` selects those to compare. If they are in time order, the latest count by themselves.
        """
        if not self.manifest.histograms:
            return []
        columns = watched_columns(self.source, signals)
        units_per_row = self.decision.certificate.units_per_row
        return find_drift(self.manifest.histograms, columns, rows, is_in_time_order, units_per_row)

    def warn_if_unreliable(self, signals: Signals, decisions: pd.DataFrame) -> None:
        """Issue a warning for each reason not to rely on the decisions that `decide` gave.

        Besides the policy's own faults, those are columns that have drifted far, and values outside
        their plausible range. For a certified policy, another is that these rows go to review at
        another rate than the rows that certified it.
        """
        self.warn_about_policy()
        messages = []
        is_batch = len(decisions) > 1  # One row alone has no distribution to compare.
        drifts = self.find_drift(signals) if is_batch else []
        if large_drifts := [drift for drift in drifts if drift.is_large]:
            messages.append(
                "These rows have drifted far from those that the policy was made on, in "
                f"{short_list(map(str, large_drifts))}. Any guarantee may not cover them."
            )
        for plausible in () if signals.has_no_scores else self.decision.policy.ranges:
            n_outside = plausible.excludes(signals.inputs[plausible.column]).sum()
            if n_outside and plausible.column == UNKNOWN_SHARE:
                messages.append(
                    f"The model cannot read {n_outside:,} of the texts, as with a script that it "
                    "was not made for. Those go to review."
                )
            elif n_outside:
                messages.append(
                    f"{plausible.column!r} is outside its plausible range, {plausible.low:g} to "
                    f"{plausible.high:g}, in {n_outside:,} of the rows. Those go to review."
                )
        if self.decision.is_certified and is_batch:
            messages += review_warnings(self.decision, decisions["reason"].to_numpy())
        for message in messages:
            warnings.warn(message, stacklevel=3)

    def warn_about_policy(self) -> None:
        """Issue a warning for each reason not to rely on this policy, whatever the rows.

        It may have no certificate, or a fault that its held-out rows showed, such as test rows that
        break a goal (`reasons_for_distrust`). Its model may be from generated (synthetic) data.
        """
        messages = []
        if self.decision.lacks_certificate:
            messages.append("No certificate stands for the goals, so every row abstains.")
        elif not self.decision.is_certified:
            messages.append(
                "No goal was set, so nothing is guaranteed and no row abstains for its uncertainty."
            )
        messages += self.decision.reasons_for_distrust()
        if self._is_outdated:
            messages.append(
                "This policy is from earlier settings: a later run has not replaced it."
            )
        if self.manifest.generated_data:
            messages.append("This model was trained on generated data.")
        for message in messages:
            warnings.warn(message, stacklevel=4)

    def with_manifest(self, manifest: Manifest) -> Self:
        """Return this same model, already loaded, under a policy with other thresholds."""
        renewed = copy(self)
        renewed.manifest, renewed.decision = manifest, manifest.decision
        renewed._is_outdated = False
        renewed._score = renewed._build_score()
        return renewed

    def write_to(self, folder: Path) -> None:
        """Write this policy and its model into a new folder.

        The model's files are copied from where it was loaded, and must not have changed since.
        """
        if not self._path:
            self.manifest.write_with_parts(folder / POLICY, self._parts)
            return
        for name, expected_checksum in self.manifest.checksums.items():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self._path.parent / name, folder / name)
            if checksum(folder / name) != expected_checksum:
                raise FairsureError(f"{self._path.parent} has changed since it was loaded.")
        self.manifest.write(folder / self._path.name)
