"""Plans a whole study: the jobs of each setup, and then those that publish the results.

A *study* is one run of the pipeline, and its *plan* is the graph of its jobs. A *setup* is one data
set with one model, and a `SetupPlan` holds its config and its jobs. A *run* is one model trained
with one debiasing method and seed, and its "score" jobs compute its uncertainty scores and metrics.
Most jobs write into a cache. A job that *publishes* writes files with fixed names for the user. A
*view* describes one table or figure, and the *legend* holds the titles that all views use. OOD
stands for out-of-distribution, and "the paper" is the research paper that fairsure reproduces.

`Study` is the checked config. The `Graph` collects the jobs. A `Job` is one step of the pipeline.
`graph.add` takes its stage (its type), name and settings, and returns the job, which is the
existing one if it was added before. Its `inputs` are the earlier jobs that it reads, by the name
under which it reads them. `Collect`, `Publish`, `Report`, `Partial` and `Draw` are the settings of
the stages here. The *decision* is the choice of a model, with a rule for which rows a person should
check. The *provenance* records the config and the versions of the code. `plan.rows` has the jobs
that read a setup's labelled rows and its OOD rows.
"""

from fairsure import __version__
from fairsure.common.errors import short_list
from fairsure.common.notes import Note
from fairsure.learners.base import Learner
from fairsure.records import to_json
from fairsure.report.files import PAGE, PUBLISHED
from fairsure.report.views import RequiredResults, View
from fairsure.store.files import digest
from fairsure.study.config.schema import Study
from fairsure.study.plan.code import Code
from fairsure.study.plan.deciding import plan_decision
from fairsure.study.plan.describing import list_views, make_legend, make_study_info
from fairsure.study.plan.edits import edited_modules
from fairsure.study.plan.graph import Graph
from fairsure.study.plan.job import Job, Machine, Plan
from fairsure.study.plan.runs import SetupPlan, plan_setup
from fairsure.study.plan.settings import Collect, Draw, Partial, Publish, Report

# Setups count as having the same rows even if they differ in these keys of `data`, which name the
# model's input columns and the OOD sets.
MODEL_INPUT_KEYS = {"text", "image", "features", "categorical", "ood", "ood_sources"}

PLANNING_MODULES = ("fairsure.study.config", "fairsure.study.plan", "fairsure.report.paper")
FINAL_STAGES = ("collect", "publish", "tables", "figures", "report")


def plan_study(study: Study, one_job_per_table: bool = False) -> Plan:
    """Return the plan of all the jobs that a study needs. Nothing is run or written.

    One job normally writes all the tables. With `one_job_per_table` each gets a job of its own, as
    the paper's tables always do.
    """
    graph = Graph(study)
    # `plan_setup` gives one plan, or several if the setup is repeated on resampled rows.
    setup_plans = {
        plan.name: plan
        for name, setup in study.setups.items()
        for plan in plan_setup(graph, name, setup)
    }
    # A setup with `recommend` gets jobs that choose one of its models, and install it for the user.
    decisions = [
        plan_decision(graph, plan, is_only_setup=len(setup_plans) == 1)
        for plan in setup_plans.values()
        if plan.setup.recommend
    ]
    result_jobs = [job for plan in setup_plans.values() for job in _jobs_with_results(plan)]
    result_jobs += [decision.recommend for decision in decisions]
    publisher = _Publisher(graph, setup_plans, result_jobs)
    figure_jobs = publisher.add_figure_jobs()
    table_jobs = publisher.add_table_jobs(one_job_per_table)
    final_jobs = [
        publisher.add_results_job(),
        publisher.add_report_job(list(figure_jobs.values())),
        *figure_jobs.values(),
        *table_jobs.values(),
        *(decision.install for decision in decisions),
    ]
    publisher.add_partial_report_job()
    # A target is a name that the user can ask Snakemake for: a table's, a figure's, or "all".
    targets = {name: job.outputs for name, job in (figure_jobs | table_jobs).items()}
    targets["all"] = list(dict.fromkeys(path for job in final_jobs for path in job.outputs))
    # `study.origin` records what the study keeps from an earlier release of fairsure. Its `jobs`
    # has the ids of the jobs whose results that release left in the cache.
    ids_from_earlier_release = study.origin.jobs.values()
    return Plan(
        folder=study.folder.as_posix(),
        jobs=graph.jobs,
        # This says where jobs run, and how much memory and time they may ask a cluster for.
        machine=Machine(device=study.device, threads=study.threads, **dict(study.cluster)),
        stand_in=study.stand_in,  # whether the data is generated, and not real
        targets=targets,
        carried_over=[job_id for job_id in ids_from_earlier_release if job_id in graph.jobs],
    )


def _jobs_with_results(plan: SetupPlan) -> list[Job]:
    """Return the setup's jobs that write numbers or warnings for the tables and the report."""
    jobs = [
        plan.rows.labelled.prepare,  # it counts the rows in each class and demographic group
        plan.rows.ood.prepare if plan.rows.ood else None,
        *plan.training.selections.values(),  # they pick the winners of a hyperparameter search
        *plan.score_jobs(with_ood=True),
        plan.sweep,  # it gathers the test results of every point of the hyperparameter grids
        plan.baseline,  # it evaluates a simple classifier to compare with
        plan.goal_check,  # it warns if there are too few rows to test a limit on the error rate
    ]
    return [job for job in jobs if job]


class _Publisher:
    """Adds the jobs that turn a study's results into the files that users open.

    Creating it adds the "collect" job, which gathers the results of all the `result_jobs`.
    """

    def __init__(
        self, graph: Graph, setup_plans: dict[str, SetupPlan], result_jobs: list[Job]
    ) -> None:
        study = graph.study
        self.graph = graph
        self.setup_plans = setup_plans
        self.result_jobs = result_jobs
        edits = _find_edits(graph)
        settings = Collect(
            notes=[*study.notes, *_warn_of_edits(edits)],  # about the config and the code
            rivals=_find_competing_setups(study),
            baselines=_find_baseline_learners(setup_plans),
        )
        self.collect = graph.add("collect", study.name, settings, inputs={"results": result_jobs})
        self.legend = make_legend(study, list(setup_plans.values()))
        # This records the config, and `training_code`, the versions of the code that trains the
        # models.
        self.study_info = make_study_info(study, graph.key_maker.training_code, edits)
        # `is_paper` says that the study reproduces the paper, and so gets its tables and figures.
        self.views = list_views(study, list(setup_plans.values()), self.legend.is_paper)

    def add_figure_jobs(self) -> dict[str, Job]:
        """Add a job for each figure, and return the jobs by the figure's name."""
        return {
            view.name: self._add_drawing_job("figures", view.name, [view])
            for view in self.views
            if view.kind == "figures"
        }

    def add_table_jobs(self, one_job_per_table: bool) -> dict[str, Job]:
        """Add the job or jobs that write the tables, and return each table's job by its name.

        The paper's tables always get a job each, so that one can be made without training
        everything.
        """
        tables = [view for view in self.views if view.kind == "tables"]
        if self.legend.is_paper or one_job_per_table:
            return {view.name: self._add_drawing_job("table", view.name, [view]) for view in tables}
        shared_job = self._add_drawing_job("tables", "all", tables)
        return {view.name: shared_job for view in tables}

    def add_results_job(self) -> Job:
        """Add the job that publishes the files of metrics, the decision and the provenance."""
        return self.graph.add(
            "publish",
            "results",
            Publish(
                about=self.study_info,
                views=[view for view in self.views if view.kind == "figures"],
                legend=self.legend,
                runs=[run for plan in self.setup_plans.values() for run in plan.run_folders()],
            ),
            inputs={"results": self.collect},
            published=PUBLISHED,  # the names of those files
        )

    def add_report_job(self, figure_jobs: list[Job]) -> Job:
        """Add the job that publishes the HTML report, which embeds the figures, and its summary.

        The summary is the text file `summary.txt`.
        """
        return self.graph.add(
            "report",
            "report",
            Report(views=self.views, legend=self.legend, about=self.study_info),
            inputs={"results": self.collect, "figures": figure_jobs},
            published=PAGE,  # the names of those two files
        )

    def add_partial_report_job(self) -> None:
        """Add the job that reports on an unfinished study, which runs only if it is asked for.

        It has no inputs, because it must not wait for any job. It looks for finished ones as it
        runs.
        """
        settings = Partial(
            views=self.views,
            legend=self.legend,
            about=self.study_info,
            results=[job.folder for job in self.result_jobs],
        )
        self.graph.add("partial", "report", settings, published=["partial"])

    def _add_drawing_job(self, stage: str, job_name: str, views: list[View]) -> Job:
        """Add a job that publishes these views, with only the results that they need as its inputs.

        `stage` is the type of job: "figures", "table" for one table, or "tables" for all of them.
        """
        inputs_by_id: dict[str, Job] = {}
        for view in views:
            # Each of these names one set of results that the view reads.
            for required in view.needs:
                inputs_by_id |= {job.id: job for job in self._find_jobs_for(required)}
        return self.graph.add(
            stage,
            job_name,
            Draw(views=views, legend=self.legend),
            inputs={"results": list(inputs_by_id.values())},
            published=[file for view in views for file in view.files],
        )

    def _find_jobs_for(self, required: RequiredResults) -> list[Job]:
        """Return the jobs that write one set of results that a view reads.

        `required.what` names the type of results. The other fields narrow them to one setup, and
        optionally to some debiasing methods, and to one `eval_split`: the test rows as they are, or
        a subsample with equal demographic groups in each class.
        """
        if required.what == "everything":
            return [self.collect]
        plan = self.setup_plans[required.setup]
        # This job counts the rows in each class and demographic group.
        prepare = plan.rows.labelled.prepare
        jobs_by_type = {
            "rows": [prepare],
            "ood_rows": [plan.rows.ood.prepare] if plan.rows.ood else [],
            "choices": list(plan.training.selections.values()),  # a hyperparameter search's winners
            "runs": [prepare, *plan.score_jobs(required.eval_split)],
            "ood_runs": [prepare, *plan.score_jobs(required.eval_split, with_ood=True)],
            "sweep": [plan.sweep] if plan.sweep else [],  # the test results of every grid point
        }
        jobs = jobs_by_type[required.what]
        if not required.methods:
            return jobs
        # `tags.debiasing` is a job's method. It is None for a job that serves all methods.
        return [job for job in jobs if job.tags.debiasing in (None, *required.methods)]


def _find_edits(graph: Graph) -> dict[str, str]:
    """Return a hash of each edited module of fairsure that any job of the study uses, by its name.

    The jobs that publish the results are not in the graph yet, so their stages are named here. The
    modules that plan the study count too, although they act only through the jobs' settings.
    """
    codes = [job.code for job in graph.jobs.values()] + list(map(Code.of, FINAL_STAGES))
    edits = [edit for code in codes for edit in code.edits.items()]
    edits += [edit for edit in edited_modules().items() if edit[0].startswith(PLANNING_MODULES)]
    return dict(sorted(edits))


def _warn_of_edits(edits: dict[str, str]) -> list[Note]:
    """Return a warning for the report that names these edited modules, if there are any."""
    if not edits:
        return []
    text = f"The code was modified from fairsure {__version__}, in {short_list(edits)}."
    return [Note(kind="edited_code", text=text)]


def _find_competing_setups(study: Study) -> list[list[str]]:
    """Return each set of setups that solve the same task, so that the best of them can be named.

    They all choose a model to deploy (`recommend`), and have the same rows, the same goals (such as
    limits on error rates), the same share of rows held out to test those, and the same held-out
    rows to choose on (`main_split`). They differ only in their model, its inputs or its training.
    """
    names_by_task: dict[str, list[str]] = {}
    for name, setup in study.setups.items():
        if setup.recommend:
            data = setup.data.model_dump(mode="json", exclude=MODEL_INPUT_KEYS)
            # `digest` hashes these, so equal tasks get equal dictionary keys.
            held_out_share = setup.calibration_share if setup.needs_calibration_rows else 0
            task = digest([data, held_out_share, to_json(setup.goals), setup.main_split])
            names_by_task.setdefault(task, []).append(name)
    return [names for names in names_by_task.values() if len(names) > 1]


def _find_baseline_learners(setup_plans: dict[str, SetupPlan]) -> dict[str, list[str]]:
    """Return, by setup, the name and the title of the learner that the networks are compared with.

    A learner is a classifier other than the neural network, and a setup's first one is its
    baseline. A setup is left out if it has no learner, or its config asks for no baseline.
    `Learner.named` looks up its class, whose `title` is the name that tables show.
    """
    baselines = {}
    for name, plan in setup_plans.items():
        if plan.setup.baseline and plan.setup.learners:
            learner = plan.setup.learners[0]
            baselines[name] = [learner, Learner.named(learner).title]
    return baselines
