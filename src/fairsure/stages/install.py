"""The deployed model from the cache to `model/`, where it replaces its predecessor."""

import logging

from fairsure.decision.model import Manifest
from fairsure.ownership import OutputFolder
from fairsure.stages.task import Task
from fairsure.storage import read_record, write_json

log = logging.getLogger(__name__)


def run(task: Task) -> None:
    (place,), outputs = task.job.published, OutputFolder(task.root)
    source = task.input("deploy") / "model"
    chose_none = read_record(source / "model.json", Manifest).decision.state == "none"
    if chose_none and f"{place}/network.safetensors" in outputs.written(place):
        log.warning("Warning: the study chose no model, so %s keeps the earlier one", place)
    else:
        outputs.mirror(source, place, task.job.key)
    write_json(task.root / task.job.folder / "installed.json", {"key": task.job.key})
