"""Finds idle config keys, which are those that the user set but that would have no effect.

They are reported because a user who sets one expects a different study from the one that would run.

A study is one run of the pipeline, and a setup is one data set with one model in it. A key is
written as a dotted path, such as "data.encoding". It can be set at the top level of the config, for
all setups, or under "setups.<name>", for one. OOD stands for out-of-distribution.

`data.source` is "file" for the user's own files, "demo" for generated rows, and otherwise names a
data set of the research paper that fairsure reproduces.

`Study`, `Setup` and `DataConfig` hold the checked config of a study, of a setup and of a setup's
`data` section. In the last, `paths` has the user's labelled files, `ood` their files of OOD rows,
and `ood_sources` names the paper's data sets that serve as OOD rows.
"""

from collections.abc import Iterator
from typing import Any

from fairsure.data.formats import has_header_row, is_text
from fairsure.data.names import normalise_name
from fairsure.data.survey import given_splits
from fairsure.study.config.schema import DataConfig, Setup, Study, column_settings

SKEW_IS_FOR_DEMO = (
    "it picks the demo's generated rows. To resample your own, give skews, as in [0.5, 0.9]"
)


def describe_idle_keys(user_settings: dict[str, Any], study: Study) -> Iterator[str]:
    """Yield a sentence for each key that the user set and that has no effect.

    A key at the top level may be meant for only some of the setups, so it is reported only if it is
    idle in all of them.
    """
    reasons_by_setup = {name: _idle_reasons(setup) for name, setup in study.setups.items()}
    first_setup_reasons = next(iter(reasons_by_setup.values()))
    for path, reason in first_setup_reasons.items():
        is_idle_everywhere = all(path in reasons for reasons in reasons_by_setup.values())
        if _is_set(user_settings, path) and is_idle_everywhere:
            yield f"{path} has no effect here: {reason}."
    for name, reasons in reasons_by_setup.items():
        for path, reason in reasons.items():
            if _is_set(user_settings, f"setups.{name}.{path}") and not _is_set(user_settings, path):
                yield f"setups.{name}.{path} has no effect here: {reason}."
    if not any(_reads_paper_data(setup.data) for setup in study.setups.values()):
        for path in ("sources", "checksums"):  # local copies and SHA-256 sums of the paper's data
            if _is_set(user_settings, path):
                yield f"{path} has no effect here: the study reads none of the paper's data."


def _reads_paper_data(data: DataConfig) -> bool:
    """Return whether the labelled rows or any OOD rows come from one of the paper's data sets."""
    return data.source not in ("file", "demo") or bool(data.ood_sources)


def _is_set(settings: dict[str, Any], path: str) -> bool:
    """Whether nested settings have a value at a dotted path. None, [] and {} are no value."""
    value: Any = settings
    for key in path.split("."):
        value = (value or {}).get(key)
    return value not in (None, [], {})


def _idle_reasons(setup: Setup) -> dict[str, str]:
    """Return why each key would have no effect on this setup, by the key's path.

    A key can be listed whether or not the user set it.
    """
    reasons = _idle_reading_keys(setup.data)
    if not setup.data.has_ood:
        # This key lists the uncertainty scores to compute on OOD rows.
        reasons["ood_scores"] = "there are no OOD rows"
    return reasons | _idle_splitting_keys(setup)


def _idle_reading_keys(data: DataConfig) -> dict[str, str]:
    """Return the reason for each idle key among those that say how the rows are read, by path."""
    reasons = {}
    files = [*data.paths.values(), *data.ood.values()]  # the labelled files, then the OOD files
    if data.source != "demo":
        # This key sets how closely the demo's generated labels are tied to a sensitive attribute,
        # such as sex. The message points to `skews`, a key that ties them by resampling any data.
        reasons["data.skew"] = SKEW_IS_FOR_DEMO
    if data.source != "file":
        # These name the column with each row's split, a threshold that makes a numeric label
        # binary, the words for a missing value, and the numeric columns that hold categories.
        column_keys = ["split", "cut", "missing", "categorical"]
        if not files:
            column_keys.append("decimal")  # the decimal separator also applies to OOD files
        for key in column_keys:
            reasons[f"data.{key}"] = f"the source {data.source} has its own columns"
    elif data.needs_encoder:  # the input is a text or an image
        # A model of texts has no feature columns, so only the label can be declared categorical.
        # `normalise_name` makes the comparison ignore case and surrounding spaces.
        declared = set(map(normalise_name, data.categorical))
        if declared != {normalise_name(data.label)}:
            reasons["data.categorical"] = (
                f"the model reads {'an image' if data.image else 'a text'}, and no features"
            )
    # `is_text` goes by a file's suffix, and is true of formats such as CSV and JSON.
    if data.encoding != "utf-8" and not any(map(is_text, files)):
        reasons["data.encoding"] = "none of the files is a text file"
    if not any(map(has_header_row, files)):
        # This key supplies the column names of a file that lacks its header row.
        reasons["data.columns"] = "none of the files is a CSV, TSV or xlsx file"
    return reasons


def _idle_splitting_keys(setup: Setup) -> dict[str, str]:
    """Return the reason for each idle key among those that say how rows are held out, by path.

    `calibration_share` is the share of rows to hold out as a calibration set, and `data.time` names
    a column by which the latest rows are held out. They are idle if the files already give every
    split, so that no rows need to be held out. Finding that out reads the files, so it is done only
    if one is set.
    """
    data = setup.data
    if not data.time and "calibration_share" not in setup.model_fields_set:
        return {}
    reasons = {}
    # These are the names of the splits, such as "test", that the user gave as separate files or in
    # a column. `column_settings` picks out the keys that say how to read the files.
    splits_in_files = given_splits(data.paths, column_settings(data))
    if "calibration" in splits_in_files:
        reasons["calibration_share"] = "the calibration rows are given"
    # Goals, such as a limit on the error rate, need a calibration set on which to be tested.
    holds_out_calibration_rows = (
        setup.needs_calibration_rows and "calibration" not in splits_in_files
    )
    # Some debiasing methods set validation rows aside for their own use.
    holds_out_rows = setup.holds_out_validation_rows or holds_out_calibration_rows
    if splits_in_files >= {"validation", "test"} and not holds_out_rows:
        reasons["data.time"] = "the splits are given, so no rows are held out by their time"
    return reasons
