"""This module debiases by least-squares concept erasure (LEACE).

It refits the last layer of a trained network, which maps *hidden states* (rows × hidden units) to
logits. `States` holds some rows' hidden states, and in `cells` their classes and demographic
`groups`, as integer codes. `len(cells)` is the number of rows. A `Layer` is any affine map, with a
`weight` (outputs × inputs) and a `bias`, and its method `logits` applies it.

A `PostHoc` method starts from a network that was trained with no debiasing. Its hook `layers`
returns candidates for a new last layer, of which the caller keeps the best on the validation rows.
The *eraser* is the affine map that removes the group from a hidden state. `Logistic(features,
targets).fit(basis)` fits an L2 logistic regression within the span of the columns of `basis`, and
returns a `Layer`.
"""

import numpy as np

from fairsure.debiasing.base import PostHoc, States
from fairsure.models.layer import Layer

ROWS_PER_CHUNK = 8192  # this many are converted to float64 at a time


class Leace(PostHoc):
    """Erases all that a linear model could learn about the group, and refits the last layer."""

    name = "leace"
    title = "LEACE"
    description = "Least-squares concept erasure"
    order = 8

    def layers(self, train: States, validation: States, rng: np.random.Generator) -> list[Layer]:
        """Return one new last layer: the eraser, and then a logistic regression for the class.

        The two affine maps are composed into one. `validation` and `rng` are not used.
        """
        from fairsure.models.logistic import Logistic

        eraser = fit_eraser(train)
        # These are the hidden states and class codes of all rows, even those of unknown group.
        hidden, labels = train.labelled
        erased = eraser.logits(hidden).astype(np.float32)
        full_basis = np.eye(erased.shape[1])  # the regression may use every direction
        classifier = Logistic(erased, labels).fit(full_basis)
        weight = classifier.weight @ eraser.weight
        bias = classifier.weight @ eraser.bias + classifier.bias
        return [Layer(weight=weight, bias=bias)]


def fit_eraser(train: States) -> Layer:
    """Fit the affine map that gives all groups the same mean hidden state with least change."""
    import torch
    from concept_erasure import LeaceFitter

    cells = train.cells.without_absent_groups()  # it numbers the groups that have rows from 0
    # `LeaceFitter` accumulates the means and covariances of the hidden states and the groups, and
    # computes the eraser from them. Singular values under `svd_tol` are ignored. The package's
    # default for it would leave a weakly encoded group in place.
    fitter = LeaceFitter(train.hidden.shape[1], cells.n_groups, dtype=torch.float64, svd_tol=1e-6)
    for start in range(0, len(cells), ROWS_PER_CHUNK):
        rows = slice(start, start + ROWS_PER_CHUNK)
        one_hot_groups = np.eye(cells.n_groups)[cells.groups[rows]]
        fitter.update(torch.tensor(train.hidden[rows]).double(), torch.tensor(one_hot_groups))
    projection = fitter.eraser.P.numpy()  # the package's name for the projection matrix
    mean_hidden = fitter.mean_x.numpy()
    return Layer(weight=projection, bias=mean_hidden - projection @ mean_hidden)
