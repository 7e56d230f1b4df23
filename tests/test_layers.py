"""The package's shape: which way imports run, and what is public."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import rotaframe

ORDER = [
    *("errors", "console", "options", "files"),
    *("data", "geometry", "nn", "models", "evaluation", "compute", "methods", "tuning"),
    *("training", "estimator", "studies", "cli"),
]
SOURCE = Path(rotaframe.__file__).parent


@pytest.mark.parametrize("layer", ORDER)
def test_imports_run_one_way(layer):
    files = [*SOURCE.glob(f"{layer}/**/*.py"), *SOURCE.glob(f"{layer}.py")]
    imported = {
        node.module.split(".")[1]
        for file in files
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rotaframe.")
    }
    assert files
    assert imported <= set(ORDER[: ORDER.index(layer) + 1])


def modules_loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(result.stdout.splitlines()[-1].split())


def test_help_does_not_import_torch():
    code = "from rotaframe.cli.app import run\nrun(['--help'])\nrun(['train', '--help'])"
    assert "torch" not in modules_loaded_by(code)


def test_the_head_and_rotate_need_only_torch():
    loaded = modules_loaded_by("from rotaframe import RotatedHead, merge, rotate")
    assert not loaded & {"accelerate", "PIL", "pydantic", "rich", "scipy", "sklearn", "timm"}


def test_every_public_name_resolves():
    assert all(getattr(rotaframe, name).__name__ == name for name in rotaframe.__all__)
