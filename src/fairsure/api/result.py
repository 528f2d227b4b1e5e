"""This module has the base class of what `fairsure.audit` and `fairsure.load` return.

That is the result of a *study*, which trains and compares models, or of an *audit*, which analyses
an existing model. Both choose a *policy*: a classifier's decision rule together with checks that
*abstain* on some rows, which then go to a person for review. A `Decision` is the record of the
chosen model and policy, and a `Predictor` applies a saved policy to new rows.

`Results` holds the measurements as data frames by name. A `Summary` has the main findings on one
data set and model, and `as_text` and `as_html` write summaries out.

Within `called_from_python()`, messages name Python keywords and not command-line options.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fairsure.api.policy import LaterRows, LoadedPolicy
from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.options import called_from_python
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.names import match_spelling
from fairsure.decision.production.monitor import MonitorReport
from fairsure.decision.record import Decision
from fairsure.report.summary import Summary
from fairsure.report.summary.rises import ErrorRise
from fairsure.report.summary.texts import as_html, as_text
from fairsure.report.views import MAX_FIGURE_WIDTH, MIN_FIGURE_WIDTH, Legend, View
from fairsure.results.gather import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def distinct_labels(rows: object, column: str) -> list[Any]:
    """List the different values in a frame's column of labels, without missing ones.

    The list is empty if `rows` is no data frame, or lacks that column.
    """
    if not isinstance(rows, pd.DataFrame) or column not in rows:
        return []
    labels = rows[[column]].iloc[:, 0]  # This is the first, if several columns have that name.
    return list(labels.dropna().unique())


class Result:
    """The measurements of a study or an audit, and its policy. Printing it shows a summary.

    Attributes:
        metrics: A long table with a row for each value of a metric, by model, group and so on.
        curves: A long table of risk-coverage curves, which give the error rate as more rows are
            decided with no review.
        decision: The chosen model and policy, with what is guaranteed of them.
        warnings: The texts of the warnings about the data and the results.
    """

    # The labels as the user's frames had them, which may be integers, say. Empty if none was seen.
    _labels: Sequence[Any] = ()

    def __init__(self, results: Results, warnings: list[str]) -> None:
        """Keep the texts of the warnings, and the tables of measurements in `results`.

        The table "metrics" has the value of each metric, and "curves" the risk-coverage curves.
        """
        self._results = results
        self.warnings = warnings
        self.metrics = results["metrics"]
        self.curves = results["curves"]

    @cached_property
    def decision(self) -> Decision:
        """The record of the chosen model and policy. Each subclass provides it."""
        raise NotImplementedError

    @cached_property
    def _policy(self) -> LoadedPolicy:
        """The policy with its model, ready to decide on new rows. Each subclass provides it."""
        raise NotImplementedError

    @cached_property
    def _summaries(self) -> list[Summary]:
        """The main findings on each data set and model, for display. Subclasses provide them."""
        raise NotImplementedError

    @property
    def regressions(self) -> list[ErrorRise]:
        """The cells that fail an audit's `fail_if_worse`. The list is empty if none does.

        Each has the `model`, the `label` and `group`, and its percent of errors `before` and
        `after`. It is an error to ask if the models were never compared.
        """
        if not any(summary.rises for summary in self._summaries):
            raise FairsureError("Only an audit with `fail_if_worse` tests for regressions.")
        return [rise for summary in self._summaries for rise in summary.regressions]

    def _figure_sources(self) -> tuple[list[View], Results, Legend]:
        """Return the descriptions of the tables and figures, their results, and the titles."""
        raise FairsureError("A policy alone has no figures. Load its study or its audit.")

    def figure(self, name: str, width: float | None = None) -> "Figure":
        """Draw one of the report's figures, to restyle or to save at another size.

        Args:
            name: The name of its files in `figures/`, without the suffix, such as "calibration".
            width: The width in inches at which it will be printed, from 3 to 20. Its text then has
                at least 7 points. By default it is as wide as the saved figure.

        Returns:
            A matplotlib figure, whose `get_label()` is its caption with any warnings.
        """
        with called_from_python():
            from fairsure.report.figures import draw_figure

            views, results, legend = self._figure_sources()
            view_by_name = {view.name: view for view in views if view.kind == "figures"}
            if name not in view_by_name:
                raise FairsureError(unknown_name_message("figure", name, view_by_name))
            if width is not None and not MIN_FIGURE_WIDTH <= width <= MAX_FIGURE_WIDTH:
                raise FairsureError(
                    f"`width` is in inches, and must be from {MIN_FIGURE_WIDTH} to "
                    f"{MAX_FIGURE_WIDTH}."
                )
            legend = replace(legend, figure_width=width or legend.figure_width)
            return draw_figure(view_by_name[name], results, legend)

    def predict(
        self, rows: pd.DataFrame | Iterable[str], spot_check: float | None = None
    ) -> pd.DataFrame:
        """Apply the policy to new rows.

        Args:
            rows: A pandas, Polars or Arrow data frame with the model's input columns, or texts.
            spot_check: The share of the rows to mark at random for labelling, in a last column.

        Returns:
            For each row: prediction, uncertainty, abstain, reason (for abstaining), policy_id (a
            hash of the policy), and a column prob_<class> with each class's probability.
            If these rows or the audited frames have labels, the predictions get their type, so
            that the two can be compared. Otherwise they are the classes' names, as texts.
        """
        with called_from_python():
            rows = as_pandas(rows)  # This converts a Polars or Arrow frame, and leaves texts.
            decisions = self._policy.predict(rows, spot_check)
            decisions["prediction"] = self._restore_label_type(decisions["prediction"], rows)
            return decisions

    def monitor(self, rows: LaterRows, **options: Any) -> MonitorReport:
        """Test whether the policy's goals still hold on later rows.

        Args:
            rows: All the later rows so far, as a data frame or a file, with labels where known.
            **options: Those of `LoadedPolicy.monitor`, such as `label`, `time` and `out`.
        """
        return self._policy.monitor(rows, **options)

    def certify(self, rows: LaterRows, **options: Any) -> LoadedPolicy:
        """Return a copy of the policy whose thresholds are set anew from later rows.

        Args:
            rows: Later rows, as a data frame or a file, of which a random sample has labels.
            **options: Those of `LoadedPolicy.certify`, such as `out` and any goals to change.
        """
        return self._policy.certify(rows, **options)

    def _restore_label_type(self, predictions: pd.Series, rows: object) -> pd.Series:
        """Turn predicted class names, such as "1", into labels as the user has them, such as 1.

        Those are found in the new `rows`, and in the frames that were audited (`_labels`). The
        policy's `manifest` is its saved description.
        """
        column_roles = self._policy.manifest.roles  # which column holds the label, and so on
        if column_roles.cut is None:
            labels = [*distinct_labels(rows, column_roles.label), *self._labels]
        else:  # The label was a number, which became the class 1 from `cut` up, and 0 below it.
            labels = [0, 1]
        if all(type(label) is str for label in labels):
            return predictions
        # `match_spelling` gives the model's class name for each label, such as "1" for "1.0".
        names = match_spelling((str(label).strip() for label in labels), self._policy.classes)
        label_by_name = dict(zip(names, labels, strict=True))
        return predictions.map(lambda name: label_by_name.get(name, name))

    def save(self, folder: str | Path) -> None:
        """Write the report, tables, figures and policy, as fairsure's command line does.

        Each subclass provides it.

        Args:
            folder: Where to write them.
        """
        raise NotImplementedError

    def __repr__(self) -> str:
        """Summarise the main findings as plain text, with a line for every model."""
        with called_from_python():
            return as_text(self._summaries, self._results, all_models=True)

    def _repr_html_(self) -> str:
        """Summarise the main findings as HTML, which a Jupyter notebook shows for this object."""
        with called_from_python():
            return as_html(self._summaries, self._results)
