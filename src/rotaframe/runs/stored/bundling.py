"""Writing a folder that predicts without torch, from copies of the files that `predict` uses."""

import re
import shutil
from importlib.metadata import distributions, requires
from pathlib import Path

from rotaframe.errors import InputError
from rotaframe.files import atomically
from rotaframe.runs.stored.export import export_onnx
from rotaframe.runs.stored.model import Model
from rotaframe.serve.bundle import DESCRIPTION, NETWORK, describe_bundle

_PACKAGE = Path(__file__).parents[2]
_SOURCES = (
    *(f"{name}.py" for name in ("__init__", "console", "errors", "files", "options")),
    *(f"{layer}/**/*.py" for layer in ("data", "decide", "serve")),
    *(f"cli/{name}.py" for name in ("__init__", "answering", "bundled", "shell")),
)
_NEEDED = {"cyclopts", "numpy", "onnxruntime", "pillow", "pydantic", "rich", "safetensors"}
# These would double the size of a bundle for images, which seldom meets a table.
_FOR_TABLES = {"chardet", "pyarrow", "python-calamine"}
_LARGEST_BATCH_OF_TEXTS = 16

_SCRIPT = '''"""Classify samples: python predict.py PATH... --out predictions.csv"""

from pathlib import Path

from rotaframe.cli.bundled import main

main(Path(__file__).resolve().parent)
'''
_README = """# A rotaframe classifier

It needs Python 3.11 or later, and once installed, no network.

    pip install -r requirements.txt
    python predict.py PATH... --out predictions.csv

A path is a file, a folder or a table. `python predict.py --help` lists the options.
A classifier of images needs `requirements-more.txt` to read tables, or HEIC photos.

Each answer has a `status`. Accept those that are `sure`, and look at those to `check`.
One that is `unknown` resembles none of the classes, which are listed in `bundle.json`.
"""


def write_bundle(model: Model, folder: Path) -> None:
    """`folder` must be new, empty or an earlier bundle, whose other files stay."""
    is_vacant = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not (is_vacant or all((folder / name).is_file() for name in (DESCRIPTION, NETWORK))):
        raise InputError(f"{folder} exists and is not a bundle. Give --bundle a new folder.")
    kinds = {form.kind for form in model.schema.values()}
    preprocessors = [each.portable().preprocess or each.preprocess for each in model.encoders]
    batch_size = model.runtime("cpu", "fp32", cache=None).batch_size
    if "text" in kinds:  # Each is padded to the longest of its batch.
        batch_size = min(batch_size, _LARGEST_BATCH_OF_TEXTS)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with atomically(folder) as partial:
        partial.mkdir()
        export_onnx(model, partial / NETWORK, prior=None, with_logits=True)
        describe_bundle(
            partial, model.classes, model.trust, model.schema, preprocessors, batch_size
        )
        for file in (file for pattern in _SOURCES for file in _PACKAGE.glob(pattern)):
            copy = partial / file.relative_to(_PACKAGE.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        needed = _NEEDED | ({"tokenizers"} if "text" in kinds else set())
        texts = {
            "predict.py": _SCRIPT,
            "README.md": _README,
            "requirements.txt": _ranges(needed if kinds == {"image"} else needed | _FOR_TABLES),
            "requirements-more.txt": _ranges({*_FOR_TABLES, "pi-heif"}),
        }
        for name, text in texts.items():
            (partial / name).write_text(text, encoding="utf-8")


def _ranges(packages: set[str]) -> str:
    """The versions that rotaframe accepts, short of the next major one: a bundle gets no fixes."""
    ranges = {each.partition(";")[0].strip() for each in requires("rotaframe") or ()}
    lines = []
    for declared in sorted(ranges):
        if (name := re.split("[<>=]", declared)[0]) in packages:
            installed = next(iter(distributions(name=name)), None)
            if installed and "<" not in declared:
                declared += f",<{int(installed.version.partition('.')[0]) + 1}"
            lines.append(f"{declared}\n")
    return "".join(lines)
