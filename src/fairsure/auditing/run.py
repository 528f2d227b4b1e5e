"""`fairsure audit`: predictions to the same tables, figures and report as a study's."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from fairsure import __version__
from fairsure.auditing.auditor import Auditor
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.reading import MAX_MODELS, PredictionFile, read_predictions
from fairsure.auditing.settings import NONE, AuditSettings
from fairsure.common.errors import FairsureError, short_list
from fairsure.common.parallel import workers_for
from fairsure.common.registry import load_plugin
from fairsure.data.sheet import Sheet
from fairsure.decision.choose import refutes
from fairsure.decision.deployed.manifest import FITTED, POLICY, Manifest
from fairsure.decision.goals import Goals
from fairsure.decision.record import Decision
from fairsure.report.files import PAGE, PUBLISHED, SUMMARY
from fairsure.report.page import write_everything
from fairsure.report.views import Legend, LegendEntry, study_views
from fairsure.results.gather import Results
from fairsure.results.lineage import StudyInfo
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.store.files import Json, checksum, read_json
from fairsure.store.migrations import holds_a_study, kept_audit_defaults
from fairsure.store.ownership import OutputFolder, is_outdated
from fairsure.store.scratch import check_writable, scratch_folder
from fairsure.uncertainty.base import Score

UNFINISHED = ".fairsure/model-outputs"  # so that a killed audit need not run its model again
Named = tuple[str, Sheet]  # a model's name, for rows that have no column of those


def run_audit(audit: AuditSettings, out: Path, cores: int | None = None) -> str:
    """Write the outputs, and return the summary."""
    check_folder(out, audit, [])
    audit, kept, notes = _as_stored(audit, out)
    audited = PreparedAudit(audit, workers=workers_for(cores), kept=kept, store=out / UNFINISHED)
    audited.auditor.notes += [audited.auditor.tags.note("kept_default", text) for text in notes]
    audited.save(out)
    shutil.rmtree(out / UNFINISHED, ignore_errors=True)
    return (out / SUMMARY).read_text(encoding="utf-8")


def _as_stored(audit: AuditSettings, out: Path) -> tuple[AuditSettings, Decision | None, list[str]]:
    """An earlier audit of the same files with the same options keeps its defaults and policy."""
    if not ((out / POLICY).is_file() and (out / "provenance.json").is_file()):
        return audit, None, []
    earlier, decision = read_json(out / "provenance.json"), Manifest.read(out / POLICY).decision
    defaults, notes = kept_audit_defaults(earlier["config"], _described(audit))
    same = replace(audit, **defaults)
    settings = _described(AuditSettings([])) | earlier["config"] | defaults
    changed = {name for name, value in _described(same).items() if settings.get(name) != value}
    is_same = (
        not changed - {"files", "bootstrap", "coverages", "device"}
        and Goals.from_json(earlier["config"]) == audit.goals
        and [checksum(p) for p in audit.files if p.exists()] == list(earlier["checksums"].values())
    )
    is_in_use = decision.state in ("met", "no_target") and not is_outdated(out / POLICY)
    return (same, decision, notes) if is_same and is_in_use else (audit, None, [])


def _described(audit: AuditSettings) -> Json:
    settings = json.loads(json.dumps(asdict(audit), default=str))
    del settings["goals"]
    return settings | {"confidence": audit.goals.confidence} | audit.goals.as_json()


def check_folder(out: Path, audit: AuditSettings, drawn: list[str]) -> None:
    if holds_a_study(out) or "config.yaml" in OutputFolder(out).written():
        raise FairsureError(f"{out} holds a study, whose results the audit would replace.")
    names = [*PUBLISHED, POLICY, FITTED, *PAGE, *drawn]
    OutputFolder(out).check(names, [*audit.files, *audit.plugins])
    check_writable(out)


class PreparedAudit:
    """An audit in memory, of its files and of any further `sheets`."""

    def __init__(
        self,
        audit: AuditSettings,
        sheets: Iterable[Named] = (),
        workers: int = 1,
        kept: Decision | None = None,
        store: Path | None = None,
    ) -> None:
        self.audit, sheets = audit, list(sheets)
        self.workers = 1 if audit.plugins else workers  # a user's code may not survive a fork
        self.kept = kept
        self.auditor = read_audit(audit, sheets, store)
        self.scope = scope = self.auditor.scope()
        self.views = study_views([scope])
        scores = [kind for name, kind in Score.known().items() if name in scope.scores]
        names = [*(path.name for path in audit.files), *(name for name, _ in sheets)]
        legend = Legend.of([], scores, {scope.setup: short_list(names, MAX_MODELS)}, audit.stand_in)
        self.legend = replace(legend, methods={name: LegendEntry(name) for name in scope.methods})
        sources = [model.source for model in self.auditor.models]
        self.about = StudyInfo(
            __version__,
            _described(audit),
            audit=True,
            reading=scope.reading,
            positive=scope.positive,
            checksums={str(path): checksum(path) for path in audit.files},
            published=[name for view in self.views for name in view.files],
            revisions={s.name: s.version for s in sources if isinstance(s, HuggingFaceModel)},
        )

    @cached_property
    def results(self) -> Results:
        return self.auditor.results(self.workers, self.kept)

    def save(self, out: Path) -> None:
        check_folder(out, self.audit, self.about.published)
        results = self.results
        with scratch_folder() as draft:
            self.auditor.manifest.write_with_parts(draft / POLICY, self.auditor.fitted)
            write_everything(self.views, results, self.legend, self.about, draft, self.workers)
            with OutputFolder(out).locked() as outputs:
                keeps_policy = self._must_keep(out / POLICY)
                outputs.mirror(draft, "", "audit", leaving=[POLICY, FITTED] if keeps_policy else [])
                if keeps_policy:
                    outputs.mark_outdated(POLICY)

    def _must_keep(self, policy: Path) -> bool:
        if not policy.exists():
            return False
        earlier = Manifest.read(policy).decision
        is_replaced = self.auditor.manifest.decision.may_replace(earlier)
        return not (is_replaced or refutes(self.auditor.candidates, earlier))


def read_audit(
    audit: AuditSettings, sheets: Iterable[Named] = (), store: Path | None = None
) -> Auditor:
    for plugin in audit.plugins:
        load_plugin(plugin.resolve())
    wanted = [audit.label, *audit.groups.columns]
    models = list[Predictions]()
    readings = list[PredictionFile]()
    files = (
        (Path(path.name.removesuffix(".gz")).stem, Sheet.read(path, wanted, audit.layout))
        for path in audit.files
    )
    names_groups = audit.group or audit.by or audit.identities or audit.bands
    for name, sheet in chain(files, sheets):
        if not (names_groups or models or "group" in sheet):
            audit = _without_groups(audit, sheet)
        elif not names_groups and audit.group and "group" in sheet:
            raise FairsureError(f"{sheet.source} has a column 'group', and an earlier file none.")
        readings.append(read_predictions(sheet, audit, name, MAX_MODELS - len(models), store))
        models += readings[-1].models
    (name, _), count = Counter((model.model, model.seed) for model in models).most_common(1)[0]
    if count > 1:
        raise FairsureError(f"Two files hold a model named {name!r}: rename one.")
    warnings = [text for reading in readings for text in reading.warnings]
    return Auditor(models, audit, warnings, list(dict.fromkeys(r.description for r in readings)))


def _without_groups(audit: AuditSettings, sheet: Sheet) -> AuditSettings:
    sheet.column(audit.label)
    if audit.goals.promises:
        raise FairsureError(
            f"{sheet.source} has no column 'group', and a goal is a promise to every group. Give "
            f"--group with one of {short_list(sheet.columns, 12)}; or --group none, for all "
            "rows as "
            "one."
        )
    return replace(audit, group=[NONE])
