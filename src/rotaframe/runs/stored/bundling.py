"""Writing a folder that predicts without torch, with a copy of this package's source."""

import re
import shutil
from importlib.metadata import distributions, requires
from pathlib import Path

from rotaframe.errors import InputError
from rotaframe.files import atomically
from rotaframe.runs.stored.export import export_onnx
from rotaframe.runs.stored.model import Model
from rotaframe.serve.bundle import DESCRIPTION, NETWORK, Bundle

_PACKAGE = Path(__file__).parents[2]
_NEEDED = {
    *("chardet", "cyclopts", "flask", "numpy", "onnxruntime", "pillow", "pydantic"),
    *("python-calamine", "rich", "safetensors", "waitress"),
}
# Arrow, which only Parquet and Polars need, would be two fifths of a bundle's environment.
_SELDOM_NEEDED = {"pi-heif", "pyarrow"}
_LARGEST_BATCH_OF_TEXTS = 16

_SCRIPT = '''"""Run this with --help."""

from pathlib import Path

from rotaframe.cli.bundled import main

main(Path(__file__).resolve())
'''
_README = """# A rotaframe classifier

It needs Python 3.11 or later, and once installed, no network.

    pip install -r requirements.txt
    python predict.py PATH... --out predictions.csv
    python serve.py --port 8000

A path is a file, a folder or a table. `--help` lists the options. If an input needs more than is
installed, as Parquet and HEIC files do, install `requirements-more.txt`.

From Python, in this folder or with it on `PYTHONPATH`:

    import rotaframe
    predictions = rotaframe.load("THIS_FOLDER").predict(inputs)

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
        parts = model.classes, model.trust, model.schema, preprocessors, batch_size
        Bundle(partial, *parts).describe()
        for file in _PACKAGE.rglob("*.py"):
            copy = partial / file.relative_to(_PACKAGE.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        needed = _NEEDED | ({"tokenizers"} if "text" in kinds else set())
        texts = {
            **dict.fromkeys(("predict.py", "serve.py"), _SCRIPT),
            "README.md": _README,
            "requirements.txt": _ranges(needed),
            "requirements-more.txt": _ranges(_SELDOM_NEEDED),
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
