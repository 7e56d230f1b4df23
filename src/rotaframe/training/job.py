"""Reading, checking and settling everything that a run needs, before it writes anything."""

import copy
import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.compute.seeding import seeded
from rotaframe.console import say, warn
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.manifest import Manifest, Splits
from rotaframe.data.readers.cifar import make_long_tailed
from rotaframe.data.readers.sources import Source, read_held_out, read_source
from rotaframe.data.screening import find_duplicates, keep_readable
from rotaframe.errors import InputError, look_up, some
from rotaframe.methods.folds import Folds
from rotaframe.methods.method import Method
from rotaframe.methods.registry import METHODS
from rotaframe.models.backbone import Backbone, block_widths
from rotaframe.models.catalog import open_backbone
from rotaframe.training.encoder import Encoder
from rotaframe.training.input_size import choose_preprocessing
from rotaframe.training.modes import settle_mode
from rotaframe.training.precision import (
    REDUCED_SPEED,
    gains_from_rounding,
    suits_int8,
    survives_int8,
)
from rotaframe.training.recipes import choose_recipe
from rotaframe.training.settings import Settings

# The rest is left for choosing and fitting the head.
_SHARE_OF_TIME_FOR_FEATURES = 0.75
_SHARE_OF_PRESET_FOR_INPUT = 0.6


@dataclass(frozen=True)
class Job:
    settings: Settings
    """With the tuning mode, recipe and image size filled in."""
    splits: Splits
    machine: Machine
    backbone: Backbone | None = None
    preprocessing: Preprocessing | None = None
    int8: bool = False
    _features: dict[str, tuple[Manifest, Tensor]] = field(default_factory=dict)

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    @property
    def is_frozen(self) -> bool:
        return self.settings.tune == "frozen"

    @property
    def rounding(self) -> dict[str, bool]:
        """What a record keeps of the precision, for `prepare` to carry on with."""
        return {"int8": self.int8, "bf16": self.machine.precision == "bf16"}

    def encoder(self) -> Encoder | None:
        """The frozen encoder, or a new one to tune. None if the data is embeddings already."""
        if self.backbone is None or self.preprocessing is None:
            return None
        backbone = self.backbone
        if not self.is_frozen:
            with seeded(self.settings.seed):
                drawn_anew = not backbone.pretrained
                backbone = (
                    open_backbone(self.settings.backbone) if drawn_anew else copy.deepcopy(backbone)
                )
        encoder = Encoder(backbone, self.preprocessing, int8=self.int8)
        return encoder.to(self.machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def frozen_features(self, split: str, clock: Clock | None = None) -> tuple[Manifest, Tensor]:
        """A split's features, and its samples: all of them, unless the time limit cut in."""
        if split not in self._features:
            self._features[split] = self._extract(self.splits[split], clock or Clock())
        return self._features[split]

    def features_of(self, manifest: Manifest) -> Tensor:
        """The frozen features of any images."""
        if manifest is self.splits.get("val"):
            return self.frozen_features("val")[1]
        return self._extract(manifest, Clock())[1]

    def folds(self, samples: Manifest, features: Tensor) -> Folds:
        last = None
        if self.backbone is not None and self.preprocessing is not None:
            last = block_widths(self.backbone, self.preprocessing.size)["last"]
        split = (len(samples.classes), self.settings.split_seed, samples.groups)
        inner = {"inner": slice(last or features.shape[1], None)}
        return Folds(features, samples.labels, *split, optional=inner)

    def fingerprint(self, splits: tuple[str, ...] = ("train", "val")) -> str:
        """Changes if any sample of these splits does."""
        digest = hashlib.sha256()
        for split in (self.splits[name] for name in splits if name in self.splits):
            digest.update(repr(split.classes).encode() + split.labels.tobytes())
            content = split.digests if split.holds_images else split.inputs
            digest.update(np.ascontiguousarray(content).view(np.uint8).data)
        return digest.hexdigest()

    def _extract(self, manifest: Manifest, clock: Clock) -> tuple[Manifest, Tensor]:
        if (encoder := self.encoder()) is None:
            return manifest, torch.as_tensor(manifest.inputs)
        features, reached = encoder.encode_cached(
            manifest,
            self.machine,
            self.settings.cache,
            out_of_time=lambda: clock.is_past(_SHARE_OF_TIME_FOR_FEATURES),
        )
        if reached.all():
            return manifest, features
        warn(f"The time limit allowed only {reached.sum():,} of {len(manifest):,} images.")
        return manifest.take(np.flatnonzero(reached)), features[reached]


def prepare(
    data: Source, val: Source, test: Source, settings: Settings, begun: dict[str, Any] | None = None
) -> Job:
    """Cheap checks come first, so that a mistake shows at once.

    `begun` is the record of unfinished work. It takes up no rounding that it began without.
    """
    allowed = begun or {"int8": True, "bf16": True}
    look_up("method", settings.method, METHODS)
    choose_recipe(settings)
    splits = _read_splits(data, val, test, settings)
    machine = Machine(settings.device, settings.precision)
    backbone = open_backbone(settings.backbone) if splits["train"].holds_images else None
    if backbone is not None and settings.features == "both":
        backbone.add_inner_features()
    settings = settle_mode(settings, backbone)
    splits = {name: keep_readable(split, settings.cache) for name, split in splits.items()}
    _check_classes(splits["train"])
    if duplicates := find_duplicates(splits):
        pairs = some((" = ".join(names) for names in duplicates), 3)
        warn(f"{len(duplicates):,} images are in more than one class or split: {pairs}.")
    counts = splits["train"].counts
    say(
        f"{counts.sum():,} training samples in {len(counts):,} classes, "
        f"from {counts.max():,} down to {counts.min():,}"
    )
    if backbone is None:
        return Job(settings, splits, machine)
    if allowed["bf16"] and settings.precision == "auto" and gains_from_rounding(backbone):
        machine = machine.preferring_bf16()
    job = Job(settings, splits, machine, backbone)
    if settings.tune == "auto":
        return job
    limit = Clock(settings.time_limit).limit
    job = _with_input(job, _SHARE_OF_PRESET_FOR_INPUT * limit if settings.preset else math.inf)
    return replace(job, int8=job.int8 and allowed["int8"])


def in_mode(job: Job, seconds: float, **changes: Any) -> Job:
    """One stage of a `--tune auto` job, with an input size that it can afford in `seconds`."""
    settings = job.settings.model_copy(update=changes)
    return _with_input(Job(settings, job.splits, job.machine, copy.deepcopy(job.backbone)), seconds)


def _with_input(job: Job, seconds: float) -> Job:
    """Settle the size and the precision of the backbone's work."""
    backbone, settings, machine = job.backbone, job.settings, job.machine
    assert backbone is not None
    wants_int8 = job.is_frozen and suits_int8(backbone, settings.precision, machine)
    is_quicker = wants_int8 or (machine.precision == "bf16" and gains_from_rounding(backbone))
    preprocessing = choose_preprocessing(
        backbone,
        job.splits["train"],
        size=settings.image_size,
        frozen=job.is_frozen,
        on_cpu=machine.device.type == "cpu",
        seconds=seconds * (REDUCED_SPEED if is_quicker else 1),
    )
    backbone.resize(preprocessing.size)
    settings = settings.model_copy(update={"image_size": preprocessing.size})
    job = replace(job, settings=settings, preprocessing=preprocessing, int8=wants_int8)
    encoder = job.encoder()  # Fails now if the backbone cannot take this size.
    if encoder and wants_int8 and settings.precision == "auto":
        job = replace(job, int8=survives_int8(encoder, job.splits["train"], machine))
    precision = "int8" if job.int8 else machine.precision
    say(
        f"Backbone {settings.backbone}, --tune {settings.tune}, input size "
        f"{preprocessing.size} px, on {machine.device.type} in {precision}"
    )
    return job


def _read_splits(data: Source, val: Source, test: Source, settings: Settings) -> Splits:
    splits = read_source(data, settings)
    if "train" not in splits:
        raise InputError(f"{data} has {' and '.join(splits)} data, but no train split.")
    for name, source in (("val", val), ("test", test)):
        if source is not None:
            splits[name] = read_held_out(source, settings, prefer=name)
    train = splits.pop("train")
    if train.counts.min() == 0:
        # A table's splits share their class names, so some may be the test's alone.
        train = train.with_classes(
            [c for c, n in zip(train.classes, train.counts, strict=True) if n]
        )
    if settings.imbalance:
        train = make_long_tailed(train, settings.imbalance)
    _check_classes(train)
    width = train.inputs.shape[1] if isinstance(train.inputs, np.ndarray) else None
    matched = {
        name: split.like(train.classes, width, train.columns) for name, split in splits.items()
    }
    return {"train": train, **matched}


def _check_classes(train: Manifest) -> None:
    present = [name for name, count in zip(train.classes, train.counts, strict=True) if count]
    if len(present) < 2:
        raise InputError(
            f"{train.origin} has only one class, {some(present)}; at least two are needed."
        )
