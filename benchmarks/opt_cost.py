"""The time and peak memory of a training step under each OPT variant, as multiples of a plain step.

Each measurement has a process of its own, and memory is how far its peak grew. The time is the
median of the warm steps that fit in a limit, or that of one cold step if no other does.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections import OrderedDict
from functools import partial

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
    "blocks of 32": {"method": "cayley", "block_size": 32},
}
MOST_STEPS = 12


def measure(network, variant, limit, results):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    build, shape, optimizer = NETWORKS[network]
    before = peak()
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
    inputs, labels, times = torch.randn(shape), torch.randint(100, shape[:1]), []
    while len(times) < MOST_STEPS and sum(times) + 2 * max(times, default=0) < limit:
        started = time.perf_counter()
        optimizer.zero_grad()
        (F.cross_entropy(model(inputs), labels) + rotation_penalty(model)).backward()
        optimizer.step()
        times.append(time.perf_counter() - started)
    results.put((statistics.median(times[1:] or times), peak() - before))


def in_own_process(network, variant, limit):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=measure, args=(network, variant, limit, results))
    process.start()
    process.join(None if variant == "plain" else limit)
    timed_out = process.is_alive()
    process.kill()
    return f"over {limit:.0f} s" if timed_out else "failed" if results.empty() else results.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=20, help="seconds for each measurement")
    parser.add_argument("--networks", nargs="+", default=list(NETWORKS), choices=NETWORKS)
    parser.add_argument("--variants", nargs="+", default=[*VARIANTS, "peft OFT"])
    arguments = parser.parse_args()
    keep_freed_memory()
    for network in arguments.networks:
        seconds, memory = in_own_process(network, "plain", arguments.limit)
        print(f"{network}, plain: {seconds:.2f} s, {memory:.0f} MB", flush=True)
        for variant in arguments.variants:
            result = in_own_process(network, variant, arguments.limit)
            if not isinstance(result, str):
                result = f"{result[0] / seconds:.2f} time, {result[1] / memory:.2f} memory"
            print(f"  {variant}: {result}", flush=True)


if __name__ == "__main__":
    main()
