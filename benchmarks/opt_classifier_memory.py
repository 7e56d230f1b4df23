"""The memory that training a classifier of many classes takes, ordinary or as CLS-OPT.

Each measurement has a process of its own. The peak is how far that process grew, from before the
layer was made to the end of the third step. What is kept is the layer, its gradients and the
optimiser's state.
"""

import argparse
import multiprocessing
import resource
import time

import torch
from torch import nn
from torch.nn import functional as F

from rotaframe import rotate

OPTIMIZERS = {
    "SGD with momentum": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9),
    "AdamW": torch.optim.AdamW,
}
MEGABYTE = 1e6


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MEGABYTE


def measure(rotated, optimizer_name, classes, width, batch):
    # Making an optimiser imports much of torch, which is not the classifier's memory.
    OPTIMIZERS[optimizer_name]([nn.Parameter(torch.zeros(1))])
    torch.manual_seed(0)
    before = peak()
    layer = nn.Linear(width, classes, bias=False)
    if rotated:
        rotate(layer, classifier="only", unit_neurons=True)
    trained = list(layer.parameters())
    optimizer = OPTIMIZERS[optimizer_name](trained)
    features, labels = torch.randn(batch, width).requires_grad_(), torch.randint(classes, (batch,))
    for _ in range(3):
        started = time.process_time()
        optimizer.zero_grad()
        F.cross_entropy(layer(features), labels).backward()
        optimizer.step()
    seconds = time.process_time() - started
    kept = [*trained, *layer.buffers(), *(parameter.grad for parameter in trained)]
    kept += [tensor for state in optimizer.state.values() for tensor in state.values()]
    return (
        f"{sum(parameter.numel() for parameter in trained):,} trained numbers, "
        f"{sum(tensor.nbytes for tensor in kept) / MEGABYTE:.0f} MB kept, "
        f"{peak() - before:.0f} MB at the peak, {seconds:.2f} CPU seconds a step"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=256)
    arguments = parser.parse_args()
    sizes = arguments.classes, arguments.width, arguments.batch_size
    for optimizer_name in OPTIMIZERS:
        for name, rotated in (("Ordinary", False), ("CLS-OPT", True)):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                result = pool.apply(measure, (rotated, optimizer_name, *sizes))
            print(f"{name}, {optimizer_name}: {result}", flush=True)


if __name__ == "__main__":
    main()
