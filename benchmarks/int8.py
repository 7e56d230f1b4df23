"""What int8 costs: the cross-validated accuracy from exact and from rounded features.

Each gets its own search. One search's result turns on a few images of the rarest classes, so it is
repeated over several ways of dealing the images into folds.
"""

import argparse
from pathlib import Path

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.folds import Folds
from rotaframe.methods.selection import select_and_fit
from rotaframe.runs.preparation import prepare
from rotaframe.runs.settings import Settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders")
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    scores, width = {"fp32": [], "int8": []}, None
    # The default run's features begin with the last block's, so its cache serves here.
    for settings in (Settings(precision="fp32", features="last"), Settings(precision="int8")):
        job = prepare(arguments.folder, None, None, settings)
        images, features = job.frozen_features("train")
        width = width or features.shape[1]
        for seed in range(arguments.seeds):
            folds = Folds(features[:, :width], images.labels, len(images.classes), seed)
            selected = select_and_fit(job.method, folds, 0, Clock())
            score = 100 * balanced_accuracy(selected.logits, images.labels[folds.held_out])
            scores[settings.precision].append(score)
            print(f"{settings.precision}, seed {seed}: {score:.2f} {selected.chosen}", flush=True)
    changes = np.subtract(scores["int8"], scores["fp32"])
    print(f"int8 changes it by {changes.mean():+.2f}, deviation {changes.std(ddof=1):.2f}")


if __name__ == "__main__":
    main()
