"""What `fairsure.audit` and `fairsure.load` return."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from fairsure.data.formats.arrow import as_pandas
from fairsure.data.names import match_spelling
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.record import Decision
from fairsure.report.summary import Summary
from fairsure.report.summary.texts import as_html, as_text
from fairsure.results.gather import Results


def labels_in(rows: object, column: str) -> list[Any]:
    if not isinstance(rows, pd.DataFrame) or column not in rows:
        return []
    return list(rows[[column]].iloc[:, 0].dropna().unique())


class Result:
    _labels: Sequence[Any] = ()

    def __init__(self, results: Results, warnings: list[str]) -> None:
        self._results, self.warnings = results, warnings
        self.metrics, self.curves = results["metrics"], results["curves"]

    @cached_property
    def decision(self) -> Decision:
        raise NotImplementedError

    @cached_property
    def _policy(self) -> Predictor:
        raise NotImplementedError

    @cached_property
    def _summaries(self) -> list[Summary]:
        raise NotImplementedError

    def predict(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """For each new row: prediction, uncertainty, abstain, reason, policy_id and prob_<class>.

        Predictions have the type of the labels, where a frame has shown it, so that they compare.
        """
        rows = as_pandas(rows)
        policy, decided = self._policy, self._policy.predict(rows)
        roles = policy.manifest.roles
        seen = [*labels_in(rows, roles.label), *self._labels] if roles.cut is None else [0, 1]
        names = match_spelling((str(label).strip() for label in seen), policy.classes)
        typed = dict(zip(names, seen, strict=True))
        if {type(label) for label in seen} - {str}:
            decided["prediction"] = decided["prediction"].map(lambda name: typed.get(name, name))
        return decided

    def save(self, folder: str | Path) -> None:
        """Write the report, tables, figures and policy, as the command does."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._summaries, self._results, all_models=True)

    def _repr_html_(self) -> str:
        return as_html(self._summaries, self._results)
