"""The saved model: safetensors and JSON, complete without the data or a network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rotaframe.compute.defaults import default_torch_modes
from rotaframe.compute.machine import Machine
from rotaframe.compute.precision import Precision, native_precisions
from rotaframe.compute.seeding import seeded
from rotaframe.console import say
from rotaframe.data.kinds.column import Form, Schema
from rotaframe.data.kinds.losses import losses_in
from rotaframe.data.samples import Samples
from rotaframe.decide.logits import rows_at_once
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.extraction import extract, extract_all
from rotaframe.encoders.images import ImageEncoder
from rotaframe.encoders.kernel import WithKernel
from rotaframe.encoders.tables import TableEncoder
from rotaframe.encoders.texts import TextEncoder
from rotaframe.encoders.vectors import VectorEncoder
from rotaframe.encoders.words import WordEncoder
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically, read_json, write_json
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.joining.joined import open_classifier

MODEL_FORMAT = 4

ENCODERS: dict[str, type[Encoder]] = {
    each.kind: each
    for each in (ImageEncoder, TextEncoder, WordEncoder, TableEncoder, VectorEncoder, WithKernel)
}

_TRUST = "trust.safetensors"
_FILES_BEFORE_FORMAT_4 = (
    "classifier.safetensors",
    "backbone/config.json",
    "backbone/preprocessor_config.json",
    "backbone/model.safetensors",
)


@dataclass(frozen=True)
class Model:
    schema: Schema
    encoders: Sequence[Encoder]
    classifier: Classifier
    """Gives calibrated logits."""
    classes: Classes
    method: str
    is_frozen: bool
    """Whether the encoders are as pretrained, so that other runs can use their cached features."""
    precision: Precision
    """What it was trained in, and so predicts in on a device that has it."""
    trust: Trust | None = None
    """None in formats 1 to 3, which kept no held-out scores."""

    def machine_for(self, device: str) -> Machine:
        machine = Machine.find(device)
        is_native = self.precision == "fp32" or self.precision in native_precisions(machine.device)
        return machine.working_in(self.precision if is_native else "fp32")

    def features(self, samples: Samples, machine: Machine, cache: Path | None) -> Tensor:
        for line in self.losses_in(samples):
            say(line)
        if self.is_frozen:
            return extract_all(self.encoders, samples, machine, cache)
        return torch.cat([extract(encoder, samples, machine) for encoder in self.encoders], dim=1)

    def losses_in(self, samples: Samples) -> list[str]:
        """What of the samples does not reach it, such as the ends of long texts."""
        return losses_in(samples, [encoder.preprocess for encoder in self.encoders])

    def logit_batches(self, features: Tensor) -> Iterator[np.ndarray]:
        for batch in features.split(rows_at_once(len(self.classes.names))):
            yield self.classifier(batch).numpy()

    def save(self, folder: Path) -> None:
        with atomically(folder) as partial:
            partial.mkdir()
            save_file(self.classifier.tensors(), partial / "classifier.safetensors")
            if self.trust is not None:
                self.trust.save(partial / _TRUST)
            description = {
                "format": MODEL_FORMAT,
                "method": self.method,
                **self.classes.describe(),
                "columns": self.schema,
                "encoders": [{"kind": each.kind, **each.save(partial)} for each in self.encoders],
                "frozen": self.is_frozen,
                "precision": self.precision,
            }
            files = (file.relative_to(partial) for file in partial.rglob("*") if file.is_file())
            description["files"] = sorted(file.as_posix() for file in files)
            write_json(partial / "model.json", description)

    @classmethod
    @default_torch_modes()
    def open(cls, folder: Path) -> Self:
        description = read_json(folder / "model.json", newest_format=MODEL_FORMAT)
        try:
            classifier = open_classifier(load_file(folder / "classifier.safetensors"))
            description = _as_newest(description, classifier.width)
            # Building a network draws random weights, which should not move the caller's generator.
            with seeded(0):
                encoders = [
                    ENCODERS[e["kind"]].open(folder, e).eval() for e in description["encoders"]
                ]
            model = cls(
                {name: Form(*form) for name, form in description["columns"].items()},
                encoders,
                classifier,
                Classes.of(description),
                description["method"],
                description["frozen"],
                description["precision"],
                Trust.open(folder / _TRUST) if _TRUST in description.get("files", ()) else None,
            )
            model._check()
        except (
            OSError,
            SafetensorError,
            AttributeError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise InputError(f"The model in {folder} is damaged: {first_line(error)}") from error
        return model

    def _check(self) -> None:
        parts = nn.ModuleList([*self.encoders, self.classifier])
        if not all(weight.isfinite().all() for weight in parts.parameters()):
            raise ValueError("some of its weights are not finite")
        if sum(encoder.width for encoder in self.encoders) != self.classifier.width:
            raise ValueError("its features do not match its weights")
        names, counts = self.classes.names, self.classes.counts
        if not len(set(names)) == len(counts) == len(self.classifier.biases[-1]):
            raise ValueError("its classes do not match its weights")
        if self.trust is not None and len(self.trust.typical) != len(names):
            raise ValueError("its classes do not match its held-out scores")


def model_files(folder: Path) -> list[Path]:
    """What saving a model put in this folder, with its description first."""
    try:
        names = read_json(folder / "model.json").get("files", _FILES_BEFORE_FORMAT_4)
    except InputError:
        names = _FILES_BEFORE_FORMAT_4
    # The list comes from a file, which must not lead a deletion elsewhere.
    inside = [name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())]
    return [folder / name for name in ("model.json", *inside)]


def _as_newest(description: dict[str, Any], width: int) -> dict[str, Any]:
    """Formats 1 to 3 describe their one encoder at the top. 2 added mirroring and int8, 3 inner."""
    if description["format"] >= 4:
        return description
    encoding = description.get("encoding") or {}
    precision = "int8" if encoding.get("int8") else "bf16" if description.get("bf16") else "fp32"
    encoder: dict[str, Any] = {"kind": "vector", "width": width, "scaled": False}
    columns: dict[str, list] = {name: ["number"] for name in description["columns"] or ()}
    if preprocessing := description["preprocessing"]:
        columns = {"image": ["image"]}
        encoder = {"kind": "image", "preprocessing": preprocessing, "as_first_released": True}
        encoder["mirror"] = encoding.get("mirror", False)
        encoder["inner_features"] = description.get("inner_features", False)
    columns = columns or {"vector": ["vector", width]}
    return description | {"columns": columns, "encoders": [encoder], "precision": precision}
