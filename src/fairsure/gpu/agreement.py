"""This module checks that our code on a GPU agrees with a slower way to the same numbers.

`python -m fairsure.gpu.agreement plain|fast encoder|features` prints each comparison and a verdict.
Each check yields a line for every comparison, and raises AssertionError at the first that fails.

- A *card* is a GPU. The *plain path* is the float32 code that the CPU runs too. The *fast path*
  runs a BERT text encoder in bfloat16, and *replays* training steps as CUDA graphs.
- A `Workload` makes random rows and a network with seeded weights. The rows are texts with
  `mean_tokens` tokens on average or, if that is 0, *features*: vectors that need no text encoder.
- Its `method` names a debiasing `Method`, which changes training so that the model treats
  demographic groups more equally. The method "standard" changes nothing.
- A `Stepper` holds such a network, its inputs and its Adam optimiser. `Stepper.run` is a generator
  that takes a training step for each batch, which is an array of row positions. `workload.stepper`
  builds one for so many rows, on the fast path unless `fast` is False. `dropout` is the rate of all
  its dropout, and further keywords change BERT's config. `workload.batches` cuts those rows into
  batches.
- `predict_outputs` runs a network on the rows at some positions, and returns its outputs by name:
  "logits", "hidden" (the last layer's input), and with `attack` the distance to the decision
  boundary that the DeepFool attack finds.
- The flag `encoder` says whether to check the text encoder too.
"""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsure.common.errors import is_out_of_memory
from fairsure.debiasing.base import Method, PostHoc
from fairsure.gpu.checks import FAILED_PREFIX, NO_BFLOAT16, OUT_OF_MEMORY, PASSED
from fairsure.gpu.workloads import Workload
from fairsure.models.attention import has_flash
from fairsure.models.bert import LINEAR_MAPS, NORMS, PackedBert
from fairsure.models.inference import mc_dropout_logits, predict_outputs
from fairsure.models.precision import switch_off_tf32
from fairsure.training.step import Stepper

BATCH_SIZE = 16
N_ROWS = BATCH_SIZE * 12 + 5  # so that the last batch is short
MEAN_TOKENS_PER_TEXT = 40
SMALL_BERT: dict[str, Any] = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "intermediate_size": 256,
}
REINSTALL_ADVICE = (
    "Reinstall torch as its {0} build, with the command that pytorch.org/get-started/locally "
    "gives for {0}"
)


class _Computed(NamedTuple):
    """What a network computed on one path, each by name."""

    outputs: dict[str, np.ndarray]
    gradients: dict[str, Tensor]


def _relative_error(actual: Tensor | np.ndarray, reference: Tensor | np.ndarray) -> float:
    """Return ‖actual − reference‖ / ‖reference‖, computed on the reference's device."""
    reference = torch.as_tensor(reference)
    difference = torch.as_tensor(actual).to(reference.device) - reference
    return float(difference.norm() / reference.norm())


def _require_at_most(description: str, value: float, limit: float) -> str:
    """Return a line that reports the value, or raise AssertionError if it is too large or NaN."""
    if not value <= limit:
        raise AssertionError(f"{description}: {value:.2g}, above {limit:g}")
    return f"{description}: {value:.2g} (limit {limit:g})"


def _flatten_weights(stepper: Stepper) -> Tensor:
    """Copy all of the network's parameters into one vector."""
    return torch.cat([parameter.detach().flatten() for parameter in stepper.network.parameters()])


def _measure_weight_change(stepper: Stepper, batches: list[np.ndarray]) -> Tensor:
    """Train for three epochs, the last at half the learning rate, and return the weight change."""
    initial_weights = _flatten_weights(stepper)
    for learning_rate in (1e-4, 1e-4, 5e-5):
        # The learning rate is a tensor, which is changed in place.
        stepper.optimiser.learning_rate.fill_(learning_rate)
        list(stepper.run(batches))
    return _flatten_weights(stepper) - initial_weights


def _make_small_workload(method: str, mean_tokens: int) -> Workload:
    """Make a workload with few classes and a small vocabulary, so that it is quick to check."""
    return Workload(method, BATCH_SIZE, classes=3, mean_tokens=mean_tokens, vocabulary=500)


def _mean_tokens_by_input_type(encoder: bool) -> dict[str, int]:
    """Return the mean tokens per row of each input to check: "features", and "text" if `encoder`.

    Features are not text, so they have 0.
    """
    return {"features": 0, "text": MEAN_TOKENS_PER_TEXT} if encoder else {"features": 0}


def require_usable_card() -> torch.device:
    """Return the CUDA device, or if torch cannot use it, raise with what to install."""
    torch_build = f"torch {torch.__version__}"
    if not torch.version.cuda:
        raise AssertionError(
            f"{torch_build} is built without CUDA. {REINSTALL_ADVICE.format('CUDA')}"
        )
    torch_build += f", built for CUDA {torch.version.cuda},"
    older_build_advice = REINSTALL_ADVICE.format("CUDA 12.6")
    if not torch.cuda.is_available():
        raise AssertionError(
            f"{torch_build} finds no card. CUDA 13 needs driver 580 or newer, and CUDA 12 driver "
            f"525. Update the driver, or: {older_build_advice}"
        )
    try:
        torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        # The card is either too old or too new for this build of torch.
        is_old_card = torch.cuda.get_device_capability() < (7, 5)
        advice = older_build_advice if is_old_card else REINSTALL_ADVICE.format("newest CUDA")
        raise AssertionError(
            f"{torch_build} has no kernels for the {torch.cuda.get_device_name()}. {advice}"
        ) from error
    return torch.device("cuda")


def _measure_gradients(stepper: Stepper, batch: np.ndarray) -> dict[str, Tensor]:
    """Take a new stepper's first step, and return each parameter's gradient times a constant.

    Those are Adam's first moments (`optimiser.means`) after one step, and they stay on the
    stepper's device. Our BERT stacks all its layers' tensors of one type into one parameter. Each
    is split by layer, and attention's joint projection "qkv" into query, key and value, so that a
    large gradient cannot hide an error in a small one.
    """
    list(stepper.run([batch]))
    # The keys of these dicts name the linear maps and the layer norms that each BERT layer has.
    stacked_sublayers = LINEAR_MAPS | NORMS
    names = [name for name, _ in stepper.network.named_parameters()]
    gradients = {}
    for name, gradient in zip(names, stepper.optimiser.means, strict=True):
        short_name = name.rpartition(".")[2]  # such as "qkv_weight"
        sublayer, _, weight_or_bias = short_name.rpartition("_")
        if sublayer not in stacked_sublayers:
            gradients[name] = gradient
            continue
        piece_names = ("query", "key", "value") if sublayer == "qkv" else (sublayer,)
        for layer_number, layer_gradient in enumerate(gradient, 1):
            pieces = layer_gradient.chunk(len(piece_names))
            for piece_name, piece in zip(piece_names, pieces, strict=True):
                # Softmax ignores the keys' bias, so its gradient is only rounding noise.
                if (piece_name, weight_or_bias) != ("key", "bias"):
                    gradients[f"{piece_name} {weight_or_bias} of layer {layer_number}"] = piece
    return gradients


def _require_close_gradients(
    description: str, actual: dict[str, Tensor], reference: dict[str, Tensor], limit: float
) -> str:
    """Report the largest relative error of any gradient, and raise if it is too large or NaN.

    Both dicts have gradients by parameter name. `description` says what they were computed on, such
    as "text".
    """
    errors = {name: _relative_error(actual[name], reference[name]) for name in reference}
    worst_name = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    return _require_at_most(
        f"worst gradient on {description} ({worst_name}), relative error", errors[worst_name], limit
    )


def plain_checks(device: torch.device, encoder: bool = True) -> Iterator[str]:
    """Compare the plain path on the card with the CPU. With `encoder`, do so on text too."""
    yield _check_float32_product(device)
    for input_type, mean_tokens in _mean_tokens_by_input_type(encoder).items():
        yield from _compare_with_cpu(device, input_type, mean_tokens)


def _check_float32_product(device: torch.device) -> str:
    """Check that the card does not round matrix products to the less precise TF32 format.

    TF32 (TensorFloat-32) gives a relative error of 3e-4, and the environment variable
    NVIDIA_TF32_OVERRIDE=1 forces it whatever torch asks for.
    """
    matrix = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))
    product = matrix.to(device) @ matrix.to(device)
    error = _relative_error(product, matrix.double() @ matrix.double())
    return _require_at_most("a float32 product, relative error", error, 2e-5)


def _compare_with_cpu(device: torch.device, input_type: str, mean_tokens: int) -> Iterator[str]:
    """Compare a small network's outputs, gradients and training on the card and on the CPU.

    `input_type` is "features" or "text", and only labels the lines.
    """
    all_rows = np.arange(N_ROWS)
    workload = _make_small_workload("standard", mean_tokens)
    on_card = workload.stepper(N_ROWS, device, fast=False, dropout=0.0, **SMALL_BERT)
    on_cpu = workload.stepper(N_ROWS, torch.device("cpu"), fast=False, dropout=0.0, **SMALL_BERT)

    card_outputs = predict_outputs(on_card.network, on_card.inputs, all_rows, attack=True)
    cpu_outputs = predict_outputs(on_cpu.network, on_cpu.inputs, all_rows, attack=True)
    for name in cpu_outputs:
        error = _relative_error(card_outputs[name], cpu_outputs[name])
        yield _require_at_most(f"{name} on {input_type}, relative error", error, 0.01)

    card_gradients = _measure_gradients(on_card, all_rows[:BATCH_SIZE])
    cpu_gradients = _measure_gradients(on_cpu, all_rows[:BATCH_SIZE])
    yield _require_close_gradients(input_type, card_gradients, cpu_gradients, 0.01)

    # Training is not compared on text: Adam magnifies rounding in attention's near-zero gradients.
    if not mean_tokens:
        card_change = _measure_weight_change(on_card, workload.batches(N_ROWS))
        cpu_change = _measure_weight_change(on_cpu, workload.batches(N_ROWS))
        error = _relative_error(card_change, cpu_change)
        yield _require_at_most("weights moved by training, relative error", error, 0.05)


def fast_checks(device: torch.device, encoder: bool = True) -> Iterator[str]:
    """Compare the fast path with the plain one. With `encoder`, do so on text too.

    Text is skipped, with a line that says so, if the card lacks bfloat16 and FlashAttention.
    `has_flash` tests for those, with attention heads of the given size, and `NO_BFLOAT16` is the
    line.
    """
    if encoder and not has_flash(device, head_size=64):  # as in BERT-base
        yield NO_BFLOAT16
        encoder = False
    if encoder:
        # These sizes are those of a realistic task: predicting professions from biographies.
        workload = Workload("standard", BATCH_SIZE, classes=9, mean_tokens=78)
        yield from bfloat16_checks(device, workload, N_ROWS)
    yield from _replay_checks(device, encoder)
    if encoder:
        yield from _dropout_checks(device)


def bfloat16_checks(
    device: torch.device, workload: Workload, n_rows: int, **bert_changes: Any
) -> Iterator[str]:
    """Compare the outputs and gradients of BERT-base, with these config changes, on both paths.

    `bert_changes` are keywords of Hugging Face's `BertConfig`.
    """

    def compute(fast: bool) -> _Computed:
        """Build the network and run it. It is freed on return, so only one is held at a time."""
        stepper = workload.stepper(n_rows, device, fast, dropout=0.0, **bert_changes)
        all_rows = np.arange(n_rows)
        outputs = predict_outputs(stepper.network, stepper.inputs, all_rows, attack=False)
        gradients = _measure_gradients(stepper, all_rows[:BATCH_SIZE])
        return _Computed(outputs=outputs, gradients=gradients)

    fast_path = compute(fast=True)
    plain_path = compute(fast=False)
    for name in ("logits", "hidden"):
        error = _relative_error(fast_path.outputs[name], plain_path.outputs[name])
        yield _require_at_most(f"BERT's {name}, relative error", error, 0.03)
    # The logits must keep float32's precision. If they do, very few are exact bfloat16 numbers.
    logits = fast_path.outputs["logits"]
    fits_bfloat16 = torch.tensor(logits).bfloat16().float().numpy() == logits
    yield _require_at_most(
        "share of logits that bfloat16 could hold", float(fits_bfloat16.mean()), 0.01
    )
    yield _require_close_gradients("BERT", fast_path.gradients, plain_path.gradients, 0.2)


def _replay_checks(device: torch.device, encoder: bool) -> Iterator[str]:
    """Check that every debiasing method trains the same way with CUDA graphs as without them."""
    # `Method.known()` has every debiasing method by name.
    for method_name, method_class in Method.known().items():
        if issubclass(method_class, PostHoc):  # it acts only after training
            continue
        for input_type, mean_tokens in _mean_tokens_by_input_type(encoder).items():
            workload = _make_small_workload(method_name, mean_tokens)
            replayed = workload.stepper(N_ROWS, device, dropout=0.0, **SMALL_BERT)
            eager = workload.stepper(N_ROWS, device, dropout=0.0, **SMALL_BERT)
            eager.replays = False  # `replays` says whether a stepper uses CUDA graphs
            error = _relative_error(
                _measure_weight_change(replayed, workload.batches(N_ROWS)),
                _measure_weight_change(eager, workload.batches(N_ROWS)),
            )
            if replayed.capture_fault:
                raise AssertionError(f"{method_name}: {replayed.capture_fault}")
            # `graphs` has, for each shape of batch, the captured graph or None. `replays` is False
            # from the start if the method's loss cannot be captured.
            if replayed.replays and not any(replayed.graphs.values()):
                raise AssertionError(f"{method_name}: no step was captured")
            description = f"{method_name} on {input_type}, replayed against step by step"
            yield _require_at_most(description, error, 0.05 if mean_tokens else 1e-3)


def _dropout_checks(device: torch.device) -> Iterator[str]:
    """Check that attention dropout draws new masks in each replay and Monte Carlo dropout pass.

    All other dropout is off and the learning rate is 0, so nothing else can make results differ. MC
    stands for Monte Carlo.
    """
    all_rows = np.arange(N_ROWS)
    workload = _make_small_workload("standard", MEAN_TOKENS_PER_TEXT)
    stepper = workload.stepper(N_ROWS, device, dropout=0.0, **SMALL_BERT)
    assert isinstance(stepper.network.encoder, PackedBert)  # our own implementation of BERT
    stepper.network.encoder.config["attention_probs_dropout_prob"] = 0.1
    stepper.optimiser.learning_rate.zero_()
    losses = []
    for _ in range(10):
        list(stepper.run([all_rows[:BATCH_SIZE]]))
        losses.append(float(stepper.total))  # `total` is the summed loss of the last `run`.
    # A few equal results can be chance. If the masks were reused, nearly all would be equal.
    yield _require_at_most("replays with the same dropout", len(losses) - len(set(losses)), 3)
    n_passes = 2
    # This runs the network in training mode, and gives logits as rows × passes × classes. `dropout`
    # is the rate in the layers after BERT, and leaves attention's rate as it was set above.
    logits = mc_dropout_logits(stepper.network, stepper.inputs, all_rows, n_passes, dropout=0.0)
    n_equal_rows = np.all(logits[:, 0] == logits[:, 1], 1).sum()
    yield _require_at_most("rows whose MC passes are equal", n_equal_rows, 20)


def _describe_failure(error: Exception) -> str:
    """Put an error on one line, with a prefix unless it is a failed check's AssertionError.

    If memory ran out, the prefix is `OUT_OF_MEMORY`, a phrase that `checks.py` looks for in this
    program's output. Otherwise it is the error's type.
    """
    message = " ".join(str(error).split()).rstrip(".")
    if is_out_of_memory(error):
        return f"{OUT_OF_MEMORY}: {message}"
    if type(error) is AssertionError:
        return message
    return f"{type(error).__name__}: {message}"


def main(check: str, inputs: str) -> None:
    """Run the "plain" or the "fast" check, on text too if `inputs` is "encoder", and print it.

    The last line is the text `PASSED`, or `FAILED_PREFIX` and the reason. `checks.py`, which starts
    this program, looks for those.
    """
    switch_off_tf32()  # TF32 is a less precise format in which a card may multiply float32 matrices
    run_checks = {"plain": plain_checks, "fast": fast_checks}[check]
    try:
        for line in run_checks(require_usable_card(), inputs == "encoder"):
            print(line, flush=True)
    except Exception as error:  # any error means that this path must not be used
        sys.exit(FAILED_PREFIX + _describe_failure(error))
    print(PASSED)


if __name__ == "__main__":
    main(*sys.argv[1:])
