"""The long tables and the provenance that a study or an audit ends with."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fairsure.results.gather import Results
from fairsure.storage import Json, atomic, write_json, write_table

LONG_TABLES = ("metrics", "curves", "search", "sweep")
PUBLISHED = [
    *(f"{name}.parquet" for name in LONG_TABLES),
    "metrics.csv",
    "provenance.json",
    "decision.json",
]
FORMULA = re.compile(r"\s*[=+\-@]\s*\S|[\t\r]")
NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


def inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    risky = isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_csv(path: Path, frame: pd.DataFrame, separator: str = ",") -> int:
    """Returns how many values had to be made inert."""
    safe, guarded = frame.copy(), 0
    for place, kind in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            values = frame.iloc[:, place].tolist()
            changed = [inert(value) for value in values]
            guarded += sum(new is not old for new, old in zip(changed, values, strict=True))
            safe.isetitem(place, pd.Series(changed, frame.index, object))
    with atomic(path) as scratch:
        safe.rename(columns=inert).to_csv(
            scratch, index=False, sep=separator, lineterminator="\r\n"
        )

    return guarded


def write_results(results: Results, about: Json, folder: Path) -> None:
    meta = {
        "produced_by": f"fairsure {about['fairsure']}",
        "generated_data": about["config"]["stand_in"],
    }
    for name in LONG_TABLES:
        table = pa.Table.from_pandas(results[name], preserve_index=False)
        write_table(folder / f"{name}.parquet", table, meta)
    write_csv(folder / "metrics.csv", results["metrics"])
    decisions = {setup: json.loads(text) for setup, text in results["decisions"].to_numpy()}
    write_json(
        folder / "decision.json", {"setups": decisions, "generated_data": meta["generated_data"]}
    )
    write_json(folder / "provenance.json", provenance(results, about))


def provenance(results: Results, about: Json) -> Json:
    jobs = results.jobs.values()
    versions: dict[str, set[str]] = {}
    for job in jobs:
        for package, version in job["versions"].items():
            versions.setdefault(package, set()).add(version)
    return {
        **about,
        "versions": {package: sorted(found) for package, found in sorted(versions.items())},
        "checksums": about.get("checksums", {})
        | {k: v for job in jobs for k, v in job.get("checksums", {}).items()},
        "revisions": {k: v for job in jobs for k, v in job.get("revisions", {}).items()},
        "devices": sorted({job["device"] for job in jobs}),
        "warnings": results.notes,
        "jobs": results.jobs,
    }
