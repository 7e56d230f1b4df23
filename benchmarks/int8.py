"""What int8 costs: the cross-validated accuracy from exact and from rounded features.

Each gets its own search, whose trials are printed so that equal settings can be compared too.
"""

import argparse
from pathlib import Path

import numpy as np

from rotaframe.evaluation.metrics import balanced_weights
from rotaframe.training.clock import Clock
from rotaframe.training.folds import Folds
from rotaframe.training.job import prepare
from rotaframe.training.selection import select_and_fit
from rotaframe.training.settings import Settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders")
    folder = parser.parse_args().folder
    correct, width = [], None
    # The default run's features begin with the last block's, so its cache serves here.
    for settings in (Settings(precision="fp32", features="last"), Settings(precision="int8")):
        job = prepare(folder, None, None, settings)
        images, features = job.frozen_features("train")
        width = width or features.shape[1]
        folds = Folds(features[:, :width], images.labels, len(images.classes), seed=0)
        selected = select_and_fit(job.method, folds, 0, Clock())
        print(*selected.tried, sep="\n")
        labels = images.labels[folds.held_out]
        correct.append(selected.logits.argmax(1).numpy() == labels)
        print(f"{settings.precision}: {balanced_weights(labels) @ correct[-1]:.2%}")
    changes = correct[1].astype(float) - correct[0]
    for name, weights in (("balanced", balanced_weights(labels)), ("plain", 1 / len(labels))):
        parts = 100 * weights * changes
        print(f"{name} accuracy changes by {parts.sum():+.2f} ± {1.96 * np.linalg.norm(parts):.2f}")


if __name__ == "__main__":
    main()
