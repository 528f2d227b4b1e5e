"""This module runs a saved neural network through the interface that all classifiers share.

That interface is `Learner`. A `State` is a dict of a saved model's arrays by name. A
`FeatureMatrix` holds some rows' features. `Outputs` is a record of a model's results on those rows.
"""

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.learners.base import NETWORK, Learner
from fairsure.models.weights import class_weights
from fairsure.uncertainty.base import Outputs, State


class NetworkLearner(Learner):
    """The multilayer perceptron (MLP). It has no `fit`, since the package `training` trains it."""

    name = NETWORK  # "network", which users choose it by
    title = "MLP"  # what tables and figures call it
    order = 0  # its position in tables

    def outputs(self, state: State, features: FeatureMatrix, reads: set[str]) -> Outputs:
        """Run the network whose weights are in `state` on these rows, on the CPU, with no dropout.

        The result has the logits, the hidden states (the last layer's input), and as
        `output_weights` the last layer's weights. `reads` names the outputs that the caller needs.
        The output "head_distance" is how far each row's features must move to change the prediction
        of the *head*, which is this MLP. The DeepFool adversarial attack finds it, and is run only
        if `reads` has that name.
        """
        import torch

        from fairsure.models.inference import predict_outputs
        from fairsure.models.inputs import Features
        from fairsure.models.network import Network

        # `restore` rebuilds the network from its arrays. It reads ready-made features, so it needs
        # no pretrained text encoder in front of it.
        no_text_encoder = None
        network = Network.restore(state, no_text_encoder)
        inputs = Features(features, torch.device("cpu"))  # This holds the features as a tensor.
        runs_attack = "head_distance" in reads
        # This runs the rows at the given positions, and returns fields of `Outputs` by name.
        arrays_by_name = predict_outputs(network, inputs, np.arange(len(inputs)), runs_attack)
        # `class_weights` gives the last layer's matrix, as classes × hidden units, and its bias.
        last_layer_weight, _bias = class_weights(state)
        return Outputs(**arrays_by_name, output_weights=last_layer_weight)
