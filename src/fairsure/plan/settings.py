"""The hyperparameters and grids that a setup gives each method and evaluation split."""

from itertools import product

from fairsure.config.load import options_of, training_with
from fairsure.config.schema import Setup
from fairsure.debiasing.base import Method
from fairsure.errors import FairsureError
from fairsure.storage import Json

TRANSFORMER_GRID: Json = {
    "batch_size": [16, 32],
    "learning_rate": [1e-6, 5e-6, 1e-5, 3e-5, 5e-5],
    "weight_decay": [0, 1e-4],
}
MLP_GRID: Json = {
    "batch_size": [64, 128, 256, 512, 1024],
    "learning_rate": [1e-2, 5e-3, 3e-3, 1e-3, 5e-4, 1e-4],
    "dropout": [0, 0.1, 0.2, 0.3],
}


class Settings:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        searched = set(self.training_grid()[0]) if setup.search else set()
        for method, fixed in setup.method_training.items():
            if both := searched & set(fixed):
                raise FairsureError(
                    f"method_training.{method} sets {min(both)}, which the search tunes."
                )

    def training(self, split: str, method: str) -> Json:
        balanced = self.setup.balanced.training if split == "balanced" else {}
        own = self.setup.method_training.get(method, {})
        return training_with(self.setup.training, balanced, own)

    def options(self, split: str, method: str, point: Json | None = None) -> Json:
        balanced = self.setup.balanced.method_options if split == "balanced" else {}
        given = self.setup.method_options.get(method, {}), balanced.get(method, {})
        return options_of(Method.named(method), *given, point or {})

    def grid(self, method: str) -> list[Json]:
        return self.setup.grid.methods.get(method, list(Method.named(method).grid))

    def training_grid(self) -> list[Json]:
        usual = TRANSFORMER_GRID if self.setup.model.fine_tune else MLP_GRID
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
