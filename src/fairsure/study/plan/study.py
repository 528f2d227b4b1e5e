"""A whole study as a plan: its setups' jobs, then what is published from them."""

from dataclasses import replace

from fairsure import __version__
from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.debiasing.base import Method
from fairsure.decision.forms import depends_only_on_logits
from fairsure.decision.gate import DENSITY
from fairsure.learners.base import Learner
from fairsure.paper.layouts import HUB_BIOS
from fairsure.records import to_json
from fairsure.report.files import PAGE, PUBLISHED
from fairsure.report.paper import paper_views
from fairsure.report.views import (
    Legend,
    RequiredResults,
    SetupScope,
    SkewPoint,
    SplitHyperparameters,
    View,
    study_views,
)
from fairsure.results.lineage import StudyInfo
from fairsure.store.files import digest
from fairsure.store.origin import policy_key
from fairsure.study.config.load import options_by_score
from fairsure.study.config.schema import Study, column_settings
from fairsure.study.plan.data import refuse_unasked_unit
from fairsure.study.plan.graph import Graph
from fairsure.study.plan.job import Job, Machine, Plan
from fairsure.study.plan.runs import SetupPlan, plan_setup
from fairsure.study.plan.settings import (
    Collect,
    Deploy,
    Draw,
    Partial,
    Publish,
    Recommend,
    Report,
    Settings,
)
from fairsure.uncertainty.base import Score


def plan_study(study: Study, tables_apart: bool = False) -> Plan:
    """`tables_apart` gives each table a job of its own, as the paper's always have."""
    graph = Graph(study)
    plans = (plan for named in study.setups.items() for plan in plan_setup(graph, *named))
    setups = {plan.name: plan for plan in plans}
    deciding = (plan for plan in setups.values() if plan.setup.recommend)
    decisions = [_decide(graph, plan, len(setups)) for plan in deciding]
    everything = [job for plan in setups.values() for job in _results(plan)]
    everything += [recommend for recommend, _ in decisions]
    gathered = Collect(study.notes, _rivals(study), _baselines(setups))
    collect = graph.add("collect", study.name, gathered, results=everything)
    legend, about = _legend(study, setups), _about(graph)
    scopes = [_scope(plan) for plan in setups.values()]
    views = study_views(scopes)
    if legend.is_paper:
        views = [*paper_views(scopes, study.stand_in), *(v for v in views if v.draw == "findings")]

    def draw(stage: str, name: str, own: list[View]) -> Job:
        needs = (need for view in own for need in view.needs)
        jobs = {job.id: job for need in needs for job in _needed(setups, collect, need)}
        files = [file for view in own for file in view.files]
        return graph.add(stage, name, Draw(own, legend), published=files, results=[*jobs.values()])

    tables = [view for view in views if view.kind == "tables"]
    figures = {v.name: draw("figures", v.name, [v]) for v in views if v.kind == "figures"}
    if legend.is_paper or tables_apart:
        written = {view.name: draw("table", view.name, [view]) for view in tables}
    else:
        written = dict.fromkeys((view.name for view in tables), draw("tables", "all", tables))
    publish = graph.add("publish", "results", Publish(about), published=PUBLISHED, results=collect)
    page = Report(views, legend, about)
    drawn = list(figures.values())
    report = graph.add("report", "report", page, published=PAGE, results=collect, figures=drawn)
    final = [publish, report, *drawn, *written.values(), *(install for _, install in decisions)]
    # The finished folders are looked up when this job runs, so they are not its inputs.
    expected = Partial(views, legend, about, [job.folder for job in everything])
    graph.add("partial", "report", expected, published=["partial"])
    targets = {name: job.outputs for name, job in (figures | written).items()}
    targets["all"] = list(dict.fromkeys(path for job in final for path in job.outputs))
    machine = Machine(study.device, study.threads, **dict(study.cluster))
    carried_over = [name for name in study.origin.jobs.values() if name in graph.jobs]
    return Plan(study.folder.as_posix(), graph.jobs, machine, study.stand_in, targets, carried_over)


def _about(graph: Graph) -> StudyInfo:
    study, training_code = graph.study, graph.keys.training_code
    return StudyInfo(
        fairsure=__version__,
        config=study.model_dump(mode="json"),
        config_digest=digest(study.model_dump(mode="json", exclude_defaults=True)),
        code=study.trained_with or f"code-{digest(training_code)}",
        training_code=training_code,
    )


def _rivals(study: Study) -> list[list[str]]:
    """The sets of setups that differ only in their model, its inputs or its training."""
    families: dict[str, list[str]] = {}
    inputs = {"text", "features", "categorical", "ood", "ood_sources"}
    for name, setup in study.setups.items():
        if setup.recommend:
            rows = setup.data.model_dump(mode="json", exclude=inputs), setup.calibration_share
            task = digest([rows, to_json(setup.goals), setup.main_split])
            families.setdefault(task, []).append(name)
    return [names for names in families.values() if len(names) > 1]


def _baselines(setups: dict[str, SetupPlan]) -> dict[str, list[str]]:
    return {
        name: [plan.setup.learners[0], Learner.named(plan.setup.learners[0]).title]
        for name, plan in setups.items()
        if plan.setup.baseline and plan.setup.learners
    }


def _results(plan: SetupPlan) -> list[Job]:
    prepared = [rows.prepare for rows in (plan.rows, plan.ood) if rows]
    measured = [*plan.evaluations(ood=True), *plan.sweep, *plan.baseline]
    return [*prepared, *plan.training.choices.values(), *measured, *plan.vet]


def _needed(setups: dict[str, SetupPlan], collect: Job, need: RequiredResults) -> list[Job]:
    """The jobs behind one of a view's needs."""
    if need.what == "everything":
        return [collect]
    plan = setups[need.setup]
    prepared = [plan.rows.prepare]
    jobs = {
        "rows": prepared,
        "ood_rows": [plan.ood.prepare] if plan.ood else [],
        "choices": list(plan.training.choices.values()),
        "runs": prepared + plan.evaluations(need.eval_split),
        "ood_runs": prepared + plan.evaluations(need.eval_split, ood=True),
        "sweep": plan.sweep,
    }[need.what]
    return [job for job in jobs if not need.methods or job.tags.debiasing in (None, *need.methods)]


def _decide(graph: Graph, plan: SetupPlan, setups: int) -> tuple[Job, Job]:
    """The jobs that choose a model and threshold, and that put them in the study's folder."""
    setup, split = plan.setup, plan.setup.main_split
    runs = [run for run in plan.runs if split in run.splits and run.tags.seed is not None]
    if not setup.infer_groups and not (runs := [run for run in runs if not run.infers_groups]):
        raise FairsureError("Joint infers groups: add another method, or allow infer_groups.")
    options = options_by_score(setup)
    scores = {name: Score.named(name)(**given) for name, given in options.items()}
    # Sampled scores change from call to call, so no threshold on them could be kept.
    steady = [name for name, score in scores.items() if "mc_logits" not in score.reads()]
    if not steady:
        raise FairsureError(
            "A recommendation needs a score with no MC passes: add sr, or set recommend: false."
        )
    tags = Tags(setup=plan.name, eval_split=split)
    goals, predictions = setup.goals, [run.jobs["predict"] for run in runs]
    models = [(run.train.key, run.refit_options) for run in runs]
    kept = graph.study.origin.policies.get(policy_key(to_json(goals), options, models), {})
    if setup.data.unit == "" and goals.promises and not kept:
        refuse_unasked_unit(setup.data)
    of_logits = [name for name in steady if depends_only_on_logits(name, scores[name])]
    plain = ["standard", *setup.learners]
    min_skill = setup.training.min_skill
    recommend = graph.add(
        "recommend",
        plan.name,
        Recommend(goals, steady, of_logits, plain, setup.infer_groups, min_skill, kept),
        tags=tags,
        uses=[type(DENSITY), *map(Score.named, steady)],
        load=plan.measuring.load,
        score=[run.jobs["score"] for run in runs],
        predict=predictions,
        **plan.rows.inputs,
    )
    legend = _legend(graph.study, {plan.name: plan})
    deploy = graph.add(
        "deploy",
        plan.name,
        Deploy(options, column_settings(setup.data), graph.study.stand_in, legend),
        tags=tags,
        uses=[*map(Score.named, steady), *map(Learner.named, setup.learners)],
        load=plan.measuring.load,
        recommend=recommend,
        **plan.rows.inputs,
        predict=predictions,
        train=[run.train for run in runs],
    )
    place = "model" if setups == 1 else f"models/{plan.name}"
    encode = plan.rows.encode if setup.data.needs_encoder else None
    install = graph.add(
        "install", plan.name, Settings(), published=[place], deploy=deploy, encode=encode
    )
    return recommend, install


def _scope(plan: SetupPlan) -> SetupScope:
    setup = plan.setup
    scores = [s for s in setup.scores if len(setup.seeds) > 1 or not Score.named(s).across_seeds]
    given = plan.hyperparameters
    settings: dict[str, SplitHyperparameters] = {
        split: SplitHyperparameters(
            given.training(split, ""),
            setup.method_training,
            {method: given.options(split, method) for method in setup.methods},
        )
        for split in setup.eval_splits
    }
    return SetupScope(
        setup=plan.name,
        source=setup.data.source,
        eval_splits=list(setup.eval_splits),
        methods=[*setup.methods, *plan.learner_runs],
        learner_runs=list(plan.learner_runs),
        scores=scores,
        ood_scores=[s for s in setup.ood_scores or scores if plan.ood and s in scores],
        seeds=len(setup.seeds),
        extra_metrics=setup.extra_metrics,
        bootstrap=bool(setup.bootstrap),
        search=setup.search,
        sweep=setup.sweep,
        recommend=setup.recommend,
        baseline=setup.baseline,
        min_skill=setup.training.min_skill,
        coverages=setup.coverages,
        settings=settings,
        label=setup.data.label,
        grids={method: given.grid(method) for method in setup.methods},
        calibration=setup.extra_metrics,
        point=plan.point,
    )


def _legend(study: Study, setups: dict[str, SetupPlan]) -> Legend:
    def title(name: str, point: SkewPoint | None = None) -> str:
        if point:
            return f"{title(point.sweep)}, skew {point.skew:g}"
        data = study.setups[name].data
        rows = "Generated biographies" if data.source == "demo" else data.file and data.file.name
        return study.setups[name].title or (len(study.setups) == 1 and rows) or name

    methods = {name for plan in setups.values() for name in plan.setup.methods}
    scores = {name for plan in setups.values() for name in plan.setup.scores}
    legend = Legend.of(
        [kind for name, kind in Method.known().items() if name in methods],
        [kind for name, kind in Score.known().items() if name in scores],
        {name: title(name, plan.point) for name, plan in setups.items()},
        study.stand_in,
        any(plan.setup.data.source == HUB_BIOS for plan in setups.values()),
    )
    sweeps = {plan.point.sweep: title(plan.point.sweep) for plan in setups.values() if plan.point}
    is_paper = study.base in ("paper", "miniature") and not sweeps  # its tables are of one skew
    legend = replace(legend, is_paper=is_paper, sweeps=sweeps)
    runs = (run for plan in setups.values() for run in plan.learner_runs.values())
    return legend.with_learners(runs)
