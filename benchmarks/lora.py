"""This benchmark sets fairsure's LoRA against a plain peft loop, and against full fine-tuning.

All three train a small real decoder on the CPU, on the same batches of generated texts, which are
as long as biographies. The plain loop pads each batch to its longest text, as transformers' data
collator does. Memory is the rise in peak resident size, with the model and the optimiser's state.
"""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from benchmarks.measuring import peak_memory_mb, reset_peak_memory, time_call
from fairsure.data.hub import fetch_model
from fairsure.debiasing import Method
from fairsure.metrics.cells import Attribute, Cells
from fairsure.models.head import Head
from fairsure.models.inputs import Tokens
from fairsure.models.lora import SCALE
from fairsure.models.network import Network
from fairsure.models.optimiser import Adam
from fairsure.models.pretrained import load_pretrained
from fairsure.training.step import Stepper

MODEL = "distilbert/distilgpt2"
RANK = 8
BATCH_SIZE = 32
N_BATCHES = 2
MAX_TOKENS = 128
ROUNDS = 3
PAD_ID = 50_256
_rng = np.random.default_rng(0)
LENGTHS = _rng.gamma(5, 16, N_BATCHES * BATCH_SIZE).clip(10, MAX_TOKENS).astype(int)
TEXTS = [_rng.integers(50_000, size=length) for length in LENGTHS]
LABELS = _rng.integers(2, size=len(TEXTS))
BATCHES = np.split(np.arange(len(TEXTS)), N_BATCHES)
Pass = Callable[[], object]  # It takes a step on each batch.


def fairsure_pass(folder: Path, rank: int | None) -> Pass:
    """Set up fairsure's trainer with an adapter of this rank, or with None for full fine-tuning."""
    architecture, weights = load_pretrained(folder, "auto", MAX_TOKENS, lora_rank=rank)
    network = Network(Head(architecture.width(weights), 2, 0.1), architecture.build(weights))
    optimiser = Adam(network, 3e-4, 0.01, decouples_decay=True)
    tokens = Tokens(np.concatenate(TEXTS), LENGTHS, torch.device("cpu"))
    train = Attribute.from_cells(Cells.by_class(LABELS, 2))
    stepper = Stepper(network, optimiser, Method(), tokens, train)
    return lambda: list(stepper.run(BATCHES))


def peft_pass(folder: Path) -> Pass:
    """Set up a plain loop, with transformers' sequence classifier and torch's AdamW."""
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, pad_token_id=PAD_ID
    )
    config = peft.LoraConfig(
        task_type="SEQ_CLS", r=RANK, lora_alpha=SCALE * RANK, fan_in_fan_out=True
    )
    model = peft.get_peft_model(classifier, config).train()
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 3e-4)

    def run() -> None:
        """Take one step on each batch."""
        for rows in BATCHES:
            ids = pad_sequence([torch.tensor(TEXTS[row]) for row in rows], True, PAD_ID)
            labels = torch.tensor(LABELS[rows])
            model(input_ids=ids, attention_mask=ids != PAD_ID, labels=labels).loss.backward()
            optimiser.step()
            optimiser.zero_grad()

    return run


def main() -> None:
    """Print each side's median time for a step and its memory, beside fairsure's with LoRA."""
    folder = fetch_model(MODEL, None)
    builders = {
        "fairsure, LoRA": partial(fairsure_pass, folder, RANK),
        "plain peft loop": partial(peft_pass, folder),
        "fairsure, full fine-tuning": partial(fairsure_pass, folder, None),
    }
    passes, megabytes = {}, {}
    for side, build in builders.items():
        before = reset_peak_memory()
        passes[side] = build()
        passes[side]()  # This also warms up.
        megabytes[side] = peak_memory_mb() - before
    rounds = [{side: time_call(work) for side, work in passes.items()} for _ in range(ROUNDS)]
    seconds = {
        side: statistics.median(each[side] for each in rounds) / N_BATCHES for side in passes
    }
    ours = next(iter(passes))
    for side in passes:
        print(
            f"{side}: {seconds[side]:.2f} s a step ({seconds[side] / seconds[ours]:.2f} times), "
            f"{megabytes[side]:,.0f} MB ({megabytes[side] / megabytes[ours]:.2f} times)"
        )


if __name__ == "__main__":
    main()
