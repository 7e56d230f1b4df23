"""ResNet-32 on CIFAR-100-LT under the fast recipe. Run it again to resume.

Validation images are those of CIFAR-100's training set that the long tail leaves out. They are
scored after the last epoch, and the test set only if asked for.
"""

import argparse
from pathlib import Path

import numpy as np

import rotaframe
from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading
from rotaframe.data.splits import at_most_per_class


def left_out(data):
    whole = read_held_out(data / "cifar100/train", Reading())
    taken = {file.parts[-2:] for file in (data / "cifar100-lt100/train").glob("*/*")}
    is_free = [Path(picture.name).parts[-2:] not in taken for picture in whole.pictures]
    free = whole.take(np.flatnonzero(is_free))
    return free.take(at_most_per_class(free.labels, 50, seed=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--method", default="rbl")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--augment")
    parser.add_argument("--refit", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--hold-out", action="store_true", help="validate, as `train` does")
    parser.add_argument("--test", action="store_true")
    options = vars(parser.parse_args())
    data, out, wants_test = (options.pop(name) for name in ("data", "out", "test"))
    if not options.pop("hold_out"):
        options["val_fraction"] = 0
    keep_freed_memory()
    if (out / "run.json").exists():
        run = rotaframe.resume(out)
    else:
        source = data / "cifar100-lt100/train"
        run = rotaframe.train(source, out, backbone="resnet32", **options)
    scores = run.evaluate(data / "cifar100-lt100/test" if wants_test else left_out(data))
    figures = (f"{key} {scores[key]:.1%}" for key in ("balanced_accuracy", "many", "medium", "few"))
    print(out.name, "test:" if wants_test else "validation:", *figures)


if __name__ == "__main__":
    main()
