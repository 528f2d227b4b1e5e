from fairsure.uncertainty.mc_dropout import SampledMaximumProbability


class Ensemble(SampledMaximumProbability):
    """A predictor of its own: it predicts the class with the highest mean probability."""

    name = "ensemble"
    title = "Ensemble"
    description = "Softmax response of the seeds' mean probabilities"
    unit = "probability"
    order = 13
    across_seeds = True
