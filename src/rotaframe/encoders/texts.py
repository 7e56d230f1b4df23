"""Texts, through a backbone."""

import copy
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.compute.arrays import unit_rows
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.tokens import PADDING, Tokenising, as_samples, texts_of
from rotaframe.data.samples import Samples
from rotaframe.encoders.backbones import BackboneEncoder, numbered
from rotaframe.encoders.encoder import Portable
from rotaframe.models.backbone import BaseBackbone
from rotaframe.models.catalog import loading
from rotaframe.models.class_names import has_a_word
from rotaframe.models.copies import for_trial
from rotaframe.models.text import TextBackbone

# Raise this whenever tokenising or pooling changes, so that cached features are not reused.
_FEATURES_VERSION = 1
_TEXTS_PER_BATCH = {"cpu": 256, "cuda": 4096, "mps": 1024}
_TOKENS_AT_ONCE = {"cpu": 2**10, "cuda": 2**15, "mps": 2**13}
_BETWEEN_WORDS = re.compile(r"[\W_]*[_./-][\W_]*|(?<=[a-z])(?=[A-Z][a-z])")


class TextEncoder(BackboneEncoder):
    """Maps (B, L) token ids, with `PADDING` after each text's end, to (B, width) features.

    Those of a long text are the mean of its windows', weighted by their tokens.
    """

    kind = "text"
    landmarks = 400
    backbone: TextBackbone
    preprocess: Tokenising
    source = ""
    """The name or the folder that the backbone was opened by."""
    descriptions: Mapping[str, str] | None = None
    """What to read in place of some classes' labels. None if it reads no names."""

    def __init__(self, backbone: TextBackbone) -> None:
        super().__init__()
        self.backbone, self.preprocess = backbone, backbone.tokenising
        self._vectors: dict[tuple[str, ...], np.ndarray] = {}
        with torch.no_grad():
            self.blocks = {"last": backbone(torch.zeros(1, 1, dtype=torch.long)).shape[1]}

    def reading(self, tokens: int | None) -> Tokenising:
        """In as many windows as hold so many tokens."""
        windows = math.ceil((tokens or 1) / self.preprocess.most_tokens)
        return replace(self.preprocess, windows=windows)

    def copied(self, tokens: int | None, *, frozen: bool) -> Self:
        """One that is `reading` so many. A `frozen` one shares these weights, and reads names."""
        copied = for_trial(self) if frozen else type(self)(copy.deepcopy(self.backbone))
        copied.preprocess = copied.backbone.tokenising = self.reading(tokens)
        return copied

    def names(self, classes: Sequence[str]) -> dict[int, str]:
        if self.descriptions is None:
            return {}
        given = {label: text for label, text in self.descriptions.items() if text != label}
        texts = (given.get(label) or _BETWEEN_WORDS.sub(" ", label).lower() for label in classes)
        return {index: text for index, text in enumerate(texts) if has_a_word(text)}

    def names_of(self, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
        if not (names := self.names(classes)):
            return None
        if (texts := tuple(names.values())) not in self._vectors:
            self._vectors[texts] = unit_rows(self.features_of(as_samples(texts)))
        vectors = np.zeros((len(classes), self.width), np.float32)
        vectors[list(names)] = self._vectors[texts]
        return np.eye(self.width, dtype=np.float32), vectors

    def batch_size(self, machine: Machine) -> int:
        return _TEXTS_PER_BATCH[machine.device.type]

    def infer(self, inputs: Tensor, machine: Machine) -> Tensor:
        """Windows of like length go together, and how far each is padded depends on it alone."""
        windows = self._in_windows(inputs)
        counts = (windows != PADDING).sum(2)
        windows = windows[counts > 0]
        lengths = _padded(counts[counts > 0]).clamp(max=self.preprocess.most_tokens)
        found, features = (
            torch.empty(len(windows), self.width),
            torch.zeros(*counts.shape, self.width),
        )
        for length in lengths.unique().tolist():
            at_once = max(1, _TOKENS_AT_ONCE[machine.device.type] // length)
            for rows in (lengths == length).nonzero()[:, 0].split(at_once):
                tokens = F.pad(windows[rows], (0, length - windows.shape[1]), value=PADDING)
                found[rows] = super().infer(tokens, machine)
        features[counts > 0] = found
        return _mean(features, counts)

    def cache_keys(self, samples: Samples) -> list[bytes]:
        return list(map(bytes, as_samples(texts_of(samples)).content))

    def cache_name(self, machine: Machine) -> str:
        return self._cache_name((_FEATURES_VERSION, asdict(self.preprocess)), machine)

    def save(self, folder: Path) -> dict[str, Any]:
        self.backbone.save(folder / numbered("text", self.place))
        return {"title": self.title, "place": self.place, "descriptions": self.descriptions}

    @classmethod
    @default_torch_modes()
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        place = int(description.get("place", 0))
        if not (weights := folder / numbered("text", place)).is_dir():
            raise FileNotFoundError(f"{weights} is missing")
        with loading(weights):
            encoder = cls(TextBackbone.open(weights, frozen=True).eval())
        encoder.title, encoder.place = description.get("title"), place
        encoder.descriptions = description.get("descriptions")
        return encoder.checked()

    def portable(self) -> Portable:
        tokenising = asdict(self.preprocess)
        metadata = {"tokenizer": json.loads(tokenising.pop("tokenizer")), "tokenising": tokenising}
        metadata = {numbered(key, self.place): each for key, each in metadata.items()}
        name, length = numbered("tokens", self.place), numbered("length", self.place)
        return Portable(name, self, self._example, metadata, ("batch", length))

    def _through(self, backbone: BaseBackbone, inputs: Tensor) -> Tensor:
        windows = self._in_windows(inputs)
        counts = (windows != PADDING).sum(2)
        # A window of padding alone gets one token, so that its features are finite.
        windows = torch.cat([windows[..., :1].clamp(min=0), windows[..., 1:]], dim=2)
        return _mean(backbone(windows.flatten(0, 1)).reshape(*counts.shape, -1), counts)

    def _in_windows(self, tokens: Tensor) -> Tensor:
        """(B, windows, tokens in a window)"""
        length = tokens.shape[1]
        size: Any = torch.sym_min(length, self.preprocess.most_tokens)
        starts = torch.arange(0, length, size, device=tokens.device)
        places = starts[:, None] + torch.arange(size, device=tokens.device)
        return F.pad(tokens, (0, size), value=PADDING)[:, places]

    def _example(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Its length varies with `count`, and each row has more padding than the one before."""
        length = 7 + (count - 1) * min(self.preprocess.most_tokens, _TOKENS_AT_ONCE["cpu"]) // 2
        tokens = generator.integers(self.backbone.network.config.vocab_size, size=(count, length))
        ends = np.linspace(length, 1, count)
        return np.where(np.arange(length) < ends[:, None], tokens, PADDING)


def _mean(features: Tensor, counts: Tensor) -> Tensor:
    """Of (B, W, d) features of windows with (B, W) tokens. It is as long as they are on average."""
    weights = (counts / counts.sum(1, keepdim=True))[..., None]
    length = (weights * features.norm(dim=2, keepdim=True)).sum(1)
    return F.normalize((weights * features).sum(1)) * length


def _padded(lengths: Tensor) -> Tensor:
    """Rounded up to one of four lengths in each doubling: 8, 10, 12, 14, 16, 20, 24..."""
    steps = 2 ** (lengths.log2().long() - 2).clamp(min=1)
    return (lengths + steps - 1) // steps * steps
