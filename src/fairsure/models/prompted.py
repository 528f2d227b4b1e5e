"""A causal language model as a classifier: the probabilities of its answers to a prompt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from fairsure.common.errors import FairsureError, short_list
from fairsure.models.batches import USUAL, Arrays, Runtime, run_in_batches
from fairsure.models.pretrained import is_causal, load_checkpoint, token_limit
from fairsure.models.tokenizer import load_tokenizer
from fairsure.uncertainty.base import Outputs

TEXT = "{text}"
Tokens = tuple[int, ...]


def framed(folder: Path, prompt: str) -> str:
    """All that the model reads before it answers. It is stored, as a template may hold the date."""
    tokenizer = load_tokenizer(folder)
    if not tokenizer.chat_template:
        return prompt.rstrip(" ")  # the space belongs to the answer's first token
    turn = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(
        turn, tokenize=False, add_generation_prompt=True, enable_thinking=False
    )


def answer(
    folder: Path,
    frame: str,
    words: Sequence[str],
    texts: Sequence[str],
    max_tokens: int | None = None,
    runtime: Runtime = USUAL,
) -> Outputs:
    """The logits are the words' log-probabilities, and the hidden state is that before them."""
    model, missing = load_checkpoint(folder, transformers.AutoModelForCausalLM)
    if missing or not is_causal(model.base_model):
        raise FairsureError(f"--prompt needs a causal language model, and {folder} holds none.")
    tokenizer, head = load_tokenizer(folder), model.get_output_embeddings()
    answers = _answers(tokenizer, frame, words)
    room = token_limit(model, folder, None) - max(map(len, answers)) + 1
    prompts, too_long = _prompts(tokenizer, frame, texts, room, max_tokens)
    # One pass scores every answer whose tokens, but for the last, begin the same stem.
    stems = {tokens[:-1] for tokens in answers}
    stems = {s for s in stems if not any(_extends(other, s) for other in stems)}
    seen: list[Tensor] = []
    kept = 1

    def last_states(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        seen[:] = [inputs[0][:, -kept]]
        return inputs[0][:, -kept:]  # the whole vocabulary at every token would cost far more

    head.register_forward_pre_hook(last_states)

    def forward(rows: np.ndarray) -> Arrays:
        nonlocal kept
        logs = np.empty((len(rows), len(answers)))
        for stem in sorted(stems):
            kept = len(stem) + 1
            ids = torch.tensor([[*prompts[row], *stem] for row in rows], device=model.device)
            output = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
            steps = output.logits[:, -kept:].log_softmax(dim=-1)
            for place, tokens in enumerate(answers):
                if tokens[:-1] == stem[: len(tokens) - 1]:
                    logs[:, place] = steps[:, range(len(tokens)), tokens].sum(dim=1).cpu().numpy()
        return {"logits": logs, "hidden": seen[0].cpu().numpy().copy()}

    found = run_in_batches(model, forward, np.array(list(map(len, prompts))), runtime)
    firsts = [tokens[0] for tokens in answers]
    return Outputs(
        logits=_exclusive(found["logits"], answers),
        hidden=found["hidden"],
        output_weights=head.weight[firsts].detach().cpu().numpy() if stems == {()} else np.empty(0),
        unreadable=too_long,
    )


def _extends(longer: Tokens, start: Tokens) -> bool:
    return len(longer) > len(start) and longer[: len(start)] == start


def _exclusive(logs: np.ndarray, answers: list[Tokens]) -> np.ndarray:
    """An answer that begins another, as 1 begins 10, does not get the other's probability too."""
    for place in sorted(range(len(answers)), key=lambda place: -len(answers[place])):
        if longer := [p for p, other in enumerate(answers) if _extends(other, answers[place])]:
            taken = np.exp(logs[:, longer] - logs[:, [place]]).sum(axis=1)
            logs[:, place] += np.log1p(-taken.clip(max=1 - 1e-7))
    return logs


def _answers(tokenizer: Any, frame: str, words: Sequence[str]) -> list[Tokens]:
    """Each word's tokens as they follow the prompt."""

    def tokens(text: str) -> Tokens:
        return tuple(tokenizer(text, add_special_tokens=False)["input_ids"])

    start = frame.replace(TEXT, "text")
    space, before = "" if tokenizer.chat_template or start[-1].isspace() else " ", tokens(start)
    answers = [
        whole[len(before) :]
        if _extends(whole := tokens(start + space + word), before)
        else tokens(space + word)
        for word in words
    ]
    if len(set(answers)) < len(words) or any(not a or tokenizer.unk_token_id in a for a in answers):
        raise FairsureError(
            f"The model cannot write {short_list(words)} as different answers. Word the classes "
            "otherwise: --classes LABEL=WORD,…"
        )
    return answers


def _prompts(
    tokenizer: Any, frame: str, texts: Sequence[str], room: int, max_tokens: int | None
) -> tuple[list[list[int]], np.ndarray]:
    """With whether each text was too long. The text is cut, and never the question."""

    def tokens(text: Any, **options: bool) -> Any:
        return tokenizer(text, add_special_tokens=False, **options)["input_ids"]

    before, after = frame.split(TEXT)
    # A template has its own first token. No prompt gets a last one, which would end the text.
    starts = (
        not tokenizer.chat_template and tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
    )
    first = [tokenizer.bos_token_id] * starts
    prompts = [first + ids for ids in tokens([before + text + after for text in texts])]
    head, tail = first + tokens(before), tokens(after)
    if (space := room - len(head) - len(tail)) < 1:
        raise FairsureError(f"The prompt leaves no room for a text in the model's {room} tokens.")
    special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    too_long = np.zeros(len(texts), bool)
    plain = tokens(list(texts), split_special_tokens=True)
    for row, (text, own) in enumerate(zip(texts, plain, strict=True)):
        is_cut = len(prompts[row]) > room or len(own) > (max_tokens or room)
        # A text that spells a special token must not be able to end its turn.
        if is_cut or any(token in text for token in special):
            prompts[row] = head + own[: min(space, max_tokens or space)] + tail
            too_long[row] = min(len(own), max_tokens or len(own)) > space
    return prompts, too_long
