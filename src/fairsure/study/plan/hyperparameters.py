"""The hyperparameters and grids that a setup gives each method and evaluation split."""

from itertools import product

from fairsure.common.errors import FairsureError
from fairsure.debiasing.base import Method
from fairsure.records import from_json
from fairsure.store.files import Json
from fairsure.study.config.load import options_of, training_with
from fairsure.study.config.schema import FINE_TUNING_GRID, MLP_GRID, Setup
from fairsure.training.settings import TrainingSettings


class Hyperparameters:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        searched = set(self.training_grid()[0]) if setup.search else set()
        for method, fixed in setup.method_training.items():
            if both := searched & set(fixed):
                raise FairsureError(
                    f"method_training.{method} sets {min(both)}, which the search tunes."
                )

    def training(self, split: str, method: str) -> TrainingSettings:
        balanced = self.setup.balanced.training if split == "balanced" else {}
        own = self.setup.method_training.get(method, {})
        return from_json(TrainingSettings, training_with(self.setup.training, balanced, own))

    def options(self, split: str, method: str, point: Json | None = None) -> Json:
        balanced = self.setup.balanced.method_options if split == "balanced" else {}
        given = self.setup.method_options.get(method, {}), balanced.get(method, {})
        return options_of(Method.named(method), *given, point or {})

    def grid(self, method: str) -> list[Json]:
        return self.setup.grid.methods.get(method, list(Method.named(method).grid))

    def training_grid(self) -> list[Json]:
        usual: Json = FINE_TUNING_GRID if self.setup.model.fine_tune else MLP_GRID
        values = self.setup.grid.training or usual
        points = (dict(zip(values, point, strict=True)) for point in product(*values.values()))
        typed = (training_with(self.setup.training, point) for point in points)
        return [{key: point[key] for key in values} for point in typed]

    def sharing(self, method: str, base: bool = False) -> list[tuple[str, ...]]:
        """The evaluation splits, together where one run can serve them all."""
        setup, splits = self.setup, self.setup.eval_splits
        alike = all(
            self.training(split, method) == self.training(splits[0], method)
            and self.options(split, "standard" if base else method)
            == self.options(splits[0], "standard" if base else method)
            for split in splits
        )
        together = alike and setup.share_runs and not setup.search and setup.engine == "fairsure"
        return [tuple(splits)] if together else [(split,) for split in splits]
