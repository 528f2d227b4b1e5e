"""This module runs an audit, from files of predictions to a folder of tables, figures and a report.

An *audit* analyses an existing model, whereas a *study* trains models. An audit also chooses a
*policy*, which is a decision rule that sends uncertain rows to human review. A *goal* is a
guarantee that the user asks of it, and the policy is *certified* if held-out rows prove that. A
`Decision` records the policy, and is saved inside a `Manifest` in the file named by `POLICY`, with
any fitted arrays in the file named by `FITTED`. A `Sheet` is a user's table.

`AuditSettings` are the user's options. Their `plugins` are the user's Python files that add
uncertainty scores. An `Auditor` holds the models' `Predictions` (rows and outputs), and computes
the `Results` (tables and warnings). An `OutputFolder` keeps a list of the files that fairsure has
written in a folder. "provenance.json" records an audit's settings ("config") and its input files'
"checksums". A *group* is a demographic group, such as women. `setting(name, value)` writes an
option for a message, as the user would type it. `NO_COLUMN` is the value that tells an option to
read no column.
"""

import json
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from fairsure import __version__
from fairsure.auditing.auditor import Auditor
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.reading import MAX_MODELS, read_predictions
from fairsure.auditing.settings import NO_COLUMN, AuditSettings
from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.common.parallel import workers_for
from fairsure.common.registry import load_plugin
from fairsure.data.sheet import Sheet
from fairsure.decision.choose import refutes
from fairsure.decision.deployed.history import made_today
from fairsure.decision.deployed.manifest import FITTED, POLICY, Manifest
from fairsure.decision.goals import Goals
from fairsure.decision.record import Decision
from fairsure.report.files import PAGE, PUBLISHED, SUMMARY
from fairsure.report.page import load_drawing_code, write_everything
from fairsure.report.summary import Summary
from fairsure.report.summary.rises import ErrorRise
from fairsure.report.views import Legend, LegendEntry, study_views
from fairsure.results.gather import Results
from fairsure.results.lineage import StudyInfo
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.store.files import Json, checksum, read_json
from fairsure.store.migrations import holds_a_study, kept_audit_defaults
from fairsure.store.ownership import OutputFolder, is_outdated
from fairsure.store.scratch import check_writable, scratch_folder
from fairsure.uncertainty.base import Score

# A Hugging Face model's outputs wait here, so that an interrupted audit need not run it again.
RESUME_FOLDER = ".fairsure/model-outputs"
# A change of these does not call for a new policy. The files are compared by their checksums.
# Groups are inferred only from hidden states, and a policy that reads those is never kept.
SETTINGS_IRRELEVANT_TO_POLICY = {
    *("files", "bootstrap", "coverages", "device", "infer_groups"),
    *("favourable", "reference", "fail_if_worse", "outcomes", "conformal"),
}
NO_FIGURES_WARNING = (
    "This audit has no folder of figures, because matplotlib is not installed. For those, run "
    "`pip install matplotlib`."
)
# A pair of the name that a table's model gets if no column gives one, and the table.
NamedSheet = tuple[str, Sheet]


@dataclass(frozen=True)
class EarlierAudit:
    """What a rerun takes over from the same audit's earlier run."""

    settings: AuditSettings  # This run's settings, with any default kept from the earlier run.
    decision: Decision
    warnings: list[str]  # They tell the user which earlier defaults were kept.


@dataclass(frozen=True)
class AuditOutcome:
    """What the command reports when an audit has been written."""

    summary: str
    regressions: list[ErrorRise]  # the cells that fail the setting `fail_if_worse`


def run_audit(settings: AuditSettings, out: Path, cores: int | None = None) -> AuditOutcome:
    """Run the audit, and write its outputs to the folder `out`.

    If `out` holds an earlier run of the same audit, its policy is kept if it still holds. So is any
    option's default that has changed since the version of fairsure that made that run, with a
    warning of the kind "kept_default". `cores` is the number of processes, or None for a default.
    `SUMMARY` names a text file.
    """
    _check_output_folder(out, settings, [])
    earlier = _find_earlier_audit(settings, out)
    audit = PreparedAudit(
        earlier.settings if earlier else settings,
        workers=workers_for(cores),
        earlier_decision=earlier.decision if earlier else None,
        resume_folder=out / RESUME_FOLDER,
    )
    if earlier:
        audit.auditor.add_warnings("kept_default", earlier.warnings)
    audit.save(out)
    shutil.rmtree(out / RESUME_FOLDER, ignore_errors=True)
    regressions = []
    if settings.fail_if_worse is not None:
        regressions = Summary.of(audit.results, audit.legend, audit.scope).regressions
    return AuditOutcome(
        summary=(out / SUMMARY).read_text(encoding="utf-8"),
        regressions=regressions,
    )


def _find_earlier_audit(settings: AuditSettings, out: Path) -> EarlierAudit | None:
    """Return the audit in `out`, if it had the same files and settings and its policy is in use.

    Running it again should then change neither the policy nor any default, even if another version
    of fairsure made the first run. `kept_audit_defaults` returns the defaults that have changed
    since then and are to be kept, by the option's name, with warnings about them. A policy is *in
    use* if it has no unmet goals, and is not marked as outdated.
    """
    if not ((out / POLICY).is_file() and (out / "provenance.json").is_file()):
        return None
    provenance = read_json(out / "provenance.json")
    decision = Manifest.read(out / POLICY).decision
    old_defaults, warnings = kept_audit_defaults(provenance["config"], _settings_to_json(settings))
    settings = replace(settings, **old_defaults)
    # A setting that did not exist at the time counts as having been at its default.
    old_values = _settings_to_json(AuditSettings(files=[])) | provenance["config"] | old_defaults
    new_values = _settings_to_json(settings)
    changed = {name for name, value in new_values.items() if old_values.get(name) != value}
    is_same_audit = (
        changed <= SETTINGS_IRRELEVANT_TO_POLICY
        # `from_json` picks out the keys that are about goals, and ignores the others.
        and Goals.from_json(provenance["config"]) == settings.goals
        and [checksum(path) for path in settings.files if path.exists()]
        == list(provenance["checksums"].values())
    )
    # The state "met" means that the goals were certified, and "no_target" that there were none.
    # A policy is outdated if a later audit with other settings has left it in place.
    is_in_use = decision.state in ("met", "no_target") and not is_outdated(out / POLICY)
    if not (is_same_audit and is_in_use):
        return None
    return EarlierAudit(settings=settings, decision=decision, warnings=warnings)


def _settings_to_json(settings: AuditSettings) -> Json:
    """Convert the settings to one flat JSON object, in which each goal is a key of its own.

    `Json` is a dict with string keys, and "confidence" is the confidence level of the goals.
    `goals.as_json()` leaves that out when it is at its default, so it is added here.
    """
    values = json.loads(json.dumps(asdict(settings), default=str))
    del values["goals"]
    return values | {"confidence": settings.goals.confidence} | settings.goals.as_json()


def _check_output_folder(out: Path, settings: AuditSettings, tables_and_figures: list[str]) -> None:
    """Refuse a folder that is read-only, or where the audit would replace anything but an audit.

    That protects a study, the audit's own inputs, and files that fairsure did not write.
    `tables_and_figures` are the files to be written besides those that every audit has, which are
    the result files in `PUBLISHED`, the policy, and the report and summary in `PAGE`. Only a study
    writes "config.yaml".
    """
    if holds_a_study(out) or "config.yaml" in OutputFolder(out).written():
        raise FairsureError(f"{out} holds a study, whose results the audit would replace.")
    file_names = [*PUBLISHED, POLICY, FITTED, *PAGE, *tables_and_figures]
    # This raises an error if writing these files would replace one of the inputs in the second
    # list, or a file that fairsure did not write or that has been changed since.
    OutputFolder(out).check(file_names, [*settings.files, *settings.plugins])
    check_writable(out)


class PreparedAudit:
    """An audit whose inputs have been read and checked. It writes no results until `save`.

    Attributes:
        auditor: The object that computes the results and chooses the policy.
        scope: Which models, uncertainty scores and metrics the results will have.
        views: The tables and figures that the report will have.
        legend: The display names and order of the models and scores.
        provenance: The version, settings and input checksums, for "provenance.json".
    """

    def __init__(
        self,
        settings: AuditSettings,
        sheets: Iterable[NamedSheet] = (),
        workers: int = 1,
        earlier_decision: Decision | None = None,
        resume_folder: Path | None = None,
    ) -> None:
        """Read the files that the settings name, and any tables in memory given as `sheets`.

        `earlier_decision` is from an earlier run of this audit, and is kept if it still holds. A
        Hugging Face model saves its outputs in `resume_folder` as it goes.
        """
        sheets = list(sheets)
        self.settings = settings
        self.workers = 1 if settings.plugins else workers  # A user's code may not survive a fork.
        self.earlier_decision = earlier_decision
        self.auditor = read_audit(settings, sheets, resume_folder)
        self.scope = self.auditor.scope()
        # `study_views` takes a scope for each data set, and an audit has only one.
        self.views = study_views([self.scope])
        if not find_spec("matplotlib"):  # The small distribution does not bring it.
            self.views = [view for view in self.views if view.kind != "figures"]
            self.auditor.add_warnings("missing_package", [NO_FIGURES_WARNING])
        input_names = [*(path.name for path in settings.files), *(name for name, _ in sheets)]
        self.legend = self._build_legend(input_names)
        self.provenance = self._build_provenance()
        self._frame_checksums = [sheet.checksum() for _, sheet in sheets]

    def _build_legend(self, input_names: list[str]) -> Legend:
        """Collect the names that the report shows for the scores, the models and the data set.

        An uncertainty `Score` is shown by its title, a model by its own name, and the data set
        (whose key is `scope.setup`) by the names of its input files. The fields called `methods`
        hold a study's debiasing methods, and in an audit they hold the models. `Score.known()`
        gives all the scores' classes by name, and a `LegendEntry` holds one display name.
        """
        scores = [score for name, score in Score.known().items() if name in self.scope.scores]
        # This joins all the names, since there cannot be more inputs than `MAX_MODELS`.
        data_set_titles = {self.scope.setup: short_list(input_names, MAX_MODELS)}
        is_generated_data = self.settings.stand_in
        # The empty list is for the classes of debiasing methods, and an audit has none.
        legend = Legend.of([], scores, data_set_titles, is_generated_data)
        models = {name: LegendEntry(name) for name in self.scope.methods}
        return replace(legend, methods=models, outcomes=self.settings.outcomes)

    def _build_provenance(self) -> StudyInfo:
        """Record what the audit was made from, and which tables and figures it will write.

        The record is a `StudyInfo`, which studies use too. Its `published` lists those files, and
        its `revisions` has the version of each Hugging Face model that fairsure ran for its
        outputs.
        """
        sources = [model.source for model in self.auditor.models]
        hugging_face_models = [source for source in sources if isinstance(source, HuggingFaceModel)]
        return StudyInfo(
            fairsure=__version__,
            config=_settings_to_json(self.settings),
            audit=True,  # It is False for a study.
            reading=self.scope.reading,  # It says which column was read as what.
            positive=self.scope.positive,  # This is the positive class, if there are two.
            checksums={str(path): checksum(path) for path in self.settings.files},
            published=[name for view in self.views for name in view.files],
            revisions={model.name: model.version for model in hugging_face_models},
        )

    @cached_property
    def results(self) -> Results:
        """The result tables and warnings. The first use computes them, and chooses the policy."""
        return self.auditor.results(
            self.workers, self.earlier_decision, meanwhile=lambda: load_drawing_code(self.views)
        )

    @property
    def manifest(self) -> Manifest:
        """The description of the policy that `results` chose, with today's date and its data."""
        manifest = self.auditor.manifest
        if not manifest.source:  # No model was chosen.
            return manifest
        checksums = [*self.provenance.checksums.values(), *self._frame_checksums]
        return replace(manifest, history=(made_today(manifest.decision, checksums),))

    def _manifest_for(self, policy_file: Path) -> Manifest:
        """Return `manifest`, with the date in this file if that has the same policy already."""
        manifest = self.manifest
        if self.earlier_decision and self.earlier_decision.policy_id == manifest.decision.policy_id:
            earlier_history = Manifest.read(policy_file).history
            return replace(manifest, history=earlier_history or manifest.history)
        return manifest

    def save(self, out: Path) -> None:
        """Write the policy, tables, figures and report to `out`, in place of an earlier audit's.

        All are written to a temporary folder first, so that a failure leaves `out` as it was. An
        earlier policy that must stay is marked as outdated, so that it warns when it is used.
        `write_with_parts` saves the policy with its fitted arrays, and `write_everything` all the
        rest.
        """
        _check_output_folder(out, self.settings, self.provenance.published)
        results = self.results
        with scratch_folder() as draft:
            self._manifest_for(out / POLICY).write_with_parts(draft / POLICY, self.auditor.fitted)
            write_everything(self.views, results, self.legend, self.provenance, draft, self.workers)
            # The lock keeps other fairsure commands from writing to `out` at the same time.
            with OutputFolder(out).locked() as output_folder:
                keeps_policy = self._must_keep_policy(out / POLICY)
                untouched = [POLICY, FITTED] if keeps_policy else []
                # This copies the draft to the top level ("") of `out`, records "audit" as the
                # writer, and deletes any other files that fairsure wrote there. The files in
                # `leaving` are neither replaced nor deleted.
                output_folder.mirror(draft, "", "audit", leaving=untouched)
                if keeps_policy:
                    output_folder.mark_outdated(POLICY)

    def _must_keep_policy(self, policy_file: Path) -> bool:
        """Return whether this file has a certified policy that the new one must not replace.

        A certified policy is replaced only by another, or if this run's rows show that it breaks
        its goals. `may_replace` checks the first, and `refutes` tests the second on the
        `candidates`, which are the models that the new policy was chosen among.
        """
        if not policy_file.exists():
            return False
        earlier = Manifest.read(policy_file)
        if self.auditor.manifest.decision.may_replace(earlier.decision):
            return False
        earlier_parts = earlier.read_parts(policy_file)  # the arrays of its gate, for example
        return not refutes(self.auditor.candidates, earlier.decision, earlier_parts)


def read_audit(
    settings: AuditSettings, sheets: Iterable[NamedSheet] = (), resume_folder: Path | None = None
) -> Auditor:
    """Read and check the settings' files and any further tables, and return their `Auditor`.

    If the user named no group columns, the first table decides whether there are groups, by having
    a column "group" or not. A Hugging Face model saves its outputs in `resume_folder` as it goes.
    `settings.layout` says how to parse a file, such as its encoding.
    """
    for plugin in settings.plugins:
        load_plugin(plugin.resolve())
    # These names show which line is the header, and which column has images.
    header_names = [settings.label, *settings.groups.columns, *filter(None, [settings.image])]
    file_sheets = (
        (name, Sheet.read(path, header_names, settings.layout))
        for name, path in zip(_model_names(settings.files), settings.files, strict=True)
    )
    # These four options each name columns that define groups.
    user_named_groups = bool(settings.group or settings.by or settings.identities or settings.bands)
    models: list[Predictions] = []
    warnings: list[str] = []
    descriptions: list[str] = []
    for name, sheet in chain(file_sheets, sheets):
        if not user_named_groups:
            if not models and "group" not in sheet:
                settings = _turn_off_groups(settings, sheet)
            elif settings.group == [NO_COLUMN] and "group" in sheet:
                raise FairsureError(
                    f"{sheet.source} has a column 'group', and an earlier file none."
                )
        # This gives a `Predictions` for each model and seed in the table. `name` is for a model
        # that no column names, and the count of earlier models is checked against a limit.
        table = read_predictions(sheet, settings, name, len(models), resume_folder)
        models += table.models
        warnings += table.warnings
        descriptions.append(table.description)
    (name, _), count = Counter((model.name, model.seed) for model in models).most_common(1)[0]
    if count > 1:
        raise FairsureError(f"Two files hold a model named {name!r}: rename one.")
    return Auditor(models, settings, warnings, list(dict.fromkeys(descriptions)))


def _model_names(files: list[Path]) -> list[str]:
    """Name each file's model after the file or, if another has the same name, after its folder."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in files]
    return [
        stem if stems.count(stem) == 1 else path.absolute().parent.name
        for stem, path in zip(stems, files, strict=True)
    ]


def _turn_off_groups(settings: AuditSettings, sheet: Sheet) -> AuditSettings:
    """Return the settings changed to use no groups, for a table that has no column "group".

    If the user set any goal (`goals.promises`), this raises an error instead. A goal holds for
    every group, so the user must then name the group column, or say that there is none. The message
    lists up to 12 of the table's columns.
    """
    sheet.column(settings.label)  # If the label is missing too, that is the error to raise first.
    if settings.goals.promises:
        raise FairsureError(
            f"{sheet.source} has no column 'group', and a goal is a promise to every group. Give "
            f"{setting('group')} with one of {short_list(sheet.columns, 12)}; or "
            f"{setting('group', NO_COLUMN)}, for all rows as one."
        )
    return replace(settings, group=[NO_COLUMN])
