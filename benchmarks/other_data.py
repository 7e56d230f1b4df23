"""The fast recipe with nothing changed, beside the standard one, on MNIST cut to 500 down to 5."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import rotaframe
from rotaframe.console import hushed
from rotaframe.data.splits import rank_within_class


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="an .npz with x_train, y_train, x_test, y_test")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    mnist = dict(np.load(arguments.mnist))

    def part(split, counts):
        labels = mnist[f"y_{split}"]
        rows = rank_within_class(labels, seed=0) < counts[labels]
        return mnist[f"x_{split}"][rows], labels[rows]

    train = part("train", (500 * 100 ** (-np.arange(10) / 9)).round())
    test = part("test", np.full(10, 200))
    options = {"backbone": "resnet32", "val_fraction": 0, "seed": arguments.seed}
    for recipe in ("fast", "standard"):
        with tempfile.TemporaryDirectory() as out, hushed():
            scores = rotaframe.train(train, out, test=test, recipe=recipe, **options).scores["test"]
        figures = (f"{k} {scores[k]:.1%}" for k in ("balanced_accuracy", "many", "medium", "few"))
        print(recipe, *figures, flush=True)


if __name__ == "__main__":
    main()
