"""A whole study as a plan: its setups' jobs, then what is published from them."""

from dataclasses import asdict
from pathlib import Path

from fairsure import __version__
from fairsure.config.load import options_of
from fairsure.config.schema import Study
from fairsure.debiasing.base import Method
from fairsure.errors import FairsureError
from fairsure.paper.outputs import paper_views
from fairsure.paths import PACKAGE
from fairsure.plan.graph import Graph, source_of
from fairsure.plan.job import Job, Plan, digest
from fairsure.plan.runs import SetupPlan
from fairsure.report.views import Legend, Scope, study_views
from fairsure.results.files import PUBLISHED
from fairsure.storage import Json
from fairsure.uncertainty.base import Score

# What the views read beside Python.
TEMPLATES = [str(path) for path in (PACKAGE / "report/templates").iterdir()]
FIGURES_OF_THE_PAPER = [str(PACKAGE / "paper/published/results.csv")]


def plan_study(study: Study) -> Plan:
    graph = Graph(study)
    setups = {name: SetupPlan(graph, name, setup) for name, setup in study.setups.items()}
    decisions = [
        _decide(graph, plan, len(setups)) for plan in setups.values() if plan.setup.recommend
    ]
    everything = [job for plan in setups.values() for job in _results(plan)]
    everything += [recommend for recommend, _ in decisions]
    collect = graph.add("collect", study.name, {}, results=everything)
    legend = asdict(_legend(study, setups))
    about = {
        "config": study.model_dump(mode="json"),
        "fairsure": __version__,
        "code": study.trained_with or f"code-{digest(graph.training_code)}",
        "training_code": graph.training_code,
    }
    scopes = [_scope(plan) for plan in setups.values()]
    views = study_views(scopes)
    if study.base in ("paper", "miniature"):
        views = [*paper_views(scopes, study.stand_in), *(v for v in views if v.draw == "findings")]
    drawn = {
        view.name: graph.add(
            view.kind,
            view.name,
            {"view": asdict(view), "legend": legend},
            published=view.files,
            code=FIGURES_OF_THE_PAPER * (view.draw == "reproduction"),
            results=[job for need in view.needs for job in _needed(setups, collect, **need)],
        )
        for view in views
    }
    whole = {"views": [asdict(view) for view in views], "legend": legend, "about": about}
    figures = [job for job in drawn.values() if job.stage == "figures"]
    final = [
        graph.add("publish", "results", {"about": about}, published=PUBLISHED, results=collect),
        graph.add(
            "report",
            "report",
            whole,
            published=["report.html"],
            code=TEMPLATES + FIGURES_OF_THE_PAPER,
            results=collect,
            figures=figures,
        ),
        *drawn.values(),
        *(deploy for _, deploy in decisions),
    ]
    # The finished folders are looked up when this job runs, so they are not its inputs.
    expected = whole | {"results": [job.outputs[0] for job in everything]}
    graph.add("partial", "report", expected, published=["partial"])
    targets = {name: job.outputs for name, job in drawn.items()}
    targets["all"] = [path for job in final for path in job.outputs]
    return Plan(study.folder.as_posix(), graph.jobs, targets, about)


def _results(plan: SetupPlan) -> list[Job]:
    prepared = [rows.prepare for rows in (plan.rows, plan.ood) if rows]
    return [*prepared, *plan.training.choices.values(), *plan.evaluations(ood=True), *plan.sweep]


def _needed(
    setups: dict[str, SetupPlan],
    collect: Job,
    what: str,
    setup: str = "",
    eval_split: str | None = None,
    methods: list[str] | None = None,
) -> list[Job]:
    """The jobs behind one of a view's needs."""
    if what == "everything":
        return [collect]
    plan = setups[setup]
    prepared = [plan.rows.prepare]
    jobs = {
        "rows": prepared,
        "ood_rows": [plan.ood.prepare] if plan.ood else [],
        "choices": list(plan.training.choices.values()),
        "runs": prepared + plan.evaluations(eval_split),
        "ood_runs": prepared + plan.evaluations(eval_split, ood=True),
        "sweep": plan.sweep,
    }[what]
    return [job for job in jobs if not methods or job.tags.get("debiasing") in (None, *methods)]


def _decide(graph: Graph, plan: SetupPlan, setups: int) -> tuple[Job, Job]:
    """The jobs that choose a model and threshold, and that pack them for `fairsure predict`."""
    setup, split = plan.setup, plan.setup.eval_splits[0]
    runs = [run for run in plan.runs if split in run.splits and "seed" in run.tags]
    options = {n: options_of(Score.named(n), setup.score_options.get(n, {})) for n in setup.scores}
    scores = {name: Score.named(name)(**given) for name, given in options.items()}
    # Sampled scores change from call to call, so no threshold on them could be kept.
    steady = [name for name, score in scores.items() if "mc_logits" not in score.reads()]
    if not steady:
        raise FairsureError(
            "A recommendation needs a score with no MC passes: add sr, or set recommend: false."
        )
    folder = "model" if setups == 1 else f"models/{plan.name}"
    if (place := graph.study.folder / folder).exists() and not (place / "model.json").exists():
        raise FairsureError(
            f"{place} is not fairsure's and would be replaced. Choose another --out."
        )
    tags = {"setup": plan.name, "eval_split": split}
    recommend = graph.add(
        "recommend",
        plan.name,
        {"scores": steady, "target_risk": setup.target_risk, "confidence": setup.confidence},
        tags=tags,
        context=plan.measuring.size,
        score=[run.jobs["score"] for run in runs],
        prepare=plan.rows.prepare,
    )
    deploy = graph.add(
        "deploy",
        plan.name,
        {"scores": options, "text": setup.data.text, "stand_in": graph.study.stand_in},
        tags=tags,
        code=[source_of(Score.named(name)) for name in steady],
        context=plan.measuring.size,
        published=[folder],
        recommend=recommend,
        prepare=plan.rows.prepare,
        encode=plan.rows.encode,
        predict=[run.jobs["predict"] for run in runs],
        train=[run.train for run in runs],
    )
    return recommend, deploy


def _scope(plan: SetupPlan) -> Scope:
    setup = plan.setup
    scores = [s for s in setup.scores if len(setup.seeds) > 1 or not Score.named(s).across_seeds]
    settings: Json = {
        split: {
            "training": plan.settings.training(split, ""),
            "method_training": setup.method_training,
            "options": {method: plan.settings.options(split, method) for method in setup.methods},
        }
        for split in setup.eval_splits
    }
    return Scope(
        setup=plan.name,
        source=setup.data.source,
        eval_splits=list(setup.eval_splits),
        methods=setup.methods,
        scores=scores,
        ood_scores=[s for s in setup.ood_scores or scores if plan.ood and s in scores],
        seeds=len(setup.seeds),
        extra_metrics=setup.extra_metrics,
        bootstrap=bool(setup.bootstrap),
        search=setup.search,
        sweep=setup.sweep,
        recommend=setup.recommend,
        settings=settings,
        grids={method: plan.settings.grid(method) for method in setup.methods},
    )


def _legend(study: Study, setups: dict[str, SetupPlan]) -> Legend:
    def title(name: str) -> str:
        data = study.setups[name].data
        own = Path(data.file).name if data.file and len(setups) == 1 else name
        return study.setups[name].title or own

    methods = {name for plan in setups.values() for name in plan.setup.methods}
    scores = {name for plan in setups.values() for name in plan.setup.scores}
    return Legend.of(
        [kind for name, kind in Method.known().items() if name in methods],
        [kind for name, kind in Score.known().items() if name in scores],
        {name: title(name) for name in setups},
        study.stand_in,
    )
