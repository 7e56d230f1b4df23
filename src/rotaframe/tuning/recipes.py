"""How a backbone is trained: the optimiser, its schedule and the augmentation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

Schedule = Callable[[float, int], float]
"""From the progress, 0 to 1, and the number of epochs, to a share of the peak learning rate."""

_LEAST_HEAD_SHARE = 0.1
_WARM_UP = 0.08


def constant(progress: float, epochs: int) -> float:
    return 1.0


def warm_up(progress: float) -> float:
    """A ceiling on a schedule, which passes 1 early in the run."""
    return 0.02 + progress / _WARM_UP


def warm_then_linear(progress: float, epochs: int) -> float:
    return min(warm_up(progress), (1 - progress) / (1 - _WARM_UP))


def _cosine(progress: float, epochs: int) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def _rbl_paper(progress: float, epochs: int) -> float:
    """Set once an epoch: from half the rate to all of it over 8 epochs of 600, then a cosine."""
    epoch, rising = int(progress * epochs + 1e-9), round(epochs * 8 / 600)
    if epoch < rising:
        return 0.5 + 0.5 * epoch / max(rising - 1, 1)
    return _cosine((epoch - rising) / (epochs - rising), epochs)


def _opt_poster(progress: float, epochs: int) -> float:
    """A tenth at 30, 50 and 65 thousand steps of 75."""
    return 0.1 ** sum(progress >= step / 75 for step in (30, 50, 65))


def _warm_then_posters(progress: float, epochs: int) -> float:
    """Started at the full rate, the loss can spike within ten steps and then stay at chance."""
    return min(warm_up(progress), _opt_poster(progress, epochs))


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    lr: float
    schedule: Schedule
    augment: str
    optimizer: Literal["nesterov", "sgd", "adam", "adamw", "muon"] = "nesterov"
    weight_decay: float = 5e-4
    rotation_lr: float | None = None
    """For a rotated backbone, with its biases and normalisation layers. None means `lr`."""
    head_lr: float | None = None
    decay_head_rotation: bool = False
    head_map: Literal["thin", "exp"] = "thin"
    projection: int = 0
    class_cap: int = 0
    muon_share: float = 0.0
    """Muon's rate, as a share of `lr`."""
    classes_for_full_rate: int = 0
    """With fewer classes the loss curves more sharply, so the head's rate is cut in proportion."""
    first_side: float = 1.0
    """The share of their side that images start at. They are whole for the run's last fifth."""
    last_augment: str | None = None
    """Takes the place of `augment` for the epochs in the run's last 2.5%."""
    mirror: bool = False
    """Whether the model averages each image with its mirror image, if training mirrored any."""
    blend: bool = False
    """Whether a head that has a closed form is blended with it at the end."""
    fixed_norms: bool = False
    """Whether a pretrained encoder's batch norms keep their statistics. It needs a low rate."""
    for_length: Callable[[int], dict[str, Any]] | None = None
    """The fields that depend on the number of epochs."""
    steps: int = 0
    """If not zero, the schedule spans this many steps, and ends within the last epoch."""

    def for_classes(self, count: int) -> "Recipe":
        if count >= self.classes_for_full_rate:
            return self
        share = max(_LEAST_HEAD_SHARE, count / self.classes_for_full_rate)
        return replace(self, head_lr=share * (self.head_lr or self.lr))

    def described(self) -> dict[str, Any]:
        """The fields that are not at their defaults, fit for JSON."""
        values = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        return {name: getattr(value, "__name__", value) for name, value in values.items()}


def _fast_for_length(epochs: int) -> dict[str, Any]:
    """A short run has yet to fit its data, and a long one must be kept from memorising it.

    The long one ends on images like those that it will be shown.
    """
    strong = {"augment": "autoaugment", "last_augment": "nudge"} if epochs >= 60 else {}
    return {"muon_share": 0.4 * min(1.0, (14 / epochs) ** 0.4), **strong}


# About 75,000 steps on CIFAR-100.
OPT_POSTER = Recipe(
    epochs=192, batch_size=128, lr=0.1, schedule=_opt_poster, augment="crop", optimizer="sgd"
)

RECIPES = {
    "fast": Recipe(
        epochs=30,
        batch_size=128,
        lr=0.2,
        schedule=warm_then_linear,
        augment="nudge",
        optimizer="muon",
        weight_decay=3e-4,
        projection=256,
        classes_for_full_rate=100,
        first_side=0.5,
        mirror=True,
        blend=True,
        for_length=_fast_for_length,
    ),
    "standard": Recipe(epochs=30, batch_size=64, lr=0.1, schedule=warm_then_linear, augment="crop"),
    "finetune": Recipe(
        epochs=3,
        batch_size=32,
        lr=5e-5,
        schedule=warm_then_linear,
        augment="flip",
        optimizer="adamw",
        weight_decay=0.01,
        rotation_lr=1e-3,
        head_lr=1e-3,
        class_cap=200,
        fixed_norms=True,
    ),
    "paper": Recipe(
        epochs=600,
        batch_size=256,
        lr=0.1,
        schedule=_rbl_paper,
        augment="autoaugment",
        decay_head_rotation=True,
        head_map="exp",
        projection=256,
    ),
    "paper-imagenet": Recipe(
        epochs=200,
        batch_size=64,
        lr=0.25,
        schedule=_cosine,
        augment="jitter",
        optimizer="sgd",
        decay_head_rotation=True,
        head_map="exp",
        projection=512,
    ),
    "opt": replace(OPT_POSTER, schedule=_warm_then_posters),
}
