"""The core of an audit: it measures existing models by their predictions, and chooses a policy.

A *policy* is a decision rule that sends uncertain rows to human review, and a *goal* is a guarantee
that the user asks of it. A `Decision` records the chosen model and policy, or why there is none.
The *incumbent* is the baseline model that the policy is compared with. *Calibration* rows are held
out to *certify* the policy, which is to prove its goals statistically. A *score* is an uncertainty
score. A *unit* is a set of rows that are not independent, such as one patient's.

Each model is measured in each *evaluation split*: "imbalanced" is the held-out rows as given, and
"balanced" is a subsample with equally large groups in each class. The split "ood" holds
out-of-distribution rows. `Tags` say which model a result or a warning (a `Note`) is about, and
`tags.note(kind, text)` makes such a warning. The data set's name is in their field `setup`. In
tags, candidates and decisions, the field `debiasing` has the model's name.

A `Predictions` holds one model's `rows` (a data frame) and `outputs` (arrays), for one random seed.
Its `source` says where the outputs were read from, and its `user_scores` are score columns that
came with the user's file. It `has_logits` unless it gives only a predicted class, with or without
that class's probability, and it `has_confidence` if that probability is known. `have_same_rows`
says whether models list the same examples in the same order. A *fitted* score must be fitted on
some rows first. A model *can score new rows* if it has a score that is not fitted. A
`CandidateModel` is a model in the form that the search for a policy takes. `AuditSettings` are the
user's options. A *group* is a demographic group, such as women.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import pandas as pd

from fairsure.auditing import cautions
from fairsure.auditing.candidates import (
    build_candidate,
    build_manifest,
    choose_incumbent,
    sketch_training_rows,
)
from fairsure.auditing.impact import Impact
from fairsure.auditing.less_discriminatory import Search
from fairsure.auditing.measuring import (
    Measurements,
    measure_ensemble,
    measure_model,
    positive_class,
    share_ood_rows,
)
from fairsure.auditing.predictions import Predictions, have_same_rows, pair_rows
from fairsure.auditing.regressions import check_comparable, measure_rises
from fairsure.auditing.scoring import (
    available_scores,
    can_score_new_rows,
    single_model_scores,
)
from fairsure.auditing.settings import AuditSettings
from fairsure.auditing.splits import prepare_for_measuring, split_for_goals
from fairsure.common.errors import FairsureError, full_list
from fairsure.common.notes import Kind, Note, Tags
from fairsure.common.options import setting
from fairsure.common.parallel import parallel_map
from fairsure.data import group_sizes
from fairsure.data.copies import COPIES, copies_note
from fairsure.data.groups import UNIT
from fairsure.data.outcomes import check_outcomes
from fairsure.data.splits import EVAL_SPLITS
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import can_apply, chosen_among, recertify, recommend
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.forms import depends_only_on_logits
from fairsure.decision.frames import decision_frames
from fairsure.decision.goals.max_miss import example_goal
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.report.views import ENSEMBLE, SetupScope
from fairsure.results.gather import Results
from fairsure.results.rows import frame_of
from fairsure.sources.columns import OutputColumns
from fairsure.sources.ties import break_ties, tie_order
from fairsure.uncertainty.base import State


def no_policy_reason() -> str:
    """Say why a model gets no policy when there are no validation rows to choose one on.

    With a goal, such rows would be held out. `example_goal()` gives an option that sets one,
    written for the command line or for Python, whichever the user is calling from.
    """
    return f"it needs a goal such as {example_goal()}, or validation rows"


NO_POLICY = no_policy_reason()  # The same reason, always worded for the command line.
NO_SCORE = "abstaining needs a probability, a confidence or an uncertainty_<name> column"


class Auditor:
    """Prepares the audited models' rows, and computes all their results in `results()`.

    Attributes:
        models: One entry for each model and seed, with all their rows in a common order, and with
            tied logits nudged so that one class wins.
        seeds_by_name: The same entries by model name, with the incumbent first.
        ensembles: Those lists of seeds that can be averaged into an ensemble.
        goal_splits: The rows with validation and calibration rows held out, if goals need that.
        impact: The favourable class and the reference groups, if the user named that class.
        notes: The warnings so far.
        candidates: The models as the search for a policy takes them. `results()` sets it.
        manifest: The decision with how to apply it to new rows, which is saved as the policy's
            file. `results()` sets it.
        fitted: The arrays of the policy's fitted parts, such as its out-of-distribution check, by
            the part's name. A `State` is a dict of arrays by name. `results()` sets it.
    """

    def __init__(
        self,
        models: list[Predictions],
        settings: AuditSettings,
        warnings: list[str],
        column_descriptions: list[str],
    ) -> None:
        """Check the models, and prepare their rows for measuring and for choosing a policy.

        `warnings` came up while the user's tables were read, and `column_descriptions` say which
        column was read as what. `prepare_for_measuring` marks the balanced subsample, and the
        groups of under `min_group` rows, which are not compared. `stand_in` says that the data is
        generated.
        """
        self.settings = settings
        self.column_descriptions = column_descriptions
        self.tags = Tags(setup=settings.setup)
        self.eval_splits = list(EVAL_SPLITS) if settings.groups.columns else ["imbalanced"]
        # `for_classes` spells the classes in the goals as the model does, and refuses a goal for a
        # class that the model does not have.
        for model in models:
            self.goals = settings.goals.for_classes(model.source.classes)
        # To abstain is to send a row to human review, which takes a score.
        can_abstain = any(map(can_score_new_rows, models))

        self.notes: list[Note] = []
        models, pairing_warnings = pair_rows(models)  # It puts their rows in a common order.
        self.add_warnings("data", warnings + pairing_warnings)
        models = prepare_for_measuring(models, settings.min_group)
        self.goal_splits = None
        if self.goals and can_abstain:  # `goals` is true if the user set a goal or an error's cost.
            self.goal_splits = split_for_goals(models, settings.min_group)
        self.unit_name = _shared_unit_name(models)
        if self.unit_name == COPIES:  # The units are sets of duplicate rows that were detected.
            # The column `UNIT` has each row's unit as a code, which is -1 for a row with none.
            # `copies_note` writes a warning that says how many rows are duplicates.
            units = models[0].rows[UNIT]
            self.add_warnings("data", [copies_note(units[units >= 0].to_numpy())])
        if self.goal_splits and self.goal_splits.warning:
            self.add_warnings("held_out", [self.goal_splits.warning])

        check_outcomes(settings.outcomes, models[0].source.classes)
        self.incumbent = choose_incumbent(models, settings.incumbent)
        self.tie_break_orders = {
            (model.name, model.seed): _tie_break_order(self._with_goal_splits(model))
            for model in models
        }
        self.models = [self._settle_ties(model) for model in models]
        self.seeds_by_name = _group_seeds(self.models, self.incumbent)
        self.ensembles = list(filter(_can_form_ensemble, self.seeds_by_name.values()))
        self.impact = self._find_impact()
        self._alternatives_search = self._plan_alternatives_search()
        if settings.fail_if_worse is not None:
            check_comparable(self.models)
        if settings.conformal:
            self.add_warnings("data", cautions.check_models_have_sets(self.models))

        self._frames_by_table: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self.candidates: list[CandidateModel] = []
        self.fitted: dict[str, State] = {}
        reason = no_policy_reason() if can_abstain else NO_SCORE
        # Until `results()` chooses a policy, the decision says that there is none, and why.
        no_policy = Decision(state="none", goals=self.goals, reason=reason)
        self.manifest = Manifest(decision=no_policy, generated_data=settings.stand_in)

    def add_warnings(self, kind: Kind, texts: list[str]) -> None:
        """Record warnings about the audit as a whole. The report places them by their `kind`.

        A `Kind` is the name of a category, such as "data" for a warning about the rows as given.
        """
        self.notes += [self.tags.note(kind, text) for text in texts]

    @property
    def _incumbent_first(self) -> list[Predictions]:
        """All the models, beginning with the incumbent's seeds."""
        return [model for seeds in self.seeds_by_name.values() for model in seeds]

    def _find_impact(self) -> Impact | None:
        """Find the favourable class and the reference groups in the data, if the user named any."""
        if self.settings.favourable is None:
            return None
        if not self.settings.groups.columns:
            raise FairsureError(
                f"{setting('favourable')} compares groups. Name their column with "
                f"{setting('group')}."
            )
        rows = self._incumbent_first[0].rows
        test_rows = rows[rows["split"] == "test"]
        return Impact.of(self.settings.favourable, self.settings.reference, test_rows)

    def _plan_alternatives_search(self) -> Search | None:
        """Prepare the search for less discriminatory alternatives, or warn why there is none."""
        rows = self._incumbent_first[0].rows
        if not self.impact or len(rows["label"].cat.categories) != 2:
            return None
        search, obstacle = None, "the models' rows differ"
        if len(self.models) == 1 and not self.models[0].has_logits:
            obstacle = "there is one model, and it has no score to set another threshold on"
        elif have_same_rows(self.models):
            search = Search.of(rows, self.impact)
            obstacle = "there are too few rows to choose them on some and measure them on others"
        if not search:
            warning = f"Less discriminatory alternatives were not sought, because {obstacle}."
            self.add_warnings("left_out", [warning])
        return search

    def _with_goal_splits(self, model: Predictions) -> Predictions:
        """Return the model with its rows in the splits that choose and certify a policy.

        Those are the validation and calibration splits that were held out for the user's goals. If
        there are no `goal_splits`, the model is returned as it is.
        """
        return replace(model, rows=self.goal_splits.rows) if self.goal_splits else model

    def _settle_ties(self, model: Predictions) -> Predictions:
        """Nudge tied logits so that one class wins, and warn about how predictions are made.

        The warnings say if classes are tied, or if a column of the file overrules the logits.
        `order` has the class codes in the order that they win a tie.
        """
        order = self.tie_break_orders[model.name, model.seed]
        tags = replace(self.tags, debiasing=model.name, seed=model.seed)
        self.notes += [
            tags.note("data", text) for text in cautions.prediction_warnings(model, order)
        ]
        if not model.has_logits:
            return model
        logits = break_ties(model.outputs.logits, order)
        return replace(model, outputs=replace(model.outputs, logits=logits))

    def scope(self) -> SetupScope:
        """Say which models, scores and metrics the results will have, without computing any.

        The report chooses its tables and figures by this `SetupScope`. Its `methods` are the
        models' names, `recommend` says whether a policy will be chosen, and `extra_metrics` adds
        the gaps between groups in equalised odds and demographic parity, and more summaries of the
        risk-coverage curve. `coverages` are fractions of rows not sent to review, at which metrics
        are reported too. The `headline` score is shown where there is room for one: hybrid
        uncertainty quantification ("huq") if every model allows that, and otherwise softmax
        response ("sr"). An ensemble is measured on out-of-distribution rows only if its seeds share
        them.
        """
        models_with_ood = [model for model in self.models if model.has_split("ood")]
        all_allow_huq = all("huq" in available_scores(model) for model in self.models)
        return SetupScope(
            setup=self.settings.setup,
            source="audit",
            eval_splits=self.eval_splits,
            methods=list(self.seeds_by_name),
            scores=_score_names(self.models, bool(self.ensembles)),
            ood_scores=_score_names(models_with_ood, any(map(share_ood_rows, self.ensembles))),
            # This is the largest number of seeds that any model has.
            seeds=max(Counter(model.name for model in self.models).values()),
            extra_metrics=True,
            bootstrap=bool(self.settings.bootstrap),  # Whether there are confidence intervals.
            coverages=list(dict.fromkeys(self.settings.coverages)),
            recommend=any(map(can_score_new_rows, self._models_for_policy())),
            label=self.settings.label,  # The name of the column with the true class.
            reading=self.column_descriptions,  # They say which column was read as what.
            has_groups=bool(self.settings.groups.columns),
            # These two say whether ROC-AUC and the calibration of probabilities are measured.
            auc=any(model.has_logits for model in self.models),
            calibration=any(model.has_confidence for model in self.models),
            # Of two classes, this is the one that the report calls positive. With more, it is None.
            positive=positive_class(self.models[0], self.settings, self.goals),
            headline="huq" if all_allow_huq else "sr",
            incumbent=self.incumbent,
            favourable=self.impact.favourable if self.impact else None,
            has_alternatives=self._alternatives_search is not None,
            fail_if_worse=self.settings.fail_if_worse,
            conformal=self.settings.conformal,
        )

    def results(
        self,
        workers: int = 1,
        earlier_decision: Decision | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Results:
        """Measure every model and ensemble, choose a policy, and return the result tables.

        It also sets `manifest`, `fitted` and `candidates`. `earlier_decision` is from an earlier
        run of the same audit, and is kept if the rows still certify it.

        `Results` holds the tables by name, with the warnings. `summarised()` adds rows for means
        over seeds and for differences from the incumbent, and from the score "sr" (softmax
        response). `workers` is the number of processes, and this one calls `meanwhile` while they
        measure.
        """
        self._count_rows()
        for measurements in self._measure_all(workers, meanwhile):
            self.notes += measurements.notes
            for table, frame in measurements.frames:
                self._frames_by_table[table].append(frame)
        worse_models = self._test_against_incumbent()
        if self._alternatives_search:
            alternatives = self._alternatives_search.run(self._incumbent_first)
            tags = replace(self.tags, eval_split="imbalanced").as_dict()
            self._frames_by_table["less_discriminatory"].append(alternatives.assign(**tags))
        self.candidates = [
            build_candidate(
                model, self.settings, self.incumbent, self.tie_break_orders[model.name, model.seed]
            )
            for model in self._models_for_policy()
            # With a goal, a model is chosen only with enough review to leave no cell worse off.
            if self.goals.promises or model.name not in worse_models
        ]
        self._choose_policy(earlier_decision)
        # The empty dict is for records of a training pipeline's jobs, and an audit has none.
        return Results.of(self._frames_by_table, {}, self.notes).summarised(self.incumbent)

    def _test_against_incumbent(self) -> set[str]:
        """Record any rises of error rates that the user asked about, and name the failed models."""
        if self.settings.fail_if_worse is None:
            return set()
        rises = pd.concat(measure_rises(self._incumbent_first, self.incumbent, self.settings))
        self._frames_by_table["metrics"].append(rises)
        return set(rises.loc[rises["low"] > 100 * self.settings.fail_if_worse, "debiasing"])

    def _count_rows(self) -> None:
        """Record the size of each cell, which is one class in one group, and warn of small ones.

        Only the first model's sizes go into the table. If the models' test rows differ, each
        model's are checked. This also warns of the scores that cannot be computed.
        """
        share_test_rows = have_same_rows(self.models, "test")
        first = self.models[0]
        for model in [first] if share_test_rows else self.models:
            # This table has the number of rows in each cell, for each split and evaluation split.
            cells = group_sizes.count_cells(model.rows)
            cells = cells[cells["eval_split"].isin(self.eval_splits)]
            if self.settings.groups.columns:
                model_phrase = "" if share_test_rows else f" of {model.name!r}"
                # This raises an error unless some class has test rows in two or more groups.
                group_sizes.require_comparable(cells, ("test",), model_phrase)
            if model is first:
                self._frames_by_table["cells"].append(cells.assign(setup=self.settings.setup))
            tags = self.tags if share_test_rows else replace(self.tags, debiasing=model.name)
            held_out_cells = cells[cells["split"] != "train"]
            # These warn of rows of unknown group, of groups under `min_group` rows, and of small or
            # empty cells.
            self.notes += group_sizes.cell_warnings(held_out_cells, tags, self.settings.min_group)
        if not share_test_rows:
            warning = (
                "The models' test rows differ, in content or order, so they are not paired, and "
                f"the distribution shown is that of {first.name}."
            )
            self.add_warnings("data", [warning])
        # "left_out" is the kind of warning for a score or a model that could not be used.
        self.add_warnings("left_out", list(cautions.left_out_warnings(self.models)))

    def _measure_all(self, workers: int, meanwhile: Callable[[], object]) -> list[Measurements]:
        """Measure every model and then every ensemble, in each evaluation split, in parallel.

        A `Measurements` holds the result tables and warnings of one of them in one evaluation
        split.
        """

        def measure_one_model(task: tuple[str, Predictions]) -> Measurements:
            """Compute the metrics of one model in one evaluation split."""
            eval_split, model = task
            return measure_model(model, eval_split, self.settings, self.goals, self.impact)

        def measure_one_ensemble(task: tuple[str, list[Predictions]]) -> Measurements:
            """Measure an ensemble, whose ties are settled as they are for its first seed."""
            eval_split, seeds = task
            order = self.tie_break_orders[seeds[0].name, seeds[0].seed]
            return measure_ensemble(seeds, eval_split, self.settings, order)

        model_tasks = list(product(self.eval_splits, self.models))
        ensemble_tasks = list(product(self.eval_splits, self.ensembles))
        return [
            *parallel_map(workers, measure_one_model, model_tasks, "Measuring", meanwhile),
            *parallel_map(workers, measure_one_ensemble, ensemble_tasks, "Measuring ensembles"),
        ]

    def _models_for_policy(self) -> list[Predictions]:
        """Return the models that a policy can be chosen for, and the incumbent to compare with.

        All of them need validation rows. The former also need a score that new rows can be given.
        """
        return [
            model
            for model in map(self._with_goal_splits, self.models)
            if model.has_split("validation")
            and (can_score_new_rows(model) or model.name == self.incumbent)
        ]

    def _choose_policy(self, earlier_decision: Decision | None) -> None:
        """Choose a model and policy among `candidates`, and set `manifest` and `fitted` for it.

        An earlier run's decision is kept if it still holds, and otherwise `recommend` searches for
        a new one. `goals.promises` lists the goals that the user set. `chosen_among` finds the
        candidate that a decision names, and `fitted.states` gives the arrays of any helper models
        that were fitted for its policy, such as an out-of-distribution check.
        """
        eligible_names = {
            candidate.debiasing
            for candidate in self.candidates
            if can_score_new_rows(self.seeds_by_name[candidate.debiasing][0])
        }
        self._warn_of_ineligible(sorted(set(self.seeds_by_name) - eligible_names))
        if not eligible_names:
            if self.goals.promises:  # The results must say that the guarantees were not met.
                self._record_decision(self.manifest.decision, [])
            return
        decision = self._recertify(earlier_decision) if earlier_decision else None
        if decision is None:
            decision = recommend(self.candidates, self._search_settings())
        chosen = chosen_among(self.candidates, decision)
        if chosen and chosen.fitted:
            self.fitted = chosen.fitted.states(decision.policy)
        self._record_decision(decision, self.candidates)
        if chosen and self.impact and decision.is_certified:
            ratios = self.impact.measure_policy(chosen.apply_policy(decision.policy, "test"))
            tags = replace(
                self.tags, eval_split="imbalanced", debiasing=decision.debiasing, seed=decision.seed
            )
            self._frames_by_table["metrics"].append(frame_of(ratios).assign(**tags.as_dict()))
        self.manifest = Manifest(decision=decision, generated_data=self.settings.stand_in)
        for model in self.seeds_by_name.get(decision.debiasing, []):
            if model.seed == decision.seed:
                order = self.tie_break_orders[model.name, model.seed]
                self.manifest = build_manifest(decision, self.settings, model, order)
                self.fitted |= sketch_training_rows(model)

    def _warn_of_ineligible(self, names: list[str]) -> None:
        """Warn that no policy can be chosen for these models, and say why.

        They lack validation rows, cannot score new rows, or are worse than the incumbent. The
        message calls the chosen model and policy the "recommendation". The kind "left_out" is for a
        model that is not used.
        """
        names_by_reason = defaultdict(list)
        for name in names:
            model = self._with_goal_splits(self.seeds_by_name[name][0])
            reason = f"it fails {setting('fail_if_worse')}"
            if not can_score_new_rows(model):
                reason = NO_SCORE
            elif not model.has_split("validation"):
                reason = no_policy_reason()
            names_by_reason[reason].append(name)
        warnings = [
            f"No recommendation considers {full_list(model_names)}: {reason}."
            for reason, model_names in names_by_reason.items()
        ]
        self.add_warnings("left_out", warnings)

    def _recertify(self, earlier_decision: Decision) -> Decision | None:
        """Return an earlier decision with fresh results, or None if it no longer holds.

        It holds if its model is still among the candidates, its policy can be applied to that model
        unchanged (`can_apply`), and any certified goals pass their statistical tests again
        (`recertify`, which otherwise gives None).
        """
        candidate = chosen_among(self.candidates, earlier_decision)
        policy = earlier_decision.policy
        # A gate or a model of groups is fitted anew in each run, and would not be the same.
        has_fitted_parts = policy.gate is not None or policy.infers_groups
        if candidate and not has_fitted_parts and can_apply(policy, candidate):
            return recertify(earlier_decision, self.candidates)
        return None

    def _search_settings(self) -> SearchSettings:
        """Tell the search for a policy its goals, the scores it may use, and how rows were split.

        A fitted score is not saved, so nobody could apply a threshold on it later. It is ruled out,
        unless every model's file has a column of that name. A score is fitted if it has splits that
        it `fits_on`. `registered` has all known scores that need no ensemble, and `counted_by` says
        what links the rows of a unit.
        """
        user_score_names = [set(model.user_scores) for model in self.models]
        in_every_file = set.intersection(*user_score_names)
        in_any_file = set.union(*user_score_names)
        registered = single_model_scores()
        unusable = {name for name, score in registered.items() if score.fits_on} - in_every_file
        # The search may add an offset to each class's logit. It can then recompute only the scores
        # that need nothing but the logits, which it is given as `of_logits`.
        scores_of_logits = [
            name
            for name, score in registered.items()
            if name not in in_any_file and depends_only_on_logits(name, score)
        ]
        split_of_row = self._with_goal_splits(self.models[0]).rows["split"]
        can_pool = bool(self.goal_splits and self.goal_splits.can_pool_validation_rows)
        return SearchSettings(
            goals=self.goals,
            scores=[name for name in self.scope().scores if name not in unusable],
            of_logits=scores_of_logits,
            calibration_rows=int((split_of_row == "calibration").sum()),
            counted_by=self.unit_name,
            # This is true if validation and calibration rows are two parts of one random sample, so
            # that both may certify a policy that was the only one to choose from.
            can_pool_validation_rows=can_pool,
        )

    def _record_decision(self, decision: Decision, candidates: list[CandidateModel]) -> None:
        """Add the rows that describe the decision to the result tables.

        `decision_frames` gives them by the name of their table. They are tagged "imbalanced", since
        a policy is measured on the held-out rows as given.
        """
        tags = replace(self.tags, eval_split="imbalanced")
        for table, frame in decision_frames(decision, candidates, tags).items():
            self._frames_by_table[table].append(frame)


def _shared_unit_name(models: list[Predictions]) -> str | None:
    """Return what links the rows of a unit, such as a column's name, or None if there are no units.

    There are units if the first model's rows have the column `UNIT`. That column may have been
    copied from a later model, so the name is that of the first model that has one.
    """
    if UNIT not in models[0].rows:
        return None
    return next((model.unit_name for model in models if model.unit_name), None)


def _tie_break_order(model: Predictions) -> list[int]:
    """Return the class codes in the order that they win a tie between logits.

    The higher mean probability wins, and then the earlier column or output. The mean is taken over
    training and validation rows, because calibration and test rows must not influence a policy.
    With no such rows there is no policy, and all rows are used.
    """
    is_used = model.rows["split"].isin(["train", "validation"]).to_numpy()
    if not is_used.any():
        is_used = ~is_used
    # The outputs are in a table's columns (`OutputColumns`), or come from running a model. Either
    # way, this lists the classes in the order of those columns or outputs.
    source = model.source
    classes_as_listed = source.by_class if isinstance(source, OutputColumns) else source.by_output
    codes_as_listed = [source.classes.index(name) for name in classes_as_listed]
    # `tie_order` sorts the codes by mean probability, and keeps their order where that is equal.
    return tie_order(model.outputs.logits[is_used], codes_as_listed)


def _group_seeds(models: list[Predictions], incumbent: str) -> dict[str, list[Predictions]]:
    """Collect the seeds of each model by its name, with the incumbent first and the rest sorted."""
    seeds_by_name: dict[str, list[Predictions]] = {}
    for model in sorted(models, key=lambda model: (model.name != incumbent, model.name)):
        seeds_by_name.setdefault(model.name, []).append(model)
    return seeds_by_name


def _can_form_ensemble(seeds: list[Predictions]) -> bool:
    """Return whether there are several seeds on the same rows that all predict by their logits.

    A model `has_explicit_predictions` if a column or a threshold gives its predicted class instead.
    """
    if len(seeds) < 2 or any(model.has_explicit_predictions for model in seeds):
        return False
    return have_same_rows(seeds)


def _score_names(models: list[Predictions], with_ensemble: bool) -> list[str]:
    """List the scores that any of the models has, the user's own too, and then the ensemble's.

    `available_scores` are those that fairsure can compute for a model. `ENSEMBLE` is the name of
    the score that is computed from the mean probabilities of a model's seeds.
    """
    names = []
    for model in models:
        names += [*available_scores(model), *model.user_scores]
    names = list(dict.fromkeys(names))
    if with_ensemble:
        names.append(ENSEMBLE)
    return names
