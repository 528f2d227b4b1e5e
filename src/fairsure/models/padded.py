"""Any other Hugging Face encoder, on batches padded to their longest text."""

from typing import Any

from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from fairsure.models.inputs import Packed


class PaddedEncoder(nn.Module):
    def __init__(self, config: dict[str, Any], pooling: str, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.pooling, self.pad = pooling, config.get("pad_token_id") or 0
        self.model = AutoModel.from_config(AutoConfig.for_model(**config), trust_remote_code=False)
        self.float().load_state_dict(weights)

    def forward(self, batch: Packed) -> Tensor:
        mask = batch.mask()
        ids = batch.padded(batch.ids.long(), self.pad)
        output = self.model(input_ids=ids, attention_mask=mask.long())
        if self.pooling == "pooler":
            return output.pooler_output
        if self.pooling == "first":
            return output.last_hidden_state[:, 0]
        return (output.last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
