"""Find which of a file's labelled rows are a random sample, and so can test a guarantee.

A policy gives each row an *outcome*: it decides on a class automatically, or sends the row to a
person for *review*. Labels are easiest to get for some outcomes, such as reviewed or approved rows.
Error rates among such labels are far too low, since a reviewed row is never a wrong decision.

*Spot checks* are rows that were marked at random for labelling, so they are a sound sample. Without
them, all that can be done is to compare the *mix* of outcomes among the labelled rows with that of
other rows. A mix is an array that counts each automatic class, and last the reviewed rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fairsure.common.options import setting
from fairsure.metrics.shares import lower_limit, upper_limit

SIGNIFICANCE_LEVEL = 0.002  # of the test of whether two mixes differ at all
RATIO_LEVEL = 0.02  # of the confidence limits on how far they differ, shared among the outcomes
# Two mixes are far apart if one outcome has gained on another by more than a factor. Labelled and
# unlabelled rows of one file should hardly differ. The rows of the policy's report are older, so
# they leave room for drift: approvals that fall from 36% to 30% are a factor of 1.3.
MAX_FACTOR_AGAINST_UNLABELLED = 1.5
MAX_FACTOR_AGAINST_REPORT = 2
# Drift changes the density of the model's score smoothly, while selection by outcome makes it jump
# where the outcome changes. If any jump is shown to be under the second factor, the first applies.
MAX_FACTOR_IF_SMOOTH = 5
MAX_JUMP_IF_SMOOTH = 1.6
JUMP_BIN_WIDTH = 0.3  # in standard deviations of the log-odds
# An outcome that has lost ground by this factor is all but gone, as if its rows were left out.
FACTOR_IF_GONE = 10
THINNING_SEED = 7_340_981  # It is unusual, since a user may have chosen the labels by the seed 0.
MIN_LABELS_TO_SET_RATE = 20  # An outcome that should have fewer labels does not thin the others.


@dataclass(frozen=True)
class Sample:
    """Which rows of a file may be counted for what.

    Attributes:
        for_errors: A mask of the labelled rows that errors are estimated from.
        for_review: A mask of the rows that the share in review, and drift, are measured on.
        doubt: Why the labelled rows look selected, or None if they do not.
        notes: What the user should know about the choice.
    """

    for_errors: np.ndarray
    for_review: np.ndarray
    doubt: str | None
    notes: list[str]


@dataclass(frozen=True)
class LabelledOutcomes:
    """The outcome of each row in a file, and whether it has a label.

    Attributes:
        outcomes: Each row's position in `names`.
        names: What to call the rows with each outcome, with the reviewed ones last.
        is_labelled: Whether each row's true class is known.
        is_spot_check: Whether each row is a spot check, or None if the file does not say.
        reported_mix: The mix among the test rows of the policy's report. It is all 0 if unknown.
        log_odds: With two classes, the model's log-odds of the second for each row.
    """

    outcomes: np.ndarray
    names: list[str]
    is_labelled: np.ndarray
    is_spot_check: np.ndarray | None
    reported_mix: np.ndarray
    log_odds: np.ndarray | None = None

    def choose_sample(self, is_declared_random: bool) -> Sample:
        """Choose the rows to count. If the user declares the labels random, none is doubted."""
        for_review = np.ones(len(self.outcomes), bool)
        eligible = for_review
        notes = []
        if self.is_spot_check is not None:
            eligible = self.is_spot_check
            notes.append(
                f"Errors are counted on the spot checks alone, of which "
                f"{np.sum(eligible & self.is_labelled):,} of {eligible.sum():,} have a label."
            )
            low, high = _ratio_limits(self._mix(~eligible), self._mix(eligible))
            if low.max() > FACTOR_IF_GONE * high[:-1].min():  # The last outcome is review.
                for_review = eligible
                notes.append(
                    "Apart from the spot checks, the file lacks the rows of some decision, as if "
                    "some were left out. So review and drift are measured on the spot checks too."
                )
        labelled, unlabelled = eligible & self.is_labelled, eligible & ~self.is_labelled
        if is_declared_random or not labelled.any():
            return Sample(labelled, for_review, doubt=None, notes=notes)
        doubt = self._find_doubt(labelled, unlabelled)
        if not doubt and _differ(self._mix(labelled), self._mix(unlabelled)):
            evened = self._even_out(labelled, eligible)
            notes.append(
                f"Some outcomes were labelled a little more often than others, so "
                f"{labelled.sum() - evened.sum():,} of their labels are left out at random."
            )
            labelled = evened
        return Sample(labelled, for_review, doubt=doubt, notes=notes)

    def _mix(self, mask: np.ndarray) -> np.ndarray:
        """Count each outcome among the masked rows."""
        return np.bincount(self.outcomes[mask], minlength=len(self.names))

    def _find_doubt(self, is_labelled: np.ndarray, is_unlabelled: np.ndarray) -> str | None:
        """Say why the labelled rows look selected, or return None if they do not."""
        labelled, unlabelled = self._mix(is_labelled), self._mix(is_unlabelled)
        low, high = _ratio_limits(labelled, unlabelled)
        if low.max() > MAX_FACTOR_AGAINST_UNLABELLED * high.min():
            return self._describe_doubt(labelled, unlabelled, "the unlabelled rows")
        low, high = _ratio_limits(labelled, self.reported_mix)
        # A file with spot checks or mostly unlabelled rows looks like a log of all the decisions.
        # A new mix is then drift, unless rows of one class are all but gone.
        if self.is_spot_check is not None or unlabelled.sum() >= labelled.sum():
            is_far_off = low.max() > FACTOR_IF_GONE * high[:-1].min()
        else:
            factor = low.max() / high.min()
            is_far_off = factor > MAX_FACTOR_AGAINST_REPORT and (
                factor > MAX_FACTOR_IF_SMOOTH or not self._is_smooth(is_labelled)
            )
        if is_far_off:
            return self._describe_doubt(labelled, self.reported_mix, "the policy's own test rows")
        return None

    def _is_smooth(self, mask: np.ndarray) -> bool:
        """Say whether the masked rows' density of scores is shown not to jump between outcomes.

        That can be asked only of two classes whose automatic decisions lie on either side of the
        reviewed rows, as they do where a policy is two cut-offs on the score.
        """
        if self.log_odds is None:
            return False
        log_odds, outcomes = self.log_odds[mask], self.outcomes[mask]
        low = log_odds[outcomes == 0].max(initial=-np.inf)
        high = log_odds[outcomes == 1].min(initial=np.inf)
        if not -np.inf < low <= high < np.inf:
            return False
        width = JUMP_BIN_WIDTH * log_odds.std()
        if np.any((low < log_odds) & (log_odds < high)):  # A bin must not span both cut-offs.
            width = min(width, (high - low) / 2)
        # Labels may also follow the model's own predicted class, which changes at log-odds of 0.
        jumps = [_largest_jump(log_odds, cutoff, width) for cutoff in (low, 0, high)]
        return max(jumps) < MAX_JUMP_IF_SMOOTH

    def _describe_doubt(self, labelled: np.ndarray, other: np.ndarray, other_name: str) -> str:
        """Name the outcome whose share differs most between two mixes, and say what to do."""
        shares, other_shares = labelled / labelled.sum(), other / other.sum()
        outcome = int(np.argmax(abs(shares - other_shares)))
        return (
            f"The labelled rows look like no random sample: {shares[outcome]:.0%} of them "
            f"{self.names[outcome]}, against {other_shares[outcome]:.0%} of {other_name}. Label "
            f"the rows that `predict` marks with {setting('spot_check', 0.02)}, whatever was "
            "decided, and keep all rows in the file. If these labels were drawn at random, give "
            f"{setting('random_sample', True)}."
        )

    def _even_out(self, labelled: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        """Drop labels at random until every outcome has the same share of labelled rows.

        This is rejection sampling. If only its outcome decided whether a row was labelled, what
        remains is a random sample. Both arguments and the result are masks over all rows.
        """
        n_eligible = self._mix(eligible)
        labelling_rates = self._mix(labelled) / n_eligible.clip(1)
        is_common = n_eligible * labelled.sum() / eligible.sum() >= MIN_LABELS_TO_SET_RATE
        lowest_rate = labelling_rates[is_common].min(initial=labelling_rates.max())
        draws = np.random.default_rng(THINNING_SEED).random(len(labelled))
        return labelled & (draws * labelling_rates[self.outcomes] <= lowest_rate)


def _largest_jump(values: np.ndarray, cutoff: float, width: float) -> float:
    """Return an upper 95% confidence limit on the factor by which a density jumps at a cut-off.

    As in McCrary's test (2008), the log of the density is extrapolated to the cut-off from each
    side, here along the line through two bins of this width. Their counts are taken to be Poisson.
    """
    counts, _ = np.histogram(values, cutoff + width * np.arange(-2, 3))
    if not counts.all():
        return np.inf
    weights = np.array([0.5, -1.5, 1.5, -0.5])
    standard_error = np.sqrt(np.sum(weights**2 / counts))
    return float(np.exp(abs(weights @ np.log(counts)) + 1.645 * standard_error))


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two independent samples' mixes differ significantly, by Pearson's χ² test."""
    counts = np.array([first, second])[:, first + second > 0]
    if not counts.any(axis=1).all() or counts.shape[1] < 2:
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = np.sum((counts - expected) ** 2 / expected)
    return bool(chdtrc(counts.shape[1] - 1, statistic) <= SIGNIFICANCE_LEVEL)


def _ratio_limits(mix: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return lower and upper confidence limits on each outcome's share, as a ratio to the other's.

    They divide one mix's Clopper-Pearson limit by the opposite limit of the other, which is
    cautious. If either mix has no rows, they show no difference.
    """
    level = RATIO_LEVEL / len(mix)
    with np.errstate(divide="ignore"):
        low = lower_limit(mix, mix.sum(), level) / upper_limit(other, other.sum(), level)
        high = upper_limit(mix, mix.sum(), level) / lower_limit(other, other.sum(), level)
    return low, high
