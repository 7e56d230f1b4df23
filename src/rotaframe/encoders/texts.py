"""Texts, through a backbone."""

import copy
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.compute.defaults import default_torch_modes
from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.kinds.tokens import PADDING, Tokenising, texts_of
from rotaframe.data.samples import Samples
from rotaframe.encoders.backbones import BackboneEncoder
from rotaframe.encoders.encoder import Portable
from rotaframe.models.backbone import BaseBackbone
from rotaframe.models.catalog import open_text_backbone
from rotaframe.models.copies import for_trial

if TYPE_CHECKING:
    from rotaframe.models.text import TextBackbone

# Raise this whenever tokenising or pooling changes, so that cached features are not reused.
_FEATURES_VERSION = 1
_TEXTS_PER_BATCH = {"cpu": 256, "cuda": 4096, "mps": 1024}
_TOKENS_AT_ONCE = {"cpu": 2**10, "cuda": 2**15, "mps": 2**13}


class TextEncoder(BackboneEncoder):
    """Maps (B, L) token ids, with `PADDING` after each text's end, to (B, width) features."""

    kind = "text"
    landmarks = 400
    backbone: "TextBackbone"
    preprocess: Tokenising

    def __init__(self, backbone: "TextBackbone") -> None:
        super().__init__()
        self.backbone, self.preprocess = backbone, backbone.tokenising
        with torch.no_grad():
            self.blocks = {"last": backbone(torch.zeros(1, 1, dtype=torch.long)).shape[1]}

    @classmethod
    def of_copy(cls, backbone: "TextBackbone", most_tokens: int, *, frozen: bool = False) -> Self:
        """An encoder that leaves `backbone` as it is. A `frozen` one shares its weights."""
        backbone = for_trial(backbone) if frozen else copy.deepcopy(backbone)
        backbone.tokenising = replace(backbone.tokenising, most_tokens=most_tokens)
        return cls(backbone)

    def batch_size(self, machine: Machine) -> int:
        return _TEXTS_PER_BATCH[machine.device.type]

    def infer(self, inputs: Tensor, machine: Machine) -> Tensor:
        """Texts of like length go together, and how far each is padded depends on it alone."""
        lengths = _padded((inputs != PADDING).sum(1)).clamp(max=self.preprocess.most_tokens)
        features = torch.empty(len(inputs), self.width)
        for length in lengths.unique().tolist():
            at_once = max(1, _TOKENS_AT_ONCE[machine.device.type] // length)
            for rows in (lengths == length).nonzero()[:, 0].split(at_once):
                tokens = F.pad(inputs[rows], (0, length - inputs.shape[1]), value=PADDING)
                features[rows] = super().infer(tokens, machine)
        return features

    def cache_keys(self, samples: Samples) -> list[bytes]:
        return list(map(bytes, Texts(np.array(texts_of(samples), dtype=object)).content))

    def cache_name(self, machine: Machine) -> str:
        return self._cache_name((_FEATURES_VERSION, asdict(self.preprocess)), machine)

    def save(self, folder: Path) -> dict[str, Any]:
        self.backbone.save(folder / "text")
        return {}

    @classmethod
    @default_torch_modes()
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        if not (weights := folder / "text").is_dir():
            raise FileNotFoundError(f"{weights} is missing")
        return cls(open_text_backbone(weights)).checked()

    def portable(self) -> Portable:
        tokenising = asdict(self.preprocess)
        metadata = {"tokenizer": json.loads(tokenising.pop("tokenizer")), "tokenising": tokenising}
        return Portable("tokens", self, self._example, metadata, ("batch", "length"))

    def _through(self, backbone: BaseBackbone, inputs: Tensor) -> Tensor:
        return backbone(inputs)

    def _example(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Its length varies with `count`, and each row has more padding than the one before."""
        length = min(count + 6, self.preprocess.most_tokens)
        tokens = generator.integers(self.backbone.network.config.vocab_size, size=(count, length))
        ends = (length - np.arange(count)).clip(min=1)
        return np.where(np.arange(length) < ends[:, None], tokens, PADDING)


def _padded(lengths: Tensor) -> Tensor:
    """Rounded up to one of four lengths in each doubling: 8, 10, 12, 14, 16, 20, 24..."""
    steps = 2 ** (lengths.log2().long() - 2).clamp(min=1)
    return (lengths + steps - 1) // steps * steps
