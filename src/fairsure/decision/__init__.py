"""Choose a model and a policy for it, and certify that the policy meets the user's goals.

A policy decides each row's class, or sends the row to a person for review. A goal is a promise
about a policy, such as "at most 10% of each class in each group gets a wrong automatic decision".
Validation rows choose the policy, calibration rows test the goals, and test rows report on them.

Start with `policy.py` for what a policy does to a row, and `choose.py` for the whole procedure.

- The choice: `candidates.py` has the models and `forms.py` the policies that each can have.
  `paths.py` plans their thresholds, `search.py` estimates their results, and `ranking.py` picks
  one. `harm.py` compares them with the user's baseline model.
- The guarantee: `coverage.py` lists the rates that the goals limit, and `tally.py` counts them.
  `binomial.py` and `gap.py` test the counts. `certificate.py` sets the thresholds, by
  `order_statistics.py` or `fixed_sequence.py`, and `unmet.py` explains a failure.
- The result: `record.py` has the stored decision, and `evaluation.py` its results on test rows.

`goals/` defines the goals, `deployed/` saves a policy and applies it to new rows, and
`production/` monitors it and certifies it anew.
"""

from importlib import import_module
from typing import Any

__all__ = ["load_model"]


def __getattr__(name: str) -> Any:
    """Import `load_model`, which opens a saved model with its policy, when it is first used.

    The command line imports this package to list the goals in --help, and that must stay quick.
    The function lives in `fairsure.api`, since a loaded policy also writes reports.
    """
    if name not in __all__:
        raise AttributeError(f"module 'fairsure.decision' has no attribute {name!r}")
    return getattr(import_module("fairsure.api.policy"), name)
