"""The backbones that a run opens: those that were named, or those that suit its data and preset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.console import say, warn
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.encoders.images import ImageEncoder
from rotaframe.encoders.texts import TextEncoder
from rotaframe.errors import InputError, first_line, some
from rotaframe.models.backbone import Backbone
from rotaframe.models.catalog import (
    DEFAULT_FOR_TEXT,
    is_downloaded,
    open_backbone,
    open_text_backbone,
)
from rotaframe.models.class_names import NameVectors, has_a_word, read_names

MOST_JOINED = 4

Opened = TypeVar("Opened")


class Download(NamedTuple):
    name: str
    megabytes: int
    licence: str = "Apache-2.0"


_FAST = (
    Download("facebook/dinov2-small", 88),
    Download("timm/vit_base_patch16_224.augreg_in21k", 410),
    Download("google/siglip2-base-patch16-224", 1535),
)
PRESET_MODELS = {"fast": _FAST, "best": (*_FAST, Download("facebook/dinov2-base", 346))}
"""Cheapest first. Models that learnt in different ways add most to one another: from images alone,
from labels, and from captions."""

_MINI, _E5 = Download(DEFAULT_FOR_TEXT, 91), Download("intfloat/e5-small-v2", 134, "MIT")
_MPNET = Download("sentence-transformers/all-mpnet-base-v2", 439)
_MULTILINGUAL = (
    Download("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 480),
    Download("sentence-transformers/paraphrase-multilingual-mpnet-base-v2", 1127),
)
FOR_ENGLISH = {None: (_MINI,), "fast": (_MINI, _MPNET), "best": (_MINI, _MPNET, _E5)}
FOR_ANY_LANGUAGE = {None: _MULTILINGUAL[:1], "fast": _MULTILINGUAL, "best": _MULTILINGUAL}


@dataclass(frozen=True)
class Candidate:
    name: str
    backbone: Backbone
    class_names: NameVectors | None = None

    def encoder(self, preprocessing: Preprocessing) -> ImageEncoder:
        """A frozen one."""
        encoder = ImageEncoder.of_copy(self.backbone, preprocessing, frozen=True)
        encoder.title = _title(self.name)
        encoder.class_names = self.class_names
        return encoder


def open_for_images(name: str) -> Candidate:
    return Candidate(name, open_backbone(name))


def open_for_texts(name: str, prompt: str | None) -> TextEncoder:
    encoder = TextEncoder(open_text_backbone(name, prompt))
    encoder.source, encoder.title = name, _title(name)
    return encoder


def _title(name: str) -> str:
    """A saved model is passed around, and the path of a folder is the user's own affair."""
    return Path(name).name if Path(name).is_absolute() else name


def split_backbones(given: str) -> list[str]:
    """The names in A+B. A folder may have plus signs in its own path."""
    pieces, names = given.split("+"), []
    while pieces:
        ends = range(len(pieces), 1, -1)
        end = next((n for n in ends if Path("+".join(pieces[:n])).expanduser().is_dir()), 1)
        names.append("+".join(pieces[:end]))
        pieces = pieces[end:]
    if len(names) == 1:
        return names
    names = [name.strip() for name in names]
    if "" in names or len(set(names)) < len(names) or len(names) > MOST_JOINED:
        raise InputError(
            f"--backbone {given}: join two to {MOST_JOINED} different backbones, as in A+B."
        )
    return names


def open_downloads(
    models: Sequence[Download], open_one: Callable[[str], Opened], clock: Clock
) -> list[Opened]:
    """As many of the models as can be had, after saying what must be downloaded.

    Downloading is taken off the clock.
    """
    opened: list[Opened] = []
    if missing := [model for model in models if not is_downloaded(model.name)]:
        total = sum(model.megabytes for model in missing)
        say(f"This run will download {total:,} MB, once. --backbone would name your own.")
        for model in missing:
            say(f"  {model.name}: {model.megabytes:,} MB, {model.licence}")
    for model in models:
        started = clock.elapsed
        try:
            opened.append(open_one(model.name))
        except InputError as error:
            if model is models[-1] and not opened:
                raise
            warn(f"Going on without {model.name}. {error}")
        if model in missing:
            clock.add(started - clock.elapsed)
    return opened


def with_class_names(
    candidates: list[Candidate], descriptions: Mapping[str, str], machine: Machine, *, needed: bool
) -> list[Candidate]:
    """Have those that can do so read each class's description. If `needed`, one must succeed."""
    worded = {label: text for label, text in descriptions.items() if has_a_word(text)}

    def reading(candidate: Candidate) -> Candidate:
        if (tower := candidate.backbone.text_tower) is None or not worded:
            return candidate
        try:
            with machine.autocast():
                return replace(candidate, class_names=read_names(*tower, worded))
        except Exception as error:  # The library and the hub client raise many kinds.
            warn(f"{candidate.name} cannot read the names of the classes: {first_line(error)}")
            return candidate

    candidates = list(map(reading, candidates))
    if needed and not any(candidate.class_names for candidate in candidates):
        raise InputError(
            "--class-names needs descriptions in words, and a model of images and text to read "
            f"them. Join one to {some(candidate.name for candidate in candidates)}, as in "
            "--backbone facebook/dinov2-small+google/siglip2-base-patch16-224."
        )
    return candidates
