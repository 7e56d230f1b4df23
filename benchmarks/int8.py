"""What int8 costs: the cross-validated accuracy from exact and from rounded features.

Each gets its own search. One search's result turns on a few images of the rarest classes, so it is
repeated over several ways of dealing the images into folds.
"""

import argparse
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import rotaframe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders")
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    scores = {"fp32": [], "int8": []}
    for precision, seed in product(scores, range(arguments.seeds)):
        with TemporaryDirectory() as out:
            options = {"precision": precision, "features": "last", "split_seed": seed}
            run = rotaframe.train(arguments.folder, out, tune="frozen", **options)
        scores[precision].append(100 * run.scores["cross_validation"]["balanced_accuracy"])
        print(f"{precision}, seed {seed}: {scores[precision][-1]:.2f}", flush=True)
    changes = np.subtract(scores["int8"], scores["fp32"])
    print(f"int8 changes it by {changes.mean():+.2f}, deviation {changes.std(ddof=1):.2f}")


if __name__ == "__main__":
    main()
