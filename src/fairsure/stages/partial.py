"""Everything that can be shown from the runs that have finished so far."""

from fairsure.errors import in_full
from fairsure.notes import Note
from fairsure.ownership import OutputFolder
from fairsure.plan.settings import Partial
from fairsure.report.whole import write_everything
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Partial]) -> None:
    settings = task.settings
    folders = [task.root / path for path in settings.results]
    missing = [f for f in folders if not (f / "record.json").exists()]
    results = Results.load([f for f in folders if f not in missing]).summarised()
    if missing:
        names = in_full(f"{f.parent.name} {f.name.rsplit('-', 1)[0]}" for f in missing)
        count = f"{len(missing)} of the study's {len(folders)} results are missing"
        results.notes[:0] = [
            Note(kind="unfinished", text=f"{count}."),
            Note(kind="missing", text=f"Missing: {names}."),
        ]
    write_everything(settings.views, results, settings.legend, settings.about, task.folder)
    OutputFolder(task.root).mirror(task.folder, "partial", task.job.key)
