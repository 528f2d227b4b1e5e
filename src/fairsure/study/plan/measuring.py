"""Plans the jobs that evaluate a trained model, by storing its outputs and then scoring them.

A *setup* is one data set with one model, and the `Graph` collects its jobs. A *run* is one model
trained with one debiasing method and seed. It is either a neural network or a *learner*, such as
gradient-boosted trees. A *score* is an uncertainty score, and its *options* are its
hyperparameters. OOD stands for out-of-distribution. A job's *stage* is its type:

- "predict" stores a network's logits and hidden states. A learner's "fit" job stores its own.
- "sample" makes the Monte Carlo dropout passes of a network whose text encoder is fine-tuned. They
  are so slow that they have a job of their own. For other networks "predict" makes them.
- "apply" stores a learner's outputs on the OOD rows.
- "score" computes the scores and their metrics from the stored outputs.

A `Job` is one step of the pipeline. `graph.add` takes its stage (its type), name and settings, and
returns the job, which is the existing one if it was added before. Its `inputs` are the earlier jobs
that it reads, by the name under which it reads them. The version of each class that it `uses`
enters the hash that decides whether it has to run again. `Fit`, `Refit`, `Predict` and `Scoring`
are the settings of the stages, and `Setup` is a setup's config. `Method`, `Score` and
`FeatureLearner` are the base classes of the debiasing methods, the scores and the learners, and
their `named` looks up a subclass. `rows.as_inputs()` gives the "prepare" and "encode" jobs, which
read a set of rows and turn it into the model's inputs.
"""

from dataclasses import dataclass, field, replace

from fairsure.common.notes import Tags
from fairsure.debiasing.base import Method
from fairsure.learners.base import FeatureLearner
from fairsure.results.measure import Measures
from fairsure.study.config.options import options_by_score
from fairsure.study.config.schema import Setup
from fairsure.study.plan.data import SetupRows, estimate_data_size
from fairsure.study.plan.graph import Graph, JobsByRole
from fairsure.study.plan.job import Job
from fairsure.study.plan.settings import Fit, Options, Predict, Refit, Scoring
from fairsure.uncertainty.base import Score

# These are the outputs of a network that are not always computed.
MC_LOGITS = "mc_logits"  # the logits of each Monte Carlo dropout pass
# The head is the MLP that classifies a row's features. This is the size of the smallest change in
# its input that flips the prediction, as found by the DeepFool attack.
HEAD_DISTANCE = "head_distance"


@dataclass
class Run:
    """The jobs that train and evaluate one model, or that evaluate an ensemble of several seeds.

    Attributes:
        name: The name that its evaluation jobs get.
        tags: Its setup, debiasing method and seed. `tags.point` is set only if the run tries one
            point of a hyperparameter grid.
        splits: The evaluation splits that it serves: "imbalanced" (the held-out rows as they are),
            "balanced" (a subsample with equal demographic groups in each class), or both.
        train: The job that trains the network or fits the learner.
        refit: The job that then replaces the network's last layer, if the method does that.
        jobs: Those of "predict", "sample" and "score" that it has, by those names. The names of the
            jobs for the OOD rows start with "ood_".
    """

    name: str
    tags: Tags
    splits: tuple[str, ...]
    train: Job
    refit: Job | None = None
    jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def is_network(self) -> bool:
        """Whether the model is a neural network, and not a learner."""
        return self.train.stage != "fit"

    @property
    def is_ensemble(self) -> bool:
        """Whether it combines the models of several seeds, and so has no seed of its own."""
        return self.tags.seed is None

    @property
    def infers_groups(self) -> bool:
        """Whether the model's decisions depend on its estimate of a row's group, such as their sex.

        They do if its method overrides the function `cell_weights`. The model then has an output
        for each *cell*, or pair of class and group, and those weights combine cells into classes.
        """
        # A training job's settings name its debiasing method. "standard" is no debiasing.
        method = getattr(self.train.settings, "method", "standard")
        return Method.named(method).overrides("cell_weights")

    @property
    def last_training_job(self) -> Job:
        """The job that completes the model: the refit of its last layer, or else its training."""
        return self.refit if self.refit else self.train

    @property
    def refit_options(self) -> Options | None:
        """The hyperparameters of the method that refits the last layer, if there is one."""
        if self.refit and isinstance(self.refit.settings, Refit):
            return self.refit.settings.options
        return None


class EvaluationPlanner:
    """Adds the evaluation jobs of one setup's runs to the graph.

    Attributes:
        rows: The jobs that supply the setup's labelled rows and its OOD rows.
        size: The facts from which memory and time are estimated, for a job that runs no network.
        network_size: The same for a job that runs the network, which includes the text encoder
            only if that is fine-tuned.
    """

    def __init__(self, graph: Graph, setup: Setup, rows: SetupRows) -> None:
        self.graph = graph
        self.setup = setup
        self.rows = rows
        self.fine_tunes = setup.model.fine_tune
        self.size = estimate_data_size(graph.study, setup)
        self.network_size = replace(self.size, network=True, encoder=self.fine_tunes)

    def evaluate(self, run: Run) -> Run:
        """Add all the jobs that evaluate one model, record them in `run.jobs`, and return the run.

        A run that only tries a point of a hyperparameter grid is not evaluated on the OOD rows.
        """
        run.jobs["predict"] = self.add_predictions(run)
        is_grid_point = run.tags.point is not None
        needs_ood = self.rows.ood and not is_grid_point and self._scores_for_run(run, ood=True)
        if needs_ood:
            run.jobs["ood_predict"] = self.add_predictions(run, ood=True)
        if self.fine_tunes and MC_LOGITS in self._outputs_needed(ood=False):
            run.jobs["sample"] = self._add_network_job("sample", run, {MC_LOGITS}, ood=False)
        if self.fine_tunes and needs_ood and MC_LOGITS in self._outputs_needed(ood=True):
            run.jobs["ood_sample"] = self._add_network_job("sample", run, {MC_LOGITS}, ood=True)
        self.add_scoring(run, members=[run])
        return run

    def select_scores(self, ood: bool = False, across_seeds: bool = False) -> dict[str, Options]:
        """Return the options of the scores to compute on labelled or OOD rows, by name.

        With `across_seeds` they are the scores of an ensemble of seeds, and otherwise those of one
        model. The config key `ood_scores` can limit which of them are computed on OOD rows.
        """
        wanted = self.setup.ood_scores if ood and self.setup.ood_scores else self.setup.scores
        return {
            name: options
            for name, options in options_by_score(self.setup).items()
            if name in wanted and Score.named(name).across_seeds == across_seeds
        }

    def _scores_for_run(self, run: Run, ood: bool) -> dict[str, Options]:
        """Return the options of the scores that can be computed for this run, by name.

        A learner has no dropout and no last layer, so it gets only the scores that need neither.
        `feeds` says whether a learner supplies all the outputs that a score reads. An ensemble gets
        all the scores that combine seeds, whatever its type of model.
        """
        scores = self.select_scores(ood, across_seeds=run.is_ensemble)
        if run.is_network or run.is_ensemble:
            return scores
        return {
            name: options
            for name, options in scores.items()
            if FeatureLearner.feeds(Score.named(name)(**options))
        }

    def _outputs_needed(self, ood: bool) -> set[str]:
        """Name the outputs, such as "logits", that one model's scores are made from.

        Each score's `reads` names those that it needs. `ood` asks about the scores for OOD rows.
        """
        outputs = set()
        for name, options in self.select_scores(ood).items():
            outputs |= Score.named(name)(**options).reads()
        return outputs

    def add_predictions(self, run: Run, ood: bool = False) -> Job:
        """Return the job that stores a run's outputs on labelled or OOD rows.

        The job is added if it is not in the graph yet. A learner's training job has already stored
        its outputs on the labelled rows.
        """
        if not run.is_network:
            return self._add_apply_job(run) if ood else run.train
        # With a fine-tuned encoder, the dropout passes are left to the "sample" job.
        optional_outputs = {HEAD_DISTANCE} if self.fine_tunes else {HEAD_DISTANCE, MC_LOGITS}
        outputs = optional_outputs & self._outputs_needed(ood)
        if not ood:
            # This is stored even if no score needs it yet, so that adding such a score later does
            # not run the network over the labelled rows again.
            outputs.add(HEAD_DISTANCE if self.fine_tunes else MC_LOGITS)
        return self._add_network_job("predict", run, outputs, ood)

    def _add_apply_job(self, run: Run) -> Job:
        """Add the job that runs a fitted learner on the OOD rows."""
        fit_settings = run.train.settings
        assert self.rows.ood and isinstance(fit_settings, Fit)
        return self.graph.add(
            "apply",
            f"{run.name}-ood",
            fit_settings,
            inputs={**self.rows.ood.as_inputs(), "fit": run.train},
            tags=run.tags,
            uses=[FeatureLearner.named(fit_settings.learner)],
            size=self.size,
        )

    def _add_network_job(self, stage: str, run: Run, optional_outputs: set[str], ood: bool) -> Job:
        """Add a "predict" or "sample" job, which runs the network on labelled or OOD rows.

        `optional_outputs` names those of `MC_LOGITS` and `HEAD_DISTANCE` that it is to compute.
        """
        setup = self.setup
        rows = self.rows.ood if ood and self.rows.ood else self.rows.labelled
        settings = Predict(
            reads=sorted(optional_outputs),
            mc_passes=setup.mc_passes,
            mc_dropout=setup.mc_dropout,
            fast=setup.fast,  # whether a GPU may use code that is faster than plain float32
            # The config key `recommend` has one model saved for use on new rows. It will run in
            # float32, so its thresholds for sending a row to a person must be set on outputs
            # computed in float32.
            float32=setup.recommend and stage == "predict",
        )
        if self.fine_tunes and stage == "predict":
            # This job makes no dropout passes, so a change in their settings must not rerun it.
            settings = replace(settings, mc_passes=0, mc_dropout=0.0)
        return self.graph.add(
            stage,
            f"{run.name}-ood" if ood else run.name,
            settings,
            inputs={**rows.as_inputs(), "train": run.train, "refit": run.refit},
            tags=run.tags,
            size=self.network_size,
        )

    def add_scoring(self, run: Run, members: list[Run]) -> None:
        """Add a run's "score" jobs for labelled and OOD rows, and record them in `run.jobs`.

        `members` are the runs whose stored outputs are scored: the run itself, or an ensemble's
        seeds. A job is left out if it would have no scores to compute, or no outputs to read.
        """
        predictions = [member.jobs["predict"] for member in members]
        if scores := self._scores_for_run(run, ood=False):
            inputs: JobsByRole = {"predict": predictions, "sample": run.jobs.get("sample")}
            run.jobs["score"] = self._add_score_job(run.name, run, scores, inputs)
        ood_scores = self._scores_for_run(run, ood=True)
        if ood_scores and "ood_predict" in members[0].jobs:
            samples = []
            if "ood_sample" in run.jobs:
                samples = [run.jobs["sample"], run.jobs["ood_sample"]]
            ood_inputs: JobsByRole = {
                "predict": predictions,  # some scores are fitted on the training rows' outputs
                "sample": samples,
                "ood": [member.jobs["ood_predict"] for member in members],
                "labelled": run.jobs["score"],  # the OOD rows are compared with its test rows
            }
            run.jobs["ood_score"] = self._add_score_job(
                f"{run.name}-ood", run, ood_scores, ood_inputs
            )

    def _add_score_job(
        self, job_name: str, run: Run, scores: dict[str, Options], inputs: JobsByRole
    ) -> Job:
        """Add a job that computes these scores and their metrics.

        `inputs` has the jobs whose stored results it reads, by the name under which it reads them.
        """
        measures = Measures(
            # This adds metrics such as calibration error and the gap in demographic parity.
            extra_metrics=self.setup.extra_metrics,
            bootstrap=self.setup.bootstrap,  # the number of draws for confidence intervals
            coverages=tuple(self.setup.coverages),  # shares of the most certain rows to report on
            conformal=self.setup.conformal,
        )
        return self.graph.add(
            "score",
            job_name,
            Scoring(scores=scores, eval_splits=run.splits, measures=measures),
            inputs={"prepare": self.rows.labelled.prepare, **inputs},
            tags=run.tags,
            uses=[Score.named(name) for name in scores],
            size=self.size,
        )
