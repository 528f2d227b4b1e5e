"""Plans the jobs that choose a setup's policy, and save it for use on new rows.

A *setup* is one data set with one model, and a `SetupPlan` holds its config and its jobs, which the
`Graph` collects. A *run* is one model trained with one debiasing method and seed. A *score* is an
uncertainty score, and its *options* are its hyperparameters. A *policy* is one run's model with a
rule for which rows go to human review, and *goals* are promises about it, such as a limit on its
error rate. It is chosen on the *main split*: the held-out rows as they are if the setup evaluates
on those, and otherwise a subsample with equal groups in each class. There are three jobs:

- "recommend" chooses the policy, and tests its goals on the calibration rows.
- "deploy" saves it with its model in the cache.
- "install" copies that into the results folder.

The classes that a job `uses` are those whose version enters the job's key, the hash that decides
whether it has to run again.

A `Job` is one step of the pipeline. `graph.add` takes its stage (its type), name and settings, and
returns the job, which is the existing one if it was added before. Its `inputs` are the earlier jobs
that it reads, by the name under which it reads them. Its `Tags` say which setup it is about.
`Recommend` and `Deploy` are the settings of those stages, and `Settings()` is none. `Study` and
`Setup` are the checked config. A `Run` record holds a run's jobs, and the evaluation `splits` that
it serves. `Score.named` looks up a score's class, whose `reads` names the model outputs that it
needs. `plan.rows.labelled` has the "prepare" and "encode" jobs, which read the labelled rows and
turn them into the model's inputs.
"""

from dataclasses import dataclass

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.decision.forms import depends_only_on_logits
from fairsure.decision.gate import DENSITY
from fairsure.learners.base import Learner
from fairsure.records import to_json
from fairsure.store.files import Json
from fairsure.store.origin import policy_key
from fairsure.study.config.options import options_by_score
from fairsure.study.config.schema import Setup, Study, column_settings
from fairsure.study.plan.data import image_files, refuse_undeclared_person_ids
from fairsure.study.plan.describing import make_legend
from fairsure.study.plan.graph import Graph
from fairsure.study.plan.job import Job
from fairsure.study.plan.measuring import MC_LOGITS, Run
from fairsure.study.plan.runs import SetupPlan
from fairsure.study.plan.settings import Deploy, Recommend, Settings
from fairsure.uncertainty.base import Score


@dataclass(frozen=True)
class DecisionJobs:
    """The first and the last of the jobs that choose and save one setup's policy."""

    recommend: Job
    install: Job


def plan_decision(graph: Graph, plan: SetupPlan, is_only_setup: bool) -> DecisionJobs:
    """Add a setup's "recommend", "deploy" and "install" jobs to the graph.

    The model ends up in the folder `model`, or in `models/<setup>` if there are several setups.
    `published` names that folder, relative to the results folder.
    """
    runs = _candidate_runs(plan)
    scores = _deterministic_scores(plan.setup)
    recommend = _add_recommend_job(graph, plan, runs, scores)
    deploy = _add_deploy_job(graph, plan, runs, list(scores), recommend)
    # A model of texts or images needs its pretrained encoder. A frozen one is stored only once, by
    # the "encode" job, and is copied from there.
    encode = plan.rows.labelled.encode if plan.setup.data.needs_encoder else None
    install = graph.add(
        "install",
        plan.name,
        Settings(),
        inputs={"deploy": deploy, "encode": encode},
        published=["model" if is_only_setup else f"models/{plan.name}"],
    )
    return DecisionJobs(recommend=recommend, install=install)


def _candidate_runs(plan: SetupPlan) -> list[Run]:
    """Return the runs whose model may be chosen: those on the main split, but no ensembles.

    If the config forbids a policy to predict a row's group, such as their sex, the runs whose model
    does that itself are left out too. Those are the runs of the debiasing method "joint", which
    predicts class and group together. An ensemble is a run that combines several seeds.
    """
    runs = [run for run in plan.runs if plan.setup.main_split in run.splits and not run.is_ensemble]
    if plan.setup.infer_groups:
        return runs
    runs = [run for run in runs if not run.infers_groups]
    if not runs:
        raise FairsureError(
            "Joint infers groups, so it is deployed only with --infer-groups (infer_groups: true). "
            "Give that, or add another method."
        )
    return runs


def _deterministic_scores(setup: Setup) -> dict[str, Score]:
    """Return those of a setup's scores that need no sampled logits, by name.

    A score from Monte Carlo dropout changes from call to call, so a threshold that was set on it
    could not be relied on later. Such a score reads `MC_LOGITS`, the logits of each dropout pass.
    The error suggests "sr" (softmax response), which uses the largest class probability.
    """
    scores = {
        name: Score.named(name)(**options) for name, options in options_by_score(setup).items()
    }
    deterministic = {
        name: score for name, score in scores.items() if MC_LOGITS not in score.reads()
    }
    if not deterministic:
        raise FairsureError(
            "A recommendation needs a score with no Monte Carlo dropout passes: add sr to scores, "
            "or set recommend: false."
        )
    return deterministic


def _find_stored_decision(study: Study, setup: Setup, runs: list[Run]) -> Json:
    """Return the policy that an earlier release chose from the same goals, scores and models.

    `study.origin` records what the results folder keeps from an earlier release, and its `policies`
    has those policies as JSON. A model is identified by its training job's key and, if its
    debiasing method then refits the last layer, by that method's hyperparameters. `policy_key`
    hashes all of that. The result is {} if there is no such policy.
    """
    models = [(run.train.key, run.refit_options) for run in runs]
    key = policy_key(to_json(setup.goals), options_by_score(setup), models)
    return study.origin.policies.get(key, {})


def _add_recommend_job(
    graph: Graph, plan: SetupPlan, runs: list[Run], scores: dict[str, Score]
) -> Job:
    """Add the job that chooses a policy from these runs and scores, and tests its goals."""
    setup = plan.setup
    stored_decision = _find_stored_decision(graph.study, setup, runs)
    # `unit` names the column that says which rows belong together, such as one patient's. The value
    # "" treats all rows as independent without checking, as early releases did. The test of a new
    # policy's goals must not rest on that, so files with a column of repeated ids are refused.
    # `goals.promises` lists the limits to test, and is empty if the user only said how costly each
    # class's errors are.
    if setup.data.unit == "" and setup.goals.promises and not stored_decision:
        refuse_undeclared_person_ids(setup.data)
    settings = Recommend(
        goals=setup.goals,
        scores=list(scores),
        # A policy may add offsets to the logits. These scores can be recomputed from the result.
        of_logits=[name for name, score in scores.items() if depends_only_on_logits(name, score)],
        # These name the models with no debiasing: "standard" is the neural network, and the
        # learners are the other types of classifier.
        plain=["standard", *setup.learners],
        infer_groups=setup.infer_groups,  # whether the policy may use a row's predicted group
        min_skill=setup.training.min_skill,  # how accurate a model must be, relative to the best
        kept=stored_decision,  # the job keeps this earlier policy if it still meets the goals
    )
    # A policy also checks whether a row is out-of-distribution (OOD). It uses the score `DENSITY`,
    # which is a density fitted to the network's hidden states.
    ood_check_score = type(DENSITY)
    return graph.add(
        "recommend",
        plan.name,
        settings,
        inputs={
            # A run's "score" job stores its scores, and its "predict" job the model's outputs.
            "score": [run.jobs["score"] for run in runs],
            "predict": [run.jobs["predict"] for run in runs],
            **plan.rows.labelled.as_inputs(),
        },
        tags=Tags(setup=plan.name, eval_split=setup.main_split),
        uses=[ood_check_score, *map(Score.named, scores)],
        size=plan.evaluation.size,  # the size of the data, for estimating memory and time
    )


def _add_deploy_job(
    graph: Graph, plan: SetupPlan, runs: list[Run], score_names: list[str], recommend: Job
) -> Job:
    """Add the job that saves the policy that `recommend` chose, with its model.

    The choice is not known while planning, so the job gets every candidate run as an input.
    """
    setup = plan.setup
    settings = Deploy(
        scores=options_by_score(setup),  # the options of each of the setup's scores
        columns=column_settings(setup.data),  # which columns of a file hold what
        stand_in=graph.study.stand_in,  # whether the data is generated, and not real
        legend=make_legend(graph.study, [plan]),  # the titles of the methods and scores
        images=image_files(setup.data, setup.data.paths),
    )
    return graph.add(
        "deploy",
        plan.name,
        settings,
        inputs={
            "recommend": recommend,
            **plan.rows.labelled.as_inputs(),
            "predict": [run.jobs["predict"] for run in runs],  # for the models' stored outputs
            "train": [run.train for run in runs],  # for their weights
        },
        tags=Tags(setup=plan.name, eval_split=setup.main_split),
        # A learner is a type of classifier other than the neural network.
        uses=[*map(Score.named, score_names), *map(Learner.named, setup.learners)],
        size=plan.evaluation.size,  # the size of the data, for estimating memory and time
    )
