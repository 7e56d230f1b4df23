"""What the head and rotated layers cost, and how well they keep their shape.

Each measurement of memory has a process of its own, and is how far that process's peak grew.
"""

import multiprocessing
import resource
import time
from collections import OrderedDict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import geotorch
import numpy as np
import peft
import torch
from cyclopts import App, Parameter
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from rotaframe import RotatedHead, rotate
from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.data.splits import validation_mask
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.geometry import simplex
from rotaframe.methods.descent import Rows, descend
from rotaframe.models import networks
from rotaframe.nn import OGD, parameter_groups, rotation_penalty
from rotaframe.nn.measures import hidden_slots
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.preparation import prepare

app = App(help=__doc__)
Names = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]


def peak_bytes(device="cpu"):
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def in_own_process(function, *arguments, device="cpu"):
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("fork" if device == "cpu" else "spawn")
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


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
    before = peak_bytes(device)
    step = warm_stepper(build, variant, device)
    memory = (peak_bytes(device) - before) / 2**20
    plain_step, pairs = warm_stepper(build, "plain", device), []
    deadline = time.perf_counter() + seconds
    while len(pairs) < (MOST_PAIRS if time.perf_counter() < deadline else FEWEST_PAIRS):
        pairs.append((step(), plain_step()))
    return memory, pairs


def compare(title, build, variants, device, seconds):
    print(title)
    for variant in ("plain", *variants):
        memory, pairs = in_own_process(measure, build, variant, device, seconds, device=device)
        if variant == "plain":
            plain_memory = memory
        low, median, high = np.quantile([a / b for a, b in pairs], [0.25, 0.5, 0.75])
        print(
            f"  {variant}: {1000 * np.median(pairs, axis=0)[0]:.1f} ms, {median:.2f} times plain "
            f"(quartiles {low:.2f} and {high:.2f} of {len(pairs)} pairs); "
            f"{memory:.0f} MB, {memory / plain_memory:.2f} times plain",
            flush=True,
        )


@app.command
def cost(
    *,
    device: Literal["cpu", "cuda"] = "cpu",
    seconds: float = 8,
    heads: Names = HEADS,
    networks: Names = tuple(NETWORKS),
    variants: Names = (*VARIANTS, "peft OFT"),
):
    """The time and memory of a training step: of the head alone, and of networks under each map.

    Steps alternate with plain ones for so many seconds, so that a change of speed meets both.
    """
    keep_freed_memory()
    for shape in HEAD_SHAPES if heads else ():
        run = heads if shape[1] <= MOST_CLASSES_FOR_A_SQUARE_MAP else HEADS[:1]
        compare(f"The head at d, C, batch = {shape}", partial(head, shape), run, device, seconds)
    for name in networks:
        compare(name, partial(network, name), variants, device, seconds)


def classifier_memory(rotated, make_optimizer, classes, width, batch):
    # Making an optimiser imports much of torch, which is not the classifier's memory.
    make_optimizer([nn.Parameter(torch.zeros(1))])
    before = peak_bytes()
    layer = nn.Linear(width, classes, bias=False)
    if rotated:
        rotate(layer, classifier="only", unit_neurons=True)
    optimizer = make_optimizer(trained := list(layer.parameters()))
    features, labels = torch.randn(batch, width).requires_grad_(), torch.randint(classes, (batch,))
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(layer(features), labels).backward()
        optimizer.step()
    kept = [*trained, *layer.buffers(), *(parameter.grad for parameter in trained)]
    kept += [tensor for state in optimizer.state.values() for tensor in state.values()]
    return (
        f"{sum(parameter.numel() for parameter in trained):,} trained numbers, "
        f"{sum(tensor.nbytes for tensor in kept) / 1e6:.0f} MB kept, "
        f"{(peak_bytes() - before) / 1e6:.0f} MB at the peak"
    )


@app.command
def memory(*, classes: int = 100_000, width: int = 512, batch_size: int = 256):
    """The memory of three steps on a classifier of many classes, ordinary or as CLS-OPT.

    What is kept is the layer, its gradients and the optimiser's state.
    """
    optimizers = {"SGD with momentum": SGD, "AdamW": torch.optim.AdamW}
    for rotated, (name, make) in product((False, True), optimizers.items()):
        found = in_own_process(classifier_memory, rotated, make, classes, width, batch_size)
        print(f"{'CLS-OPT' if rotated else 'Ordinary'}, {name}: {found}", flush=True)


@app.command
def drift(*, steps: int = 1000):
    """The largest change in any cosine between a convolution's neurons, under each exact map."""
    variants = {name: VARIANTS[name] for name in (*METHODS, "blocks of 32") if name != "relaxed"}
    variants["S-OPT, merged every step"] = {"sample": 0.25, "round_steps": 1}
    for name, options in variants.items():
        torch.manual_seed(0)
        layer = nn.Conv2d(16, 32, 3, bias=False)
        start = F.normalize(layer.weight.detach().flatten(1).double())
        rotate(layer, **options)
        optimizer = (OGD if name == "ogd" else SGD)(layer.parameters(), lr=0.1, weight_decay=5e-4)
        for _ in range(steps):
            optimizer.zero_grad()
            logits = layer(torch.randn(16, 16, 3, 3)).flatten(1)
            F.cross_entropy(logits, torch.randint(32, (16,))).backward()
            optimizer.step()
        end = F.normalize(layer.weight.detach().flatten(1).double())
        moved, cosine = (end @ end.T - start @ start.T).abs().max(), (end * start).sum(1).mean()
        print(f"{name}: {moved:.0e}, after the neurons turned by {cosine.acos().rad2deg():.0f}°")


@app.command
def frames(data: Path, *, width: int = 32):
    """The paper's simplex against the tight frame, on a training set of more classes than `width`.

    The heads train on principal components of the default backbone's features: directly, and behind
    a small network that can move the features to meet the frame.
    """
    prepared = prepare(data, None, None, {})
    samples = prepared.splits["train"]
    features = torch.as_tensor(frozen_training(prepared, prepared.plan[0]).features_of(samples))
    torch.manual_seed(0)
    components = torch.pca_lowrank(features, q=128)[0] * len(features) ** 0.5
    labels, held_out = samples.labels, validation_mask(samples.labels, 0.25, seed=0)

    def accuracy(frame, is_learned, seed):
        torch.manual_seed(seed)
        head = RotatedHead(width, np.bincount(labels[~held_out]), frame=frame, scale=2)
        body = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, width))
        model = nn.Sequential(body, head) if is_learned else head
        inputs = components if is_learned else components[:, :width]
        descend(
            lambda batch, _: F.cross_entropy(model(batch.inputs), batch.labels),
            model.parameters(),
            Rows(inputs[~held_out], torch.from_numpy(labels[~held_out])),
            steps=400,
            rate=0.003 if is_learned else 0.02,
        )
        return 100 * balanced_accuracy(model.eval()(inputs[held_out]).detach(), labels[held_out])

    for is_learned, frame in product((False, True), ("simplex", "tight")):
        scores = [accuracy(frame, is_learned, seed) for seed in range(3)]
        kind = "learned" if is_learned else "frozen"
        print(f"{kind} features, {frame}: {np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}")


if __name__ == "__main__":
    app()
