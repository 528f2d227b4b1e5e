"""Imports run one way, and light code stays light."""

import ast
import re
import subprocess
import sys

import pytest
from support import ROOT

# A part may import those before it, and itself.
ORDER = """
    common.terminal common.errors records store.scratch store.files common metrics.cells store
    metrics data uncertainty models data.inputs data.columns data.ids data.dataset data.survey
    debiasing learners sources training gpu results decision paper report study.hand_over
    study.warm study.config study.plan study.stages auditing api study.workflow cli
""".split()  # noqa: SIM905


def place_of(module):
    parts = [part for part in ORDER if f"{module}.".startswith(f"fairsure.{part}.")]
    return ORDER.index(max(parts, key=len)) if parts else None


def test_imports_run_one_way():
    backwards = []
    for path in (ROOT / "src").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
        if (own := place_of(module)) is None:
            assert path.stem in ("__init__", "__main__")
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = (prefix + alias.name for alias in node.names)
                backwards += [(module, name) for name in names if (place_of(name) or 0) > own]
    assert backwards == []


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import fairsure.metrics, fairsure.uncertainty, fairsure.debiasing", "torch"),
        ("import fairsure.cli", "numpy"),
        ("from fairsure import SelectiveClassifier, audit, load", "torch"),
        (
            "from fairsure.study.stages import prepare, measure, refit, fit, deploy, publish",
            "torch",
        ),
        (
            "from fairsure.study.config.load import load_study; import fairsure.study.plan.study; "
            "load_study({})",
            "torch",
        ),
        (
            "from fairsure.study.stages import runner, train, predict",
            "pydantic snakemake transformers",
        ),
    ],
)
def test_light_code_stays_light(statement, absent):

    check = f"import sys; {statement}; print(set({absent.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_one_module_imports_snakemake():
    sources = (ROOT / "src").rglob("*.py")
    users = [p.name for p in sources if re.search(r"(from|import) snakemake", p.read_text())]
    assert users == ["engine.py"]
