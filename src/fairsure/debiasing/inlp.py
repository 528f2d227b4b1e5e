"""This module debiases by iterative null-space projection (INLP).

It refits the last `Layer` of a trained network, which maps *hidden states* (rows × hidden units) to
logits. A *probe* is a logistic regression that predicts a row's demographic group from its hidden
state. `States` holds some rows' hidden states, and in `cells` their classes (`labels`), their
`groups`, and the number of rows of each class in each group (`sizes`, classes × groups).

A `PostHoc` method starts from a network that was trained with no debiasing. Its hook `layers`
returns candidates for a new last layer, of which the caller keeps the best on the validation rows.
`grid` lists the hyperparameters that a grid search tries. `Logistic(features, targets, balanced)`
prepares an L2 logistic regression, which with `balanced` gives each distinct target the same total
weight. Its `fit(basis, c, start)` returns a `Layer` whose weights lie in the span of the columns of
`basis`, and `start` is an earlier `Layer` to warm-start from. A `Layer` has a `weight` and a
`bias`, and its method `logits` applies them.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fairsure.debiasing.base import PostHoc, States
from fairsure.models.layer import Layer

if TYPE_CHECKING:
    from fairsure.models.logistic import Logistic

PROBE_C = 0.1  # the inverse strength of a probe's L2 penalty, as in scikit-learn
RANK_TOLERANCE = 1e-8  # a singular value up to this share of the largest counts as 0


class _Probe(NamedTuple):
    """A probe that is ready to be fitted, with the validation rows that measure its accuracy."""

    # It holds its training rows. Its `targets` has the group code that each output stands for.
    regression: "Logistic"
    validation_rows: np.ndarray | slice


class Inlp(PostHoc):
    """Projects out, one after another, the directions of the hidden state that reveal the group."""

    name = "inlp"
    title = "INLP"
    description = "Iterative null-space projection"
    order = 7
    grid = tuple(
        {"reweight": reweight, "by_class": by_class}
        for reweight in (False, True)
        for by_class in (False, True)
    )

    reweight: bool = False  # whether a probe gives every group the same total weight
    by_class: bool = False  # whether each class has its own probe, fitted on its rows alone
    rounds: int = 190  # the most probes that are tried

    def layers(self, train: States, validation: States, rng: np.random.Generator) -> list[Layer]:
        """Return a candidate last layer for each projection, for the caller to choose from.

        Each round fits a randomly chosen probe within the remaining subspace, and removes the
        directions that it uses. A logistic regression for the class, within what is left, is the
        next candidate. A probe is skipped if it is less accurate than chance or uses no direction.
        """
        from fairsure.models.logistic import Logistic

        # These are the hidden states and class codes of all rows, even those of unknown group.
        hidden, labels = train.labelled
        classifier = Logistic(hidden, labels)
        probes = self._make_probes(train, validation)
        chance_accuracy = 1 / len(np.unique(train.cells.groups))
        basis = np.eye(train.hidden.shape[1])  # its orthonormal columns span the remaining subspace
        candidates: list[Layer] = []
        skipped_probes: set[int] = set()  # these need no second try until the subspace changes
        for _ in range(self.rounds):
            if len(skipped_probes) == len(probes):
                break
            probe_index = int(rng.integers(len(probes)))
            if probe_index in skipped_probes:
                continue
            regression, validation_rows = probes[probe_index]
            probe_layer = regression.fit(basis, PROBE_C)
            group_logits = probe_layer.logits(validation.hidden[validation_rows])
            predicted_groups = regression.targets[group_logits.argmax(axis=1)]
            accuracy = np.mean(predicted_groups == validation.cells.groups[validation_rows])
            smaller_basis = basis @ _softmax_null_space(probe_layer.weight @ basis)
            if accuracy < chance_accuracy or smaller_basis.shape == basis.shape:
                skipped_probes.add(probe_index)
                continue
            if not smaller_basis.size:
                break
            basis = smaller_basis
            skipped_probes.clear()
            warm_start = candidates[-1] if candidates else None
            candidates.append(classifier.fit(basis, start=warm_start))
        return candidates

    def _make_probes(self, train: States, validation: States) -> list[_Probe]:
        """Make one probe for all rows, or with `by_class` one for each class that can have one.

        Such a class has at least one training row in each of two or more groups, and at least one
        validation row.
        """
        from fairsure.models.logistic import Logistic

        def make_probe(
            train_rows: np.ndarray | slice, validation_rows: np.ndarray | slice
        ) -> _Probe:
            """Make the probe that is fitted and measured on the rows that these two select."""
            groups = train.cells.groups[train_rows]
            regression = Logistic(train.hidden[train_rows], groups, self.reweight)
            return _Probe(regression=regression, validation_rows=validation_rows)

        if not self.by_class:
            all_rows = slice(None)
            return [make_probe(all_rows, all_rows)]
        has_several_groups = np.count_nonzero(train.cells.sizes, axis=1) > 1
        has_validation_rows = validation.cells.sizes.any(axis=1)
        return [
            make_probe(train.cells.labels == label, validation.cells.labels == label)
            for label in np.flatnonzero(has_several_groups & has_validation_rows)
        ]


def _softmax_null_space(weight: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span the input directions that a softmax layer ignores.

    `weight` is outputs × inputs. Softmax depends only on the differences between its logits, so
    this is the null space of the differences between the rows of `weight`.
    """
    _, singular_values, directions = np.linalg.svd(weight[1:] - weight[0])
    rank = np.sum(singular_values > RANK_TOLERANCE * singular_values.max())
    return directions[rank:].T
