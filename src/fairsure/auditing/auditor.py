"""Audited models through the analysis, with what is particular to files that others wrote."""

from collections import Counter, defaultdict

import pandas as pd

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.scoring import obstacle, possible_scores, predictor_of, single_scores
from fairsure.auditing.settings import Audit
from fairsure.auditing.splits import assign_splits, same_rows
from fairsure.data import census, splits
from fairsure.decision.candidates import Entrant, can_shift
from fairsure.decision.choose import recommend
from fairsure.decision.record import decision_frame
from fairsure.decision.search import Search
from fairsure.errors import listing
from fairsure.metrics.selection import MIN_SKILL
from fairsure.notes import Note, Tags
from fairsure.report.views import ENSEMBLE, Scope
from fairsure.results import analysis
from fairsure.results.gather import Results
from fairsure.results.measure import Measures
from fairsure.uncertainty.base import Score

DRAWS = 1000


class Auditor:
    def __init__(self, models: list[Predictions], audit: Audit) -> None:
        self.audit, self.setup, self.tags = audit, audit.setup, Tags(setup=audit.setup)
        self.measures = Measures(True, DRAWS, tuple(dict.fromkeys(audit.coverages)))
        self.models, held_out = assign_splits(models, bool(audit.goals), audit.min_group)
        for model in models:
            audit.goals.check_classes(model.rows["label"].cat.categories)
        names = sorted({m.model for m in models}, key=lambda n: (n.casefold() != "standard", n))
        self.seeds = {name: [m for m in self.models if m.model == name] for name in names}
        self.ensembles = {n: ms for n, ms in self.seeds.items() if len(ms) > 1 and same_rows(ms)}
        self.parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self.notes = [self.tags.note("data", text) for text in held_out]

    def scope(self) -> Scope:
        """What the results will hold, which is known before any is computed."""

        def scores(models: list[Predictions], ensembles: bool) -> list[str]:
            names = [name for model in models for name in (*possible_scores(model), *model.given)]
            return [*dict.fromkeys(names), *[ENSEMBLE] * ensembles]

        with_ood = [model for model in self.models if model.has("ood")]
        return Scope(
            setup=self.setup,
            source="audit",
            eval_splits=list(splits.EVAL_SPLITS),
            methods=list(self.seeds),
            scores=scores(self.models, bool(self.ensembles)),
            ood_scores=scores(with_ood, any(map(_share_ood_rows, self.ensembles.values()))),
            seeds=max(Counter(model.model for model in self.models).values()),
            extra_metrics=True,
            bootstrap=True,
            coverages=list(self.measures.coverages),
            recommend=any(model.has("validation") for model in self.models),
            headline="huq" if all("huq" in possible_scores(m) for m in self.models) else "sr",
        )

    def results(self) -> Results:
        self._describe_rows()
        entrants = []
        for eval_split in splits.EVAL_SPLITS:
            chooses = eval_split == "imbalanced"
            for model in self.models:
                predictor = predictor_of(model, self.setup, eval_split)
                scored = self._analyse(
                    predictor, possible_scores(model), [*analysis.LABELLED, "ood"]
                )
                self.notes += _stray_classes(model, scored)
                if chooses and model.has("validation"):
                    entrants.append(_entrant(predictor, scored))
            for models in self.ensembles.values():
                pooled = analysis.ensemble_of(
                    [predictor_of(m, self.setup, eval_split) for m in models]
                )
                wanted = ["test", "ood"] if _share_ood_rows(models) else ["test"]
                self._analyse(pooled, {ENSEMBLE: Score.named(ENSEMBLE)()}, wanted)
        self._recommend(entrants)
        return Results.of(self.parts, {}, self.notes).summarised()

    def _analyse(
        self, predictor: analysis.Predictor, scores: dict[str, Score], wanted: list[str]
    ) -> analysis.Scored:
        scored = analysis.score(predictor, scores, wanted)
        found = [analysis.evaluate(scored, self.measures)]
        if "ood" in scored.splits:
            found.append(analysis.evaluate_ood(scored, extra=True))
        for name, frame in (item for frames in found for item in frames.items()):
            self.parts[name].append(frame)
        self.notes += scored.notes
        return scored

    def _recommend(self, entrants: list[Entrant]) -> None:
        if absent := [n for n in self.seeds if all(e.debiasing != n for e in entrants)]:
            text = f"No recommendation considers {listing(absent)}: that needs validation rows"
            self.notes.append(self.tags.note("left_out", f"{text}, or a goal."))
        if not entrants:
            return
        # A fitted score lives only in this process, so nobody could apply a threshold on it.
        given = set.intersection(*(set(model.given) for model in self.models))
        fitted = {name for name, score in single_scores().items() if score.fits_on} - given
        usable = [name for name in self.scope().scores if name not in fitted]
        size = int((self.models[0].rows["split"] == "calibration").sum())
        own = {name for model in self.models for name in model.given}
        shiftable = [n for n, s in single_scores().items() if n not in own and can_shift(n, s)]
        decision = recommend(entrants, Search(self.audit.goals, usable, shiftable, size, MIN_SKILL))
        self.parts["decisions"].append(decision_frame(self.setup, decision))

    def _describe_rows(self) -> None:
        alike, shown = same_rows(self.models, "test"), self.models[0]
        for model in [shown] if alike else self.models:
            cells = census.count_cells(model.rows)
            census.require_comparable(cells, ("test",))
            if model is shown:
                self.parts["cells"].append(cells.assign(setup=self.setup))
            owner = self.tags if alike else Tags(setup=self.setup, debiasing=model.model)
            self.notes += census.cell_warnings(
                cells[cells["split"] != "train"], owner, self.audit.min_group
            )
        if not alike:
            text = "The models' test rows differ, in content or order, so they are not paired, and "
            text += f"the distribution shown is that of {shown.model}."
            self.notes.append(self.tags.note("data", text))
        reasons = defaultdict(list)
        for model in self.models:
            for score in single_scores().values():
                if reason := obstacle(score, model):
                    reasons[reason].append(score.title)
        for reason, titles in reasons.items():
            text = f"Left out, because {reason}: {listing(dict.fromkeys(titles), 20)}."
            self.notes.append(self.tags.note("left_out", text))


def _entrant(predictor: analysis.Predictor, scored: analysis.Scored) -> Entrant:
    name, seed = predictor.tags.debiasing or "", predictor.tags.seed
    return Entrant(
        name, seed, scored.splits.__getitem__, lambda split: predictor.outputs(split).logits
    )


def _share_ood_rows(models: list[Predictions]) -> bool:
    sets = [model.rows["ood_set"].astype(object) for model in models]
    return models[0].has("ood") and all(names.equals(sets[0]) for names in sets)


def _stray_classes(model: Predictions, scored: analysis.Scored) -> list[Note]:
    """A column such as logit_margin is easily taken for a class."""
    predictions = scored.splits["test"]["prediction"]
    strays = predictions[~predictions.isin(model.rows["label"].dropna())]
    if strays.empty:
        return []
    text = f"It predicts {listing(strays.unique())}, which is never a label, {len(strays):,} times."
    return [scored.tags.note("few_rows", f"{text} Is that column a class?")]
