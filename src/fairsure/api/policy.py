"""This module has a loaded policy, which can be monitored on later rows and certified anew.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review. A `Predictor` applies one to new rows. Its *goals* are limits on its errors or its review,
and it is *certified* if held-out rows showed that it keeps them. A *manifest* is the JSON file that
describes a saved policy: `model.json` (MODEL) if a *study*, one run of fairsure's pipeline, trained
its model, or else `policy.json` (POLICY). Its `decision` is the record of the policy and its goals.

A `Sheet` is a user's table, and `ProductionSettings` say which of its columns hold what. A
`Renewal` is a policy with new thresholds, beside the one that it was made from. An `OutputFolder`
keeps a *receipt* for each file that fairsure wrote in it, and replaces no other files. A receipt's
`key` says what wrote the file.
"""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import pandas as pd

from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.options import called_from_python
from fairsure.data.formats import Layout
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import MIN_GROUP
from fairsure.data.sheet import Sheet
from fairsure.decision.deployed.manifest import MODEL, POLICY, Manifest
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.goals import Goal, Goals
from fairsure.decision.goals.max_miss import example_goal
from fairsure.decision.production.monitor import MonitorReport, monitor
from fairsure.decision.production.renewal import Renewal, renew
from fairsure.decision.production.rows import ProductionSettings
from fairsure.decision.record import Decision
from fairsure.report.files import SUMMARY
from fairsure.report.production import monitor_page, renewal_page
from fairsure.report.summary import Summary
from fairsure.report.summary.texts import changes, in_sentences
from fairsure.store.files import checksum, write_text
from fairsure.store.migrations import holds_a_study
from fairsure.store.ownership import OutputFile, OutputFolder
from fairsure.store.scratch import check_writable, scratch_folder

RECEIPT_KEY = "certify"
REPORT = "report.html"
LaterRows: TypeAlias = pd.DataFrame | str | Path  # a data frame, or the path of a file


def load_model(folder: str | Path, plugins: Iterable[str | Path] = ()) -> "LoadedPolicy":
    """Open a saved policy, with the model that it decides by.

    In the example, "prob_1" is a model's probability of class 1, and the rows have no demographic
    groups. The goal `max_miss` lets at most 10% of each class get a wrong decision with no review.
    `bootstrap=0` skips the confidence intervals.

    Args:
        folder: A study, a copy of its `model/`, an audit, or what `certify` wrote.
        plugins: The Python files that define any custom uncertainty score or learner that the
            model uses, since its folder holds no code.

    Example:
        >>> import tempfile
        >>> import numpy as np
        >>> import fairsure
        >>> rng = np.random.default_rng(0)
        >>> risk = rng.random(2000)
        >>> rows = pd.DataFrame({"prob_1": risk, "label": rng.binomial(1, risk)})
        >>> audit = fairsure.audit(rows, group="none", max_miss=0.1, bootstrap=0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     audit.save(folder)
        ...     model = load_model(folder)
        >>> model.decision.is_certified
        True
        >>> model.predict(pd.DataFrame({"prob_1": [0.02, 0.55, 0.97]}))[["prediction", "abstain"]]
          prediction  abstain
        0          0    False
        1          1     True
        2          1    False
    """
    with called_from_python():  # Messages then name keywords, and not command-line options.
        return LoadedPolicy.load(folder, plugins)


class LoadedPolicy(Predictor):
    """A policy with its model, which can also be tested and certified anew on later rows.

    `load_model` opens one. Printing it describes the policy.
    """

    _renewal: Renewal | None = None  # how it was made, if `certify` has just made it

    def monitor(
        self,
        rows: LaterRows,
        *,
        label: str | None = None,
        group: str | Sequence[str] = (),
        unit: str | None = None,
        time: str | None = None,
        random_sample: bool = False,
        missing: Sequence[str] | None = None,
        final: str | None = None,
        out: str | Path | None = None,
    ) -> MonitorReport:
        """Test whether each goal still holds, as the command `fairsure monitor` does.

        Args:
            rows: All the later rows so far, as a data frame or a file, with labels where known.
            label: The column with the true class, if it is not named as when the policy was made.
            group: The group columns likewise, one for each of the policy's.
            unit: The column that links dependent rows, or "none" if the rows are independent.
            time: The column that orders the rows, or "none". By default they are in time order.
            random_sample: Vouch that the labelled rows were drawn at random, however they look.
            missing: The words that stand for an unknown label or group.
            final: The column with the decision that was finally made, after any review.
            out: A folder for report.html, or the name of an HTML file.

        Returns:
            The findings, with `broken`, `needs_attention`, `changed_at`, `drifts` and the table
            `rates`. Printing them gives the command's text.
        """
        with called_from_python():
            settings = ProductionSettings(label, _as_list(group), unit, time, final, random_sample)
            out_path = None if out is None else Path(out)
            return self.run_monitor(rows, Layout(missing=missing), settings, out_path)

    def certify(
        self,
        rows: LaterRows,
        *,
        label: str | None = None,
        group: str | Sequence[str] = (),
        unit: str | None = None,
        time: str | None = None,
        random_sample: bool = False,
        missing: Sequence[str] | None = None,
        min_group: int = MIN_GROUP,
        out: str | Path | None = None,
        **goals: Any,
    ) -> Self:
        """Set the thresholds anew with no training, as the command `fairsure certify` does.

        Args:
            rows: Later rows, as a data frame or a file, of which a random sample has labels.
            label: The column with the true class, if it is not named as when the policy was made.
            group: The group columns likewise, one for each of the policy's.
            unit: The column that links dependent rows, or "none" if the rows are independent.
            time: The column that orders the rows, or "none". By default they are in time order.
            random_sample: Vouch that the labelled rows were drawn at random, however they look.
            missing: The words that stand for an unknown label or group.
            min_group: A group with fewer rows is not certified, unless it was before.
            out: A folder to save the new policy in, as its method `save` does.
            **goals: Any limits to change or add, such as `max_miss=0.1`. The others stay.

        Returns:
            The new policy, with a warning if it is not certified. This one does not change.
        """
        with called_from_python():
            goal_keywords = [*Goal.known(), "costs", "confidence"]
            if unknown_keywords := goals.keys() - goal_keywords:
                raise FairsureError(
                    unknown_name_message("goal", min(unknown_keywords), goal_keywords)
                )
            settings = ProductionSettings(label, _as_list(group), unit, time, None, random_sample)
            renewed = self.run_certify(rows, Layout(missing=missing), settings, goals, min_group)
            if not renewed.decision.is_certified:
                warnings.warn(in_sentences(Summary.of_manifest(renewed.manifest)), stacklevel=2)
            if out is not None:
                renewed.save(out)
            return renewed

    def save(self, folder: str | Path) -> None:
        """Save a copy of this policy with its model, and any report on how it was certified anew.

        Args:
            folder: Where to write it. An uncertified policy never replaces a certified one there.
        """
        with called_from_python():
            if not self.save_unless_worse(Path(folder)):
                warnings.warn(f"The certified policy in {folder} stays as it is.", stacklevel=2)

    def __repr__(self) -> str:
        """Describe the policy, beside its parent if it has just been certified anew."""
        if self._renewal:
            return changes(self._renewal)
        return in_sentences(Summary.of_manifest(self.manifest))

    # The commands call the next three methods directly, so that their messages name options.

    def run_monitor(
        self, rows: LaterRows, layout: Layout, settings: ProductionSettings, out: Path | None
    ) -> MonitorReport:
        """Monitor some rows, and write the report to any `out`. `layout` is for reading a file."""
        page_file = None
        if out:
            page_file = OutputFile(out if out.suffix == ".html" else out / REPORT)
            page_file.check()  # This refuses to replace a file that fairsure did not write.
            check_writable(page_file.path.parent)
        report = monitor(self, self._read_sheet(rows, layout), settings)
        if page_file:
            with page_file.writing() as temporary_path:
                temporary_path.write_text(monitor_page(report, self.manifest), encoding="utf-8")
        return report

    def run_certify(
        self,
        rows: LaterRows,
        layout: Layout,
        settings: ProductionSettings,
        new_goals: dict[str, Any],
        min_group: int,
    ) -> Self:
        """Return this policy with thresholds from these rows. A goal of None stays as it was."""
        goals = _update_goals(self, new_goals)
        sheet = self._read_sheet(rows, layout)
        data_checksum = checksum(Path(rows)) if isinstance(rows, str | Path) else sheet.checksum()
        renewal = renew(self, sheet, data_checksum, settings, goals, min_group)
        renewed = self.with_manifest(renewal.manifest)
        renewed._renewal = renewal
        return renewed

    def save_unless_worse(self, out: Path) -> bool:
        """Save this policy in `out`, and return True, unless that holds a certified one to keep."""
        self.check_output_folder(out)
        with scratch_folder() as draft, OutputFolder(out).locked() as output_folder:
            self.check_output_folder(out)  # Another command may have written there meanwhile.
            if not _may_replace_policy_in(out, self.decision):
                return False
            self.write_to(draft)
            write_text(draft / SUMMARY, repr(self))
            if self._renewal:
                write_text(draft / REPORT, renewal_page(self._renewal))
            # Make fairsure's files at the top level ("") of `out` the same as the draft's.
            output_folder.mirror(draft, "", RECEIPT_KEY)
        return True

    def check_output_folder(self, out: Path) -> None:
        """Raise an error unless a policy can be saved in `out` and replace only what `save` wrote.

        It must lie outside the folder of the original model, and hold no other command's results.
        """
        output_folder = OutputFolder(out)
        receipts = [output_folder.receipt(name) for name in output_folder.written()]
        has_other_results = any(
            receipt is None or receipt.key != RECEIPT_KEY for receipt in receipts
        )
        is_in_model_folder = self._path and out.resolve().is_relative_to(
            self._path.parent.resolve()
        )
        if is_in_model_folder or holds_a_study(out) or has_other_results:
            raise FairsureError(f"{out} holds a model or results already: choose a new folder.")
        output_folder.check(
            [POLICY, MODEL, SUMMARY, REPORT]
        )  # No user's file may have these names.
        check_writable(out)

    def _read_sheet(self, rows: LaterRows, layout: Layout) -> Sheet:
        """Read a file, whose header the model's input columns help to find, or take a frame."""
        if isinstance(rows, str | Path):
            return Sheet.read(Path(rows), self.source.wanted, layout)
        frame = as_pandas(rows)  # This converts a Polars or Arrow frame.
        if not isinstance(frame, pd.DataFrame) or frame.empty:
            raise FairsureError("Give a data frame with rows, or the path of a file.")
        return Sheet.of(frame, missing=layout.missing)


def _as_list(columns: str | Sequence[str]) -> list[str]:
    """Return one column's name, or several, as a list."""
    return [columns] if isinstance(columns, str) else list(columns)


def _update_goals(predictor: Predictor, new_goals: dict[str, Any]) -> Goals:
    """Return a loaded policy's goals, overridden by those new ones that are not None.

    `new_goals` has limits by the goal's name, as `as_json` gives the earlier ones and `Goals.of`
    takes them. `for_classes` spells any class that a goal names as the model does, so "1.0" may
    become "1". To end up with no goal is an error, whose message suggests one (`example_goal`).
    """
    overrides = {name: limit for name, limit in new_goals.items() if limit is not None}
    settings = predictor.decision.goals.as_json() | overrides
    goals = Goals.of(**settings).for_classes(predictor.classes)
    # `promises` lists the goals that are set.
    if not goals.promises:
        raise FairsureError(
            f"The policy has no goal to certify: give one, such as {example_goal()}."
        )
    return goals


def _may_replace_policy_in(out: Path, decision: Decision) -> bool:
    """Say whether a new policy may replace any that this folder holds.

    A certified policy is replaced only by another certified one, or by that same policy once other
    held-out rows have shown it to fail (`may_replace`).
    """
    paths = [out / name for name in (POLICY, MODEL) if (out / name).exists()]
    return all(decision.may_replace(Manifest.read(path).decision) for path in paths)
