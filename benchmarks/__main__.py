"""This benchmark times fairsure's trainer against that of fairlib, a debiasing library.

Both get the same generated rows and random weights. A `Workload` describes those: a debiasing
method, a batch size, and either texts for BERT, `mean_tokens` long on average, or, if that is 0,
vectors of numbers for a multilayer perceptron (MLP). The method "standard" is no debiasing, "adv"
is adversarial training, and "dadv" is adversarial training with three diverse discriminators. A
*pass* trains on, or predicts, all the rows once. A *case* is one entry of CASES: a workload and the
size of its pass. `time_call` returns the seconds that a function takes.

fairsure's *plain path* computes in float32, and its *fast path*, for GPUs, uses bfloat16 and CUDA
graphs. In the printed table, "ours" is fairsure and "peer" is fairlib.
"""

import argparse
import gc
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import paths
from benchmarks.measuring import peak_memory_mb, reset_peak_memory, time_call
from benchmarks.peer import build_fairlib_pass
from benchmarks.projection import estimate_paper_cost
from fairsure.gpu import agreement
from fairsure.gpu.workloads import Workload
from fairsure.models.inference import predict_outputs
from fairsure.models.precision import switch_off_tf32

Pass = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """A workload to time, with the number of rows in one pass on each type of device."""

    workload: Workload
    cpu_rows: int
    gpu_rows: int
    predicts: bool = False  # whether to time prediction instead of training


# These shapes imitate two data sets: biographies labelled by profession (Bios), and tweets.
BIOS_SHAPE = {"batch_size": 16, "classes": 9, "mean_tokens": 78}
TWEETS_SHAPE = {"batch_size": 32, "classes": 2, "mean_tokens": 32}
MLP_SHAPE = {"batch_size": 512, "classes": 2}
CASES = {
    "bios_standard": Case(Workload("standard", **BIOS_SHAPE), cpu_rows=32, gpu_rows=640),
    "bios_adv": Case(Workload("adv", **BIOS_SHAPE), cpu_rows=16, gpu_rows=320),
    "tweets_standard": Case(Workload("standard", **TWEETS_SHAPE), cpu_rows=32, gpu_rows=960),
    "mlp_standard": Case(Workload("standard", **MLP_SHAPE), cpu_rows=51_200, gpu_rows=100_000),
    "mlp_dadv": Case(Workload("dadv", **MLP_SHAPE), cpu_rows=10_240, gpu_rows=100_000),
    "bios_predict": Case(
        Workload("standard", **BIOS_SHAPE), cpu_rows=64, gpu_rows=4000, predicts=True
    ),
}


def build_fairsure_pass(
    workload: Workload, n_rows: int, device: torch.device, predicts: bool, fast_path: bool
) -> Pass:
    """Build fairsure's network, and return a function that runs one pass over `n_rows` rows."""
    # A stepper holds the network and its inputs, and takes one optimiser step for each batch. Its
    # `total` is the summed loss, as a tensor on the device.
    stepper = workload.stepper(n_rows, device, fast_path)

    def predict() -> None:
        """Compute the network's logits and hidden states for all the rows.

        `attack=False` skips an adversarial attack that would find each row's distance to the
        decision boundary.
        """
        predict_outputs(stepper.network, stepper.inputs, np.arange(n_rows), attack=False)

    def train() -> None:
        """Train on every batch, and read the total loss back from the device."""
        # `batches` has each batch's row indices. `run` is a generator, so `list` makes it run.
        list(stepper.run(workload.batches(n_rows)))
        stepper.total.item()

    return predict if predicts else train


def build_and_warm_up(build_pass: Callable[[], Pass], device: torch.device) -> tuple[Pass, float]:
    """Build a pass and run it untimed. Return it, with the rise in peak memory in megabytes.

    On a GPU it runs twice, so that its CUDA graphs have been captured before it is timed.
    """
    if device.type == "cpu":
        mb_before = reset_peak_memory()  # It returns the megabytes in use now.
        run_pass = build_pass()
        run_pass()
        return run_pass, peak_memory_mb() - mb_before
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    bytes_before = torch.cuda.memory_reserved()
    run_pass = build_pass()
    run_pass()
    run_pass()
    return run_pass, (torch.cuda.max_memory_reserved() - bytes_before) / 2**20


def express_speed(case: Case, n_rows: int, pass_seconds: float) -> tuple[float, str]:
    """Convert the time of a pass over `n_rows` rows to the figure to print, and give its unit.

    That is rows per second for prediction, milliseconds per training step for BERT, and
    milliseconds per epoch of 100,000 rows for the MLP.
    """
    if case.predicts:
        return n_rows / pass_seconds, "rows/s"
    has_texts = case.workload.mean_tokens > 0
    if has_texts:
        return 1000 * pass_seconds * case.workload.batch_size / n_rows, "ms/step"
    return 1000 * pass_seconds * 100_000 / n_rows, "ms/epoch of 100k"


def compare_trainers(
    case_name: str, device: torch.device, rounds: int, fast_path: bool
) -> dict[str, object]:
    """Time both libraries on one case, and return their median speeds and memory as a table row.

    The two alternate for `rounds` passes each, so a change in the machine's load affects both.
    """
    case = CASES[case_name]
    on_gpu = device.type == "cuda"
    n_rows = case.gpu_rows if on_gpu else case.cpu_rows
    fairsure_pass, fairsure_mb = build_and_warm_up(
        lambda: build_fairsure_pass(case.workload, n_rows, device, case.predicts, fast_path), device
    )
    fairlib_pass, fairlib_mb = build_and_warm_up(
        lambda: build_fairlib_pass(case.workload, n_rows, device, case.predicts), device
    )
    synchronize = torch.cuda.synchronize if on_gpu else lambda: None
    fairsure_times, fairlib_times = [], []
    for _ in range(rounds):
        fairsure_times.append(time_call(fairsure_pass, synchronize))
        fairlib_times.append(time_call(fairlib_pass, synchronize))
    fairsure_seconds = statistics.median(fairsure_times)
    fairlib_seconds = statistics.median(fairlib_times)
    fairsure_speed, unit = express_speed(case, n_rows, fairsure_seconds)
    fairlib_speed, _ = express_speed(case, n_rows, fairlib_seconds)
    return {
        "case": case_name,
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "ours": round(fairsure_speed, 2),
        "peer": round(fairlib_speed, 2),
        "ratio": round(fairlib_seconds / fairsure_seconds, 2),
        "unit": unit,
        "fast": fast_path,
        "ours_peak_mb": round(fairsure_mb),
        "peer_peak_mb": round(fairlib_mb),
        "data": "generated",
    }


def main() -> None:
    """Time the cases named on the command line, and print and save the table.

    With no names it times all cases, and compares the test metrics of a small BERT that is
    fine-tuned on each of the two paths (`format_comparison`). On the fast path it then also
    estimates the GPU hours needed to repeat the paper that fairsure reproduces (Kuzmin et al.,
    2023).
    """
    parser = argparse.ArgumentParser(
        description="Our trainer and fairlib's, in turns: python -m benchmarks [CASE ...]"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plain", action="store_true", help="on a GPU, time the plain path")
    parser.add_argument("--out", type=Path, default=Path("results/bench.csv"))
    arguments = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    switch_off_tf32()  # Otherwise a GPU may multiply float32 matrices at lower precision.
    fast_path = device.type == "cuda" and not arguments.plain
    if fast_path:
        # These check that its outputs and gradients agree with the plain path's, and yield each
        # result as a line of text.
        for line in agreement.fast_checks(device):
            print(line, flush=True)
    if not arguments.cases:
        print(paths.format_comparison(device), flush=True)
    results = []
    for case_name in arguments.cases or CASES:
        result = compare_trainers(case_name, device, arguments.rounds, fast_path)
        results.append(result)
        print(f"{case_name}: {result['ratio']}×", flush=True)
    table = pd.DataFrame(results)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(arguments.out, index=False)
    print(table.to_string(index=False))
    if fast_path and not arguments.cases:
        print(estimate_paper_cost(device).round(2).to_string())


if __name__ == "__main__":
    main()
