"""`fairsure.audit`: the command's audit, in memory."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from fairsure.api.options import audit_settings_from
from fairsure.api.result import Result, labels_in
from fairsure.auditing.run import PreparedAudit
from fairsure.common.errors import FairsureError
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.sheet import Sheet
from fairsure.decision.deployed.predictor import Predictor
from fairsure.report.summary import Summary
from fairsure.report.wording import warnings_of

Predictions: TypeAlias = (
    pd.DataFrame | Mapping[str, pd.DataFrame] | str | Path | Sequence[str | Path]
)


def audit(rows: Predictions, **options: Any) -> Result:
    """Audit a model by its predictions. Nothing is written until `save`.

    Args:
        rows: A pandas, Polars or Arrow frame of predictions, frames by model name, or files.
        **options: Those of `fairsure audit`, such as `group`, `max_miss` and `bootstrap`.

    Example:
        >>> fairsure.audit(frame, group="sex", max_miss=0.1).save("out")  # doctest: +SKIP
    """
    frames = {"model": rows} if isinstance(rows := as_pandas(rows), pd.DataFrame) else rows
    if isinstance(frames, Mapping):
        frames = {name: as_pandas(frame) for name, frame in frames.items()}
        if not all(isinstance(frame, pd.DataFrame) and len(frame) for frame in frames.values()):
            raise FairsureError(
                "Give a data frame with rows, or such frames by their model's name."
            )
        files: list[Path] = []
    else:
        files, frames = [Path(p) for p in ([rows] if isinstance(rows, str | Path) else rows)], {}
    if not files and not frames:
        raise FairsureError("There is nothing to audit.")
    settings = audit_settings_from(files, options)
    sheets = [
        (str(name), Sheet.of(frame, f"The frame {name!r}", settings.missing))
        for name, frame in frames.items()
    ]
    labels = [label for frame in frames.values() for label in labels_in(frame, settings.label)]
    return AuditResult(PreparedAudit(settings, sheets), labels)


class AuditResult(Result):
    def __init__(self, audited: PreparedAudit, labels: list[Any]) -> None:
        super().__init__(audited.results, warnings_of(audited.results, audited.legend))
        self._audited, self._labels = audited, labels
        self.decision = audited.auditor.manifest.decision

    @cached_property
    def _policy(self) -> Predictor:
        return Predictor(self._audited.auditor.manifest, self._audited.auditor.fitted)

    @cached_property
    def _summaries(self) -> list[Summary]:
        return [Summary.of(self._results, self._audited.legend, self._audited.scope)]

    def save(self, folder: str | Path) -> None:
        self._audited.save(Path(folder))
