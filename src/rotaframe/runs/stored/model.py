"""The saved model: safetensors and JSON, complete without the data or a network.

Only a backbone needs torch, which takes seconds to import.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from safetensors import SafetensorError

from rotaframe.compute.arrays import open_record, save_record
from rotaframe.console import say
from rotaframe.data.kinds.column import Form, Schema
from rotaframe.data.kinds.losses import losses_in
from rotaframe.data.samples import Samples
from rotaframe.decide.logits import rows_at_once
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust
from rotaframe.encoders.encoder import ArrayEncoder, Encoder
from rotaframe.encoders.registry import encoder_type
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically, read_json, write_json
from rotaframe.heads.stack import Stack
from rotaframe.runs.stored import old_models
from rotaframe.serve.batches import Batch, Preprocess, batches_of

if TYPE_CHECKING:
    from rotaframe.compute.machine import Machine
    from rotaframe.compute.precision import Precision
    from rotaframe.runs.stored.runtime import TorchRuntime

MODEL_FORMAT = 5

_CLASSIFIER, _TRUST = "classifier.safetensors", "trust.safetensors"
_MOST_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Model:
    schema: Schema
    encoders: Sequence[Encoder]
    classifier: Stack
    """Gives calibrated logits."""
    classes: Classes
    method: str
    is_frozen: bool
    """Whether the encoders are as pretrained, so that other runs can use their cached features."""
    precision: "Precision"
    """What it was trained in, and so predicts in on a device that has it."""
    trust: Trust | None = None
    """None in formats 1 to 3, which kept no held-out scores."""

    @property
    def preprocessors(self) -> list[Preprocess]:
        return [encoder.preprocess for encoder in self.encoders]

    def machine_for(self, device: str) -> "Machine":
        from rotaframe.compute.machine import Machine
        from rotaframe.compute.precision import native_precisions

        machine = Machine.find(device)
        is_native = self.precision == "fp32" or self.precision in native_precisions(machine.device)
        return machine.working_in(self.precision if is_native else "fp32")

    def runtime(
        self, device: str, precision: "Precision | None", cache: Path | None
    ) -> "ArrayRuntime | TorchRuntime":
        """In its own precision, unless one is given. With `cache` None, no features are kept."""
        encoders = [each for each in self.encoders if isinstance(each, ArrayEncoder)]
        if len(encoders) == len(self.encoders):
            return ArrayRuntime(encoders, self.classifier, len(self.classes.names))
        from rotaframe.runs.stored.runtime import TorchRuntime

        machine = self.machine_for(device)
        return TorchRuntime(self, machine.working_in(precision or machine.precision), cache)

    def features(self, samples: Samples, machine: "Machine", cache: Path | None) -> np.ndarray:
        """(N, d), the encoders' side by side. Only frozen ones go through the cache."""
        from rotaframe.encoders.extraction import extract_all

        for line in self.losses_in(samples):
            say(line)
        return extract_all(self.encoders, samples, machine, cache, is_cached=self.is_frozen)

    def losses_in(self, samples: Samples) -> list[str]:
        """What of the samples does not reach it, such as the ends of long texts."""
        return losses_in(samples, self.preprocessors)

    def logit_batches(self, features: np.ndarray) -> Iterator[np.ndarray]:
        step = rows_at_once(len(self.classes.names))
        for start in range(0, len(features), step):
            yield self.classifier.logits(features[start : start + step])

    def save(self, folder: Path) -> None:
        with atomically(folder) as partial:
            partial.mkdir()
            if self.trust is not None:
                self.trust.save(partial / _TRUST)
            description = {
                "format": MODEL_FORMAT,
                "method": self.method,
                **self.classes.describe(),
                "columns": self.schema,
                "encoders": [{"kind": each.kind, **each.save(partial)} for each in self.encoders],
                "classifier": save_record(self.classifier, partial / _CLASSIFIER),
                "frozen": self.is_frozen,
                "precision": self.precision,
            }
            files = (file.relative_to(partial) for file in partial.rglob("*") if file.is_file())
            description["files"] = sorted(file.as_posix() for file in files)
            write_json(partial / "model.json", description)

    @classmethod
    def open(cls, folder: Path) -> Self:
        description = read_json(folder / "model.json", newest_format=MODEL_FORMAT)
        weights, is_old = folder / _CLASSIFIER, description["format"] < MODEL_FORMAT
        try:
            description = old_models.upgraded(description, weights) if is_old else description
            encoders = [encoder_type(e["kind"]).open(folder, e) for e in description["encoders"]]
            model = cls(
                {name: Form(*form) for name, form in description["columns"].items()},
                encoders,
                old_models.open_stack(description, weights, encoders)
                if is_old
                else open_record(description["classifier"], weights),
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
        width, names = sum(encoder.width for encoder in self.encoders), self.classes.names
        logits = self.classifier(np.zeros((1, width), np.float32))
        if not len(set(names)) == len(self.classes.counts) == logits.shape[1]:
            raise ValueError("its classes do not match its weights")
        if self.trust is not None and len(self.trust.typical) != len(names):
            raise ValueError("its classes do not match its held-out scores")


class ArrayRuntime:
    """Runs a model that has no backbone, in NumPy."""

    def __init__(self, encoders: Sequence[ArrayEncoder], classifier: Stack, classes: int) -> None:
        self.encoders, self.classifier = encoders, classifier
        widest = max(classes, *(encoder.width for encoder in encoders))
        self.batch_size = min(rows_at_once(widest), _MOST_ROWS_AT_ONCE)

    def score(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        return batches_of(sources, self.batch_size, lambda s: self.classifier.logits(self._of(s)))

    def embed(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        return batches_of(sources, self.batch_size, self._of)

    def _of(self, samples: Samples) -> np.ndarray:
        return np.hstack([encoder(samples) for encoder in self.encoders])


def model_files(folder: Path) -> list[Path]:
    """What saving a model put in this folder, with its description first."""
    try:
        names = read_json(folder / "model.json").get("files", old_models.FILES_BEFORE_FORMAT_4)
    except InputError:
        names = old_models.FILES_BEFORE_FORMAT_4
    # The list comes from a file, which must not lead a deletion elsewhere.
    inside = [name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())]
    return [folder / name for name in ("model.json", *inside)]
