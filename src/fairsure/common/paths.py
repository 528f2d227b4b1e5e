"""The locations of fairsure's Python package and of its Snakemake workflow."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# The folder with the Snakefile: inside an installed package, or else the root of a git clone.
PIPELINE = PACKAGE / "pipeline" if (PACKAGE / "pipeline").is_dir() else PACKAGE.parents[1]
