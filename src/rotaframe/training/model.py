"""The saved model: safetensors and JSON, complete without the data or a network."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically, read_json, write_json
from rotaframe.methods.classifier import Classifier
from rotaframe.models.catalog import open_backbone
from rotaframe.training.encoder import Encoder

MODEL_FORMAT = 3

_LOGITS_AT_ONCE = 2**23


@dataclass(frozen=True)
class Model:
    encoder: Encoder | None
    """None if the inputs are embeddings."""
    classifier: Classifier
    """Gives calibrated logits."""
    method: str
    classes: tuple[str, ...]
    counts: np.ndarray
    """Samples per class in the training data."""
    kept_prior: np.ndarray | None
    """The class counts whose prior is still in the logits; None if they are balanced."""
    columns: tuple[str, ...] | None
    """The names of the inputs, if they came from a table of numbers."""
    is_frozen: bool
    """Whether the backbone is as pretrained, so that other runs can use its cached features."""
    bf16: bool
    """Whether it was trained in bf16, and so predicts in it on a processor that has it."""

    @property
    def embedding_width(self) -> int | None:
        """The width of the input, or None if it is images."""
        return None if self.encoder else self.classifier.weights[0].shape[1]

    def logit_batches(self, features: Tensor, shift: Tensor | float = 0.0) -> Iterator[Tensor]:
        for batch in features.split(max(1, _LOGITS_AT_ONCE // len(self.classes))):
            yield self.classifier(batch) + shift

    def save(self, folder: Path) -> None:
        description = {
            "format": MODEL_FORMAT,
            "method": self.method,
            "classes": self.classes,
            "counts": self.counts.tolist(),
            "kept_prior": None if self.kept_prior is None else self.kept_prior.tolist(),
            "preprocessing": self.encoder and asdict(self.encoder.preprocessing),
            "encoding": self.encoder and {"mirror": self.encoder.mirror, "int8": self.encoder.int8},
            "inner_features": self.encoder and self.encoder.backbone.has_inner_features,
            "columns": self.columns,
            "frozen": self.is_frozen,
            "bf16": self.bf16,
        }
        with atomically(folder) as partial:
            partial.mkdir()
            write_json(partial / "model.json", description)
            save_file(self.classifier.state_dict(), partial / "classifier.safetensors")
            if self.encoder is not None:
                self.encoder.backbone.save(partial / "backbone")

    @classmethod
    def open(cls, folder: Path) -> Self:
        description = read_json(folder / "model.json", newest_format=MODEL_FORMAT)
        try:
            tensors = load_file(folder / "classifier.safetensors")
            depth = len(tensors) // 2
            layers = [(tensors[f"weights.{i}"], tensors[f"biases.{i}"]) for i in range(depth)]
            if not len(description["classes"]) == len(description["counts"]) == len(layers[-1][1]):
                raise ValueError("its classes do not match its weights")
            kept_prior, columns = description["kept_prior"], description["columns"]
            return cls(
                _open_encoder(folder / "backbone", description),
                Classifier(layers),
                description["method"],
                tuple(description["classes"]),
                np.array(description["counts"]),
                None if kept_prior is None else np.array(kept_prior),
                None if columns is None else tuple(columns),
                description["frozen"],
                description.get("bf16", False),
            )
        except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"The model in {folder} is damaged: {first_line(error)}") from error


def _open_encoder(folder: Path, description: dict) -> Encoder | None:
    if (preprocessing := description["preprocessing"]) is None:
        return None
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing")
    tuples: dict = {name: tuple(preprocessing[name]) for name in ("mean", "std")}
    encoding = description["encoding"] if description["format"] >= 2 else {}
    # Building a network draws random weights, which should not move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        backbone = open_backbone(folder)
        if description["format"] >= 3 and description["inner_features"]:
            backbone.add_inner_features()
        encoder = Encoder(backbone, Preprocessing(**preprocessing | tuples), **encoding)
    return encoder.to(memory_format=torch.channels_last).eval()
