"""A model that was exported with all that predicting needs, and runs on onnxruntime."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from rotaframe.data.kinds.column import Form, Schema
from rotaframe.data.samples import Samples
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import Trust
from rotaframe.files import read_json, write_json
from rotaframe.serve.batches import Batch, Preprocess, batches_of
from rotaframe.serve.predictor import Predictor

DESCRIPTION = "bundle.json"
NETWORK = "model.onnx"
_TRUST = "trust.safetensors"
_DTYPES = {"uint8": np.uint8, "int64": np.int64, "float": np.float32, "double": np.float64}


class OnnxRuntime:
    def __init__(self, file: Path, preprocessors: Sequence[Preprocess], batch_size: int) -> None:
        import onnxruntime

        self.session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        self.preprocessors, self.batch_size = preprocessors, batch_size

    def score(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        return batches_of(sources, self.batch_size, self._logits)

    def _logits(self, samples: Samples) -> np.ndarray:
        inputs = {
            each.name: preprocess(samples).astype(_DTYPES[each.type[len("tensor(") : -1]])
            for each, preprocess in zip(self.session.get_inputs(), self.preprocessors, strict=True)
        }
        return self.session.run(["logits"], inputs)[0]


def describe_bundle(
    folder: Path,
    classes: Classes,
    trust: Trust | None,
    schema: Schema,
    preprocessors: Sequence[Preprocess],
    batch_size: int,
) -> None:
    """Write all but the network, which has an input for each of the `preprocessors`.

    A bundle carries the code that reads it, so its layout needs no version.
    """
    if trust is not None:
        trust.save(folder / _TRUST)
    description = {
        **classes.describe(),
        "columns": schema,
        "inputs": list(map(_described, preprocessors)),
        "batch_size": batch_size,
        "has_trust": trust is not None,
    }
    write_json(folder / DESCRIPTION, description)


def open_bundle(folder: Path) -> Predictor:
    description = read_json(folder / DESCRIPTION)
    preprocessors = [
        TypeAdapter(resolve_name(each["type"])).validate_python(each["fields"])
        for each in description["inputs"]
    ]
    return Predictor(
        Classes.of(description),
        Trust.open(folder / _TRUST) if description["has_trust"] else None,
        {name: Form(*form) for name, form in description["columns"].items()},
        preprocessors,
        OnnxRuntime(folder / NETWORK, preprocessors, description["batch_size"]),
    )


def _described(preprocess: Preprocess) -> dict[str, Any]:
    """Each is a dataclass of `rotaframe.data`."""
    kind = type(preprocess)
    fields = TypeAdapter(kind).dump_python(preprocess, mode="json")
    return {"type": f"{kind.__module__}:{kind.__name__}", "fields": fields}
