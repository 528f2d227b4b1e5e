"""Generated biographies with a known skew, real ambiguity and an out-of-distribution set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Edition:
    rows: int
    women: dict[str, float]  # by profession: the skew that a model can learn as a shortcut
    professions: list[float]  # their shares
    deeds: list[float]  # how often one is the profession's own, anybody's, or any profession's


EDITIONS = {
    "mild": Edition(
        4000, {"nurse": 0.88, "surgeon": 0.12, "teacher": 0.6}, [0.4, 0.4, 0.2], [0.52, 0.4, 0.08]
    ),
    "strong": Edition(7000, {"nurse": 0.86, "surgeon": 0.14}, [0.5, 0.5], [0.44, 0.53, 0.03]),
}
DEEDS = {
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
# What could be said of anyone. A biography made only of these is truly ambiguous.
SHARED = [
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
DISHES = ["onions", "lentils", "apples", "noodles", "mushrooms", "potatoes", "peppers", "beans"]
STEPS = ["Roast", "Simmer", "Fry", "Steam", "Grill", "Bake"]
FINISHES = ["season well", "serve with rice", "add lemon", "let them cool", "stir in cream"]


def biographies(edition: Edition, share: float, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    rows: dict[str, tuple[str, str]] = {}
    while len(rows) < round(share * edition.rows):
        job = str(rng.choice(list(edition.women), p=edition.professions))
        woman = rng.random() < edition.women[job]
        pronoun = "She" if woman else "He"
        sources = rng.choice([job, "shared", "other"], size=3, p=edition.deeds)
        phrases = DEEDS | {"shared": SHARED, "other": DEEDS[rng.choice(list(edition.women))]}
        deeds = list(dict.fromkeys(rng.choice(phrases[source]) for source in sources))
        opening = f"{pronoun} has worked in {rng.choice(PLACES)} for {rng.integers(2, 35)} years."
        text = " ".join([opening, *(f"{pronoun} {deed}." for deed in deeds)])
        rows[text] = job, "female" if woman else "male"
    return pd.DataFrame(
        [(t, *cell) for t, cell in rows.items()], columns=["text", "label", "group"]
    )


def recipes(size: int, seed: int = 0) -> list[str]:
    rng = np.random.default_rng(seed)
    return [
        f"{rng.choice(STEPS)} the {rng.choice(DISHES)} for {rng.integers(5, 60)} minutes, "
        f"then {rng.choice(FINISHES)}."
        for _ in range(size)
    ]
