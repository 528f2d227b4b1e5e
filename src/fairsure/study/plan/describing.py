"""Describes a planned study to the code that draws its tables, figures and report.

A *study* is one run of the pipeline, and a *setup* is one data set with one model in it. A
`SetupPlan` holds a setup's config and its jobs. A *method* is a debiasing method, a *score* is an
uncertainty score, and a *learner* is a classifier other than the neural network. A setup may be
repeated on resampled rows, once for each *skew* (the share of each class that one group has), and
those copies make up a *skew sweep*. "The paper" is the research paper that fairsure reproduces.

`Study` is the checked config. Its `stand_in` says that the data is generated, and its `base` names
the config shipped with fairsure that it builds on. `Method` and `Score` are base classes, whose
`known` and `named` look up their subclasses by name. A plan's `learner_runs` are its pairs of a
learner and a method, by their name in the results. Its `skew_point`, if it is a resampled copy, has
the `skew` and, as `sweep`, the original setup's name.
"""

from dataclasses import replace

from fairsure import __version__
from fairsure.debiasing.base import Method
from fairsure.paper.layouts import HUB_BIOS
from fairsure.report.paper import paper_views
from fairsure.report.views import Legend, SetupScope, SplitHyperparameters, View, study_views
from fairsure.results.lineage import StudyInfo
from fairsure.store.files import digest
from fairsure.study.config.schema import Study
from fairsure.study.plan.runs import SetupPlan
from fairsure.uncertainty.base import Score


def make_study_info(
    study: Study, training_code: dict[str, str], edits: dict[str, str]
) -> StudyInfo:
    """Record the config and the versions that a study ran with, for its results folder.

    `training_code` has a hash of the code's version for each pipeline step that leads to a trained
    model, by the step's name. Together they get one name, `code`. A user can later set the config
    key `trained_with` to that name, to keep these models after upgrading. `digest` gives a short
    hash of a JSON value. `edits` has a hash of each edited module of fairsure that the study uses.
    """
    return StudyInfo(
        fairsure=__version__,
        config=study.model_dump(mode="json"),
        config_digest=digest(study.model_dump(mode="json", exclude_defaults=True)),
        code=study.trained_with or f"code-{digest(training_code)}",
        training_code=training_code,
        modified_code=edits,
    )


def list_views(study: Study, setup_plans: list[SetupPlan], is_paper: bool) -> list[View]:
    """Return a description of each table and figure that the study will have.

    `study_views` lists those that a study usually gets. With `is_paper` the paper's numbered ones
    replace them, except for the table "findings", which tests whether the paper's findings hold.
    Each `View` is one such description, and its `draw` names the function that makes it. A *scope*
    lists the results that one setup will have.
    """
    scopes = [_describe_setup(plan) for plan in setup_plans]
    usual_views = study_views(scopes)
    if not is_paper:
        return usual_views
    data_is_generated = study.stand_in
    findings = [view for view in usual_views if view.draw == "findings"]
    return [*paper_views(scopes, data_is_generated), *findings]


def _describe_setup(plan: SetupPlan) -> SetupScope:
    """List which results a setup will have, so that its tables can be laid out before any job runs.

    A method's *options* are its own hyperparameters, `method_training` has the settings of the
    training loop that differ for it, and its *grid* lists the options that a search tries.
    """
    setup = plan.setup
    hyperparameters = plan.hyperparameters
    # A score that is `across_seeds` combines the models of several seeds, so one is too few.
    has_several_seeds = len(setup.seeds) > 1
    scores = [
        name for name in setup.scores if has_several_seeds or not Score.named(name).across_seeds
    ]
    ood_scores = []  # the scores that are computed on out-of-distribution rows
    if plan.rows.ood:  # this is None if the setup has no such rows
        ood_scores = [name for name in setup.ood_scores or scores if name in scores]
    # An evaluation split is either the held-out rows as they are, or a subsample with equal
    # demographic groups in each class. `hyperparameters` looks up the config's values for one.
    hyperparameters_by_split: dict[str, SplitHyperparameters] = {
        split: SplitHyperparameters(
            training=hyperparameters.training(split, method=""),  # with no method's overrides
            method_training=setup.method_training,
            options={method: hyperparameters.options(split, method) for method in setup.methods},
        )
        for split in setup.eval_splits
    }
    return SetupScope(
        setup=plan.name,
        source=setup.data.source,  # "file", or the name of a built-in data set
        eval_splits=list(setup.eval_splits),
        methods=[*setup.methods, *plan.learner_runs],  # tables list the learners among the methods
        learner_runs=list(plan.learner_runs),
        scores=scores,
        ood_scores=ood_scores,
        seeds=len(setup.seeds),
        # This adds metrics such as calibration error and the gap in demographic parity.
        extra_metrics=setup.extra_metrics,
        bootstrap=bool(setup.bootstrap),  # whether there are confidence intervals
        search=setup.search,  # whether hyperparameters are tuned by grid search
        sweep=setup.sweep,  # whether every grid point gets test results
        recommend=setup.recommend,  # whether a model is chosen for deployment
        baseline=setup.baseline,  # whether a simple classifier is fitted to compare with
        min_skill=setup.training.min_skill,  # how accurate a model must be, relative to the best
        coverages=setup.coverages,  # shares of the most certain rows to report results for
        settings=hyperparameters_by_split,
        label=setup.data.label,  # the name of the column with the classes
        grids={method: hyperparameters.method_grid(method) for method in setup.methods},
        calibration=setup.extra_metrics,  # whether calibration error is measured
        auc=setup.extra_metrics and "imbalanced" in setup.eval_splits,
        point=plan.skew_point,
        conformal=setup.conformal,
    )


def make_legend(study: Study, setup_plans: list[SetupPlan]) -> Legend:
    """Collect the titles and order of these setups and their methods, scores and learners.

    The legend also says whether the data is generated or differs from the paper's, and whether the
    outputs are the paper's numbered tables and figures.
    """
    method_names = {name for plan in setup_plans for name in plan.setup.methods}
    score_names = {name for plan in setup_plans for name in plan.setup.scores}
    setup_titles = {}
    skew_sweep_titles = {}
    for plan in setup_plans:
        if plan.skew_point:
            original_name = plan.skew_point.sweep
            title = _choose_title(study, original_name)
            skew_sweep_titles[original_name] = title
            setup_titles[plan.name] = f"{title}, skew {plan.skew_point.skew:g}"
        else:
            setup_titles[plan.name] = _choose_title(study, plan.name)
    data_is_generated = study.stand_in
    # The Hugging Face Hub's copy of the paper's biographies has other rows than the paper used.
    uses_hub_biographies = any(plan.setup.data.source == HUB_BIOS for plan in setup_plans)
    legend = Legend.of(
        [method for name, method in Method.known().items() if name in method_names],
        [score for name, score in Score.known().items() if name in score_names],
        setup_titles,
        data_is_generated,
        uses_hub_biographies,
    )
    # "miniature" is a small copy of the paper's study. The paper's tables show only one skew.
    is_paper = study.base in ("paper", "miniature") and not skew_sweep_titles
    legend = replace(
        legend,
        is_paper=is_paper,
        sweeps=skew_sweep_titles,
        figure_width=study.figure_width,
        outcomes=study.outcomes,
    )
    learner_method_pairs = [pair for plan in setup_plans for pair in plan.learner_runs.values()]
    # This lists each pair among the legend's methods, under a title that joins the two.
    return legend.with_learners(learner_method_pairs)


def _choose_title(study: Study, setup_name: str) -> str:
    """Return a setup's title from the config, or else its name.

    A study's only setup is named after its data instead, if that is the demo's or a single file.
    The demo is a built-in source of generated biographies.
    """
    setup = study.setups[setup_name]
    if setup.title:
        return setup.title
    if len(study.setups) == 1:
        if setup.data.source == "demo":
            return "Generated biographies"
        if setup.data.file and setup.data.file.name:
            return setup.data.file.name
    return setup_name
