"""The generated pages are current, and the tutorials do what they say."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, compile_tables, metrics_of


def test_the_generated_pages_are_current():
    # Plug-ins of other tests would show in this process.
    check = (
        "from scripts.write_reference import generated_files as g;"
        "print([p.name for p, text in g().items() if p.read_text(encoding='utf-8') != text])"
    )
    assert subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True) == "[]\n"


def without_figures(text):
    """Another CPU may round a trained model's figures differently."""
    return re.sub(r"\d+\.\d+%", "#", " ".join(text.split()))


def follow(tutorial, folder, compared=without_figures):
    """Run a tutorial's commands in an empty folder, and find each output that it quotes."""
    page = (ROOT / f"docs/tutorials/{tutorial}.md").read_text()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env, output = os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"}, ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "text":
            assert compared(block) in compared(output)
            continue
        done = subprocess.run(
            ["bash", "-ec", block], cwd=folder, env=env, capture_output=True, text=True
        )
        output = done.stdout + done.stderr
        assert done.returncode == 0, output[-4000:]
    return output


@pytest.mark.slow
def test_the_tutorial_on_audits(tmp_path):
    follow("audit", tmp_path, compared=lambda text: " ".join(text.split()))
    assert (tmp_path / "limited/policy.json").exists()


@pytest.mark.slow
def test_the_tutorial_on_deploying(tmp_path):
    assert "Errors stay within your 10% limit" in follow("deploy", tmp_path)
    assert (tmp_path / "decided_again.csv").exists()


@pytest.mark.slow
def test_the_tutorial_on_the_paper_makes_all_34_outputs(tmp_path):
    assert "GPU-hours" in follow("paper", tmp_path)
    out = tmp_path / "results/miniature"
    tables = [f"tables/table_{n}.{kind}" for n in range(1, 27) for kind in ("csv", "md", "tex")]
    assert all("Generated data" in (out / name).read_text() for name in tables)
    figures = [f"figures/figure_{n}.{kind}" for n in range(1, 9) for kind in ("pdf", "png")]
    assert all((out / name).stat().st_size > 5000 for name in figures)
    assert not (out / "tables/reproduction.csv").exists()
    assert len(metrics_of(out).query("metric == 'accuracy'")) == 3 * 2 * 3
    if shutil.which("pdflatex"):
        compile_tables(out / "tables", tmp_path)
