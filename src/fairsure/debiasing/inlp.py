import numpy as np

from fairsure.debiasing.base import PostHoc, States
from fairsure.models.layer import Layer

DISCRIMINATOR_C = 0.1


class Inlp(PostHoc):
    """Projects out, one after another, the directions that reveal the group."""

    name = "inlp"
    title = "INLP"
    description = "Iterative null-space projection"
    order = 7
    grid = tuple({"reweight": r, "by_class": c} for r in (False, True) for c in (False, True))

    reweight: bool = False
    by_class: bool = False
    rounds: int = 190

    def layers(self, train: States, validation: States, rng: np.random.Generator) -> list[Layer]:
        from fairsure.models.logistic import Logistic

        head = Logistic(*train.labelled)
        probes = [
            (Logistic(train.hidden[rows], train.cells.groups[rows], self.reweight), held_out)
            for rows, held_out in self._subsets(train, validation)
        ]
        chance = 1 / len(np.unique(train.cells.groups))
        basis = np.eye(train.hidden.shape[1])  # its columns span what is left
        layers: list[Layer] = []
        spent: set[int] = set()  # probes that have nothing to say about this basis
        for _ in range(self.rounds):
            if len(spent) == len(probes):
                break
            turn = int(rng.integers(len(probes)))
            if turn in spent:
                continue
            probe, held_out = probes[turn]
            found = probe.fit(basis, DISCRIMINATOR_C)
            guesses = probe.targets[found.logits(validation.hidden[held_out]).argmax(axis=1)]
            smaller = basis @ null_space(found.weight @ basis)
            accuracy = np.mean(guesses == validation.cells.groups[held_out])
            if accuracy < chance or smaller.shape == basis.shape:
                spent.add(turn)
                continue
            if not smaller.size:
                break
            basis, spent = smaller, set()
            layers.append(head.fit(basis, start=layers[-1] if layers else None))
        return layers

    def _subsets(
        self, train: States, validation: States
    ) -> list[tuple[np.ndarray | slice, np.ndarray | slice]]:
        """The training and validation rows of each discriminator that can be drawn."""
        if not self.by_class:
            return [(slice(None), slice(None))]
        mixed = np.count_nonzero(train.cells.sizes, axis=1) > 1
        usable = np.flatnonzero(mixed & validation.cells.sizes.any(axis=1))
        return [(train.cells.labels == c, validation.cells.labels == c) for c in usable]


def null_space(weight: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the directions to which a softmax layer is blind."""
    _, strengths, directions = np.linalg.svd(weight[1:] - weight[0])
    return directions[np.sum(strengths > 1e-8 * strengths.max()) :].T
