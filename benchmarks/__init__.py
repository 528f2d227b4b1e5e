"""These benchmarks measure fairsure's speed and memory, and check its statistical guarantees.

Machines vary, so a time is compared with another from the same run. `python -m benchmarks` needs
no network, Snakemake or installation. Start with `__main__.py`, which times fairsure's trainer
against that of the library fairlib (`peer.py`) and estimates the paper's cost (`projection.py`).

The others run as `python -m benchmarks.NAME`:

- `audits`, `scale` and `studies` time the analysis of a model's predictions, the pipeline's CPU
  steps on many rows, and whole runs of the pipeline.
- `guarantee` and `intervals` count how often certified error limits and confidence intervals fail.
- `paths` compares training in bfloat16 with training in float32.
- `peers` compares fairsure's decisions with those of other fairness and risk-control libraries.
"""

import sys
from pathlib import Path

# This lets a clone of the repository import fairsure without installing it.
sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
