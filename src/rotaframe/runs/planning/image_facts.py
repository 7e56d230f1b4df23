"""What the plan must know of the images and their backbones, some of it found by running them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import nn

from rotaframe.compute import int8
from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.console import say
from rotaframe.data.kinds.depth import choose_grey_range
from rotaframe.data.samples import Samples
from rotaframe.encoders.speed import seconds_per_sample
from rotaframe.errors import some
from rotaframe.models.backbone import Backbone
from rotaframe.runs.planning.candidates import Candidate
from rotaframe.runs.planning.plan import Facts, ImageFacts, make_plan, preset_ensemble
from rotaframe.runs.settings import Settings

_LEAST_SHARE_IN_WIDE_LAYERS = 0.5
LEAST_COSINE_IN_INT8 = 0.98


def image_facts(train: Samples, backbone: Backbone) -> ImageFacts:
    assert train.images is not None
    sides, levels = np.asarray(train.images.sides), np.asarray(train.images.levels)
    return ImageFacts(
        typical_side=float(np.median(np.sqrt(sides.prod(1)))),
        shorter_side=float(np.median(sides.min(1))),
        expects=backbone.expects,
        pretrained=backbone.pretrained,
        gains_from_rounding=backbone.pretrained and has_wide_layers(backbone),
        grey_range=choose_grey_range(levels),
    )


def has_wide_layers(network: nn.Module) -> bool:
    return int8.share_in_int8(network) > _LEAST_SHARE_IN_WIDE_LAYERS


def after_trying(
    settings: Settings,
    facts: Facts,
    train: Samples,
    candidates: Sequence[Candidate],
    machine: Machine,
) -> Facts:
    """Add what only running the backbones shows: sizes that they refuse, and the harm of int8."""
    found = list(facts.images)
    for stage in make_plan(settings, facts):
        for index, preprocessing in enumerate(stage.preprocessings):
            candidate, images, size = candidates[index], found[index], preprocessing.size
            if settings.image_size is None and candidate.backbone.size_near(size) != size:
                found[index] = replace(images, expects=replace(images.expects, size_step=None))
                facts = replace(facts, images=tuple(found))
                return after_trying(settings, facts, train, candidates, machine)
            if stage.precision == "int8" and settings.precision == "auto":
                cosine = candidate.encoder(preprocessing).int8_cosine(train, machine)
                survives = machine.agree(cosine > LEAST_COSINE_IN_INT8)
                found[index] = replace(images, survives_int8=survives)
    return replace(facts, images=tuple(found))


def after_timing(
    settings: Settings,
    facts: Facts,
    train: Samples,
    candidates: Sequence[Candidate],
    machine: Machine,
    clock: Clock,
) -> tuple[list[Candidate], Facts]:
    """The candidates that a preset has time for, with their speeds here and their input sizes."""
    # With so few samples, the plan has the largest inputs that are worth their time.
    stage = make_plan(settings, replace(facts, samples=1))[0]
    encoders = [c.encoder(p) for c, p in zip(candidates, stage.preprocessings, strict=False)]
    times = seconds_per_sample(encoders, train, machine.working_in(stage.precision))
    sizes = [encoder.preprocess.size for encoder in encoders]
    for encoder, size, seconds in zip(encoders, sizes, times, strict=True):
        say(f"{encoder.title} takes {1 / seconds:,.1f} images a second at {size} px")
    speeds = [size**2 / seconds for size, seconds in zip(sizes, times, strict=True)]
    left = machine.agree(max(0, (stage.deadlines.features or math.inf) - clock.elapsed))
    # A class without images needs whichever backbone reads its name.
    kept, side = preset_ensemble(speeds, train.counts, left, keep_all=not train.counts.all())
    if late := [each.name for each in candidates[kept : len(encoders)]]:
        say(f"The time limit leaves no room for {some(late)}")
    timed = [
        replace(images, pixels_per_second=speed, preset_size=c.backbone.size_near(min(side, size)))
        for images, c, speed, size in zip(
            facts.images, candidates[:kept], speeds, sizes, strict=False
        )
    ]
    return list(candidates[:kept]), replace(facts, images=tuple(timed))
