"""A model that was exported with all that predicting needs, and runs on onnxruntime."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from rotaframe.data.kinds.column import Form, Schema
from rotaframe.data.samples import Samples
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust
from rotaframe.errors import InputError, first_line
from rotaframe.files import read_json, write_json
from rotaframe.serve.batches import Batch, Preprocess, batches_of

BUNDLE_FORMAT = 1
DESCRIPTION, NETWORK = "bundle.json", "model.onnx"

_TRUST = "trust.safetensors"
_DTYPES = {"uint8": np.uint8, "int64": np.int64, "float": np.float32, "double": np.float64}


@dataclass(frozen=True)
class Bundle:
    """It is its own runtime. Its network has an input for each of the `preprocessors`."""

    folder: Path
    classes: Classes
    trust: Trust | None
    schema: Schema
    preprocessors: Sequence[Preprocess]
    """Each is a dataclass of `rotaframe.data.kinds`."""
    batch_size: int

    def describe(self) -> None:
        """Write all but the network."""
        if self.trust is not None:
            self.trust.save(self.folder / _TRUST)
        inputs = [
            {
                "type": f"{type(each).__module__.rpartition('.')[2]}:{type(each).__name__}",
                "fields": TypeAdapter(type(each)).dump_python(each, mode="json"),
            }
            for each in self.preprocessors
        ]
        description = {"format": BUNDLE_FORMAT, **self.classes.describe(), "columns": self.schema}
        description |= {"batch_size": self.batch_size, "has_trust": self.trust is not None}
        write_json(self.folder / DESCRIPTION, description | {"inputs": inputs})

    @classmethod
    def open(cls, folder: Path) -> Self:
        if "format" not in read_json(folder / DESCRIPTION):
            raise InputError(f"{folder} is an early bundle. Use its predict.py, or export again.")
        description = read_json(folder / DESCRIPTION, newest_format=BUNDLE_FORMAT)
        try:
            return cls(
                folder,
                Classes.of(description),
                Trust.open(folder / _TRUST) if description["has_trust"] else None,
                {name: Form(*form) for name, form in description["columns"].items()},
                [_preprocessor(**each) for each in description["inputs"]],
                description["batch_size"],
            )
        except Exception as error:  # Those of safetensors and pydantic have no narrower base.
            raise InputError(f"The bundle in {folder} is damaged: {first_line(error)}") from error

    def runtime(self, device: str, precision: object, cache: Path | None) -> Self:
        if device not in ("auto", "cpu"):
            raise InputError(f"A bundle runs on the CPU, and not on {device}.")
        return self

    def score(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        return batches_of(sources, self.batch_size, partial(self._output, "logits"))

    def embed(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        return batches_of(sources, self.batch_size, partial(self._output, "features"))

    def _output(self, name: str, samples: Samples) -> np.ndarray:
        inputs = {
            each.name: preprocess(samples).astype(_DTYPES[each.type[len("tensor(") : -1]])
            for each, preprocess in zip(self._session.get_inputs(), self.preprocessors, strict=True)
        }
        return self._session.run([name], inputs)[0]

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        return onnxruntime.InferenceSession(self.folder / NETWORK, None, ["CPUExecutionProvider"])


def _preprocessor(type: str, fields: dict[str, Any]) -> Preprocess:
    """The file may be anyone's, so it can name only a class that is defined among the kinds."""
    kind = resolve_name(f"rotaframe.data.kinds.{type}")
    if not getattr(kind, "__module__", "").startswith("rotaframe.data.kinds."):
        raise TypeError(f"{type} is no kind of input")
    return TypeAdapter(kind).validate_python(fields)
