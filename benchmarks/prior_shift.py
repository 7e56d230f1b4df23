"""The gain from `--prior estimate` when the images being predicted are long-tailed."""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np

import rotaframe
from rotaframe.data.readers.cifar import make_long_tailed
from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("test", type=Path, help="a balanced test set")
    arguments = parser.parse_args()
    run, test = rotaframe.load(arguments.run), read_held_out(arguments.test, Reading())
    classes = len(test.classes)
    orders = {
        "the training tail": [np.arange(classes)],
        "another tail": [np.random.default_rng(seed).permutation(classes) for seed in range(3)],
    }
    for name, ranks in orders.items():
        tails = [make_long_tailed(replace(test, labels=rank[test.labels]), 100) for rank in ranks]
        for prior in ("uniform", "train", "estimate"):
            scores = [
                100 * run.evaluate(test.take(t.positions), prior=prior)["accuracy"] for t in tails
            ]
            spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
            print(f"{name}, --prior {prior}: {statistics.mean(scores):.1f}{spread}", flush=True)


if __name__ == "__main__":
    main()
