"""Small data and models that the tests make for themselves."""

import json

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional as F

from rotaframe.compute.clock import Clock
from rotaframe.data.splits import assign_folds
from rotaframe.heads.engine import fit_heads
from rotaframe.heads.folds import FOLDS, Folds
from rotaframe.heads.head import Block
from rotaframe.methods.head import MethodHead
from rotaframe.methods.registry import find_method

COLOURS = [(210, 40, 40), (40, 190, 60), (40, 60, 210), (220, 210, 40), (30, 30, 30)]

# The quickest real training: a few steps of ResNet-20 on 8 px images.
QUICK = {"backbone": "resnet20", "image_size": 8, "epochs": 2, "batch_size": 8, "augment": "flip"}


def noisy_image(label, generator, side=16):
    pixels = COLOURS[label] + generator.normal(0, 25, (side, side, 3)) + generator.normal(0, 8, 3)
    return pixels.clip(0, 255).astype(np.uint8)


def write_images(root, counts, seed=0, order=None):
    """One folder a class. A class's colour comes from its place in `order`."""
    generator = np.random.default_rng(seed)
    for name, count in counts.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = noisy_image(list(order or counts).index(name), generator)
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def blobs(counts, width=16, noise=0.6, seed=0):
    """Gaussian classes, whose centres do not depend on `seed`."""
    centres = np.random.default_rng(99).normal(size=(len(counts), width))
    labels = np.repeat(np.arange(len(counts)), counts)
    scatter = np.random.default_rng(seed).normal(0, noise, (len(labels), width))
    return (centres[labels] + scatter).astype(np.float32), labels


def fitted_to(features, labels, method="rbl", blocks=None):
    """The engine's result for a method alone, on features as a backbone gives them."""
    folds = Folds(np.float32(features), labels, labels.max() + 1, assign_folds(labels, FOLDS, 0))
    blocks = blocks or [Block("all", range(features.shape[1]))]
    return fit_heads([[MethodHead(blocks, find_method(method), Clock())]], folds), folds


def cosines(rows):
    unit = F.normalize(rows.detach().flatten(1).double())
    return unit @ unit.T


def take_steps(model, optimizer, inputs, steps, penalty=lambda model: 0):
    """Regress the model onto fixed random targets, and return the losses."""
    targets = torch.randn(model(inputs).shape, generator=torch.Generator().manual_seed(1))
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.mse_loss(model(inputs), targets)
        (loss + penalty(model)).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def fail_on_call(patch, owner, name, number, error=KeyboardInterrupt):
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def failing(*arguments, **options):
        if next(calls) == number:
            raise error
        return original(*arguments, **options)

    patch.setattr(owner, name, failing)


def chosen(run):
    return json.loads((run.folder / "results.json").read_text())["chosen"]


def assert_same_model(first, second):
    files = sorted(p.relative_to(first) for p in (first / "model").rglob("*.safetensors"))
    assert files
    for file in files:
        torch.testing.assert_close(
            load_file(first / file), load_file(second / file), rtol=0, atol=0
        )
