"""CIFAR-10 and -100 in their official layouts, and the standard long-tailed protocol."""

from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.data.readers import inert
from rotaframe.data.readers.arrays import from_arrays
from rotaframe.data.samples import Samples, Splits
from rotaframe.errors import InputError, first_line

_PIXELS = 3 * 32 * 32
_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]

# The file of class names, which tells the layouts apart, then the training and the test files.
_LAYOUTS = {
    "batches.meta": (_BATCHES, ["test_batch"]),
    "batches.meta.txt": ([f"{name}.bin" for name in _BATCHES], ["test_batch.bin"]),
    "meta": (["train"], ["test"]),
    "fine_label_names.txt": (["train.bin"], ["test.bin"]),
}


def find_cifar(root: Path) -> Path | None:
    """The file of class names, if `root` is an unpacked CIFAR archive or holds just one."""
    found = [
        folder / names
        for folder in (root, *root.glob("cifar-10*"))
        for names, (train, _) in _LAYOUTS.items()
        if (folder / names).is_file() and (folder / train[0]).is_file()
    ]
    if len(found) > 1:
        raise InputError(
            f"{root} holds more than one CIFAR set. Name one, such as {found[0].parent}."
        )
    return found[0] if found else None


def read_cifar(names_file: Path) -> Splits:
    is_binary = names_file.suffix == ".txt"
    splits, file = {}, names_file
    try:
        if is_binary:
            names = names_file.read_text(encoding="utf-8").split()
        else:
            fields = _fields(names_file)
            names = list(
                map(inert.as_text, fields.get("fine_label_names") or fields["label_names"])
            )
        for split, files in zip(("train", "test"), _LAYOUTS[names_file.name], strict=True):
            batches = []
            for file in (names_file.parent / name for name in files):
                batches.append(_binary_batch(file) if is_binary else _python_batch(file))
            pixels, labels = map(np.concatenate, zip(*batches, strict=True))
            images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            splits[split] = from_arrays(f"{names_file.parent}:{split}", images, labels, names)
    except (OSError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not a whole CIFAR file: {first_line(error)}") from error
    return splits


def make_long_tailed(samples: Samples, ratio: float) -> Samples:
    """Class i keeps trunc(n_max · ratio^(−i / (C − 1))) samples, drawn as LDAM-DRW draws them."""
    generator = np.random.RandomState(0)
    classes, most = len(samples.classes), len(samples) / len(samples.classes)
    kept = []
    for label in range(classes):
        rows = np.flatnonzero(samples.labels == label)
        generator.shuffle(rows)
        kept.append(rows[: int(most * (1 / ratio) ** (label / max(classes - 1, 1)))])
    return samples.take(np.concatenate(kept))


def _binary_batch(file: Path) -> tuple[np.ndarray, np.ndarray]:
    # CIFAR-100 records start with a coarse label, before the fine one.
    label_bytes = 1 if "batch" in file.name else 2
    records = np.fromfile(file, np.uint8).reshape(-1, label_bytes + _PIXELS)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _python_batch(file: Path) -> tuple[np.ndarray, np.ndarray]:
    fields = _fields(file)
    labels = np.array(fields.get("fine_labels") or fields["labels"], dtype=np.int64)
    return inert.as_array(fields["data"]).reshape(len(labels), _PIXELS), labels


def _fields(file: Path) -> dict[str, Any]:
    return {inert.as_text(key): value for key, value in inert.parse(file.read_bytes()).items()}
