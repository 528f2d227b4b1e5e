"""This module finds the cached jobs and the policies of an earlier format that a study can keep.

A *format* is a numbered version of the way that fairsure stores its files. `Json` is a dictionary
of JSON values. `digest` is a short hash of JSON values.

These terms are used here:

- A *study* is one run of the fairsure pipeline, and a *setup* is one data set with one model in it.
- Its *plan* is a JSON file that describes each job, by the id `<stage>/<name>-<key>`. The job's
  results are in `cache/<id>/`. The *stage* is the type of job, such as "train". The job's "tags"
  name its setup, debiasing method and seed. Its "inputs" list other jobs' folders, by their *role*,
  which is usually the stage that made them.
- The stages include "prepare", which reads and splits the rows, "encode", which turns texts into
  tokens or features, and "predict", which caches a network's outputs. The first two have a job for
  each "part" of the rows: "labelled", or "ood" for out-of-distribution. A job's setting "source"
  names a built-in data set.
- An old job is *carried over* if its results are used in place of running the current job.
- A job's *key* is a hash of its stage, tags, settings, code and inputs. The code is represented by
  the stage's *revision* number, and by the checksums of any *plug-ins*: the user's Python files.
- A *policy* is a chosen model with its rule for sending rows to a person. A *decision* is the
  record of that choice.

Formats 1 and 2 computed keys in other ways. For each of their jobs that need not run again, this
module computes the key that the same job would get now. The study stores the map from those keys to
the old job ids. No folder is renamed, so nothing can be lost or left half moved.

The keys are computed as format 3 does it. They must stay so, even when a stage's revision rises.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from fairsure.store.files import Json, digest, read_json
from fairsure.store.migrations import format1, format2
from fairsure.store.migrations.gates import has_faulty_gate
from fairsure.store.migrations.records import RENAMED_DATA_SETS, upgrade_decision
from fairsure.store.origin import policy_key
from fairsure.store.scratch import FINISHED

# These are the stages up to the trained weights, with their revisions in format 3. The later jobs
# of format 2 have the same keys as before. Those of format 1 run again, since its predictions may
# hold an error from the maths library MKL that torch uses.
FORMAT3_REVISIONS = {
    "generate": 2,
    "download": 1,
    "prepare": 2,
    "encode": 2,
    "train": 1,
    "fairlib": 1,
    "select": 1,
}
OUT_OF_MEMORY_WORDS = re.compile("memory|ALLOC", re.IGNORECASE)
MINILM_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
E5_ENCODERS = r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?"
DEFAULT_CONFIDENCE = 0.95


def carried_key(folder: Path, jobs: dict[str, str], stage: str, key: str) -> str | None:
    """Return the old key of the cached job that stands in for the job with this current `key`.

    `folder` is the study's folder, and `jobs` is its map from current keys to old job ids. The
    result is None if no old job stands in.
    """
    old_job_id = jobs.get(key)
    if not old_job_id:
        return None
    # If one of these has been deleted, the current code might make its files differently. It must
    # not do so under the old key, which later jobs trust.
    if stage in ("prepare", "encode", "predict") and not (folder / "cache" / old_job_id).is_dir():
        return None
    return _key_in(old_job_id)


def _key_in(job_id_or_folder: str) -> str:
    """Return the key at the end of a job's id or of its folder's path."""
    return job_id_or_folder.rpartition("-")[2]


def read_stored_plans(folder: Path) -> list[Json]:
    """Read the plans that earlier runs left in a study's folder."""
    return [read_json(path) for path in sorted(folder.glob(f"cache/plans/{FINISHED}.json"))]


def find_what_carries_over(folder: Path, plans: list[Json], plugins: list[Path]) -> Json:
    """Find what a study of format 1 or 2 keeps, as fields of `store.origin.Origin`.

    "jobs" maps current keys to old job ids, "policies" has the decisions to keep, and "sources" has
    the current name of each built-in data set that the study uses and that has been renamed.
    `plugins` are the paths of the plug-ins that the study loads now.
    """
    policies = find_policies_to_keep(folder, plans, {})
    job_id_by_current_key = {}
    renamed_data_sets = {}
    for plan in plans:
        for job_id, job in plan["jobs"].items():
            data_set = job["settings"].get("source")
            if data_set in RENAMED_DATA_SETS:
                renamed_data_sets[data_set] = RENAMED_DATA_SETS[data_set]
            current_key = None
            if job["stage"] in FORMAT3_REVISIONS and not _ran_out_of_memory(folder, job_id):
                current_key = _compute_current_key(plan, job, plugins)
            elif job["stage"] == "predict" and plan["format_version"] == 2:
                # The attack, DeepFool, gave an optional output that is no longer always computed.
                current_key = _compute_key_without_attack(folder, job_id, job)
            if current_key:
                job_id_by_current_key[current_key] = job_id
    return {"jobs": job_id_by_current_key, "policies": policies, "sources": renamed_data_sets}


def _compute_current_key(plan: Json, job: Json, plugins: list[Path]) -> str | None:
    """Compute the key that a stored job would get now, or None if its plug-in is not known."""
    stage = job["stage"]
    config = _config_in(plan)
    plugin_checksums = _find_plugin_checksums(plan, job, plugins)
    # The config key "trained_with" keeps models when their code changes. Under it, the job may have
    # run an earlier version of the plug-in than the one that the plan names.
    if plugin_checksums is None or (plugin_checksums and config["trained_with"]):
        return None
    settings = format2.settings_in_key(job)  # format 1 left the same settings out
    input_keys = _input_keys(job)
    if settings.get("source") in RENAMED_DATA_SETS:
        settings = _rename_data_set(settings, stage)
    if "options" in settings:  # a debiasing method's options now count only if they are set
        options = settings["options"]
        settings["options"] = {name: value for name, value in options.items() if value is not None}
    if stage == "encode":  # its "model" has the text encoder's settings, or None if there is none
        settings["model"] = _upgrade_encoder_settings(settings["model"], job, config)
        if settings["model"] and settings["part"] == "ood":
            # The job for out-of-distribution texts now takes its encoder from the labelled texts'.
            labelled_key = _find_key_of_labelled_encoding(plan, job["tags"]["setup"])
            input_keys = {"prepare": input_keys["prepare"], "labelled": [labelled_key]}
    revision = FORMAT3_REVISIONS[stage]
    # A revision of 1 is left out of the key.
    revisions_above_1 = {stage: revision} if revision > 1 else {}
    code_hash = digest([revisions_above_1, sorted(plugin_checksums)])
    return digest([stage, job["tags"] or None, settings, code_hash, input_keys])


def _config_in(plan: Json) -> Json:
    """Return the study's config, from where a plan of format 1 or 2 has it."""
    if plan["format_version"] == 1:
        return plan["about"]["config"]
    # The job that writes the final results has a description of the study, "about".
    return plan["jobs"]["publish/results"]["settings"]["about"]["config"]


def _find_plugin_checksums(plan: Json, job: Json, plugins: list[Path]) -> list[str] | None:
    """Return the checksums of the plug-ins that a job ran, or None if they cannot be recovered."""
    if job["stage"] == "fairlib":  # this stage trains with the library fairlib, and has no plug-ins
        return []
    if plan["format_version"] == 1:
        return format1.find_plugin_checksums(job, plugins)
    return format2.plugin_checksums(job)


def _compute_key_without_attack(folder: Path, job_id: str, job: Json) -> str | None:
    """Compute the key of a cached "predict" job of format 2 without its attack, if it ran one.

    The job's setting "reads" lists the optional outputs that it cached. For a network with no text
    encoder to fine-tune, these were always "mc_logits", from Monte Carlo dropout, and
    "head_distance": how far the adversarial attack DeepFool must move the classification head's
    input to change the prediction. The attack now runs only if an uncertainty score needs it, so
    the same job would usually ask for "mc_logits" alone, and the cached job can serve that key too.
    """
    has_attack = job["settings"]["reads"] == ["head_distance", "mc_logits"]
    if not has_attack or not (folder / "cache" / job_id).is_dir():
        return None
    settings = job["settings"] | {"reads": ["mc_logits"]}
    code_hash = digest([{}, []])  # no revision above 1, and no plug-in
    return digest(["predict", job["tags"], settings, code_hash, _input_keys(job)])


def _input_keys(job: Json) -> Json:
    """Return the keys of the jobs that a job reads, by their role."""
    return {role: list(map(_key_in, folders)) for role, folders in job["inputs"].items()}


def _rename_data_set(settings: Json, stage: str) -> Json:
    """Return a job's settings with the current name of its built-in data set, the "source"."""
    old_name = settings["source"]
    new_name = RENAMED_DATA_SETS[old_name]
    renamed_settings = settings | {"source": new_name}
    if stage == "download":  # it has the expected checksums by "<data set>/<file>"
        renamed_settings["checksums"] = {
            file.replace(old_name, new_name, 1): expected
            for file, expected in settings["checksums"].items()
        }
    return renamed_settings


def _upgrade_encoder_settings(stored: Json | None, job: Json, config: Json) -> Json | None:
    """Return the settings that an "encode" job would have now for its text encoder, if it has one.

    MiniLM and E5 are pretrained sentence encoders. Every encoder but MiniLM is now used
    "as_declared", with the prompt and extra layers that its own files name, and the E5 encoders get
    a prompt by default. The stored job is given the key of those settings, so that the study keeps
    its texts as they were encoded.
    """
    if not stored:
        return None
    encoder_name = config["setups"][job["tags"]["setup"]]["model"]["encoder"]
    upgraded = dict(stored)
    if encoder_name != MINILM_ENCODER:
        upgraded["as_declared"] = True
    if re.fullmatch(E5_ENCODERS, encoder_name):
        upgraded.setdefault("prompt", "query: ")
    return upgraded


def _find_key_of_labelled_encoding(plan: Json, setup: str) -> str:
    """Return the key of the job that encodes a setup's labelled texts. It has the setup's name."""
    jobs = plan["jobs"].values()
    (key,) = [job["key"] for job in jobs if job["stage"] == "encode" and job["name"] == setup]
    return key


def _ran_out_of_memory(folder: Path, job_id: str) -> bool:
    """Return whether a job for one point of a grid search was cached as failed for lack of memory.

    Format 1 held that against the point. It says nothing about the point, so the job runs again.
    """
    path = folder / "cache" / job_id / "record.json"
    is_grid_point = "-point-" in job_id
    if not is_grid_point or not path.exists():
        return False
    # The record's "lineage" has a summary of each job so far, with its warnings under "notes".
    notes = read_json(path)["lineage"][job_id]["notes"]
    failure_texts = (note["text"] for note in notes if note["kind"] == "failed")
    return any(OUT_OF_MEMORY_WORDS.search(text) for text in failure_texts)


def find_policies_to_keep(
    folder: Path, plans: list[Json], already_kept: dict[str, Json]
) -> dict[str, Json]:
    """Return the decisions that a study keeps, each by the hash of what it was chosen from.

    That hash covers the user's goals, the uncertainty scores and the trained models. The decisions
    of the `plans` are added to the ones `already_kept` by an earlier upgrade. One whose
    out-of-distribution check was fitted wrongly is dropped from both, so that it is decided anew.
    """
    decisions = dict(already_kept)
    for plan in plans:
        decisions.update(_read_decisions_in_use(folder, plan["jobs"]))
    # One that was fitted wrongly has been replaced by {}.
    return {key: decision for key, decision in decisions.items() if decision}


def _read_decisions_in_use(folder: Path, jobs: Json) -> Iterator[tuple[str, Json]]:
    """Yield each decision of a plan that is in use, after the hash of what it was chosen from.

    A "recommend" job made the decision, and a "deploy" job saved its model. A decision is in use if
    the user's goals, such as a limit on the error rate, were "met", or if there were none
    ("no_target"). It is yielded as {} if its gate, the out-of-distribution check, was fitted
    wrongly.
    """
    for job_id, job in jobs.items():
        if job["stage"] != "deploy":
            continue
        record_file = folder / job["inputs"]["recommend"][0] / "record.json"
        decision = read_json(record_file)["decision"] if record_file.exists() else {}
        if decision.get("state") not in ("met", "no_target"):
            continue
        (recommend_job,) = _input_jobs(jobs, job, "recommend")
        goals = _goals_in(recommend_job["settings"])
        models = [_identify_model(jobs, source) for source in _input_jobs(jobs, job, "predict")]
        manifest = folder / "cache" / job_id / "model" / "model.json"
        is_faulty = manifest.exists() and has_faulty_gate(read_json(manifest), manifest.parent)
        # "scores" has the options of each uncertainty score that the policy could use.
        key = policy_key(goals, job["settings"]["scores"], models)
        # `upgrade_decision` adds the fields that format 1 lacked.
        yield key, ({} if is_faulty else upgrade_decision(decision))


def _input_jobs(jobs: Json, job: Json, role: str) -> list[Json]:
    """Look up, among a plan's `jobs`, those that `job` reads in this role."""
    return [jobs[folder.removeprefix("cache/")] for folder in job["inputs"].get(role, [])]


def _goals_in(recommend_settings: Json) -> Json:
    """Return the user's goals, such as limits on error rates, in the form that is hashed now.

    That form leaves out the goals that are not set, and the confidence level if it is the default.
    Format 1 had the one goal "target_risk", a limit on the error rate of the automatic decisions,
    as a setting of its own. `recommend_settings` are those of the job that chose the policy.
    """
    format1_goals = {"target_risk": recommend_settings.get("target_risk")}
    stored_goals = recommend_settings.get("goals", format1_goals)
    goals = {name: limit for name, limit in stored_goals.items() if limit is not None}
    if recommend_settings.get("confidence", DEFAULT_CONFIDENCE) != DEFAULT_CONFIDENCE:
        goals["confidence"] = recommend_settings["confidence"]
    return goals


def _identify_model(jobs: Json, predicting_job: Json) -> tuple[str, Json | None]:
    """Identify the model whose predictions a job cached, among a plan's `jobs`.

    The result is the key of the job that trained it, and the options of the "refit" job that then
    replaced its last layer, or None if there was none. A model other than the neural network is
    trained by the very job that caches its predictions.
    """
    refit_jobs = _input_jobs(jobs, predicting_job, "refit")
    train_jobs = _input_jobs(jobs, predicting_job, "train")
    training_job = train_jobs[0] if train_jobs else predicting_job
    refit_options = refit_jobs[0]["settings"]["options"] if refit_jobs else None
    return training_job["key"], refit_options
