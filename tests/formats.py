"""Small files in the layouts that the papers' data sets are published in."""

import gzip
import pickle
import struct
from collections import defaultdict

import numpy as np
from PIL import Image
from scipy import sparse


def write_idx(folder, images, labels, *, compressed=False, parts=("train", "t10k")):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix in parts:
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            content = header + array.astype(np.uint8).tobytes()
            file = folder / f"{prefix}-{name}-ubyte{'.gz' * compressed}"
            file.write_bytes(gzip.compress(content) if compressed else content)


def write_planetoid(folder, name, protocol=2):
    """Twelve nodes: 4 labelled, 4 more known, and 11, 8 and 10 to test. Node 9 is bare."""
    folder.mkdir(parents=True, exist_ok=True)
    labels = np.arange(12) % 2
    features = np.eye(2, 20, dtype=np.float32)[labels] + np.eye(12, 20, 2, dtype=np.float32)
    one_hot, test = np.eye(2, dtype=np.int32)[labels], [11, 8, 10]
    neighbours = {node: [(node - 2) % 12, (node + 2) % 12] for node in range(12)}
    parts = {"graph": defaultdict(list, neighbours)}
    for prefix, rows in (("", range(4)), ("all", range(8)), ("t", test)):
        parts[f"{prefix}x"] = sparse.csr_matrix(features[rows])
        parts[f"{prefix}y"] = one_hot[rows]
    for part, value in parts.items():
        (folder / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, protocol))
    (folder / f"ind.{name}.test.index").write_text("11\n8\n10\n")
    return features, labels


def write_box(file, size, header="OFF\n"):
    corners = [(x, y, z) for x in (0, size[0]) for y in (0, size[1]) for z in (0, size[2])]
    faces = ["0 1 3 2", "4 5 7 6", "0 1 5 4", "2 3 7 6", "0 2 6 4", "1 3 7 5"]
    lines = [" ".join(map(str, corner)) for corner in corners] + [f"4 {face}" for face in faces]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"{header}8 6 0\n" + "\n".join(lines) + "\n")


def write_modelnet(root):
    for name, size in (("cube", (1, 1, 1)), ("plank", (8, 1, 0.1))):
        for split in ("train", "test"):
            for number, header in enumerate(["OFF\n", "OFF"] * 2):
                write_box(root / name / split / f"{name}_{number}.off", size, header)


def write_cifar(root, classes, each):
    """The binary version. A class is a shade of grey."""
    labels = np.tile(np.arange(classes, dtype=np.uint8), each)[:, None]
    noise = np.random.default_rng(0).integers(0, 20, (len(labels), 3072))
    pixels = (labels * (200 // classes) + noise).astype(np.uint8)
    names = "\n".join(f"class{label}" for label in range(classes))
    root.mkdir(parents=True)
    if root.name.startswith("cifar-100"):
        (root / "fine_label_names.txt").write_text(names)
        records = np.hstack([labels, labels, pixels])
        batches = {"train": records}
    else:
        (root / "batches.meta.txt").write_text(names)
        records = np.hstack([labels, pixels])
        batches = {f"data_batch_{n + 1}": records[n::5] for n in range(5)}
    batches["test" if "train" in batches else "test_batch"] = records[: 2 * classes]
    for name, batch in batches.items():
        (root / f"{name}.bin").write_bytes(batch.tobytes())


def write_shades(root, counts, name):
    """Images whose shade gives their class. Returns each one's path from `root`, and its class."""
    generator, written = np.random.default_rng(0), []
    for label, count in enumerate(counts):
        for number in range(count):
            file = root / name.format(label=label, number=number)
            file.parent.mkdir(parents=True, exist_ok=True)
            pixels = 40 * label + generator.integers(0, 20, (16, 16), dtype=np.uint8)
            Image.fromarray(pixels).save(file)
            written.append((file.relative_to(root).as_posix(), label))
    return written
