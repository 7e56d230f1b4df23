"""The time and peak memory of a training step: of the head alone, and of networks under each map.

Each measurement has a process of its own, and memory is how far its peak grew in two steps. Warm
steps then alternate with plain ones, so that a change in the machine's speed meets both.
"""

import argparse
import multiprocessing
import resource
import time
from collections import OrderedDict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import geotorch
import numpy as np
import peft
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from rotaframe import RotatedHead, rotate
from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.geometry import simplex
from rotaframe.models import networks
from rotaframe.nn import OGD, parameter_groups, rotation_penalty
from rotaframe.nn.measures import hidden_slots


def transformer(tokens):
    """MiniLM's six layers, without its table of tokens."""
    layers = [nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True) for _ in range(6)]
    features = nn.Sequential(*layers, nn.AvgPool2d((tokens, 1)), nn.Flatten())
    return nn.Sequential(OrderedDict(features=features, classifier=nn.Linear(384, 100)))


SGD = partial(torch.optim.SGD, momentum=0.9)
NETWORKS = {
    "CNN-6": (networks.cnn6, (128, 3, 32, 32), SGD),
    "Wide CNN-9": (networks.wide_cnn9, (128, 3, 32, 32), SGD),
    "ResNet-18": (networks.resnet18, (64, 3, 224, 224), SGD),
    "Transformer": (partial(transformer, 32), (16, 32, 384), torch.optim.AdamW),
}
METHODS = ("thin", "gram-schmidt", "householder", "lowdin", "cayley", "exp", "ogd", "relaxed")
VARIANTS = {
    **{method: {"method": method} for method in METHODS},
    "S-OPT, p = d/4": {"sample": 0.25},
    **{f"blocks of {size}": {"method": "cayley", "block_size": size} for size in (32, 16)},
}
# Width, classes and batch size.
HEAD_SHAPES = [(256, 100, 256), (768, 100, 128), (512, 1000, 64), (512, 8142, 64)]
HEADS = ("RotatedHead", "matrix_exp", "torch orthogonal", "geotorch")
MOST_CLASSES_FOR_A_SQUARE_MAP = 1000
FEWEST_PAIRS, MOST_PAIRS = 3, 15


class PapersHead(nn.Module):
    """M R, with another library keeping R orthogonal."""

    def __init__(self, width, classes, constrain):
        super().__init__()
        self.register_buffer("frame", simplex(classes, width))
        self.rotation = nn.Linear(width, max(width, classes), bias=False)
        constrain(self.rotation, "weight")

    def forward(self, features):
        return self.rotation(features) @ self.frame.T


def head(shape, variant):
    """A model, its inputs and its kind of optimiser."""
    width, classes, batch = shape
    build = {
        "plain": lambda: nn.Linear(width, classes),
        "RotatedHead": lambda: RotatedHead(width, [1] * classes),
        "matrix_exp": lambda: RotatedHead(width, [1] * classes, method="exp"),
        "torch orthogonal": lambda: PapersHead(width, classes, parametrizations.orthogonal),
        "geotorch": lambda: PapersHead(width, classes, geotorch.orthogonal),
    }
    return build[variant](), torch.randn(batch, width, requires_grad=True), SGD


def network(name, variant):
    build, shape, optimizer = NETWORKS[name]
    model = build()
    if variant == "peft OFT":
        layers = [s.name for s in hidden_slots(model) if s.neurons.shape[1] % 32 == 0]
        config = peft.OFTConfig(
            r=0, oft_block_size=32, target_modules=layers, modules_to_save=["classifier"]
        )
        model = peft.get_peft_model(model, config)
    elif variant != "plain":
        rotate(model, **VARIANTS[variant])
    return model, torch.randn(shape), OGD if variant == "ogd" else optimizer


def warm_stepper(build, variant, device):
    """A function that takes one more training step, and returns its seconds."""
    torch.manual_seed(0)
    model, inputs, optimizer = build(variant)
    optimizer = optimizer(parameter_groups(model.to(device)), lr=1e-3)
    labels = torch.randint(100, inputs.shape[:1], device=device)
    inputs = inputs.detach().to(device).requires_grad_(inputs.requires_grad)

    def step():
        started = time.perf_counter()
        optimizer.zero_grad()
        (F.cross_entropy(model(inputs), labels) + rotation_penalty(model)).backward()
        optimizer.step()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - started

    # The second step is the first that holds the optimiser's state beside the activations.
    step(), step()
    return step


def measure(build, variant, device, seconds):
    """Megabytes, and pairs of this variant's time and the plain one's."""

    def peak():
        if device == "cuda":
            return torch.cuda.max_memory_allocated() / 2**20
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10

    before = peak()
    step = warm_stepper(build, variant, device)
    memory = peak() - before
    plain_step, pairs = warm_stepper(build, "plain", device), []
    deadline = time.perf_counter() + seconds
    while len(pairs) < (MOST_PAIRS if time.perf_counter() < deadline else FEWEST_PAIRS):
        pairs.append((step(), plain_step()))
    return memory, pairs


def compare(title, build, variants, device, seconds):
    print(title)
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("fork" if device == "cpu" else "spawn")
    for variant in ("plain", *variants):
        with ProcessPoolExecutor(1, context) as pool:
            memory, pairs = pool.submit(measure, build, variant, device, seconds).result()
        if variant == "plain":
            plain_memory = memory
        low, median, high = np.quantile([a / b for a, b in pairs], [0.25, 0.5, 0.75])
        print(
            f"  {variant}: {1000 * np.median(pairs, axis=0)[0]:.1f} ms, {median:.2f} times plain "
            f"(quartiles {low:.2f} and {high:.2f} of {len(pairs)} pairs); "
            f"{memory:.0f} MB, {memory / plain_memory:.2f} times plain",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=8, help="of timed steps for each variant")
    parser.add_argument("--heads", nargs="*", default=HEADS)
    parser.add_argument("--networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--variants", nargs="+", default=[*VARIANTS, "peft OFT"])
    arguments = parser.parse_args()
    where = arguments.device, arguments.seconds
    keep_freed_memory()
    for shape in HEAD_SHAPES if arguments.heads else ():
        heads = arguments.heads if shape[1] <= MOST_CLASSES_FOR_A_SQUARE_MAP else HEADS[:1]
        compare(f"The head at d, C, batch = {shape}", partial(head, shape), heads, *where)
    for name in arguments.networks:
        compare(name, partial(network, name), arguments.variants, *where)


if __name__ == "__main__":
    main()
