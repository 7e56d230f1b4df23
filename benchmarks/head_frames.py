"""For more classes than features: the paper's simplex against the equal-norm tight frame.

Both heads are 32 wide and are trained on principal components of the default backbone's features:
directly, and behind a small network that can move the features to meet the frame.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from rotaframe import RotatedHead
from rotaframe.data.splits import validation_mask
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.descent import descend
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.preparation import prepare

WIDTH = 32


def accuracy(frame, learns_features, features, labels, held_out, seed):
    torch.manual_seed(seed)
    head = RotatedHead(WIDTH, np.bincount(labels[~held_out]), frame=frame, scale=2)
    body = nn.Sequential(nn.Linear(features.shape[1], 128), nn.ReLU(), nn.Linear(128, WIDTH))
    model = nn.Sequential(body, head) if learns_features else head
    inputs = features if learns_features else features[:, :WIDTH]

    def loss(batch, progress):
        return F.cross_entropy(model(batch.inputs), batch.labels)

    training = inputs[~held_out], torch.from_numpy(labels[~held_out])
    descend(loss, model.parameters(), *training, steps=400, rate=0.003 if learns_features else 0.02)
    with torch.no_grad():
        return 100 * balanced_accuracy(model.eval()(inputs[held_out]), labels[held_out])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a training set with more than 32 classes")
    prepared = prepare(parser.parse_args().data, None, None, {})
    samples = prepared.splits["train"]
    features = frozen_training(prepared, prepared.plan[0]).features_of(samples)
    torch.manual_seed(0)
    components = torch.pca_lowrank(features, q=128)[0] * len(features) ** 0.5
    held_out = validation_mask(samples.labels, 0.25, seed=0)
    for learns_features in (False, True):
        for frame in ("simplex", "tight"):
            scores = [
                accuracy(frame, learns_features, components, samples.labels, held_out, s)
                for s in range(3)
            ]
            kind = "learned features" if learns_features else "frozen features"
            print(
                f"{kind}, {frame}: {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"
            )


if __name__ == "__main__":
    main()
