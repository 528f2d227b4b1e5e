"""This module has `fairsure.audit`, which runs the command of that name in memory.

An *audit* measures the fairness and reliability of an existing model from its predictions. Given a
*goal*, which is a limit on errors or on review, it also certifies a *policy*: the model's decisions
together with checks that send some rows to a person for review. To send a row there is to
*abstain*. A `Sheet` is a user's table, and a `PreparedAudit` is an audit whose tables have been
read and checked. Its `auditor` chooses the policy, and its `results` are the tables of metrics. A
`Result` is what the user gets: those metrics, the warnings and the policy.

Within `called_from_python()`, messages name Python keywords and not command-line options.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from fairsure.api.options import audit_settings_from
from fairsure.api.policy import LoadedPolicy
from fairsure.api.result import Result, distinct_labels
from fairsure.auditing.run import PreparedAudit
from fairsure.common.errors import FairsureError
from fairsure.common.options import called_from_python
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.sheet import Sheet
from fairsure.report.summary import Summary
from fairsure.report.views import Legend, View
from fairsure.report.wording import warnings_of
from fairsure.results.gather import Results

FramesOrFiles: TypeAlias = (
    pd.DataFrame | Mapping[str, pd.DataFrame] | str | Path | Sequence[str | Path]
)


def audit(rows: FramesOrFiles, **options: Any) -> Result:
    """Audit a model by its predictions. Nothing is written until the result's `save` is called.

    In the example, "prob_1" is the model's probability of class 1. `decision` is the record of the
    chosen policy, which `is_certified` if held-out rows showed that it keeps the goals.

    Args:
        rows: The predictions, with each row's true label and demographic group. They are a pandas,
            Polars or Arrow data frame, a mapping from models' names to such frames, or one or more
            files.
        **options: The options of the command `fairsure audit`, as keywords. For example, `group`
            names the column of groups, `max_miss` limits the fraction of each class in each group
            that gets a wrong decision with no review, and `bootstrap` is the number of draws for
            the confidence intervals.

    Returns:
        The audit's metrics and warnings, and its policy, which can decide on new rows.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> risk = rng.random(2000)
        >>> rows = pd.DataFrame({"prob_1": risk, "label": rng.binomial(1, risk)})
        >>> rows["sex"] = rng.choice(["female", "male"], 2000)
        >>> result = audit(rows, group="sex", max_miss=0.1, bootstrap=0)
        >>> result.decision.is_certified
        True
        >>> result.predict(pd.DataFrame({"prob_1": [0.02, 0.55, 0.97]}))[["prediction", "abstain"]]
           prediction  abstain
        0           0    False
        1           1     True
        2           1    False
    """
    with called_from_python():
        files, frame_by_model = _separate_files_and_frames(rows)
        settings = audit_settings_from(files, options)
        named_sheets = []
        labels = []
        for model_name, frame in frame_by_model.items():
            # The second argument is what messages call the table. `settings.missing` has the words
            # that stand for an unknown label or group.
            sheet = Sheet.of(frame, f"The frame {model_name!r}", settings.missing)
            named_sheets.append((str(model_name), sheet))
            labels += distinct_labels(frame, settings.label)  # the values in the label column
        return AuditResult(PreparedAudit(settings, named_sheets), labels)


def _separate_files_and_frames(rows: FramesOrFiles) -> tuple[list[Path], dict[str, pd.DataFrame]]:
    """Return the given predictions as a list of files, and as pandas frames by their model's name.

    Exactly one of the two is empty. A single frame is given the name "model".
    """
    rows = as_pandas(rows)  # This converts a Polars or Arrow frame, and leaves anything else.
    if isinstance(rows, pd.DataFrame):
        rows = {"model": rows}
    files = []
    frames = {}
    if isinstance(rows, Mapping):
        frames = {model_name: as_pandas(frame) for model_name, frame in rows.items()}
    elif isinstance(rows, str | Path):
        files = [Path(rows)]
    else:
        files = [Path(path) for path in rows]
    if not all(isinstance(frame, pd.DataFrame) and len(frame) for frame in frames.values()):
        raise FairsureError("Give a data frame with rows, or such frames by their model's name.")
    if not files and not frames:
        raise FairsureError("There is nothing to audit: give a data frame or a file.")
    return files, frames


class AuditResult(Result):
    """The result of an audit that has been run in memory."""

    def __init__(self, prepared: PreparedAudit, labels: list[Any]) -> None:
        """Compute the results of an audit whose predictions have been read and checked.

        `labels` are the labels as the user's frames have them, so that predictions can be given the
        same type. The audit's `legend` has the names to display for its models and uncertainty
        scores, and `warnings_of` lists its warnings as text.
        """
        super().__init__(prepared.results, warnings_of(prepared.results, prepared.legend))
        self._prepared = prepared
        self._labels = labels
        self.decision = prepared.auditor.manifest.decision  # the record of the chosen policy

    @cached_property
    def _policy(self) -> LoadedPolicy:
        """The audit's policy as a `LoadedPolicy`, which applies it to new rows.

        It is built from the policy's description (`manifest`), and from the arrays that were
        `fitted` for it, such as those of its out-of-distribution detector.
        """
        auditor = self._prepared.auditor
        return LoadedPolicy(self._prepared.manifest, auditor.fitted)

    @cached_property
    def _summaries(self) -> list[Summary]:
        """A list with one `Summary`, the audit's main findings for display as text or HTML.

        `legend` has the names to display, and `scope` says which models and uncertainty scores
        there are.
        """
        return [Summary.of(self._results, self._prepared.legend, self._prepared.scope)]

    def _figure_sources(self) -> tuple[list[View], Results, Legend]:
        """Return the descriptions of the tables and figures, their results, and the titles."""
        return self._prepared.views, self._results, self._prepared.legend

    def save(self, folder: str | Path) -> None:
        """Write the report, tables, figures and policy, as the command `fairsure audit` does.

        Args:
            folder: Where to write them. Only files that fairsure wrote there are replaced.
        """
        with called_from_python():
            self._prepared.save(Path(folder))
