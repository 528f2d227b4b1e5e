"""Lists the published results that a correct reproduction should not be expected to match.

*The paper* is Kuzmin et al. (2023). Each erratum is a place where its authors' code departs from
its text, or where fairsure departs from it on purpose. docs/paper.md gives the evidence.
"""

from dataclasses import dataclass

TRANSFORMERS = ("bert", "bertweet")  # the setups that fine-tune a text encoder
ALL_SETUPS = (*TRANSFORMERS, "mlp")


@dataclass(frozen=True)
class Erratum:
    """One reason to differ, and the published results that it affects."""

    flag: str  # the word that marks those results in a table
    explanation: str
    setups: tuple[str, ...] = ALL_SETUPS
    method: str | None = None  # the debiasing method, or None for all
    score: str | None = None  # the uncertainty score, or None for all results

    def affects(self, setup: str, method: str, score: str | None) -> bool:
        """Return whether it bears on a result of this setup, method and score, if any."""
        return (
            setup in self.setups and self.method in (None, method) and self.score in (None, score)
        )


ERRATA = (
    Erratum(
        flag="masks",
        explanation="the authors' BTEO gave nearly every training row another row's attention mask",
        setups=TRANSFORMERS,
        method="bteo",
    ),
    Erratum(
        flag="weights",
        explanation="the authors' BTEO used faulty weights",
        setups=("mlp",),
        method="bteo",
    ),
    Erratum(
        flag="rounds",
        explanation="the authors' INLP never reweights, and chooses its round by another rule",
        method="inlp",
    ),
    Erratum(
        flag="head",
        explanation="the authors most likely attacked the last layer from before INLP's projection",
        setups=("mlp",),
        method="inlp",
        score="deepfool",
    ),
    Erratum(
        flag="ranks",
        explanation="our HUQ ranks its parts among the validation rows, and not the training rows",
        score="huq",
    ),
)
