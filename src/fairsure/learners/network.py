import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import NETWORK, Learner
from fairsure.models.weights import class_weights
from fairsure.uncertainty.base import Outputs, State


class NetworkLearner(Learner):
    """The MLP that every study has. `training/` fits it, epoch by epoch and under any method."""

    name = NETWORK
    title = "MLP"
    order = 0

    def outputs(self, state: State, features: FeatureMatrix, reads: set[str]) -> Outputs:
        import torch

        from fairsure.models.inference import outputs_of
        from fairsure.models.inputs import Features
        from fairsure.models.network import Network

        head, inputs = Network.restore(state, None), Features(features, torch.device("cpu"))
        found = outputs_of(head, inputs, np.arange(len(inputs)), "head_distance" in reads)
        return Outputs(**found, output_weights=class_weights(state)[0])
