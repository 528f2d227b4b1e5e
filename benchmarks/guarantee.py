"""This benchmark counts how often a certified goal is broken, where the true rates are known.

A *policy* decides each row's class, and sends some rows to a person for *review*. A *miss* is a
wrong decision with no review. A *goal* limits a rate, such as that of misses in every *cell*, the
rows of one class in one demographic group. Validation rows choose a policy, and calibration rows
*certify* its goals at 95% confidence. At most 5% of samples should certify a broken goal.

A *world* is a finite generated population. Each *draw* samples from it with replacement and runs
the whole search for a policy. A certified policy is then applied to the whole population.

A *unit* is a set of dependent rows, such as one patient's. An *identity* is a yes/no attribute of a
unit, so it makes two groups. In a frame of rows, each identity has a column whose name starts with
GROUP, "group" repeats the first of those, and the column UNIT numbers the units. "sr" is the
uncertainty score softmax response, 1 − the highest probability.

`Goals` holds a set of goals. `recommend` is the search for a policy, and returns a `Decision`, the
record of the policy and of what was certified. Its `state` is "met" if the goals were. The search
takes a model as a `CandidateModel`, whose functions give, for the name of a split, its `rows`, the
model's `Outputs` on them, and any guessed probabilities of their `groups`.
"""

import argparse
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from fairsure.common.parallel import parallel_map, workers_for
from fairsure.data.groups import GROUP, UNIT
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import recommend
from fairsure.decision.goals import Goals
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.uncertainty import Outputs, softmax_response

POPULATION_UNITS = 20_000


class Population(NamedTuple):
    """All the rows of a world, in the order of their units, with a simulated model's outputs."""

    rows: pd.DataFrame
    logits: np.ndarray  # rows × classes
    # A noisy guess of each row's groups, as rows × classes × groups. All classes share it.
    group_probabilities: np.ndarray


class TrueResult(NamedTuple):
    """What a certified policy does on the whole population."""

    breaks_goal: bool
    reviewed_fraction: float


@dataclass(frozen=True)
class World:
    """The settings of a generated population, and of the samples that are drawn from it."""

    sampled_units: int  # for validation, and as many again for calibration
    n_classes: int = 2
    member_fractions: tuple[float, ...] = (0.15,)  # one for each identity; identities overlap
    # The correct logit of a row of class 0 falls by this, times the fraction of identities it has.
    logit_penalty: float = 1.2
    mean_rows_per_unit: int = 1
    infers_groups: bool = False  # whether a policy may use the guessed group probabilities

    @cached_property
    def population(self) -> Population:
        """The generated rows. Those of a unit share a label, groups and most of their noise."""
        rng = np.random.default_rng(0)
        unit_sizes = rng.integers(1, 2 * self.mean_rows_per_unit, POPULATION_UNITS)
        units = np.repeat(np.arange(POPULATION_UNITS), unit_sizes)
        labels = rng.integers(self.n_classes, size=POPULATION_UNITS)[units]
        uniform_values = rng.random((POPULATION_UNITS, len(self.member_fractions)))
        is_member = (uniform_values < self.member_fractions)[units]  # rows × identities

        unit_noise = rng.normal(size=(POPULATION_UNITS, self.n_classes))[units]
        logits = np.log(4 * self.n_classes) * np.eye(self.n_classes)[labels] + unit_noise
        logits += 0.3 * rng.normal(size=logits.shape)
        logits[:, 0] -= self.logit_penalty * (labels == 0) * is_member.mean(axis=1)

        identity_columns = {f"{GROUP}{number}": column for number, column in enumerate(is_member.T)}
        rows = pd.DataFrame({"label": labels, "group": is_member[:, 0], **identity_columns})
        rows = rows.astype(str).astype("category")
        # The search reads each uncertainty score from a column "uncertainty_<name>".
        rows = rows.assign(uncertainty_sr=softmax_response(logits), unit=units)

        member_probabilities = expit(3 * is_member - 2.5 + rng.normal(size=is_member.shape))
        # Each identity gives two groups, non-members and members, and all lie along one axis.
        by_identity = np.stack([1 - member_probabilities, member_probabilities], axis=2)
        group_probabilities = by_identity.reshape(len(rows), 1, -1).repeat(self.n_classes, axis=1)
        return Population(rows=rows, logits=logits, group_probabilities=group_probabilities)

    def build_model(
        self, positions_by_split: dict[str, np.ndarray], rows_by_split: dict[str, pd.DataFrame]
    ) -> CandidateModel:
        """Present some of the population's rows and outputs as a model for the search to use.

        For each split, such as "validation", it takes the rows and their population positions.
        """
        population = self.population

        def read_group_probabilities(split: str) -> np.ndarray:
            """Return the guessed group probabilities of a split, as rows × classes × groups."""
            return population.group_probabilities[positions_by_split[split]]

        return CandidateModel(
            debiasing="model",  # This field is only the model's name.
            seed=None,
            rows=lambda split: rows_by_split[split],
            outputs=lambda split: Outputs(logits=population.logits[positions_by_split[split]]),
            groups=read_group_probabilities if self.infers_groups else None,
        )

    def sample_and_certify(self, goals: Goals, seed: int, by_unit: bool) -> Decision:
        """Sample validation and calibration units, then choose a policy and try to certify it.

        Without `by_unit` the search is not told the units, and takes all rows to be independent.
        """
        rows = self.population.rows
        rng = np.random.default_rng(seed)
        unit_starts = np.searchsorted(rows[UNIT], np.arange(POPULATION_UNITS + 1))
        positions_by_split, rows_by_split = {}, {}
        for split_number, split in enumerate(("validation", "calibration")):
            drawn_units = rng.integers(POPULATION_UNITS, size=self.sampled_units)
            unit_ends = unit_starts[drawn_units + 1]
            unit_sizes = unit_ends - unit_starts[drawn_units]
            # A row's population position is its position in the sample plus its unit's shift.
            unit_shifts = unit_ends - unit_sizes.cumsum()
            positions = np.repeat(unit_shifts, unit_sizes) + np.arange(unit_sizes.sum())
            sample = rows.iloc[positions].drop(columns=UNIT)
            if by_unit and self.mean_rows_per_unit > 1:
                # A unit that is drawn twice counts as two, so the units get new numbers.
                new_numbers = np.arange(self.sampled_units) + split_number * self.sampled_units
                sample[UNIT] = np.repeat(new_numbers, unit_sizes)
            positions_by_split[split] = positions
            rows_by_split[split] = sample
        settings = SearchSettings(
            goals=goals,
            scores=["sr"],
            # The search may shift the logits to favour a class, and then computes these scores
            # anew.
            of_logits=["sr"],
            calibration_rows=len(rows_by_split["calibration"]),
            # If there was only one policy to choose from, the validation rows may help to certify
            # it, since both splits sample one population.
            can_pool_validation_rows=True,
        )
        model = self.build_model(positions_by_split, rows_by_split)
        return recommend([model], settings, tested=False)  # There are no test rows.

    def evaluate_on_population(self, decision: Decision) -> TrueResult:
        """Apply a decision's policy to the whole population, and check the true rates of its goals.

        Each unit counts equally in a rate. A goal that is not set gets an unbreakable limit.
        """
        rows = self.population.rows
        model = self.build_model({"all": np.arange(len(rows))}, {"all": rows})
        # The result has the rows' true `labels` as integers, and the policy's `decisions`.
        result = model.apply_policy(decision.policy, "all")
        units = rows[UNIT].to_numpy()
        is_reviewed = result.decisions.abstains  # To abstain is to send a row to review.
        is_automatic = ~is_reviewed
        is_missed = result.errors & is_automatic  # `errors` marks wrong classes, reviewed or not.

        # This has the limit of each goal that is set, by its name, which GOALS explains. That of
        # "min_precision" is a mapping by class, in which "*" stands for every class. `miss_limit`
        # gives a class's "max_miss", and `budget` the "review_budget", or None if that is not set.
        limits = decision.goals.as_json()
        min_precision = limits.get("min_precision", {}).get("*", 0)
        max_miss = decision.goals.miss_limit("0") or 1  # Here all classes share class 0's limit.
        review_budget = decision.goals.budget or 1
        violations = []
        for column in rows.filter(like=GROUP):
            groups = rows[column].cat.codes.to_numpy()
            # The miss rates are classes × groups.
            miss_rates = average_over_units(is_missed, units, result.labels, groups).unstack()
            miss_rates = miss_rates.to_numpy()
            automatic_rows = is_missed[is_automatic], units[is_automatic], groups[is_automatic]
            error_rates = average_over_units(*automatic_rows)  # by group
            predictions = result.decisions.predictions[is_automatic]
            precisions = 1 - average_over_units(*automatic_rows, predictions)
            violations += [
                precisions.min() < min_precision,
                miss_rates.max() > max_miss,
                np.ptp(miss_rates, axis=1).max() > limits.get("max_gap", 1),
                error_rates.max() > limits.get("target_risk", 1),
            ]
        reviewed_fraction = float(pd.Series(is_reviewed).groupby(units).mean().mean())
        violations.append(reviewed_fraction > review_budget)
        return TrueResult(breaks_goal=any(violations), reviewed_fraction=reviewed_fraction)


def average_over_units(events: np.ndarray, units: np.ndarray, *keys: np.ndarray) -> pd.Series:
    """Return the rate of an event for each combination of the keys, with units weighted equally.

    Each array has one value per row: whether the event happened, its unit, or a key to group by.
    """
    unit_rates = pd.Series(events).groupby([*keys, units]).mean()
    return unit_rates.groupby(level=list(range(len(keys)))).mean()


WORLDS = {
    "one hard cell": World(sampled_units=2000),
    "the same, with inferred groups": World(sampled_units=2000, infers_groups=True),
    "nine classes": World(sampled_units=4000, n_classes=9, member_fractions=(0.4,)),
    "overlapping groups": World(
        sampled_units=2000, member_fractions=(0.2, 0.3, 0.4), logit_penalty=2
    ),
    "ten rows a unit": World(sampled_units=800, member_fractions=(0.3,), mean_rows_per_unit=10),
}
GOALS = {
    "miss 10%": Goals.of(max_miss={"*": 0.1}),  # of each cell; "*" stands for every class
    "gap 10 points": Goals.of(max_gap=0.1),  # between two groups' miss rates for a class
    "risk 8%": Goals.of(target_risk=0.08),  # the error rate of each group's automatic decisions
    "precision 85%": Goals.of(min_precision=0.85),  # of those decisions, for each class
    "budget 10%": Goals.of(review_budget=0.1),  # the fraction of all rows that is reviewed
    "miss 20%, budget 15%": Goals.of(max_miss={"*": 0.2}, review_budget=0.15),
}


@dataclass(frozen=True)
class SimulationResult:
    """The results of many draws from one world, in percent."""

    broken: float  # the draws, out of all, whose goals were certified but do not truly hold
    certified: float  # the draws whose goals were certified
    review: float  # the rows sent to review, as a mean over the certified draws


def simulate(world: World, goals: Goals, draws: int, by_unit: bool = True) -> SimulationResult:
    """Try to certify the goals on many samples, and check each success on the whole population.

    Without `by_unit` the search is not told the units, and takes all rows to be independent.
    """
    true_results = []
    for seed in range(draws):
        decision = world.sample_and_certify(goals, seed, by_unit)
        is_certified = decision.state == "met"
        if is_certified:
            true_results.append(world.evaluate_on_population(decision))
    if not true_results:
        return SimulationResult(broken=0.0, certified=0.0, review=np.nan)
    n_broken, summed_reviewed_fractions = np.array(true_results).sum(axis=0)
    return SimulationResult(
        broken=100 * n_broken / draws,
        certified=100 * len(true_results) / draws,
        review=100 * summed_reviewed_fractions / len(true_results),
    )


def main(draws: int) -> None:
    """Print how often each set of goals is certified and broken in each world.

    The world with several rows in a unit is also run with its rows taken as independent ("tested
    by row"), to show how often that breaks a goal.
    """
    cases = [(world_name, goals_name, True) for world_name in WORLDS for goals_name in GOALS]
    cases += [("ten rows a unit", goals_name, False) for goals_name in GOALS]

    def simulate_case(case: tuple[str, str, bool]) -> SimulationResult:
        """Simulate one world and set of goals, given by name, with or without the units."""
        world_name, goals_name, by_unit = case
        return simulate(WORLDS[world_name], GOALS[goals_name], draws, by_unit)

    row_titles = [
        (world_name if by_unit else f"{world_name}, tested by row", goals_name)
        for world_name, goals_name, by_unit in cases
    ]
    # The cases run in the default number of processes, under a progress bar with this title.
    results = parallel_map(workers_for(cores=None), simulate_case, cases, title="Drawing")
    table = pd.DataFrame(results, index=pd.MultiIndex.from_tuples(row_titles))
    print(f"Generated data. Percent, over {draws:,} draws:\n{table.round(1).to_string()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="How often a certified goal is broken, on generated rows whose true rates are "
        "known. Each world is a finite population. Every draw samples from it with replacement and "
        "runs the whole search, and the certified policy is then applied to the whole population."
    )
    parser.add_argument("--draws", type=int, default=300)
    main(**vars(parser.parse_args()))
