"""From an earlier format's stored plan: today's key for each job that need not run again.

No folder is renamed, so nothing can be lost or left half moved. The study's origin lists which
stored job answers to each new key. The keys here are frozen as format 3 makes them.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from fairsure.store.files import Json, digest, read_json
from fairsure.store.migrations import format1, format2
from fairsure.store.migrations.gates import has_faulty_gate
from fairsure.store.migrations.records import RENAMED_SOURCES, upgrade_decision
from fairsure.store.origin import policy_key

# The stages up to the trained weights, with their revisions in format 3. Format 2's later jobs keep
# their keys. Format 1's run again, since its predictions may hold an error of torch's MKL.
REVISIONS = {
    "generate": 2,
    "download": 1,
    "prepare": 2,
    "encode": 2,
    "train": 1,
    "fairlib": 1,
    "select": 1,
}
OUT_OF_MEMORY = re.compile("memory|ALLOC", re.IGNORECASE)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?"


def carried_key(folder: Path, jobs: dict[str, str], stage: str, key: str) -> str | None:
    """The key of the stored job that answers to today's, among the `jobs` of a study's origin."""
    if not (stored := jobs.get(key)):
        return None
    # Today's code might read a file otherwise, and must not do so under a stored job's key.
    if stage in ("prepare", "encode", "predict") and not (folder / "cache" / stored).is_dir():
        return None
    return stored.rpartition("-")[2]


def stored_plans(folder: Path) -> list[Json]:
    return [read_json(path) for path in sorted(folder.glob("cache/plans/*.json"))]


def carried_over(folder: Path, plans: list[Json], plugins: list[Path]) -> Json:
    """The fields `jobs`, `policies` and `sources` of the study's origin."""
    found: Json = {"jobs": {}, "policies": policies_in(folder, plans, {}), "sources": {}}
    for plan in plans:
        for name, job in plan["jobs"].items():
            if (source := job["settings"].get("source")) in RENAMED_SOURCES:
                found["sources"][source] = RENAMED_SOURCES[source]
            if job["stage"] in REVISIONS and not _ran_out_of_memory(folder, name):
                key = _present_key(plan, job, plugins)
                found["jobs"] |= {key: name} if key else {}
            elif job["stage"] == "predict" and plan["format_version"] == 2:
                found["jobs"] |= _without_the_attack(folder, name, job)
    return found


def _present_key(plan: Json, job: Json, plugins: list[Path]) -> str | None:
    """None where the job may have run other code than today's, as under `trained_with`."""
    stage, is_format1 = job["stage"], plan["format_version"] == 1
    holder = plan if is_format1 else plan["jobs"]["publish/results"]["settings"]
    config = holder["about"]["config"]
    sums: list[str] | None = []
    if stage != "fairlib":
        sums = (
            format1.plugin_checksums(job, plugins) if is_format1 else format2.plugin_checksums(job)
        )
    if sums is None or (sums and config["trained_with"]):
        return None
    settings = format2.settings_of(job)
    inputs = _input_keys(job)
    if settings.get("source") in RENAMED_SOURCES:
        settings = _renamed(settings, stage)
    if "options" in settings:
        settings["options"] = {k: v for k, v in settings["options"].items() if v is not None}
    if stage == "encode":
        settings, inputs = _encoding(plan, job, config, settings, inputs)
    code = digest([{stage: REVISIONS[stage]} if REVISIONS[stage] > 1 else {}, sorted(sums)])
    return digest([stage, job["tags"] or None, settings, code, inputs])


def _without_the_attack(folder: Path, name: str, job: Json) -> dict[str, str]:
    """A head's outputs used to include DeepFool's attack even if no score read it."""
    has_attack = job["settings"]["reads"] == ["head_distance", "mc_logits"]
    if not has_attack or not (folder / "cache" / name).is_dir():
        return {}
    settings = job["settings"] | {"reads": ["mc_logits"]}
    return {digest(["predict", job["tags"], settings, digest([{}, []]), _input_keys(job)]): name}


def _input_keys(job: Json) -> Json:
    return {role: [p.rpartition("-")[2] for p in paths] for role, paths in job["inputs"].items()}


def _renamed(settings: Json, stage: str) -> Json:
    old = settings["source"]
    renamed = settings | {"source": RENAMED_SOURCES[old]}
    if stage == "download":
        pinned = settings["checksums"].items()
        renamed["checksums"] = {n.replace(old, RENAMED_SOURCES[old], 1): s for n, s in pinned}
    return renamed


def _encoding(
    plan: Json, job: Json, config: Json, settings: Json, inputs: Json
) -> tuple[Json, Json]:
    """Sentence encoders are now always read as they declare. A stored one stays as it was read."""
    if not settings["model"]:
        return settings | {"model": None}, inputs
    setup = job["tags"]["setup"]
    encoder, model = config["setups"][setup]["model"]["encoder"], dict(settings["model"])
    if encoder != MINILM:
        model["as_declared"] = True
    if re.fullmatch(E5, encoder):
        model.setdefault("prompt", "query: ")
    if settings["part"] == "ood":  # it now takes the encoder from the labelled rows' job
        (labelled,) = (
            j for j in plan["jobs"].values() if (j["stage"], j["name"]) == ("encode", setup)
        )
        inputs = {"prepare": inputs["prepare"], "labelled": [labelled["key"]]}
    return settings | {"model": model}, inputs


def _ran_out_of_memory(folder: Path, job: str) -> bool:
    """Format 1 cached that as the failure of a grid point."""
    path = folder / "cache" / job / "record.json"
    notes = read_json(path)["lineage"][job]["notes"] if "-point-" in job and path.exists() else []
    return any(note["kind"] == "failed" and OUT_OF_MEMORY.search(note["text"]) for note in notes)


def policies_in(folder: Path, plans: list[Json], earlier: dict[str, Json]) -> dict[str, Json]:
    """The decisions to keep, by `policy_key`: certified ones, and those with no goal.

    Those in the plans are added to the `earlier` ones. One with a faulty gate is decided anew.
    """
    policies = earlier | dict(found for plan in plans for found in _policies(folder, plan["jobs"]))
    return {key: decision for key, decision in policies.items() if decision}


def _policies(folder: Path, jobs: Json) -> Iterator[tuple[str, Json]]:
    def inputs(job: Json, role: str) -> list[Json]:
        return [jobs[path.removeprefix("cache/")] for path in job["inputs"].get(role, [])]

    for name, deploy in ((name, job) for name, job in jobs.items() if job["stage"] == "deploy"):
        record = folder / deploy["inputs"]["recommend"][0] / "record.json"
        decision = read_json(record)["decision"] if record.exists() else {}
        if decision.get("state") not in ("met", "no_target"):
            continue
        (asked,) = (job["settings"] for job in inputs(deploy, "recommend"))
        goals = asked.get("goals", {"target_risk": asked.get("target_risk")})
        goals = {name: value for name, value in goals.items() if value is not None}
        if asked.get("confidence", 0.95) != 0.95:
            goals["confidence"] = asked["confidence"]
        models = []
        for predict in inputs(deploy, "predict"):
            options = (refit["settings"]["options"] for refit in inputs(predict, "refit"))
            models.append(([*inputs(predict, "train"), predict][0]["key"], next(options, None)))
        manifest = folder / "cache" / name / "model" / "model.json"
        is_faulty = manifest.exists() and has_faulty_gate(read_json(manifest), manifest.parent)
        key = policy_key(goals, deploy["settings"]["scores"], models)
        yield key, {} if is_faulty else upgrade_decision(decision)
