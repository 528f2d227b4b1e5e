from fairsure.debiasing.adv import STRENGTHS, Adv


class DiverseAdv(Adv):
    """Adv with three discriminators that are pushed to look at different things."""

    name = "dadv"
    title = "DAdv"
    description = "Adversarial training with diverse discriminators"
    order = 3
    grid = tuple({"strength": s, "diversity": s} for s in STRENGTHS)

    diversity: float = 1.0

    def _ensemble(self) -> tuple[int, float]:
        return 3, self.diversity
