"""Speed and memory, as ratios within one run. Nothing here needs a network or Snakemake."""

import sys
from pathlib import Path

# So that a bare clone works without being installed.
sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
