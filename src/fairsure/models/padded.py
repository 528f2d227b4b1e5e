"""This module runs any Hugging Face encoder, on batches that are padded to their longest text.

It serves the models that fairsure's own, faster implementation of BERT cannot run. Batches arrive
`Packed`, with their texts' tokens end to end. Such a batch's `padded` rearranges a value for each
token, such as its `ids`, to texts × tokens, and its `mask` is false for the padding. *Pooling*
turns a text's token states into one vector, and the pooling "pooler" is the model's own pooler
layer. `pool` implements the others, such as the mean. A `FairsureError` is shown to the user
without a traceback.
"""

from typing import Any

from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from fairsure.common.errors import FairsureError
from fairsure.models.inputs import Packed
from fairsure.models.pooling import pool

# A config key that contains one of these can name a compute kernel on the Hugging Face Hub.
KERNEL_KEYS = ("attn_implementation", "experts_implementation")


def safe_config(settings: dict[str, Any]) -> Any:
    """Build a Hugging Face config from a dict, such that it cannot make transformers fetch code."""
    return AutoConfig.for_model(**_drop_kernel_keys(settings))


def _drop_kernel_keys(settings: Any) -> Any:
    """Return the settings without the keys, at any depth, that can name a kernel to download.

    transformers can fetch a compute kernel, such as one for attention, from the Hugging Face Hub.
    That is remote code. A quantised model is an error, since its quantiser can load one too. A
    value that is not a dict is returned as it is.
    """
    if not isinstance(settings, dict):
        return settings
    if settings.get("quantization_config"):
        raise FairsureError("The model is quantised: give a version of it that is not.")
    return {
        key: _drop_kernel_keys(value)
        for key, value in settings.items()
        if not any(kernel_key in str(key) for kernel_key in KERNEL_KEYS)
    }


class PaddedEncoder(nn.Module):
    """A Hugging Face model that turns a packed batch into one feature vector for each text."""

    def __init__(
        self, config: dict[str, Any], pooling: str, weights: dict[str, Tensor], after: nn.Module
    ) -> None:
        """Build the model in float32 with these `weights`. `after` has the layers after pooling."""
        super().__init__()
        self.pooling = pooling
        self.pad_token_id = config.get("pad_token_id") or 0
        self.model = AutoModel.from_config(safe_config(config), trust_remote_code=False)
        self.float().load_state_dict(weights)
        self.after = after  # This is added last, since `weights` does not have its tensors.

    def forward(self, batch: Packed) -> Tensor:
        """Pad the texts, run the model, and return the pooled features as texts × features."""
        return self.encode_padded(batch.padded(batch.ids.long(), self.pad_token_id), batch.mask())

    def encode_padded(self, ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the features of texts whose token ids are padded on the right."""
        output = self.model(input_ids=ids, attention_mask=attention_mask.long())
        if self.pooling == "pooler":
            return output.pooler_output
        return self.after(pool(output.last_hidden_state, attention_mask, self.pooling))
