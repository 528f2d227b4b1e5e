"""How often a certified goal is broken, on generated rows whose true rates are known.

Each world is a finite population. Every draw samples from it with replacement and runs the whole
search, and the certified policy is then applied to the whole population.
"""

import argparse
from dataclasses import dataclass
from functools import cached_property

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

POPULATION = 20_000  # units


@dataclass(frozen=True)
class World:
    units: int  # for validation, and as many for calibration
    classes: int = 2
    shares: tuple[float, ...] = (0.15,)  # of the members of each identity; these overlap
    handicap: float = 1.2  # logits, on the first class's rows in each identity
    rows_a_unit: int = 1  # on average
    infers_groups: bool = False

    @cached_property
    def population(self) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The rows, their logits, and their likely groups."""
        rng = np.random.default_rng(0)
        unit = np.repeat(np.arange(POPULATION), rng.integers(1, 2 * self.rows_a_unit, POPULATION))
        labels = rng.integers(self.classes, size=POPULATION)[unit]
        members = (rng.random((POPULATION, len(self.shares))) < self.shares)[unit]
        noise = rng.normal(size=(POPULATION, self.classes))[unit]
        logits = np.log(4 * self.classes) * np.eye(self.classes)[labels] + noise
        logits += 0.3 * rng.normal(size=logits.shape)
        logits[:, 0] -= self.handicap * (labels == 0) * members.mean(axis=1)
        rows = pd.DataFrame(
            {"label": labels, "group": members[:, 0]}
            | {f"{GROUP}{i}": own for i, own in enumerate(members.T)}
        )
        rows = (
            rows.astype(str)
            .astype("category")
            .assign(uncertainty_sr=softmax_response(logits), unit=unit)
        )
        likely = expit(3 * members - 2.5 + rng.normal(size=members.shape))
        groups = np.stack([1 - likely, likely], axis=2).reshape(len(rows), 1, -1)
        return rows, logits, groups.repeat(self.classes, axis=1)

    def model(
        self, places: dict[str, np.ndarray], frames: dict[str, pd.DataFrame]
    ) -> CandidateModel:
        _, logits, groups = self.population
        likely = (lambda split: groups[places[split]]) if self.infers_groups else None
        return CandidateModel(
            "model",
            None,
            frames.__getitem__,
            lambda split: Outputs(logits[places[split]]),
            groups=likely,
        )

    def decide(self, goals: Goals, draw: int, by_unit: bool) -> Decision:
        rows, rng, places, frames = self.population[0], np.random.default_rng(draw), {}, {}
        starts = np.searchsorted(rows[UNIT], np.arange(POPULATION + 1))
        for number, split in enumerate(("validation", "calibration")):
            drawn = rng.integers(POPULATION, size=self.units)
            sizes = starts[drawn + 1] - starts[drawn]
            places[split] = np.repeat(starts[drawn + 1] - sizes.cumsum(), sizes) + np.arange(
                sizes.sum()
            )
            frames[split] = rows.iloc[places[split]].drop(columns=UNIT)
            if by_unit and self.rows_a_unit > 1:
                frames[split][UNIT] = np.repeat(np.arange(self.units) + number * self.units, sizes)
        settings = SearchSettings(
            goals, ["sr"], ["sr"], len(places["calibration"]), can_pool_validation_rows=True
        )
        return recommend([self.model(places, frames)], settings, tested=False)

    def truth(self, decision: Decision) -> tuple[bool, float]:
        """Whether the population breaks a certified bound, and the share of it that is reviewed."""
        rows = self.population[0]
        judged = self.model({"all": np.arange(len(rows))}, {"all": rows}).apply_policy(
            decision.policy, "all"
        )
        units, reviewed = rows[UNIT].to_numpy(), judged.decisions.abstains
        goals, limits, broken = decision.goals, decision.goals.as_json(), []
        missed = judged.errors & ~reviewed
        for column in rows.filter(like=GROUP):
            groups = rows[column].cat.codes.to_numpy()
            misses = mean_over_units(missed, units, judged.labels, groups).unstack().to_numpy()
            errors = missed[~reviewed], units[~reviewed], groups[~reviewed]
            precision = 1 - mean_over_units(*errors, judged.decisions.predictions[~reviewed])
            broken += [
                precision.min() < limits.get("min_precision", {}).get("*", 0),
                misses.max() > (goals.miss_limit("0") or 1),
                np.ptp(misses, axis=1).max() > limits.get("max_gap", 1),
                mean_over_units(*errors).max() > limits.get("target_risk", 1),
            ]
        review = float(pd.Series(reviewed).groupby(units).mean().mean())
        return any(broken) or review > (goals.budget or 1), review


def mean_over_units(events: np.ndarray, units: np.ndarray, *keys: np.ndarray) -> pd.Series:
    """For each combination of the keys, the mean over its units of their share of events."""
    by_unit = pd.Series(events).groupby([*keys, units]).mean()
    return by_unit.groupby(level=list(range(len(keys)))).mean()


WORLDS = {
    "one hard cell": World(2000),
    "the same, with inferred groups": World(2000, infers_groups=True),
    "nine classes": World(4000, classes=9, shares=(0.4,)),
    "overlapping groups": World(2000, shares=(0.2, 0.3, 0.4), handicap=2),
    "ten rows a unit": World(800, shares=(0.3,), rows_a_unit=10),
}
GOALS = {
    "miss 10%": Goals.of(max_miss={"*": 0.1}),
    "gap 10 points": Goals.of(max_gap=0.1),
    "risk 8%": Goals.of(target_risk=0.08),
    "precision 85%": Goals.of(min_precision=0.85),
    "budget 10%": Goals.of(review_budget=0.1),
    "miss 20%, budget 15%": Goals.of(max_miss={"*": 0.2}, review_budget=0.15),
}


@dataclass(frozen=True)
class Rates:
    """In percent."""

    broken: float  # of all draws
    certified: float
    review: float  # where certified


def simulate(world: World, goals: Goals, draws: int, by_unit: bool = True) -> Rates:
    decisions = (world.decide(goals, draw, by_unit) for draw in range(draws))
    found = [world.truth(decision) for decision in decisions if decision.state == "met"]
    broken, review = np.array(found).sum(axis=0) if found else (0, np.nan)
    return Rates(100 * broken / draws, 100 * len(found) / draws, 100 * review / max(len(found), 1))


def main(draws: int) -> None:
    cases = [(world, goals, True) for world in WORLDS for goals in GOALS]
    cases += [("ten rows a unit", goals, False) for goals in GOALS]

    def run(case: tuple[str, str, bool]) -> Rates:
        return simulate(WORLDS[case[0]], GOALS[case[1]], draws, case[2])

    names = [
        (world + ("" if by_unit else ", tested by row"), goals) for world, goals, by_unit in cases
    ]
    table = pd.DataFrame(
        parallel_map(workers_for(None), run, cases, "Drawing"), pd.MultiIndex.from_tuples(names)
    )
    print(f"Generated data. Percent, over {draws:,} draws:\n{table.round(1).to_string()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    main(**vars(parser.parse_args()))
