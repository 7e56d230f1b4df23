"""Milliseconds for one forward pass, backward pass and SGD step of a classifier alone."""

import resource
import statistics
import subprocess
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

from rotaframe import RotatedHead
from rotaframe.geometry import simplex

SHAPES = [(256, 100, 256), (768, 100, 128), (512, 1000, 64)]
ROUNDS = 3


class PapersHead(nn.Module):
    """M R, with another library keeping R orthogonal."""

    def __init__(self, width, classes, constrain):
        super().__init__()
        self.frame = simplex(classes, width)
        self.rotation = nn.Linear(width, max(width, classes), bias=False)
        constrain(self.rotation, "weight")

    def forward(self, features):
        return self.rotation(features) @ self.frame.T


def step_times(head, width, classes, batch, seconds=0.7):
    features = torch.randn(batch, width, requires_grad=True)
    labels = torch.randint(classes, (batch,))
    optimizer = torch.optim.SGD(head.parameters(), lr=0.1, momentum=0.9)
    times = []
    while sum(times) < seconds:
        started = time.perf_counter()
        optimizer.zero_grad()
        F.cross_entropy(head(features), labels).backward()
        optimizer.step()
        times.append(time.perf_counter() - started)
    return times


def compare(width, classes, batch):
    import geotorch

    heads = {
        "RotatedHead": RotatedHead(width, [1] * classes),
        "nn.Linear": nn.Linear(width, classes),
        "matrix_exp": RotatedHead(width, [1] * classes, method="exp"),
        "torch orthogonal": PapersHead(width, classes, nn.utils.parametrizations.orthogonal),
        "geotorch": PapersHead(width, classes, geotorch.orthogonal),
    }
    times = {name: [] for name in heads}
    for round_number in range(1 + ROUNDS):
        for name, head in heads.items():
            measured = step_times(head, width, classes, batch)
            times[name] += measured if round_number else []
    medians = {name: 1000 * statistics.median(each) for name, each in times.items()}
    print(f"d={width} C={classes} batch={batch}:", *(f"{n} {t:.1f};" for n, t in medians.items()))
    print(f"  {medians['geotorch'] / medians['RotatedHead']:.0f} times as fast as geotorch")


def largest():
    times = step_times(RotatedHead(512, [1] * 8142), 512, 8142, 64, seconds=3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"d=512 C=8142: {1000 * statistics.median(times):.0f} ms; whole process {peak:.0f} MB")


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1:] == ["largest"]:
        largest()
    else:
        subprocess.run([sys.executable, __file__, "largest"], check=True)
        for shape in SHAPES:
            compare(*shape)
