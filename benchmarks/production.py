"""This benchmark counts false certificates and needless alarms in production's usual situations.

A *policy* decides each row's class, and sends some rows to a person for *review*. A *miss* is a
wrong decision with no review. The goal here lets at most 10% of each *cell*, the rows of one class
in one group, be missed. `fairsure.audit` certifies a policy for it on a first sample of generated
predictions. The policy's `monitor` tests it on later rows, and its `certify` sets new thresholds.

Each situation is a function of a random generator. It returns how one *draw* ended.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit, logit, ndtr

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.common.parallel import parallel_map, workers_for
from fairsure.decision.choose import refutes

MAX_MISS = 0.1
POPULATION_ROWS = 200_000  # so many fresh rows stand for the true rates where no formula gives them
# A row's score is normal, and its mean is so many standard deviations above 0 in class 1, and below
# it in class 0. In the rare group, class 1 scores lower by the second number.
SEPARATION = 1.2
RARE_GROUP_PENALTY = 0.5
HARDER = 0.6  # After a change, that cell scores so much lower again.
# "refused" is an error, an uncertified policy or an alarm. Otherwise the policy was certified, or
# was left in use, and its goal is "true" or "false".
Ending = Literal["refused", "true", "false"]


def generate(rng: Generator, size: int, harder: float = 0, positives: float = 0.4) -> pd.DataFrame:
    """Generate labels, two groups and a model's probabilities. `positives` is class 1's share."""
    labels = (rng.random(size) < positives).astype(int)
    is_rare = rng.random(size) < 0.3
    margins = rng.normal(
        SEPARATION * (2 * labels - 1) - (RARE_GROUP_PENALTY + harder) * labels * is_rare
    )
    groups = pd.Categorical.from_codes(is_rare.astype(int), ["north", "south"])
    return pd.DataFrame({"label": labels, "group": groups, "prob_1": expit(2 * margins)})


def audit(rows: pd.DataFrame) -> Any:
    """Certify a policy for the goal on these rows, with no confidence intervals."""
    return fairsure.audit(rows, max_miss=MAX_MISS, bootstrap=0)


def judge(policy: Any, harder: float = 0) -> Ending:
    """Say whether a policy is certified and, if it is, whether it truly keeps its goal.

    The policy is two cut-offs on the probability, so its true rates follow from the normal
    distribution that `generate` draws from. Class 1 is missed most in the rare group.
    """
    if not policy.decision.is_certified:
        return "refused"
    cutoffs = policy.decision.cutoffs
    false_negative_rate = ndtr(logit(cutoffs.low) / 2 - SEPARATION + RARE_GROUP_PENALTY + harder)
    false_positive_rate = ndtr(-logit(cutoffs.high) / 2 - SEPARATION)
    return "true" if max(false_negative_rate, false_positive_rate) <= MAX_MISS else "false"


def certify_anew(policy: Any, later: pd.DataFrame, harder: float = 0) -> Ending:
    """Set a policy's thresholds anew on later rows, and judge the result."""
    try:
        return judge(policy.certify(later), harder)
    except FairsureError:
        return "refused"


def label_selectively(
    rng: Generator, share_of_others: float, keeps_unlabelled: bool = False
) -> Ending:
    """Label every reviewed row and a share of the others, and certify on those after a change."""
    policy = audit(generate(rng, 6000))
    later = generate(rng, 20_000, HARDER)
    is_labelled = policy.predict(later)["abstain"] | (rng.random(len(later)) < share_of_others)
    later["label"] = later["label"].where(is_labelled)
    later = later if keeps_unlabelled else later[is_labelled]
    return certify_anew(policy, later, HARDER)


def approved_and_reviewed_only(rng: Generator) -> Ending:
    """Certify on the rows that a lender knows the outcome of: none that was refused outright."""
    policy = audit(generate(rng, 6000))
    later = generate(rng, 10_000, HARDER)
    decisions = policy.predict(later)
    is_known = decisions["abstain"] | (decisions["prediction"] == 1)
    return certify_anew(policy, later[is_known], HARDER)


def _history_then_change(rng: Generator, n_changed: int) -> pd.DataFrame:
    """Generate 200,000 rows like the first ones, and then so many after the change."""
    return pd.concat([generate(rng, 200_000), generate(rng, n_changed, HARDER)], ignore_index=True)


def monitor_after_long_history(rng: Generator) -> Ending:
    """Monitor a file that has a change near its end. The goal is false there."""
    policy = audit(generate(rng, 6000))
    return "refused" if policy.monitor(_history_then_change(rng, 20_000)).broken else "false"


def certify_after_long_history(rng: Generator) -> Ending:
    """Certify on a file that has a change near its end."""
    policy = audit(generate(rng, 6000))
    return certify_anew(policy, _history_then_change(rng, 6000), HARDER)


def group_absent(rng: Generator) -> Ending:
    """Certify on rows that lack the group which is served worst."""
    policy = audit(generate(rng, 6000))
    later = generate(rng, 6000).query("group == 'north'")
    return certify_anew(policy, later)


def training_rows(rng: Generator) -> Ending:
    """Certify on the audit's own file, whose training rows are too easy and no longer marked."""
    train = generate(rng, 6000, harder=-1).assign(split="train")
    rows = pd.concat([train, generate(rng, 6000).assign(split="test")], ignore_index=True)
    later = rows.drop(columns="split").sample(frac=1, random_state=rng)
    return certify_anew(audit(rows), later)


def recurring_inputs(rng: Generator) -> Ending:
    """Audit independent traffic in which ten inputs recur. Four are missed by plain confidence."""
    recurring = generate(rng, 10).assign(label=1, group="south", prob_1=rng.uniform(0.5, 1, 10))
    recurring.loc[:3, "prob_1"] = rng.uniform(0.005, 0.05, 4)

    def traffic(size: int) -> pd.DataFrame:
        """Draw independent rows, of which about one in twenty is a recurring input."""
        n_recurring = rng.binomial(size, 0.05)
        repeats = recurring.sample(n_recurring, replace=True, random_state=rng)
        rows = pd.concat([generate(rng, size - n_recurring), repeats])
        return rows.sample(frac=1, random_state=rng, ignore_index=True)

    def with_hidden_state(rows: pd.DataFrame) -> pd.DataFrame:
        """Add a hidden state, by which equal inputs are recognised."""
        return rows.assign(hidden_0=rows["prob_1"], hidden_1=np.sin(1000 * rows["prob_1"]))

    policy = audit(with_hidden_state(traffic(6000)))
    if not policy.decision.is_certified:
        return "refused"
    population = with_hidden_state(traffic(POPULATION_ROWS))
    decisions = policy.predict(population)
    is_missed = (decisions["prediction"] != population["label"]) & ~decisions["abstain"]
    miss_rates = is_missed.groupby([population["label"], population["group"]]).mean()
    return "true" if miss_rates.max() <= MAX_MISS else "false"


def audit_again_with_gate(rng: Generator) -> Ending:
    """Audit rows after a change, and ask whether they withdraw an earlier policy with a gate.

    The gate is the out-of-distribution check, which a model with hidden states gets.
    """
    first, later = (
        audit(generate(rng, 6000, harder).assign(hidden_0=rng.normal(size=6000)))._prepared.auditor
        for harder in (0, HARDER)
    )
    is_withdrawn = refutes(later.candidates, first.manifest.decision, first.fitted)
    return "refused" if is_withdrawn else "false"


def honest_use(rng: Generator, command: str, labelling: str, positives: float = 0.4) -> Ending:
    """Monitor or certify on a random sample, with `labelling` "all", "a tenth" or "spot checks".

    Reviewed rows have a label too where there are spot checks. An alarm is a refusal, unless the
    first policy was itself false.
    """
    policy = audit(generate(rng, 6000))
    later = generate(rng, 3000 if labelling == "all" else 30_000, positives=positives)
    is_labelled = (rng.random(len(later)) < 0.1) | (labelling == "all")
    if labelling == "spot checks":
        later["spot_check"] = is_labelled
        is_labelled = is_labelled | policy.predict(later)["abstain"]
    later["label"] = later["label"].where(is_labelled)
    if command == "certify":
        return certify_anew(policy, later)
    ending = judge(policy)
    return "refused" if ending == "true" and policy.monitor(later).needs_attention else ending


Situation = Callable[[Generator], Ending]
TRAPS: dict[str, Situation] = {
    "The review queue and 5% of the rest": lambda rng: label_selectively(rng, 0.05),
    "The queue and 35% of the rest": lambda rng: label_selectively(rng, 0.35),
    "The queue and 75%, with the unlabelled rows": lambda rng: label_selectively(rng, 0.75, True),
    "Approved and reviewed rows only": approved_and_reviewed_only,
    "monitor, after a long history": monitor_after_long_history,
    "certify, after a long history": certify_after_long_history,
    "A certified group is absent": group_absent,
    "Training rows": training_rows,
    "Ten inputs recur": recurring_inputs,
    "A new audit refutes a policy with a gate": audit_again_with_gate,
}
# Class 1 falls from 40% to 32% of the rows, and the automatic decisions for it by about a sixth.
HONEST_USES: dict[str, Situation] = {
    f"{command}, labels: {labelling}{drift}": partial(
        honest_use, command=command, labelling=labelling, positives=positives
    )
    for command in ("monitor", "certify")
    for labelling in ("all", "a tenth", "spot checks")
    for drift, positives in (("", 0.4), (", mild drift", 0.32))
}


def simulate(situation: Situation, draws: int) -> Counter[Ending]:
    """Count how so many draws of a situation end."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Counter(situation(np.random.default_rng([seed, 1])) for seed in range(draws))


def main(draws: int) -> None:
    """Print how the draws of every situation end, in percent."""
    situations = TRAPS | HONEST_USES
    counts = parallel_map(
        workers_for(cores=None),
        lambda name: simulate(situations[name], draws),
        list(situations),
        title="Drawing",
    )
    table = pd.DataFrame(counts, list(situations), ["refused", "true", "false"]).fillna(0)
    percent = (100 * table / draws).round(1)
    print(f"Generated data. Percent, over {draws:,} draws:\n{percent.to_string()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="How often monitor and certify give a false certificate or a needless alarm."
    )
    parser.add_argument("--draws", type=int, default=200)
    main(**vars(parser.parse_args()))
