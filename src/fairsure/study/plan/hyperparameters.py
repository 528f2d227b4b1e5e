"""Works out which hyperparameters a setup gives each debiasing method on each evaluation split.

A setup is the part of the config for one data set with one model. The evaluation splits are
"imbalanced", the held-out rows as they are, and "balanced", a subsample with equal demographic
groups in each class. *Training settings*, such as the learning rate, belong to the training loop,
and *options* belong to one method. A *grid* is the list of *points*, or sets of values, that a
search tries.

In a `Setup`, the keys `training` and `method_options` hold the config's values. `method_training`
has the training settings that differ for one method, `balanced` the values that differ on the
balanced split, and `grid` the user's own grids. `search` turns the grid search on.
`resolve_training` and `resolve_options` apply overrides in order, check the result and fill in the
defaults. `Method.named` looks up a method's class. `Json` is a dictionary of JSON values, and
`from_json` builds a dataclass from one, such as `TrainingSettings`.
"""

from itertools import product

from fairsure.common.errors import FairsureError
from fairsure.debiasing.base import Method
from fairsure.records import from_json
from fairsure.store.files import Json
from fairsure.study.config.options import resolve_options, resolve_training
from fairsure.study.config.schema import FINE_TUNING_GRID, LORA_GRID, MLP_GRID, Setup
from fairsure.training.settings import TrainingSettings


class Hyperparameters:
    """One setup's hyperparameters as the config gives them, before any search has changed them."""

    def __init__(self, setup: Setup) -> None:
        """Keep the setup, and refuse it if it fixes for one method a setting that is searched."""
        self.setup = setup
        searched_keys = set(self.training_grid()[0]) if setup.search else set()
        for method, overrides in setup.method_training.items():
            if conflicts := searched_keys & set(overrides):
                raise FairsureError(
                    f"method_training.{method} sets {min(conflicts)}, which the search tunes. "
                    "Remove it there, or give a grid.training without it."
                )

    def training(self, eval_split: str, method: str) -> TrainingSettings:
        """Return the setup's training settings, overridden by the split's and then the method's."""
        split_overrides = self.setup.balanced.training if eval_split == "balanced" else {}
        method_overrides = self.setup.method_training.get(method, {})
        resolved = resolve_training(self.setup.training, split_overrides, method_overrides)
        return from_json(TrainingSettings, resolved)

    def options(self, eval_split: str, method: str, point: Json | None = None) -> Json:
        """Return all of a method's options.

        Its defaults are overridden by the setup's values, then the split's, then the grid point's.
        """
        setup_overrides = self.setup.method_options.get(method, {})
        split_overrides = {}
        if eval_split == "balanced":
            split_overrides = self.setup.balanced.method_options.get(method, {})
        return resolve_options(Method.named(method), setup_overrides, split_overrides, point or {})

    def method_grid(self, method: str) -> list[Json]:
        """Return the grid of a method's options: the config's, or else the method's default one."""
        return self.setup.grid.methods.get(method, list(Method.named(method).grid))

    def training_grid(self) -> list[Json]:
        """Return every combination of the training settings to search, each in its declared type.

        The default values to combine depend on whether a pretrained text encoder is fine-tuned, or
        only an MLP is trained.
        """
        default_values: Json = FINE_TUNING_GRID if self.setup.model.fine_tune else MLP_GRID
        if self.setup.model.lora:
            default_values = LORA_GRID
        values_by_key = self.setup.grid.training or default_values
        points = []
        for values in product(*values_by_key.values()):
            point = dict(zip(values_by_key, values, strict=True))
            resolved = resolve_training(self.setup.training, point)
            points.append({key: resolved[key] for key in point})
        return points

    def splits_per_run(self, method: str, for_base_model: bool = False) -> list[tuple[str, ...]]:
        """Return, for each training run that a method needs per seed, the splits that it serves.

        One run serves all the evaluation splits if their hyperparameters agree, and otherwise each
        gets its own. Each also gets its own if a search tunes them, if `engine` hands training to
        the external library fairlib, or if the config says `share_runs: false`.

        Some methods only replace the last layer of a *base model*, which is trained with no
        debiasing ("standard"). `for_base_model` asks about the runs of that model, to which the
        method's own options do not matter.
        """
        setup = self.setup
        first_split = setup.eval_splits[0]
        trained_method = "standard" if for_base_model else method
        splits_agree = all(
            self.training(split, method) == self.training(first_split, method)
            and self.options(split, trained_method) == self.options(first_split, trained_method)
            for split in setup.eval_splits
        )
        if splits_agree and setup.share_runs and not setup.search and setup.engine == "fairsure":
            return [tuple(setup.eval_splits)]
        return [(split,) for split in setup.eval_splits]

    def splits_run_with(
        self, eval_split: str, method: str, for_base_model: bool = False
    ) -> tuple[str, ...]:
        """Return the evaluation splits that share a training run with this one, itself included.

        They are one item of `splits_per_run`, which explains the other arguments.
        """
        runs = self.splits_per_run(method, for_base_model)
        return next(splits for splits in runs if eval_split in splits)
