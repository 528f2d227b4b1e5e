"""Everything that can be shown from the runs that have finished so far."""

from fairsure.errors import FairsureError, listing
from fairsure.report.views import Legend, View
from fairsure.report.whole import write_everything
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task) -> None:
    settings, place = task.settings, task.root / "partial"
    if place.exists() and not (place / "provenance.json").exists():
        raise FairsureError(f"{place} is not fairsure's and would be replaced.")
    folders = [task.root / path for path in settings["results"]]
    missing = [f for f in folders if not (f / "record.json").exists()]
    results = Results.load([f for f in folders if f not in missing]).summarised()
    if missing:
        names = listing((f"{f.parent.name} {f.name.rsplit('-', 1)[0]}" for f in missing), 300)
        text = f"{len(missing)} of the study's {len(folders)} results are missing: {names}."
        results.notes.insert(0, {"kind": "missing", "text": text})
    views, legend = [View.from_json(v) for v in settings["views"]], Legend(**settings["legend"])
    write_everything(views, results, legend, settings["about"], task.folder / "partial")
