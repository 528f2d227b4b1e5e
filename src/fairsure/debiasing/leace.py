import numpy as np

from fairsure.debiasing.base import PostHoc, States
from fairsure.models.layer import Layer

CHUNK = 8192


class Leace(PostHoc):
    """Erases all that a linear probe could learn about the group, then refits the last layer."""

    name = "leace"
    title = "LEACE"
    description = "Least-squares concept erasure"
    order = 8

    def layers(self, train: States, validation: States, rng: np.random.Generator) -> list[Layer]:
        from fairsure.models.logistic import Logistic

        eraser, (hidden, labels) = erasure(train), train.labelled
        erased = eraser.logits(hidden).astype(np.float32)
        head = Logistic(erased, labels).fit(np.eye(erased.shape[1]))
        return [Layer(head.weight @ eraser.weight, head.weight @ eraser.bias + head.bias)]


def erasure(train: States) -> Layer:
    """The affine map from a hidden state to its erased form."""
    import torch
    from concept_erasure import LeaceFitter

    cells = train.cells.without_absent_groups()
    # The package's default tolerance would leave a weakly encoded group in place.
    fitter = LeaceFitter(train.hidden.shape[1], cells.n_groups, dtype=torch.float64, svd_tol=1e-6)
    for start in range(0, len(cells), CHUNK):
        rows = slice(start, start + CHUNK)
        groups = np.eye(cells.n_groups)[cells.groups[rows]]
        fitter.update(torch.tensor(train.hidden[rows]).double(), torch.tensor(groups))
    projection, mean = fitter.eraser.P.numpy(), fitter.mean_x.numpy()
    return Layer(projection, mean - projection @ mean)
