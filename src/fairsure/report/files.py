"""The long tables, the decision and the provenance that a study or an audit ends with."""

from pathlib import Path

import pyarrow as pa

from fairsure.data.writing import write_csv
from fairsure.decision.record import decision_of, is_recommended
from fairsure.paper.layouts import HUB_BIOS, NOT_THE_PAPERS
from fairsure.records import to_json
from fairsure.results.gather import Results
from fairsure.results.lineage import StudyInfo
from fairsure.store.files import Json, write_json, write_table

LONG_TABLES = ("metrics", "curves", "balance", "calibration", "search", "sweep")
SUMMARY = "summary.txt"
PAGE = ["report.html", SUMMARY]
PUBLISHED = [
    *(f"{name}.parquet" for name in LONG_TABLES),
    "metrics.csv",
    "provenance.json",
    "decision.json",
]


def reads_hub_bios(config: Json) -> bool:
    return any(setup["data"]["source"] == HUB_BIOS for setup in config.get("setups", {}).values())


def write_results(results: Results, about: StudyInfo, folder: Path) -> None:
    meta = {"produced_by": f"fairsure {about.fairsure}", "generated_data": about.stand_in}
    notice = {"notice": NOT_THE_PAPERS} if reads_hub_bios(about.config) else {}
    for name in LONG_TABLES:
        table = pa.Table.from_pandas(results[name], preserve_index=False)
        write_table(folder / f"{name}.parquet", table, meta | notice)
    write_csv(folder / "metrics.csv", results["metrics"].assign(**notice))
    decisions = {setup: decision_of(results, setup) for setup in results["decisions"]["setup"]}
    recommended = [setup for setup in decisions if is_recommended(results, setup)]
    saved = {
        "setups": {setup: decision.as_json() for setup, decision in decisions.items()},
        "recommended": recommended,
        "generated_data": about.stand_in,
    }
    write_json(folder / "decision.json", saved | notice)
    write_json(folder / "provenance.json", provenance(results, about) | notice)


def provenance(results: Results, about: StudyInfo) -> Json:
    jobs = results.jobs.values()
    versions: dict[str, set[str]] = {}
    for job in jobs:
        for package, version in job.versions.items():
            versions.setdefault(package, set()).add(version)
    return {
        **to_json(about),
        "versions": {package: sorted(found) for package, found in sorted(versions.items())},
        "checksums": about.checksums | {k: v for job in jobs for k, v in job.checksums.items()},
        "revisions": about.revisions | {k: v for job in jobs for k, v in job.revisions.items()},
        "devices": sorted({job.device for job in jobs}),
        "warnings": [{"eval_split": None} | to_json(note) for note in results.notes],
        "jobs": to_json(results.jobs),
    }
