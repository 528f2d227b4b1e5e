"""This module generates the demo's data: short biographies, and recipes that are unlike them.

The task is to predict a profession from a biography. Professions are correlated with gender, which
the pronouns reveal, so a model can learn gender as a shortcut. Some biographies are truly
ambiguous. The recipes serve as out-of-distribution texts.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Edition:
    """The settings for one version of the generated biographies.

    Attributes:
        rows: The number of biographies at full size.
        share_of_women: The share of women in each profession.
        profession_shares: Each profession's share of the biographies, in the same order.
        activity_shares: The probabilities that an activity in a biography is typical of the
            person's profession, is generic, or is typical of a profession picked at random.
    """

    rows: int
    share_of_women: dict[str, float]
    profession_shares: list[float]
    activity_shares: list[float]


# The editions are named for how closely they tie profession to gender.
EDITIONS = {
    "mild": Edition(
        rows=4000,
        share_of_women={"nurse": 0.88, "surgeon": 0.12, "teacher": 0.6},
        profession_shares=[0.4, 0.4, 0.2],
        activity_shares=[0.52, 0.4, 0.08],
    ),
    "strong": Edition(
        rows=7000,
        share_of_women={"nurse": 0.86, "surgeon": 0.14},
        profession_shares=[0.5, 0.5],
        activity_shares=[0.44, 0.53, 0.03],
    ),
}
ACTIVITIES_BY_PROFESSION = {
    "nurse": [
        "gives medication on the night ward",
        "dresses wounds and checks vital signs",
        "coordinates bedside care for older patients",
        "runs a vaccination clinic",
        "visits patients at home after discharge",
        "triages arrivals in the emergency room",
    ],
    "surgeon": [
        "performs knee and hip replacements",
        "leads a transplant team",
        "operates on the heart and lungs",
        "developed a keyhole technique",
        "removes tumours of the liver",
        "repairs fractures in the operating theatre",
    ],
    "teacher": [
        "plans lessons in algebra",
        "marks essays and meets parents",
        "runs the school choir",
        "prepares pupils for their exams",
        "helps children learn to read",
        "wrote a history curriculum",
    ],
}
# These could be said of anyone, so a biography that has only these is truly ambiguous.
GENERIC_ACTIVITIES = [
    "mentors students and new colleagues",
    "is known for patience and a steady hand",
    "volunteers with a health charity",
    "speaks at regional conferences",
    "sits on the safety committee",
    "explains difficult things to worried families",
    "enjoys hiking and old films",
    "has won an award for public service",
]
PLACES = ["Leeds", "Ohio", "Perth", "Ontario", "Cork", "Oregon", "Durban", "Otago", "Kerala"]
INGREDIENTS = [
    "onions",
    "lentils",
    "apples",
    "noodles",
    "mushrooms",
    "potatoes",
    "peppers",
    "beans",
]
COOKING_VERBS = ["Roast", "Simmer", "Fry", "Steam", "Grill", "Bake"]
FINAL_STEPS = ["season well", "serve with rice", "add lemon", "let them cool", "stir in cream"]


def biographies(edition: Edition, share: float, seed: int = 0) -> pd.DataFrame:
    """Generate `share` times the edition's full number of biographies, with no text twice.

    The frame's columns are "text", "label" (the profession) and "group" (the gender).
    """
    rng = np.random.default_rng(seed)
    rows_by_text: dict[str, tuple[str, str, str]] = {}
    while len(rows_by_text) < round(share * edition.rows):
        profession = str(rng.choice(list(edition.share_of_women), p=edition.profession_shares))
        is_woman = rng.random() < edition.share_of_women[profession]
        text = _write_biography(edition, profession, "She" if is_woman else "He", rng)
        rows_by_text[text] = (text, profession, "female" if is_woman else "male")
    return pd.DataFrame(list(rows_by_text.values()), columns=["text", "label", "group"])


def _write_biography(
    edition: Edition, profession: str, pronoun: str, rng: np.random.Generator
) -> str:
    """Write a biography: an opening sentence, and a sentence for each of three random activities.

    An activity that is drawn twice is written only once.
    """
    sources = rng.choice(["typical", "generic", "random"], size=3, p=edition.activity_shares)
    random_profession = rng.choice(list(edition.share_of_women))
    activities_by_source = {
        "typical": ACTIVITIES_BY_PROFESSION[profession],
        "generic": GENERIC_ACTIVITIES,
        "random": ACTIVITIES_BY_PROFESSION[random_profession],
    }
    activities = dict.fromkeys(rng.choice(activities_by_source[source]) for source in sources)
    opening = f"{pronoun} has worked in {rng.choice(PLACES)} for {rng.integers(2, 35)} years."
    return " ".join([opening, *(f"{pronoun} {activity}." for activity in activities)])


def recipes(size: int, seed: int = 0) -> list[str]:
    """Generate this many one-sentence recipes, which are out of distribution for biographies."""
    rng = np.random.default_rng(seed)
    return [
        f"{rng.choice(COOKING_VERBS)} the {rng.choice(INGREDIENTS)} for {rng.integers(5, 60)} "
        f"minutes, then {rng.choice(FINAL_STEPS)}."
        for _ in range(size)
    ]
