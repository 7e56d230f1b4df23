"""Random changes to training images. Every image gets its own draw, from torch's generator."""

from collections.abc import Callable

import torch
from PIL import Image
from torchvision.transforms import v2

from rotaframe.data.preprocessing import Preprocessing

Change = Callable[[Image.Image], Image.Image]

_LARGEST_SIZE_TO_SHIFT = 64


def _shift(preprocessing: Preprocessing) -> list[Change]:
    """The papers' pad-4 crop, scaled to the image size."""
    size = preprocessing.size
    return [preprocessing.fit, v2.RandomCrop(size, padding=max(1, size // 8))]


def _crop(preprocessing: Preprocessing) -> list[Change]:
    if preprocessing.size <= _LARGEST_SIZE_TO_SHIFT:
        return [*_shift(preprocessing), v2.RandomHorizontalFlip()]
    return [v2.RandomResizedCrop(preprocessing.size, scale=(0.25, 1)), v2.RandomHorizontalFlip()]


def _nudge(preprocessing: Preprocessing) -> list[Change]:
    """A smaller shift than the papers', with mirrored edges in place of black ones."""
    size = preprocessing.size
    if size > _LARGEST_SIZE_TO_SHIFT:
        return _crop(preprocessing)
    shift = v2.RandomCrop(size, padding=max(1, size // 10), padding_mode="symmetric")
    return [preprocessing.fit, shift, v2.RandomHorizontalFlip()]


def _cut_out(image: Image.Image) -> Image.Image:
    """Black out a square of half the side, centred anywhere, so that it may overhang the edge."""
    x, y = torch.randint(image.width, (2,)).tolist()
    reach = image.width // 4
    image = image.copy()
    image.paste(0, (x - reach, y - reach, x + reach, y + reach))
    return image


NEVER_MIRRORED = ("none", "shift")

AUGMENTATIONS: dict[str, Callable[[Preprocessing], list[Change]]] = {
    "none": lambda preprocessing: [preprocessing.fit],
    "flip": lambda preprocessing: [preprocessing.fit, v2.RandomHorizontalFlip()],
    "shift": _shift,
    "nudge": _nudge,
    "crop": _crop,
    "jitter": lambda preprocessing: [*_crop(preprocessing), v2.ColorJitter(0.4, 0.4, 0.4)],
    "autoaugment": lambda preprocessing: [
        *_crop(preprocessing),
        v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10, fill=128),
        _cut_out,
    ],
}
