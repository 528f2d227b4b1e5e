"""This module runs a saved neural network through the interface that all classifiers share."""

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import NETWORK, Learner
from fairsure.models.weights import class_weights
from fairsure.uncertainty.base import Outputs, State


class NetworkLearner(Learner):
    """The multilayer perceptron (MLP). It has no `fit`, since the package `training` trains it."""

    name = NETWORK
    title = "MLP"
    order = 0

    def outputs(self, state: State, features: FeatureMatrix, reads: set[str]) -> Outputs:
        """Run the network whose weights are in `state` on these rows, on the CPU, with no dropout.

        The result has the logits, the hidden states and the last layer's weights. `reads` names the
        outputs that the caller needs. Only if it has "head_distance" is the DeepFool attack run,
        which finds how far each row's features are from a change of the prediction.
        """
        import torch

        from fairsure.models.inference import predict_outputs
        from fairsure.models.inputs import Features
        from fairsure.models.network import Network

        no_text_encoder = None
        network = Network.restore(state, no_text_encoder)
        inputs = Features(features, torch.device("cpu"))
        runs_attack = "head_distance" in reads
        arrays_by_name = predict_outputs(network, inputs, np.arange(len(inputs)), runs_attack)
        last_layer_weight, _bias = class_weights(state)  # classes × hidden units
        return Outputs(**arrays_by_name, output_weights=last_layer_weight)
