"""This module debiases by adversarial training with several diverse discriminators.

A *discriminator* is a small network that predicts a row's demographic group from the classifier's
hidden state. `Adv` trains the classifier to make it fail, with a weight of `strength` in the loss.

`STRENGTH_GRID` has the weights that a grid search tries. Users choose the method by its `name`, and
reports show its `title` at the position `order`.
"""

from fairsure.debiasing.adv import STRENGTH_GRID, Adv


class DiverseAdv(Adv):
    """Uses three discriminators, with a penalty that makes their hidden layers differ."""

    name = "dadv"
    title = "DAdv"
    description = "Adversarial training with diverse discriminators"
    order = 3
    grid = tuple({"strength": weight, "diversity": weight} for weight in STRENGTH_GRID)
    _n_discriminators = 3

    diversity: float = 1.0  # the weight of that penalty in the discriminators' loss

    def _diversity_weight(self) -> float:
        """Return the weight of the penalty on discriminators whose hidden layers are similar."""
        return self.diversity
