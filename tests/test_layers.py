"""The package's shape: which way imports run, and what is public."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import rotaframe

WITHOUT_TORCH = ["errors", "console", "options", "files", "data", "decide", "serve"]
ORDER = [
    *WITHOUT_TORCH,
    *("geometry", "nn", "models", "evaluation", "compute", "heads", "encoders", "methods"),
    *("tuning", "runs"),
    *("estimator", "review", "studies", "cli"),
]
SOURCE = Path(rotaframe.__file__).parent


def imports_of(layer):
    files = [*SOURCE.glob(f"{layer}/**/*.py"), *SOURCE.glob(f"{layer}.py")]
    assert files
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    return {node.module for node in nodes if isinstance(node, ast.ImportFrom)} | {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }


def test_every_folder_has_its_place():
    assert {path.stem for path in SOURCE.glob("[a-z]*") if path.suffix != ".typed"} == set(ORDER)


@pytest.mark.parametrize("layer", ORDER)
def test_imports_run_one_way(layer):
    imported = {name.split(".")[1] for name in imports_of(layer) if name.startswith("rotaframe.")}
    assert imported <= set(ORDER[: ORDER.index(layer) + 1])


@pytest.mark.parametrize("layer", ORDER[: ORDER.index("runs")])
def test_only_runs_and_the_fronts_see_the_settings(layer):
    assert not imports_of(layer) & {"rotaframe", "rotaframe.runs.settings"}


def test_planning_comes_before_fitting_and_both_before_the_commands():
    order = ["settings", "planning", "stored", "fitting"]
    for place, part in enumerate(order):
        names = [name for name in imports_of(f"runs/{part}") if name.startswith("rotaframe.runs.")]
        assert {name.split(".")[2] for name in names} <= set(order[: place + 1])


def test_the_first_layers_work_without_torch():
    files = [file for layer in WITHOUT_TORCH for file in SOURCE.glob(f"{layer}/**/[a-z]*.py")]
    names = [".".join(file.relative_to(SOURCE.parent).with_suffix("").parts) for file in files]
    assert "torch" not in modules_loaded_by(f"import {', '.join(names)}")
    imported = {name.split(".")[0] for layer in WITHOUT_TORCH for name in imports_of(layer)}
    assert not imported & {"accelerate", "timm", "torch", "torchvision", "transformers"}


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
