"""Audited models through the analysis, with what is particular to files that others wrote."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from fairsure.auditing import cautions
from fairsure.auditing.candidates import candidate, incumbent_name, manifest_of
from fairsure.auditing.classes import plain_counterparts, positive_of
from fairsure.auditing.predictions import Predictions, paired, same_rows
from fairsure.auditing.scoring import (
    possible_scores,
    repeatable,
    run_of,
    single_scores,
    without_zeros,
)
from fairsure.auditing.settings import AuditSettings
from fairsure.auditing.splits import as_given, dealt_for_goals
from fairsure.common.errors import full_list
from fairsure.common.notes import Note, Tags
from fairsure.common.parallel import parallel_map
from fairsure.data import group_sizes, splits
from fairsure.data.copies import COPIES, copies_note
from fairsure.data.groups import UNIT
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import can_apply, chosen_among, recertify, recommend
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.forms import depends_only_on_logits
from fairsure.decision.frames import decision_frames
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.report.summary.names import DisplayNames
from fairsure.report.views import ENSEMBLE, SetupScope
from fairsure.results import analysis
from fairsure.results.auc import aucs
from fairsure.results.gather import Results
from fairsure.results.measure import Measures
from fairsure.results.rows import frame_of
from fairsure.sources.columns import OutputColumns
from fairsure.sources.ties import break_ties, tie_order
from fairsure.uncertainty.base import Outputs, Score, State

NO_POLICY = "it needs a goal such as --max-miss 0.15, or validation rows"
NO_SCORE = "abstaining needs a probability, a confidence or an uncertainty_<name> column"


@dataclass(frozen=True)
class Measured:
    """Of one model, or one ensemble, in one evaluation split."""

    frames: list[tuple[str, pd.DataFrame]]
    notes: list[Note]


class Auditor:
    def __init__(
        self,
        models: list[Predictions],
        audit: AuditSettings,
        warnings: list[str],
        reading: list[str],
    ) -> None:
        self.reading = reading
        self.eval_splits = list(splits.EVAL_SPLITS) if audit.groups.columns else ["imbalanced"]
        self.audit, self.setup, self.tags = audit, audit.setup, Tags(setup=audit.setup)
        self.measures = Measures(True, audit.bootstrap, tuple(dict.fromkeys(audit.coverages)))
        for model in models:
            self.goals = audit.goals.for_classes(model.source.classes)
        can_abstain = any(map(repeatable, models))
        models, unpaired = paired(models)
        self.counted_by = next(filter(None, (model.counted_by for model in models)), None)
        models = as_given(models, audit.min_group)
        deals = self.goals and can_abstain
        self.dealt = dealt_for_goals(models, audit.min_group) if deals else None
        if UNIT not in (rows := models[0].rows):
            self.counted_by = None
        elif self.counted_by == COPIES:
            unpaired.append(copies_note(rows[UNIT][rows[UNIT] >= 0].to_numpy()))
        self.incumbent = incumbent_name(models, audit.incumbent)
        self.notes = [self.tags.note("data", text) for text in warnings + unpaired]
        if self.dealt and self.dealt.note:
            self.notes.append(self.tags.note("held_out", self.dealt.note))
        self.orders = {(m.model, m.seed): _precedence(self._for_policy(m)) for m in models}
        self.models = [self._untied(model) for model in models]
        self.seeds: dict[str, list[Predictions]] = {}
        for model in sorted(self.models, key=lambda m: (m.model != self.incumbent, m.model)):
            self.seeds.setdefault(model.model, []).append(model)
        self.ensembles = {name: ms for name, ms in self.seeds.items() if _can_pool(ms)}
        self.parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self.candidates: list[CandidateModel] = []
        self.fitted: dict[str, State] = {}  # the parts of the policy
        reason = NO_POLICY if can_abstain else NO_SCORE
        self.manifest = Manifest(Decision("none", self.goals, reason), audit.stand_in)

    def _for_policy(self, model: Predictions) -> Predictions:
        return replace(model, rows=self.dealt.rows) if self.dealt else model

    def _contenders(self) -> list[Predictions]:
        """The models that a policy can be chosen for, or compared with."""
        models = (m for m in map(self._for_policy, self.models) if m.has("validation"))
        return [model for model in models if repeatable(model) or model.model == self.incumbent]

    def _untied(self, model: Predictions) -> Predictions:
        order, owner = self.orders[model.model, model.seed], self._owner(model)
        self.notes += [owner.note("data", text) for text in cautions.about(model, order)]
        if not model.has_logits:
            return model
        logits = break_ties(model.outputs.logits, order)
        return replace(model, outputs=replace(model.outputs, logits=logits))

    def _owner(self, model: Predictions) -> Tags:
        return Tags(setup=self.setup, debiasing=model.model, seed=model.seed)

    def scope(self) -> SetupScope:
        """What the results will hold, which is known before any is computed."""

        def scores(models: list[Predictions], ensembles: bool) -> list[str]:
            names = [name for model in models for name in (*possible_scores(model), *model.given)]
            return [*dict.fromkeys(names), *[ENSEMBLE] * ensembles]

        with_ood = [model for model in self.models if model.has("ood")]
        return SetupScope(
            setup=self.setup,
            source="audit",
            eval_splits=self.eval_splits,
            methods=list(self.seeds),
            scores=scores(self.models, bool(self.ensembles)),
            ood_scores=scores(with_ood, any(map(_share_ood_rows, self.ensembles.values()))),
            seeds=max(Counter(model.model for model in self.models).values()),
            extra_metrics=True,
            bootstrap=bool(self.audit.bootstrap),
            coverages=list(self.measures.coverages),
            recommend=any(map(repeatable, self._contenders())),
            label=self.audit.label,
            reading=self.reading,
            has_groups=bool(self.audit.groups.columns),
            auc=any(model.has_logits for model in self.models),
            calibration=any(model.has_confidence for model in self.models),
            positive=self._positive(self.models[0]),
            headline="huq" if all("huq" in possible_scores(m) for m in self.models) else "sr",
        )

    def results(self, workers: int = 1, kept: Decision | None = None) -> Results:
        """It also sets `manifest`, `fitted` and `candidates`. `kept` stays if it still holds."""
        self._describe_rows()
        runs = list(product(self.eval_splits, self.models))
        pools = list(product(self.eval_splits, self.ensembles.values()))
        singles = parallel_map(workers, lambda run: self._single(*run), runs, "Measuring")
        pooled = parallel_map(
            workers, lambda pool: self._ensemble(*pool), pools, "Measuring ensembles"
        )
        for measured in singles + pooled:
            self.notes += measured.notes
            for name, frame in measured.frames:
                self.parts[name].append(frame)
        self.candidates = [candidate(m, self.audit, self.incumbent) for m in self._contenders()]
        self._recommend(self.candidates, kept)
        return Results.of(self.parts, {}, self.notes).summarised()

    def _single(self, eval_split: str, model: Predictions) -> Measured:
        run = run_of(model, self.setup, eval_split)
        scored = analysis.score(run, possible_scores(model), ["validation", "test", "ood"])
        if model.source.kind == "probabilities":
            scored.logits = without_zeros(scored.logits)
        elif model.source.kind != "logits":
            scored.logits.clear()  # they are only stand-ins, which no temperature fits
        frames = self._evaluate(scored, model.has_confidence)
        if model.has_logits and eval_split == "imbalanced":
            areas = aucs(scored.splits["test"], run.outputs("test").logits, self._positive(model))
            frames.append(("metrics", frame_of(areas).assign(**run.tags.as_dict())))
        notes = scored.notes + cautions.stray_classes(model, scored)
        return Measured(frames, notes)

    def _positive(self, model: Predictions) -> str | None:
        """Of two classes: the one given, or plainly positive, or that of a lone probability."""
        classes, given = model.source.classes, model.source.positive
        if self.audit.positive is not None or plain_counterparts(classes, classes):
            given = positive_of("", classes, self.audit.positive)
        sizes = model.rows["label"].value_counts(sort=False).to_dict()
        return DisplayNames.of("", given, sizes, self.goals, False).positive

    def _ensemble(self, eval_split: str, models: list[Predictions]) -> Measured:
        pooled = analysis.ensemble_of([run_of(m, self.setup, eval_split) for m in models])

        def outputs(split: str) -> Outputs:
            found, order = pooled.outputs(split), self.orders[models[0].model, models[0].seed]
            return replace(found, logits=break_ties(found.logits, order))

        wanted = ["test", "ood"] if _share_ood_rows(models) else ["test"]
        scores = {ENSEMBLE: Score.named(ENSEMBLE)()}
        scored = analysis.score(replace(pooled, outputs=outputs), scores, wanted)
        return Measured(self._evaluate(scored), scored.notes)

    def _evaluate(
        self, scored: analysis.ScoredRun, has_confidence: bool = True
    ) -> list[tuple[str, pd.DataFrame]]:
        found = analysis.evaluate(scored, self.measures)
        if not has_confidence:
            found["metrics"] = found["metrics"].query("metric != 'ece'")
            del found["calibration"]
        frames = list(found.items())
        if "curves" in found and "ood" in scored.splits:
            frames += analysis.evaluate_ood(scored, extra=True).items()
        return frames

    def _recommend(self, candidates: list[CandidateModel], kept: Decision | None) -> None:
        absent = defaultdict(list)
        able = {c.debiasing for c in candidates if repeatable(self.seeds[c.debiasing][0])}
        for name in sorted(set(self.seeds) - able):
            absent[NO_POLICY if repeatable(self.seeds[name][0]) else NO_SCORE].append(name)
        for reason, names in absent.items():
            text = f"No recommendation considers {full_list(names)}: {reason}."
            self.notes.append(self.tags.note("left_out", text))
        if not able:
            if self.goals.promises:  # so that decision.json says that they were not met
                self._record(self.manifest.decision, [])
            return
        # A fitted score lives only in this process, so nobody could apply a threshold on it.
        given = set.intersection(*(set(model.given) for model in self.models))
        fitted = {name for name, score in single_scores().items() if score.fits_on} - given
        usable = [name for name in self.scope().scores if name not in fitted]
        size = int((self._for_policy(self.models[0]).rows["split"] == "calibration").sum())
        own = {name for model in self.models for name in model.given}
        of_logits = [
            n for n, s in single_scores().items() if n not in own and depends_only_on_logits(n, s)
        ]
        can_pool_validation_rows = bool(self.dealt and self.dealt.can_pool_validation_rows)
        search = SearchSettings(
            self.goals, usable, of_logits, size, self.counted_by, can_pool_validation_rows
        )
        decision = None
        if kept and (earlier := chosen_among(candidates, kept)) and can_apply(kept.policy, earlier):
            decision = recertify(kept, candidates)
        decision = decision or recommend(candidates, search)
        if (chosen := chosen_among(candidates, decision)) and chosen.fitted:
            self.fitted = chosen.fitted.states(decision.policy)
        self._record(decision, candidates)
        self.manifest = Manifest(decision, self.audit.stand_in)
        for model in self.seeds.get(decision.debiasing, []):
            if model.seed == decision.seed:
                order = self.orders[model.model, model.seed]
                self.manifest = manifest_of(decision, self.audit, model, order)

    def _record(self, decision: Decision, candidates: list[CandidateModel]) -> None:
        where = replace(self.tags, eval_split="imbalanced")
        for name, frame in decision_frames(decision, candidates, where).items():
            self.parts[name].append(frame)

    def _describe_rows(self) -> None:
        alike, shown = same_rows(self.models, "test"), self.models[0]
        for model in [shown] if alike else self.models:
            cells = group_sizes.count_cells(model.rows)
            cells = cells[cells["eval_split"].isin(self.eval_splits)]
            if self.audit.groups.columns:
                group_sizes.require_comparable(
                    cells, ("test",), "" if alike else f" of {model.model!r}"
                )
            if model is shown:
                self.parts["cells"].append(cells.assign(setup=self.setup))
            owner = self.tags if alike else Tags(setup=self.setup, debiasing=model.model)
            held_out = cells[cells["split"] != "train"]
            self.notes += group_sizes.cell_warnings(held_out, owner, self.audit.min_group)
        if not alike:
            text = "The models' test rows differ, in content or order, so they are not paired, and "
            text += f"the distribution shown is that of {shown.model}."
            self.notes.append(self.tags.note("data", text))
        self.notes += [self.tags.note("left_out", text) for text in cautions.left_out(self.models)]


def _precedence(model: Predictions) -> list[int]:
    """Calibration and test rows must decide nothing about a policy."""
    source, others = model.source, model.rows["split"].isin(["train", "validation"]).to_numpy()
    others = others if others.any() else ~others
    listed = source.by_class if isinstance(source, OutputColumns) else source.by_output
    return tie_order(model.outputs.logits[others], [source.classes.index(c) for c in listed])


def _can_pool(seeds: list[Predictions]) -> bool:
    return len(seeds) > 1 and not any(m.decides_itself for m in seeds) and same_rows(seeds)


def _share_ood_rows(models: list[Predictions]) -> bool:
    sets = [model.rows["ood_set"].astype(object) for model in models]
    return models[0].has("ood") and all(names.equals(sets[0]) for names in sets)
