"""Untrained Hugging Face classifiers, and texts for them."""

import numpy as np
import torch
import transformers

from fairsure.paper.synthetic import FILLER, TOPICS

WORDS = [*TOPICS, *FILLER]


def saved(folder, encoders, kind="bert", **more):
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders / "bert")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {
        "vocab_size": len(tokenizer),
        "initializer_range": 0.5,
        "max_position_embeddings": 130,
    }
    config = transformers.AutoConfig.for_model(kind, id2label={0: "YES", 1: "NO"}, **sizes | more)
    torch.manual_seed(1)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    def logits(text):
        tokens = tokenizer(text, truncation=True, max_length=130, return_tensors="pt")
        return model(**tokens).logits[0].detach().numpy()

    return logits


def texts(size):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS, rng.integers(2, 9))) for _ in range(size)]
