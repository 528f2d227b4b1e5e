"""The three summaries of the Monte Carlo dropout passes."""

import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import beyond_top, entropy, softmax


class Sampled(Score):
    def reads(self) -> set[str]:
        return {"mc_logits"}


class SampledMaximumProbability(Sampled):
    name = "smp"
    title = "SMP"
    description = "Sampled maximum probability, with Monte Carlo dropout"
    unit = "probability"
    order = 1

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        return beyond_top(softmax(rows.mc_logits).mean(axis=1))


class ProbabilityVariance(Sampled):
    name = "pv"
    title = "PV"
    description = "Probability variance, with Monte Carlo dropout"
    unit = "variance of a probability"
    order = 2

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        return softmax(rows.mc_logits).var(axis=1).mean(axis=1)


class Bald(Sampled):
    name = "bald"
    title = "BALD"
    description = "Bayesian active learning by disagreement, with Monte Carlo dropout"
    unit = "nats"
    order = 3

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        passes = softmax(rows.mc_logits)
        return entropy(passes.mean(axis=1)) - entropy(passes).mean(axis=1)
