"""Every method, training ResNet-20 from scratch on a small long-tailed MNIST."""

import argparse
from pathlib import Path

import numpy as np

from rotaframe.cli.app import run
from rotaframe.data.splits import rank_within_class

FLAGS = "--backbone=resnet20 --image-size=14 --recipe=standard --augment=shift --batch-size=32"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="an .npz with x_train, y_train, x_test, y_test")
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", default=12)
    arguments, more_flags = parser.parse_known_args()
    more_flags.append(f"--epochs={arguments.epochs}")
    mnist = dict(np.load(arguments.mnist))
    counts = (200 * 50 ** (-np.arange(10) / 9)).round()
    ranks = rank_within_class(mnist["y_train"], seed=0)
    parts = {
        "train": ("train", ranks < counts[mnist["y_train"]]),
        "val": ("train", (ranks >= 200) & (ranks < 230)),
        "test": ("test", rank_within_class(mnist["y_test"], seed=0) < 200),
    }
    arrays = {
        f"{array}_{name}": mnist[f"{array}_{source}"][rows]
        for name, (source, rows) in parts.items()
        for array in "xy"
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    np.savez(data := arguments.out / "mnist-lt.npz", **arrays)
    out = arguments.out / "comparison"
    raise SystemExit(run(["compare", str(data), f"--out={out}", *FLAGS.split(), *more_flags]))


if __name__ == "__main__":
    main()
