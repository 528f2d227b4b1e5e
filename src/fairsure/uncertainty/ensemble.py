"""This module has the uncertainty score of an ensemble of models trained with different seeds.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables. `across_seeds` says that the score gets the
logits of all the seeds' models.
"""

from fairsure.uncertainty.mc_dropout import SampledMaximumProbability


class Ensemble(SampledMaximumProbability):
    """An uncertainty score that is 1 less the highest of the models' mean class probabilities.

    It reuses the formula for Monte Carlo dropout, with the models in place of the dropout passes.
    The ensemble predicts the class with that highest mean, and the score is judged against the
    errors of that prediction, not those of any one model.
    """

    name = "ensemble"
    title = "Ensemble"
    description = "Softmax response of the seeds' mean probabilities"
    unit = "probability"
    order = 13
    across_seeds = True
