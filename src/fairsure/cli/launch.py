"""Starting Snakemake on our workflow, wherever it is installed."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from fairsure.paths import PIPELINE


def launch(arguments: list[str]) -> NoReturn:
    """Become Snakemake, so that a signal reaches it and nothing is left behind."""
    # A user's own ./slurm profile comes before ours.
    ours = str((Path.cwd() if Path("slurm/config.yaml").exists() else PIPELINE) / "slurm")
    words = [
        w for word in arguments for w in (word.split("=") if word == "--profile=slurm" else [word])
    ]
    words = [
        ours if pair == ("--profile", "slurm") else pair[1]
        for pair in zip(["", *words], words, strict=False)
    ]
    command = [
        sys.executable,
        "-m",
        "snakemake",
        *words,
        "--snakefile",
        str(PIPELINE / "Snakefile"),
    ]
    sys.stdout.flush()
    os.execv(sys.executable, command)
