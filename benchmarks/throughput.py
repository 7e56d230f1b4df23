"""Images a second, beside the plain loops that a user would write. Reading files is included.

Contenders take turns, and each figure is the median of the rounds, which leaves out a cold one.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms
from transformers import AutoImageProcessor, AutoModel

from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.compute.clock import Clock
from rotaframe.console import hushed
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.encoders.extraction import extract
from rotaframe.models.networks import resnet32
from rotaframe.runs.fitting.stages import frozen_training, tuner
from rotaframe.runs.planning.preparation import prepare

BACKBONE = "facebook/dinov2-small"
ROUNDS = 3
EPOCHS = 3


def race(title, count, contenders):
    seconds = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    rates = {name: count / statistics.median(times) for name, times in seconds.items()}
    best_plain = max(rate for name, rate in rates.items() if name.startswith("plain"))
    for name, rate in rates.items():
        print(f"{title}, {name}: {rate:.1f} a second, {rate / best_plain:.2f}×", flush=True)


def extraction(images, size, precision):
    model = AutoModel.from_pretrained(BACKBONE).eval()
    sizes = {"size": {"shortest_edge": size}, "crop_size": {"height": size, "width": size}}
    processor = AutoImageProcessor.from_pretrained(BACKBONE, **sizes)
    files = [picture.name for picture in images.pictures]

    @torch.inference_mode()
    def plain():
        for start in range(0, len(files), 32):
            opened = [Image.open(file).convert("RGB") for file in files[start : start + 32]]
            model(**processor(images=opened, return_tensors="pt"))

    def ours():
        options = {"backbone": BACKBONE, "image_size": size, "precision": precision}
        prepared = prepare(images, None, None, options | {"device": "cpu"})
        frozen = frozen_training(prepared, prepared.plan[0])
        return lambda: extract(frozen.encoders[0], images, frozen.machine)

    contenders = {"plain": plain, "rotaframe": ours()}
    race(f"Extraction at {size} px", len(images), contenders)


def training(folder, images):
    changes = [
        transforms.RandomCrop(32, padding=4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    dataset = datasets.ImageFolder(folder, transforms.Compose(changes))
    dataset = Subset(dataset, np.linspace(0, len(dataset) - 1, len(images), dtype=int))
    model = resnet32()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)

    def plain(workers):
        loader = DataLoader(
            dataset, 128, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )

        def fit():
            for _ in range(EPOCHS):
                for inputs, labels in loader:
                    optimizer.zero_grad()
                    F.cross_entropy(model(inputs), labels).backward()
                    optimizer.step()

        return fit

    def ours(recipe):
        flags = {"epochs": EPOCHS, "batch_size": 128, "augment": "crop", "val_fraction": 0}
        flags |= {"backbone": "resnet32", "recipe": recipe, "refit": "never", "device": "cpu"}
        prepared = prepare(images, None, None, flags)

        def fit():
            with tempfile.TemporaryDirectory() as scratch:
                tuner(prepared, prepared.plan[0]).fit(Path(scratch, "checkpoint"), Clock())

        return fit

    contenders = {"plain": plain(0), "plain with 2 workers": plain(2)}
    contenders |= {"--recipe standard": ours("standard"), "--recipe fast": ours("fast")}
    race("ResNet-32", EPOCHS * len(images), contenders)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders of 32 px images")
    parser.add_argument("--only", choices=["extraction", "training"])
    parser.add_argument("--precision", default="auto", help="of rotaframe's extraction")
    arguments = parser.parse_args()
    keep_freed_memory()  # As the command does. The plain loops gain from it too.
    images = read_source(arguments.folder, Reading())["train"]

    def some(count):
        return images.take(np.linspace(0, len(images) - 1, count, dtype=int))

    with hushed():
        if arguments.only != "training":
            extraction(some(528), 154, arguments.precision)
        if arguments.only != "extraction":
            training(arguments.folder, some(1920))


if __name__ == "__main__":
    main()
