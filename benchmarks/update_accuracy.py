"""Test accuracy of a run that `update` gave some of its rows, against training on all afresh."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import rotaframe

SEEDS = 3


def accuracies(folder, added_share, seed, scratch):
    rows = pd.read_csv(folder / "train.csv")
    added = rows.groupby("label").sample(frac=added_share, random_state=seed)
    rows.drop(added.index).to_csv(scratch / "first.csv", index=False)
    options = {"test": folder / "test.csv", "seed": seed, "split_seed": seed, "quiet": True}
    runs = {"before": rotaframe.train(scratch / "first.csv", out=scratch / "before", **options)}
    runs["updated"] = rotaframe.update(scratch / "before", added, scratch / "updated", quiet=True)
    runs["afresh"] = rotaframe.train(folder / "train.csv", out=scratch / "afresh", **options)
    return {name: 100 * run.scores["test"]["balanced_accuracy"] for name, run in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder with train.csv and test.csv")
    parser.add_argument("--added", type=float, default=0.2, help="the share of rows to add")
    arguments, found = parser.parse_args(), []
    for seed in range(SEEDS):
        with tempfile.TemporaryDirectory() as scratch:
            found.append(accuracies(arguments.folder, arguments.added, seed, Path(scratch)))
    print(pd.DataFrame(found).agg(["mean", "std"]).round(2))


if __name__ == "__main__":
    main()
