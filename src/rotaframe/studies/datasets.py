"""The image sets that several studies use, and cutting them down for the small scale."""

from pathlib import Path

import numpy as np

from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.readers.folders import find_images
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.splits import at_most_per_class
from rotaframe.errors import InputError
from rotaframe.studies.lab import Lab

Split = tuple[Samples, Samples]
"""Samples to train on, and others to score."""


def train_and_test(path: Path) -> Split:
    """Without a test split the validation split is taken, which is ImageNet's custom."""
    splits = read_source(path, Reading())
    test = splits.get("test") or splits.get("val")
    if test is None or "train" not in splits:
        raise InputError(f"{path} needs both a train and a test split.")
    return splits["train"], test.with_classes(splits["train"].classes)


def cifar_100(lab: Lab, classes: int | None = None) -> Split:
    train, test = train_and_test(lab.find("cifar100", "cifar-100-python", "cifar-100-binary"))
    return cut(train, classes), cut(test, classes)


def ten_classes(lab: Lab) -> tuple[str, Split]:
    """CIFAR-10, or else a tenth of CIFAR-100's classes, with a name that says which."""
    if path := lab.look_for("cifar10", "cifar-10-batches-py", "cifar-10-batches-bin"):
        return "CIFAR-10", train_and_test(path)
    return "10 classes of CIFAR-100", cifar_100(lab, 10)


def hold_out(samples: Samples, is_held: np.ndarray) -> Split:
    return samples.take(np.flatnonzero(~is_held)), samples.take(np.flatnonzero(is_held))


def cut(samples: Samples, classes: int | None = None, each: int | None = None) -> Samples:
    """Keep so many classes, evenly spaced in their order, and at most `each` samples of each."""
    if classes is not None and classes < len(samples.classes):
        kept = np.arange(classes) * len(samples.classes) // classes
        part = samples.take(np.flatnonzero(np.isin(samples.labels, kept)))
        samples = part.with_classes([samples.classes[label] for label in kept])
    return samples.take(at_most_per_class(samples.labels, each or len(samples), seed=0))


def read_omniglot(folder: Path) -> Samples:
    """The drawings at any depth below `folder`. A class is ALPHABET/CHARACTER."""
    files = list(find_images(folder))
    images = Images.of(map(ImageFile, files))
    return Samples.of(str(folder), images, ("/".join(Path(f).parts[-3:-1]) for f in files))
