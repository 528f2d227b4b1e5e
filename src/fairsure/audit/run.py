"""`fairsure audit`: predictions to the same tables, figures and report as a study's."""

import json
import tempfile
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure import __version__
from fairsure.audit.predictions import Predictions, read_predictions
from fairsure.audit.scoring import Scorer, obstacle, single_scores
from fairsure.audit.splits import assign_splits, same_rows
from fairsure.data import splits
from fairsure.decision.choose import Entrant, recommend
from fairsure.decision.explain import decision_frame
from fairsure.errors import FairsureError, listing
from fairsure.metrics.selection import has_collapsed
from fairsure.registry import load_plugin
from fairsure.report.answer import answer
from fairsure.report.views import ENSEMBLE, Legend, Scope, study_views
from fairsure.report.whole import write_everything
from fairsure.results.gather import Results
from fairsure.results.measure import measure, measure_ood
from fairsure.results.scored import apply_scores, pool_seeds, scored_frame
from fairsure.storage import Json, checksum, read_json
from fairsure.uncertainty.base import Score

DRAWS = 1000
MAX_MODELS = 500


@dataclass(frozen=True)
class Audit:
    files: list[Path]
    label: str
    group: list[str]
    target_risk: float | None
    confidence: float
    plugins: list[Path]
    encoding: str
    decimal: str
    stand_in: bool


def run_audit(audit: Audit, out: Path) -> list[str]:
    """Write the outputs, and return the warnings and the answer as lines of text."""
    _check(audit, out)
    for plugin in audit.plugins:
        load_plugin(plugin.resolve())
    auditor = Auditor(audit, _read(audit))
    results, scope = auditor.results(), auditor.scope()
    legend = replace(
        Legend.of(
            [], [k for n, k in Score.known().items() if n in scope.scores], {}, audit.stand_in
        ),
        methods={name: {"title": name, "description": "", "order": 100} for name in scope.methods},
        setups={scope.setup: listing(path.name for path in audit.files)},
    )
    about = {
        "audit": True,
        "fairsure": __version__,
        "config": json.loads(json.dumps(asdict(audit), default=str)),
        "checksums": {str(path): checksum(path) for path in audit.files},
    }
    views = study_views([scope])
    about["published"] = [name for view in views for name in view.files]
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
        write_everything(views, results, legend, about, Path(scratch))
        _replace_outputs(Path(scratch), out)
    warnings = [
        f"Warning: {text}" for text in dict.fromkeys(note["text"] for note in results.notes)
    ]
    return warnings + [" ".join(sentences) for sentences in answer(results, legend, scope)]


def _check(audit: Audit, out: Path) -> None:
    for name, value in (("--target-risk", audit.target_risk), ("--confidence", audit.confidence)):
        if value is not None and not 0 < value < 1:
            raise FairsureError(
                f"{name} must lie between 0 and 1, as in 0.05 for 5%, but is {value:g}."
            )

    if (out / "cache" / "started").exists():
        raise FairsureError(f"{out} holds a study, whose results the audit would replace.")
    if any(
        path.resolve().parent == out.resolve() and path.stem == "metrics" for path in audit.files
    ):
        raise FairsureError(f"The audit would write over its input in {out}. Choose another --out.")


def _replace_outputs(made: Path, out: Path) -> None:
    earlier = read_json(out / "provenance.json") if (out / "provenance.json").exists() else {}
    for name in earlier.get("published", []):  # an earlier audit's tables must not linger
        if out.resolve() in (out / name).resolve().parents:
            (out / name).unlink(missing_ok=True)
    for file in [path for path in made.rglob("*") if path.is_file()]:
        (place := out / file.relative_to(made)).parent.mkdir(exist_ok=True)
        file.replace(place)


def _read(audit: Audit) -> list[Predictions]:
    models = [
        model
        for path in audit.files
        for model in read_predictions(
            path,
            audit.label,
            audit.group,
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


class Auditor:
    def __init__(self, audit: Audit, models: list[Predictions]) -> None:
        self.audit, self.setup = audit, "generated_audit" if audit.stand_in else "audit"
        self.models, held_out = assign_splits(models, bool(audit.target_risk))
        self.parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self.notes: list[Json] = []
        for text in held_out:
            self.note("data", text)

    def note(self, kind: str, text: str, **about: object) -> None:
        self.notes.append(
            {"setup": self.setup, "eval_split": None, **about, "kind": kind, "text": text}
        )

    def add(self, frames: dict[str, pd.DataFrame], **tags: object) -> None:
        for name, frame in frames.items():
            self.parts[name].append(frame.assign(setup=self.setup, **tags))

    def results(self) -> Results:
        self._describe_rows()
        entrants = []
        for eval_split in splits.EVAL_SPLITS:
            scorers = [Scorer(model, eval_split) for model in self.models]
            for scorer in scorers:
                self._measure(scorer)
                if eval_split == "imbalanced" and scorer.keep("validation").any():
                    entrants.append(Entrant(scorer.model.model, scorer.model.seed, scorer))
            for name in self._names():
                self._ensemble([scorer for scorer in scorers if scorer.model.model == name])
        if absent := [
            n for n in self._names() if n not in {entrant.debiasing for entrant in entrants}
        ]:
            self.note(
                "left_out",
                f"No recommendation considers {listing(absent)}: "
                "that needs validation rows, or --target-risk.",
            )
        if entrants:
            size = int(np.sum(self.models[0].rows["split"] == "calibration"))
            target = self.audit.target_risk, self.audit.confidence
            # A fitted score lives only in this process, so nobody could apply a threshold on it.
            fitted = {name for name, score in single_scores() if score.fits_on} - self._given()
            usable = [name for name in self._scores("rc_auc") if name not in fitted]
            decision = recommend(entrants, usable, *target, size)
            self.parts["decisions"].append(decision_frame(self.setup, decision))
        return Results.of(self.parts, {}, self.notes).summarised()

    def _given(self) -> set[str]:
        return set.intersection(*(set(model.given) for model in self.models))

    def _names(self) -> list[str]:
        return sorted(
            {model.model for model in self.models}, key=lambda n: (n.casefold() != "standard", n)
        )

    def _describe_rows(self) -> None:
        alike = same_rows(self.models, "test")
        for model in self.models[: 1 if alike else None]:
            cells = splits.count_cells(model.rows)
            splits.require_comparable(cells, ("test",))
            if model is self.models[0]:
                self.add({"cells": cells})
            for eval_split, text in splits.cell_warnings(cells[cells["split"] != "train"]):
                self.note(
                    "few_rows", text if alike else f"{model.model}: {text}", eval_split=eval_split
                )
        if not alike:
            text = "The models' test rows differ, in content or order, so they are not paired, and "
            self.note("data", text + f"the distribution shown is that of {self.models[0].model}.")
        reasons = defaultdict(list)
        for model in self.models:
            for _, score in single_scores():
                if reason := obstacle(score, model):
                    reasons[reason].append(score.title)
        for reason, titles in reasons.items():
            self.note(
                "left_out", f"Left out, because {reason}: {listing(dict.fromkeys(titles), 20)}."
            )

    def _measure(self, scorer: Scorer) -> None:
        test, model = scorer("test"), scorer.model
        strays = ~test["prediction"].isin(model.rows["label"].dropna())
        if strays.any():
            names = listing(test["prediction"][strays].unique())
            text = (
                f"{model.model} predicts {names}, which is never a label, {strays.sum():,} times."
            )
            self.note("few_rows", f"{text} Is that column a class?", eval_split=scorer.eval_split)
        tags = {"eval_split": scorer.eval_split, "debiasing": model.model, "seed": model.seed}
        self.add(measure(test, extra=True, draws=DRAWS), **tags)
        if scorer.keep("ood").any():
            self.add({"metrics": measure_ood(test, scorer("ood"), extra=True)}, **tags)
        if has_collapsed(
            *(test[name].cat.codes.to_numpy(np.int64) for name in ("label", "prediction"))
        ):
            self.note(
                "collapsed", f"{model.model} predicts one class for nearly all test rows.", **tags
            )

    def _ensemble(self, seeds: list[Scorer]) -> None:
        models = [scorer.model for scorer in seeds]
        if len(seeds) < 2 or not same_rows(models):
            return
        keep = seeds[0].keep("test")
        pooled = pool_seeds([model.logits[keep] for model in models])
        score = apply_scores({ENSEMBLE: Score.named(ENSEMBLE)()}, {ENSEMBLE: {}}, pooled)
        test = scored_frame(models[0].rows[keep], pooled.logits).assign(**score)
        frames = measure(test, extra=True, draws=DRAWS, own_errors=True)
        self.add(frames, eval_split=seeds[0].eval_split, debiasing=models[0].model)

    def _scores(self, metric: str) -> list[str]:
        metrics = pd.concat(self.parts["metrics"])
        return list(metrics.loc[metrics["metric"] == metric, "score"].unique())

    def scope(self) -> Scope:
        return Scope(
            setup=self.setup,
            source="audit",
            eval_splits=list(splits.EVAL_SPLITS),
            methods=self._names(),
            scores=self._scores("rc_auc"),
            ood_scores=self._scores("roc_auc"),
            seeds=max(Counter(model.model for model in self.models).values()),
            extra_metrics=True,
            bootstrap=True,
            recommend="decisions" in self.parts,
            headline="huq"
            if all(not obstacle(Score.named("huq")(), m) for m in self.models)
            else "sr",
        )
