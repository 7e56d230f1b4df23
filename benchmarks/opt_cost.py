"""The time and peak memory of a training step under each OPT variant, as multiples of a plain step.

Each measurement has a process of its own, and memory is how far its peak grew in two steps. Warm
steps then alternate with a plain network's, so that a change in the machine's speed meets both.
"""

import argparse
import multiprocessing
import resource
import time
from collections import OrderedDict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import peft
import torch
from torch import nn
from torch.nn import functional as F

from rotaframe import rotate
from rotaframe.cli.allocator import keep_freed_memory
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
FEWEST_PAIRS, MOST_PAIRS = 3, 15


def warm_stepper(network, variant):
    """A function that takes one more training step, and returns its seconds."""
    build, shape, optimizer = NETWORKS[network]
    torch.manual_seed(0)
    model = build()
    if variant == "peft OFT":
        layers = [s.name for s in hidden_slots(model) if s.neurons.shape[1] % 32 == 0]
        config = peft.OFTConfig(
            r=0, oft_block_size=32, target_modules=layers, modules_to_save=["classifier"]
        )
        model = peft.get_peft_model(model, config)
    elif variant != "plain":
        rotate(model, **VARIANTS[variant])
    optimizer = (OGD if variant == "ogd" else optimizer)(parameter_groups(model), lr=1e-3)
    inputs, labels = torch.randn(shape), torch.randint(100, shape[:1])

    def step():
        started = time.perf_counter()
        optimizer.zero_grad()
        (F.cross_entropy(model(inputs), labels) + rotation_penalty(model)).backward()
        optimizer.step()
        return time.perf_counter() - started

    # The second step is the first that holds the optimiser's state beside the activations.
    step(), step()
    return step


def measure(network, variant, seconds):
    """Megabytes, and pairs of this variant's time and the plain network's."""

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before = peak()
    step = warm_stepper(network, variant)
    memory = peak() - before
    plain_step, pairs = warm_stepper(network, "plain"), []
    deadline = time.perf_counter() + seconds
    while len(pairs) < (MOST_PAIRS if time.perf_counter() < deadline else FEWEST_PAIRS):
        pairs.append((step(), plain_step()))
    return memory, pairs


def in_own_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of timed steps for each variant")
    parser.add_argument("--networks", nargs="+", default=list(NETWORKS), choices=NETWORKS)
    parser.add_argument("--variants", nargs="+", default=[*VARIANTS, "peft OFT"])
    arguments = parser.parse_args()
    keep_freed_memory()
    for network in arguments.networks:
        plain_memory, pairs = in_own_process(network, "plain", 0)
        print(f"{network}, plain: {np.median(pairs):.2f} s, {plain_memory:.0f} MB", flush=True)
        for variant in arguments.variants:
            memory, pairs = in_own_process(network, variant, arguments.seconds)
            low, median, high = np.quantile([a / b for a, b in pairs], [0.25, 0.5, 0.75])
            print(
                f"  {variant}: {median:.2f} time (quartiles {low:.2f} and {high:.2f} of "
                f"{len(pairs)} pairs), {memory / plain_memory:.2f} memory",
                flush=True,
            )


if __name__ == "__main__":
    main()
