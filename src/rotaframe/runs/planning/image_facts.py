"""What the plan must know of the images and their backbones, some of it found by running them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import nn

from rotaframe.compute import int8
from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.depth import choose_grey_range
from rotaframe.data.samples import Samples
from rotaframe.encoders.images import ImageEncoder
from rotaframe.models.backbone import Backbone
from rotaframe.runs.planning.backbone_search import BackboneSearch
from rotaframe.runs.planning.candidates import Candidate
from rotaframe.runs.planning.ensembles import Option, at_every_size
from rotaframe.runs.planning.plan import (
    SPEED_WHEN_ROUNDED,
    Facts,
    ImageFacts,
    full_size,
    is_faster,
    make_plan,
    preprocessing_for,
)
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


def after_search(
    settings: Settings,
    facts: Facts,
    train: Samples,
    candidates: Sequence[Candidate],
    machine: Machine,
    clock: Clock,
) -> tuple[list[Candidate], Facts]:
    """The candidates that a preset should use, with their measured speeds and best sizes."""
    first = make_plan(settings, facts)[0]

    def encoder_at(index: int, size: int) -> ImageEncoder:
        return candidates[index].encoder(preprocessing_for(facts.images[index], size))

    def sizes_of(full: Option) -> list[Option]:
        if settings.image_size or facts.images[full.backbone].expects.size_step is None:
            return [full]
        return at_every_size(full, candidates[full.backbone].backbone.size_near)

    def measured(option: Option) -> ImageFacts:
        images, speed = facts.images[option.backbone], option.size**2 / option.seconds
        if is_faster(first.precision, images):
            speed /= SPEED_WHEN_ROUNDED
        return replace(images, pixels_per_second=speed, best_size=option.size)

    machine = machine.working_in(first.precision)
    search = BackboneSearch(encoder_at, train, machine, settings.cache, settings.split_seed, clock)
    ensemble = search.time(
        [settings.image_size or full_size(x, facts.device) for x in facts.images]
    )
    if (deadline := first.deadlines.features) is not None:
        readers = [index for index, each in enumerate(candidates) if each.class_names]
        needed = readers[:1] if (train.counts == 0).any() else []
        ensemble = list(search.choose(list(map(sizes_of, ensemble)), deadline, needed))
    chosen = [candidates[option.backbone] for option in ensemble]
    return chosen, replace(facts, images=tuple(map(measured, ensemble)))
