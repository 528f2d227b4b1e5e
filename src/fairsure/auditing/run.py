"""`fairsure audit`: predictions to the same tables, figures and report as a study's."""

import json
import tempfile
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from fairsure import __version__
from fairsure.auditing.auditor import Auditor
from fairsure.auditing.predictions import Predictions, read_predictions
from fairsure.auditing.settings import Audit
from fairsure.config.defaults import has_begun
from fairsure.errors import FairsureError, listing
from fairsure.locks import locked
from fairsure.ownership import OutputFolder
from fairsure.registry import load_plugin
from fairsure.report.answer import answer
from fairsure.report.files import PUBLISHED
from fairsure.report.views import Entry, Legend, Scope, study_views
from fairsure.report.whole import write_everything
from fairsure.report.wording import warnings_of
from fairsure.results.lineage import About
from fairsure.storage import checksum
from fairsure.uncertainty.base import Score

MAX_MODELS = 500
LOCK = ".fairsure/lock"


def run_audit(audit: Audit, out: Path) -> list[str]:
    """Write the outputs, and return the warnings and the answer as lines of text."""
    if has_begun(out) or "config.yaml" in OutputFolder(out).written():
        raise FairsureError(f"{out} holds a study, whose results the audit would replace.")
    auditor = auditor_of(audit)
    scope = auditor.scope()
    views, legend = study_views([scope]), _legend(audit, scope)
    drawn = [name for view in views for name in view.files]
    OutputFolder(out).check([*PUBLISHED, "report.html", *drawn], [*audit.files, *audit.plugins])
    about = About(
        __version__,
        json.loads(json.dumps(asdict(audit), default=str)),
        audit=True,
        checksums={str(path): checksum(path) for path in audit.files},
        published=drawn,
    )
    results = auditor.results()
    with tempfile.TemporaryDirectory() as scratch:
        write_everything(views, results, legend, about, Path(scratch))
        with locked([out / LOCK], 60, f"Another audit is at work in {out}."):
            OutputFolder(out).mirror(Path(scratch), "", "audit")
    warnings = [f"Warning: {text}" for text in warnings_of(results, legend)]
    return warnings + [" ".join(sentences) for sentences in answer(results, legend, scope)]


def auditor_of(audit: Audit) -> Auditor:
    for plugin in audit.plugins:
        load_plugin(plugin.resolve())
    return Auditor(_read(audit), audit)


def _legend(audit: Audit, scope: Scope) -> Legend:
    scores = [kind for name, kind in Score.known().items() if name in scope.scores]
    setups = {scope.setup: listing(path.name for path in audit.files)}
    methods = {name: Entry(name) for name in scope.methods}
    return replace(Legend.of([], scores, setups, audit.stand_in), methods=methods)


def _read(audit: Audit) -> list[Predictions]:
    models = [
        model
        for path in audit.files
        for model in read_predictions(
            path,
            audit.label,
            audit.groups,
            audit.encoding,
            audit.decimal,
            Path(path.name.removesuffix(".gz")).stem,
        )
    ]
    if len(models) > MAX_MODELS:
        raise FairsureError(
            f"There are {len(models):,} models and seeds; the limit is {MAX_MODELS}."
        )
    (name, _), count = Counter((model.model, model.seed) for model in models).most_common(1)[0]
    if count > 1:
        raise FairsureError(f"Two files hold a model named {name!r}: rename one.")
    return models
