"""CIFAR-10 and -100 in their official layouts, and the standard long-tailed protocol."""

import pickletools
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.data.manifest import Manifest, Splits
from rotaframe.data.readers.arrays import from_arrays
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
_KEYS = {
    *("batch_label", "coarse_label_names", "coarse_labels", "data", "filenames", "labels"),
    *("fine_label_names", "fine_labels", "label_names", "num_cases_per_batch", "num_vis"),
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
            fields = _literals(names_file)
            listed = fields.get("fine_label_names") or fields["label_names"]
            names = [name for name in listed if isinstance(name, str) and name != "latin1"]
        for split, files in zip(("train", "test"), _LAYOUTS[names_file.name], strict=True):
            batches = []
            for file in (names_file.parent / name for name in files):
                batches.append(_binary_batch(file) if is_binary else _python_batch(file))
            pixels, labels = map(np.concatenate, zip(*batches, strict=True))
            images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            splits[split] = from_arrays(f"{names_file.parent}:{split}", images, labels, names)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{file} is not a whole CIFAR file: {first_line(error)}") from error
    return splits


def make_long_tailed(manifest: Manifest, ratio: float) -> Manifest:
    """Class i keeps trunc(n_max · ratio^(−i / (C − 1))) samples, drawn as LDAM-DRW draws them."""
    generator = np.random.RandomState(0)
    classes, most = len(manifest.classes), len(manifest) / len(manifest.classes)
    kept = []
    for label in range(classes):
        rows = np.flatnonzero(manifest.labels == label)
        generator.shuffle(rows)
        kept.append(rows[: int(most * (1 / ratio) ** (label / max(classes - 1, 1)))])
    return manifest.take(np.concatenate(kept))


def _binary_batch(file: Path) -> tuple[np.ndarray, np.ndarray]:
    # CIFAR-100 records start with a coarse label, before the fine one.
    label_bytes = 1 if "batch" in file.name else 2
    records = np.fromfile(file, np.uint8).reshape(-1, label_bytes + _PIXELS)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _python_batch(file: Path) -> tuple[np.ndarray, np.ndarray]:
    fields = _literals(file)
    labels = [x for x in fields.get("fine_labels") or fields["labels"] if isinstance(x, int)]
    pixels = max((x for x in fields["data"] if isinstance(x, str)), key=len).encode("latin-1")
    return np.frombuffer(pixels, np.uint8).reshape(len(labels), _PIXELS), np.array(labels)


def _literals(file: Path) -> dict[str, list[Any]]:
    """The strings and integers that follow each key in a pickle, which is scanned and never run."""
    fields: dict[str, list[Any]] = {}
    current: list[Any] = []
    for opcode, value, _ in pickletools.genops(file.read_bytes()):
        if any(kind in opcode.name for kind in ("INT", "STRING", "UNICODE", "BYTE")):
            literal = value.decode("latin-1") if isinstance(value, bytes | bytearray) else value
            if literal in _KEYS:
                current = fields.setdefault(literal, [])
            else:
                current.append(literal)
    return fields
