"""The time and peak memory of a training step under each OPT variant, as multiples of a plain step.

Each measurement has a process of its own, and memory is how far its peak grew. Plain and thin steps
are repeated; the costlier variants take one step, and are given up on after a time limit.
"""

import argparse
import multiprocessing
import resource
import statistics
import time

import peft
import torch
from torch.nn import functional as F

from rotaframe import rotate
from rotaframe.models import networks
from rotaframe.nn import OGD, parameter_groups, rotation_penalty
from rotaframe.nn.measures import hidden_slots

NETWORKS = {
    "CNN-6": (networks.cnn6, 128, 32),
    "Wide CNN-9": (networks.wide_cnn9, 128, 32),
    "ResNet-18": (networks.resnet18, 64, 224),
}
METHODS = ("thin", "gram-schmidt", "householder", "lowdin", "cayley", "exp", "ogd", "relaxed")
VARIANTS = {
    **{method: {"method": method} for method in METHODS},
    "S-OPT, p = d/4": {"sample": 0.25},
    "blocks of 32": {"method": "cayley", "block_size": 32},
}
REPEATED = ("plain", "thin")


def measure(network, variant, results):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    build, batch, size = NETWORKS[network]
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
    optimizer = (OGD if variant == "ogd" else torch.optim.SGD)(
        parameter_groups(model), lr=0.01, momentum=0.9
    )
    images, labels, times = torch.randn(batch, 3, size, size), torch.randint(100, (batch,)), []
    for _ in range(4 if variant in REPEATED else 1):
        started = time.perf_counter()
        optimizer.zero_grad()
        (F.cross_entropy(model(images), labels) + rotation_penalty(model)).backward()
        optimizer.step()
        times.append(time.perf_counter() - started)
    results.put((statistics.median(times[1:] or times), peak() - before))


def in_own_process(network, variant, limit):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=measure, args=(network, variant, results))
    process.start()
    process.join(None if variant in REPEATED else limit)
    timed_out = process.is_alive()
    process.kill()
    return f"over {limit:.0f} s" if timed_out else "failed" if results.empty() else results.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=20, help="seconds allowed for one step")
    parser.add_argument("--networks", nargs="+", default=list(NETWORKS), choices=NETWORKS)
    parser.add_argument("--variants", nargs="+", default=[*VARIANTS, "peft OFT"])
    arguments = parser.parse_args()
    for network in arguments.networks:
        seconds, memory = in_own_process(network, "plain", None)
        print(f"{network}, plain: {seconds:.2f} s, {memory:.0f} MB", flush=True)
        for variant in arguments.variants:
            result = in_own_process(network, variant, arguments.limit)
            if not isinstance(result, str):
                result = f"{result[0] / seconds:.2f} time, {result[1] / memory:.2f} memory"
            print(f"  {variant}: {result}", flush=True)


if __name__ == "__main__":
    main()
