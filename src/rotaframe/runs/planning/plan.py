"""Every choice of input size, precision and share of time, made by one pure function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rotaframe.compute.clock import Deadlines, seconds_in
from rotaframe.compute.precision import Precision
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.splits import MOST_HELD_OUT_PER_CLASS
from rotaframe.errors import InputError, counted
from rotaframe.models.backbone import Expects
from rotaframe.runs.planning.candidates import split_backbones
from rotaframe.runs.planning.overrides import choose_recipe
from rotaframe.runs.settings import Settings

# Shares of the time limit. Choosing and fitting the head takes what extraction leaves.
_FROZEN_DEADLINES = {"features": 0.75, "search": 0.9}
# The last validation follows the schedule, and so does any second stage's pass over the data.
_TUNED_DEADLINES = {"schedule": 0.93, "refit": 0.85, "search": 0.9}
_BEFORE_A_SECOND_STAGE = {"schedule": 0.7}
_AFTER_A_FROZEN_STAGE = {"start": 0.6, "give_up": 0.8}

# An input size is chosen for a stage to take this long: so many seconds, or a share of the limit.
_USUAL_SECONDS, _SHARE_FOR_A_STAGE = 600, 0.5
_USUAL_EPOCHS, _AUTO_EPOCHS = 3, 6
_PASSES_IN_AN_EPOCH = 3

# Even 32 px images gain from being enlarged towards the size that the weights were trained at.
_LEAST_FROZEN_SIZE = 112
# A run that may leave images out loses less by that than by going below this size.
_LEAST_SAMPLED_SIZE = 140
_LEAST_TUNED_SIZE = 84
_USUAL_SIZE = 224
# Tuning reads only a text's first window, for the memory that its gradients take.
_TOKENS_IN_WINDOWS = 4096
# A ViT-B loses 6 points below this size, which is more than joining it would gain.
_LEAST_JOINED_SIZE = 160
# Images of each class: a preset joins no backbone that leaves fewer, and shrinks inputs for these.
_LEAST_PER_CLASS, _WANTED_PER_CLASS = 12, 100


@dataclass(frozen=True)
class ImageFacts:
    """Of the images, and the backbone that they are to go through."""

    typical_side: float
    shorter_side: float
    expects: Expects
    pretrained: bool
    gains_from_rounding: bool
    """On a CPU it is wide linear layers that speed up. Small convolutions hardly do."""
    survives_int8: bool = True
    grey_range: tuple[float, float] | None = None
    pixels_per_second: float = 5300 * 224**2 / 600
    """A preset measures it. Any other run takes DINOv2-small's speed on two cores, so that its
    model is the same on every machine."""
    preset_size: int | None = None
    """For frozen features, if a preset has timed the backbone."""


@dataclass(frozen=True)
class TextFacts:
    """Of the backbone that the texts are to go through."""

    backbone: str
    most_tokens: int
    """In one window."""
    gains_from_rounding: bool
    survives_int8: bool = True


@dataclass(frozen=True)
class Facts:
    samples: int
    device: str
    precisions: frozenset[Precision]
    """Those that the device has in hardware."""
    images: tuple[ImageFacts, ...] = ()
    """One for each backbone. Only the first is tuned."""
    has_second_stage: bool = False
    texts: TextFacts | None = None
    has_table: bool = False
    """Whether there are columns to encode, rather than to take as they are."""
    needs_every_sample: bool = True
    """False for a head that is built on class means, which are soon known well enough."""
    most_held_out: int = MOST_HELD_OUT_PER_CLASS
    """Of one class."""


@dataclass(frozen=True)
class Stage:
    """One model to train. Of several, the one that validates best is kept."""

    tune: Literal["frozen", "rotate", "full"]
    deadlines: Deadlines
    precision: Precision = "fp32"
    preprocessings: tuple[Preprocessing, ...] = ()
    """One for each backbone of images that it uses."""
    epochs: int | None = None
    tokens: int | None = None
    """The most that are kept of a text."""
    may_stop_early: bool = False
    """Whether common classes stop getting images when more no longer help."""
    most_held_out: int = MOST_HELD_OUT_PER_CLASS
    """Of one class, when tuning without validation data."""
    may_average: bool = False
    """Whether a frozen stage tries averaging several views of each image."""
    enlargement: float = 1.0
    """The pixels of an input, over those that there would be time for with every image."""


Plan = tuple[Stage, ...]


def make_plan(settings: Settings, facts: Facts) -> Plan:
    """The stages of a run whose mode has been settled."""
    limit = math.inf if settings.time_limit is None else seconds_in(settings.time_limit)
    tuned_shares = _TUNED_DEADLINES | (_BEFORE_A_SECOND_STAGE if facts.has_second_stage else {})

    is_timed = limit < math.inf and (settings.preset or settings.tune == "auto")
    seconds = _SHARE_FOR_A_STAGE * limit if is_timed else _USUAL_SECONDS

    def stage(tune: Any, shares: dict[str, float], epochs: int | None = None) -> Stage:
        due = {part: share * limit for part, share in shares.items() if limit < math.inf}
        images = facts.images if (frozen := tune == "frozen") else facts.images[:1]
        if not (backbones := images or (facts.texts and (facts.texts,))):
            return Stage(tune, Deadlines(**due))
        precision = _precision(settings.precision, facts, backbones, frozen=frozen)
        passes = _PASSES_IN_AN_EPOCH * (epochs if is_timed else _USUAL_EPOCHS) if epochs else 1
        may_stop = bool(frozen and images) and not (settings.all_images or facts.needs_every_sample)
        preprocessings, enlargement = [], 1.0
        for each in images:
            pixels = each.pixels_per_second * seconds / (passes * facts.samples)
            affordable_size, size = (
                settings.image_size or _size(each, facts.device, max(pixels, least), frozen=frozen)
                for least in (0, may_stop * _LEAST_SAMPLED_SIZE**2)
            )
            preprocessings.append(preprocessing_for(each, size))
            enlargement = max(enlargement, (size / affordable_size) ** 2)
        tokens = max(facts.texts.most_tokens, _TOKENS_IN_WINDOWS * frozen) if facts.texts else None
        return Stage(
            tune,
            Deadlines(**due),
            precision,
            tuple(preprocessings),
            epochs,
            tokens,
            may_stop_early=may_stop,
            most_held_out=facts.most_held_out,
            may_average=frozen and settings.mirror == "auto" and any(x.pretrained for x in images),
            enlargement=enlargement,
        )

    if settings.tune == "frozen":
        return (stage("frozen", _FROZEN_DEADLINES),)
    if settings.tune != "auto":
        return (stage(settings.tune, tuned_shares, choose_recipe(settings).epochs),)
    tuned = stage("rotate", tuned_shares | _AFTER_A_FROZEN_STAGE, settings.epochs or _AUTO_EPOCHS)
    return stage("frozen", _FROZEN_DEADLINES), tuned


def affordable(costs: Sequence[float], counts: np.ndarray, seconds: float) -> int:
    """How many backbones, from the first, have time for a dozen samples of each class.

    Each takes `costs` seconds a sample, and the classes have (C,) `counts`. The first always stays.
    """
    needed = np.cumsum(costs) * counts.clip(max=_LEAST_PER_CLASS).sum()
    return max(1, int(np.sum(needed <= seconds)))


def preset_ensemble(
    speeds: Sequence[float], counts: np.ndarray, seconds: float, *, keep_all: bool = False
) -> tuple[int, float]:
    """How many backbones of these speeds, in pixels a second, a preset joins, and at what side."""
    costs = 1 / np.array(speeds)
    kept = len(costs) if keep_all else affordable(costs * _LEAST_JOINED_SIZE**2, counts, seconds)
    side = math.sqrt(seconds / costs[:kept].sum() / counts.clip(max=_WANTED_PER_CLASS).sum())
    return kept, max(side, _LEAST_JOINED_SIZE if kept > 1 else _LEAST_FROZEN_SIZE)


def describe(plan: Plan, settings: Settings, facts: Facts) -> list[str]:
    """A heading, and a line for each stage."""
    limit = f", within {settings.time_limit}" if settings.time_limit else ""
    choice = ", keeping the model that validates best" if len(plan) > 1 else ""
    lines = [f"Plan: {settings.method} on {facts.device}{limit}{choice}"]
    for stage in plan:
        work = "a head chosen by cross-validation"
        if stage.may_stop_early:
            work += ", on as many images as help"
        if stage.may_average:
            work += ", with more views of each image if they help (each view costs one pass)"
        if stage.tune != "frozen":
            work = f"{counted(stage.epochs or 0, 'epoch')} of the {settings.recipe} recipe"
        lines.append(f"  {stage.tune}: {_sources(stage, settings, facts)}; {work}")
    return lines


def _sources(stage: Stage, settings: Settings, facts: Facts) -> str:
    """What a stage takes its features from. Tuning takes the first alone."""
    sources = []
    for name, each in zip(split_backbones(settings.backbone), stage.preprocessings, strict=False):
        sources.append(f"{name}, input size {each.size} px, in {stage.precision}")
    if stage.preprocessings and (grey_range := stage.preprocessings[0].grey_range):
        sources[-1] += ", deep images from {:g} (black) to {:g} (white)".format(*grey_range)
    if facts.texts is not None:
        sources.append(f"{facts.texts.backbone}, up to {stage.tokens} tokens, in {stage.precision}")
        sources.append("word, character and kernel features of the texts, if they help")
    if facts.has_table:
        sources.append("the table's columns, with kernel features and trees if they help")
    used = sources if stage.tune == "frozen" else sources[:1]
    return "; ".join(used) or "the columns as they are"


def _precision(
    asked: str, facts: Facts, backbones: Sequence[ImageFacts | TextFacts], *, frozen: bool
) -> Precision:
    may_be_int8 = frozen and facts.device == "cpu"
    if asked == "int8" and may_be_int8:
        if "int8" not in facts.precisions:
            raise InputError(
                "--precision int8 needs an x86 processor with AVX2, and oneDNN in torch."
            )
        return "int8"
    if asked != "auto":
        return "bf16" if asked == "bf16" else "fp32"
    if facts.device == "cpu" and not any(each.gains_from_rounding for each in backbones):
        return "fp32"
    if "bf16" in facts.precisions:  # It is as fast as int8, and rounds less.
        return "bf16"
    survives = all(each.survives_int8 for each in (*facts.images, facts.texts) if each)
    return "int8" if may_be_int8 and "int8" in facts.precisions and survives else "fp32"


def _size(images: ImageFacts, device: str, pixels: float, *, frozen: bool) -> int:
    """The side that suits the images and the device, given so many pixels for each on a CPU."""
    native, step = images.expects.size, images.expects.size_step
    if step is None:
        return native
    if frozen and images.preset_size:
        return images.preset_size
    wanted: float = native
    if not images.pretrained:
        wanted = min(max(images.typical_side, 8), native)
    elif device == "cpu":
        least = _LEAST_FROZEN_SIZE if frozen else _LEAST_TUNED_SIZE
        wanted = min(max(math.sqrt(pixels), least), native, _USUAL_SIZE)
    return max(1, round(wanted / step)) * step


def preprocessing_for(images: ImageFacts, size: int) -> Preprocessing:
    """The backbone's own, but for its centre crop, which is meant for photographs.

    Images smaller than its input are usually cropped to their subject already.
    """
    expects = images.expects
    if expects.size_step is None and size != expects.size:
        raise InputError(f"This backbone takes only {expects.size} px images, not {size}.")
    are_photographs = images.shorter_side >= min(expects.size, _USUAL_SIZE)
    crop_fraction = expects.crop_fraction if are_photographs else None
    return Preprocessing(
        size, expects.mean, expects.std, expects.interpolation, crop_fraction, images.grey_range
    )
