"""This module uses a causal language model as a classifier, by scoring its answers to a prompt.

Each class has an *answer* word, such as "yes", and its logit is that word's log-probability after
the prompt. The *frame* is all that the model reads before it answers: the user's question, within
the model's chat template if it has one, with "{text}" where each text goes. A *continuation* is the
start of an answer, appended to the prompt so that the answer's later tokens can be scored.

`Outputs` is the record of a model's `logits`, its `hidden` states, its last layer's matrix
(`output_weights`), and a mask of the `unreadable` texts, which were too long for it. `Arrays` is a
dict of arrays by name, and `run_in_batches` calls a function on batches of equally long texts and
joins its results. `load_checkpoint` returns a model with the names of the weights that its folder
lacks, and `token_limit` the most tokens that it can read.

`setting` writes an option's name, and any example value, for a message: as a command-line flag or
as a Python keyword. `short_list` joins the first few names for a message. A `FairsureError` is
shown to the user without a traceback.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.models.batches import DEFAULT_RUNTIME, Arrays, Runtime, run_in_batches
from fairsure.models.pretrained import is_causal, load_checkpoint, load_config, token_limit
from fairsure.models.tokenizer import load_tokenizer, unknown_shares
from fairsure.uncertainty.base import Outputs

TEXT_PLACEHOLDER = "{text}"
SAMPLE_ANSWER = "SampleAnswer"  # No chat template has this word itself.
TokenIds = tuple[int, ...]


class _Prompts(NamedTuple):
    """The frame filled in with each text, and tokenised."""

    ids: list[list[int]]  # each prompt's token ids
    is_too_long: np.ndarray  # whether each text had to be cut to fit the model's limit
    unknown_shares: np.ndarray  # each text's share of tokens that the tokenizer does not know


def build_frame(folder: Path, prompt: str) -> str:
    """Build the frame from the user's `prompt`, for the model in `folder`.

    The caller stores the result and does not build it again, since a chat template may insert
    today's date. A reasoning model's thinking is switched off, so that its answer comes first.
    """
    tokenizer = load_tokenizer(folder)
    if not tokenizer.chat_template:
        return prompt.rstrip(" ")  # A final space belongs to the answer's first token.
    return _render_chat(tokenizer, prompt)


def find_answer_start(folder: Path) -> str:
    """Return what the model's chat template puts between the frame and an answer, if anything.

    Mistral's puts a space there, so the model says " Yes", which is another token than "Yes". This
    renders a sample chat with and without its answer, and takes what the answer's turn adds.
    """
    tokenizer = load_tokenizer(folder)
    if not tokenizer.chat_template:
        return ""
    frame = _render_chat(tokenizer, "question")
    up_to_answer, has_answer, _ = _render_chat(tokenizer, "question", SAMPLE_ANSWER).partition(
        SAMPLE_ANSWER
    )
    return up_to_answer[len(frame) :] if has_answer and up_to_answer.startswith(frame) else ""


def _render_chat(tokenizer: Any, question: str, reply: str | None = None) -> str:
    """Render a question in the chat template, with the model's reply or up to where it begins."""
    messages = [{"role": "user", "content": question}]
    if reply:
        messages.append({"role": "assistant", "content": reply})
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=not reply, enable_thinking=False
    )


def answer(
    folder: Path,
    frame: str,
    words: Sequence[str],
    texts: Sequence[str],
    max_tokens: int | None = None,
    runtime: Runtime = DEFAULT_RUNTIME,
    assumed_limit: int | None = None,
) -> Outputs:
    """Prompt the language model in `folder` with each text, and score the answers in `words`.

    The logits (texts × words) are the words' log-probabilities. The hidden state is the one from
    which the answer's first token is predicted. The last layer's weights are returned only if every
    word is one token, since the logits are otherwise not linear in that state.

    Texts are cut at `max_tokens`. One that has to be cut further to fit the model is marked as
    `unreadable`. `runtime` says which device to use and where to save progress. By default it is
    any device, and nowhere. `assumed_limit` is passed to `token_limit`.
    """
    model, missing_weights = load_checkpoint(folder, _language_model_class(folder))
    # `is_causal` tests that a token attends only to those before it.
    if missing_weights or not is_causal(model.base_model):
        raise FairsureError(
            f"{setting('prompt')} needs a causal language model, and {folder} holds none."
        )
    tokenizer = load_tokenizer(folder)
    last_layer = model.get_output_embeddings()
    answers = _tokenise_answers(tokenizer, frame, words)
    # The model must also read the longest answer, but for its last token.
    max_prompt_tokens = token_limit(model, folder, None, assumed_limit) - max(map(len, answers)) + 1
    prompts = _tokenise_prompts(tokenizer, frame, texts, max_prompt_tokens, max_tokens)
    continuations = _choose_continuations(answers)
    hidden: Tensor  # the current batch's states at the prompt's last token, as texts × units
    n_scored_positions = 1  # how many final positions predict a token of an answer in this pass

    def keep_scored_positions(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        """Record the hidden state, and pass the last layer only the positions that are scored.

        This is a forward pre-hook. Scoring the whole vocabulary at every token would cost far more.
        """
        nonlocal hidden
        states = inputs[0]  # texts × tokens × units
        hidden = states[:, -n_scored_positions]
        return states[:, -n_scored_positions:]

    last_layer.register_forward_pre_hook(keep_scored_positions)

    def forward(rows: np.ndarray) -> Arrays:
        """Score every answer for the equally long prompts with these indices.

        By the chain rule, an answer's log-probability is the sum of those of its tokens.
        """
        nonlocal n_scored_positions
        log_probs = np.empty((len(rows), len(answers)))
        for continuation in continuations:
            n_scored_positions = len(continuation) + 1
            sequences = [[*prompts.ids[row], *continuation] for row in rows]
            ids = torch.tensor(sequences, device=model.device)
            output = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
            # This is texts × positions in the answer × vocabulary.
            token_log_probs = output.logits[:, -n_scored_positions:].log_softmax(dim=-1)
            for index, answer_ids in enumerate(answers):
                if answer_ids[:-1] == continuation[: len(answer_ids) - 1]:
                    answer_log_probs = token_log_probs[:, range(len(answer_ids)), answer_ids]
                    log_probs[:, index] = answer_log_probs.sum(dim=1).cpu().numpy()
        return {"logits": log_probs, "hidden": hidden.cpu().numpy().copy()}

    lengths = np.array([len(ids) for ids in prompts.ids])
    arrays = run_in_batches(model, forward, lengths, runtime)
    output_weights = np.empty(0)
    if all(len(answer_ids) == 1 for answer_ids in answers):
        answer_tokens = [answer_ids[0] for answer_ids in answers]
        output_weights = last_layer.weight[answer_tokens].detach().cpu().numpy()
    return Outputs(
        logits=_subtract_longer_answers(arrays["logits"], answers),
        hidden=arrays["hidden"],
        output_weights=output_weights,
        unreadable=prompts.is_too_long,
        unknown_shares=prompts.unknown_shares,
    )


def _language_model_class(folder: Path) -> Any:
    """Return the class that loads the folder's language model, which may read images too."""
    config_type = type(load_config(folder))
    is_causal_type = config_type in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal_type and config_type in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _choose_continuations(answers: list[TokenIds]) -> list[TokenIds]:
    """Return the fewest token sequences that, appended to a prompt, let every answer be scored.

    Each costs one pass of the model. It scores every answer whose tokens, but for the last, are a
    prefix of it. If all answers are single tokens, the empty sequence is enough.
    """
    prefixes = {answer_ids[:-1] for answer_ids in answers}
    return sorted(
        prefix for prefix in prefixes if not any(_extends(other, prefix) for other in prefixes)
    )


def _extends(sequence: TokenIds, prefix: TokenIds) -> bool:
    """Return whether `sequence` starts with `prefix` and is longer than it."""
    return len(sequence) > len(prefix) and sequence[: len(prefix)] == prefix


def _subtract_longer_answers(log_probs: np.ndarray, answers: list[TokenIds]) -> np.ndarray:
    """Make the answers mutually exclusive, by changing `log_probs` (texts × answers) in place.

    If one answer begins another, as "1" begins "10", its probability includes the other's, so that
    is subtracted. The longest answers are corrected first, so that nothing is subtracted twice.
    """
    longest_first = sorted(range(len(answers)), key=lambda index: -len(answers[index]))
    for index in longest_first:
        longer_answers = [
            other_index
            for other_index, other_ids in enumerate(answers)
            if _extends(other_ids, answers[index])
        ]
        if longer_answers:
            longer_share = np.exp(log_probs[:, longer_answers] - log_probs[:, [index]]).sum(axis=1)
            log_probs[:, index] += np.log1p(-longer_share.clip(max=1 - 1e-7))
    return log_probs


def _tokenise(tokenizer: Any, text: str | list[str], **options: bool) -> Any:
    """Return the token ids of a text, or of each text in a list, with no special tokens added."""
    return tokenizer(text, add_special_tokens=False, **options)["input_ids"]


def _tokenise_answers(tokenizer: Any, frame: str, words: Sequence[str]) -> list[TokenIds]:
    """Return each word's token ids as it would follow the prompt.

    Tokens depend on what comes before them, so the word is tokenised after a sample prompt. If that
    changes the prompt's own tokens, it is tokenised alone. It is an error if two words get the same
    tokens, or if one gets none or an unknown token.
    """
    sample_prompt = frame.replace(TEXT_PLACEHOLDER, "text")
    separator = "" if tokenizer.chat_template or sample_prompt[-1].isspace() else " "
    prompt_ids = tuple(_tokenise(tokenizer, sample_prompt))
    answers = []
    for word in words:
        joined_ids = tuple(_tokenise(tokenizer, sample_prompt + separator + word))
        if _extends(joined_ids, prompt_ids):
            answers.append(joined_ids[len(prompt_ids) :])
        else:
            answers.append(tuple(_tokenise(tokenizer, separator + word)))
    has_duplicates = len(set(answers)) < len(words)
    if has_duplicates or any(not ids or tokenizer.unk_token_id in ids for ids in answers):
        raise FairsureError(
            f"The model cannot write {short_list(words)} as different answers. Give the classes "
            f"other words: {setting('classes', {'LABEL': 'WORD'})},…"
        )
    return answers


def _tokenise_prompts(
    tokenizer: Any,
    frame: str,
    texts: Sequence[str],
    max_prompt_tokens: int,
    max_text_tokens: int | None,
) -> _Prompts:
    """Put each text in the frame, and tokenise the result.

    `max_prompt_tokens` is the model's limit on the whole prompt, and `max_text_tokens` the user's
    limit on the text, if any. Only the text is ever cut, and never the question.
    """
    before_text, after_text = frame.split(TEXT_PLACEHOLDER)
    # A beginning-of-sequence token is added if the tokenizer would add one to any text, unless a
    # chat template supplies its own. That is tested on the arbitrary text "a". No prompt gets an
    # end token, which would end the text.
    start_ids = []
    if not tokenizer.chat_template and tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id:
        start_ids = [tokenizer.bos_token_id]
    filled_frames = [before_text + text + after_text for text in texts]
    prompts = [start_ids + ids for ids in _tokenise(tokenizer, filled_frames)]
    ids_before = start_ids + _tokenise(tokenizer, before_text)
    ids_after = _tokenise(tokenizer, after_text)
    room_for_text = max_prompt_tokens - len(ids_before) - len(ids_after)
    if room_for_text < 1:
        raise FairsureError(
            f"The prompt leaves no room for a text in the model's {max_prompt_tokens} tokens. "
            "Shorten the prompt."
        )
    special_tokens = {
        token.content for token in tokenizer.added_tokens_decoder.values() if token.special
    }
    # Here a special token that a text spells out is tokenised as ordinary characters.
    ids_by_text = _tokenise(tokenizer, list(texts), split_special_tokens=True)
    is_too_long = np.zeros(len(texts), bool)
    for row, (text, text_ids) in enumerate(zip(texts, ids_by_text, strict=True)):
        wanted_length = min(len(text_ids), max_text_tokens) if max_text_tokens else len(text_ids)
        text_limit = max_text_tokens if max_text_tokens else max_prompt_tokens
        needs_cut = len(prompts[row]) > max_prompt_tokens or len(text_ids) > text_limit
        # A text that spells out a special token must not be able to end the user's turn in a chat.
        if needs_cut or any(token in text for token in special_tokens):
            prompts[row] = ids_before + text_ids[: min(wanted_length, room_for_text)] + ids_after
            is_too_long[row] = wanted_length > room_for_text
    return _Prompts(
        ids=prompts, is_too_long=is_too_long, unknown_shares=unknown_shares(tokenizer, ids_by_text)
    )
