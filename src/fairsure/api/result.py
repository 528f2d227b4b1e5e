"""What `fairsure.audit` and `fairsure.load` return."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import pandas as pd

from fairsure.decision.policy import Policy
from fairsure.decision.record import Decision
from fairsure.report.glance import Glance


class Result:
    metrics: pd.DataFrame  # the long table
    curves: pd.DataFrame
    warnings: list[str]

    @property
    def decision(self) -> Decision:
        raise NotImplementedError

    def _load_policy(self) -> Policy:
        raise NotImplementedError

    @cached_property
    def _policy(self) -> Policy:
        return self._load_policy()

    def predict(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """For each new row: prediction, uncertainty, abstain, reason and prob_<class>."""
        return self._policy.predict(rows)

    def save(self, folder: str | Path) -> None:
        """Write the report, tables, figures and policy, as the command does."""
        raise NotImplementedError

    def _glance(self) -> Glance:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._glance().text()

    def _repr_html_(self) -> str:
        return self._glance().html()
