"""A model as one ONNX file."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rotaframe.console import say
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically
from rotaframe.training.model import Model
from rotaframe.training.priors import Prior, logit_shift

_TOLERANCE = 1e-3


class _Graph(nn.Module):
    def __init__(self, model: Model, prior: Prior) -> None:
        super().__init__()
        self.encoder = model.encoder
        self.classifier = model.classifier.adjusted(plus=logit_shift(model, prior))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.encoder is not None:
            inputs = self.encoder(inputs.permute(0, 3, 1, 2).float())
        return self.classifier(inputs).softmax(1)


def export_onnx(model: Model, path: Path, prior: Prior) -> None:
    """Write the file, and keep it only if onnxruntime gives the model's own probabilities.

    The input is (batch, size, size, 3) RGB bytes, or (batch, width) embeddings. Normalisation, the
    rotation, the prior and the calibration are inside; classes and resizing are in the metadata.
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError as error:
        raise InputError(
            "Export needs rotaframe's `onnx` extra (pip install onnx onnxruntime onnxscript)."
        ) from error
    if prior == "estimate":
        raise InputError(
            "--prior estimate needs the images being predicted, so it cannot be exported."
        )
    graph = _Graph(model, prior).cpu().eval()
    name = "embeddings" if model.encoder is None else "images"
    program = _trace(graph, _examples(model, 2), name)
    program.model.metadata_props.update(
        classes=json.dumps(model.classes),
        preprocessing=json.dumps(model.encoder and asdict(model.encoder.preprocessing)),
        columns=json.dumps(model.columns),
    )
    with atomically(path) as partial:
        program.save(partial, external_data=False)
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        difference = 0.0
        for inputs in (_examples(model, 1), _examples(model, 5)):
            (exported,) = session.run(None, {name: inputs.numpy()})
            with torch.no_grad():
                difference = np.maximum(difference, np.abs(exported - graph(inputs).numpy()).max())
        if not difference < _TOLERANCE:
            raise InputError(
                f"The export differs from the model by {difference:.2g}; it was not kept."
            )
    say(f"Checked with onnxruntime: probabilities agree to {difference:.0e}")
    if model.encoder is not None and (model.encoder.int8 or model.bf16):
        rounding = "bf16" if model.bf16 else "int8"
        say(f"That is in single precision. Where `predict` uses {rounding}, it differs a little.")


def _examples(model: Model, count: int) -> Tensor:
    generator = torch.Generator().manual_seed(count)
    if model.encoder is None:
        return torch.randn(count, model.embedding_width or 0, generator=generator)
    size = model.encoder.preprocessing.size
    return torch.randint(256, (count, size, size, 3), dtype=torch.uint8, generator=generator)


def _trace(graph: nn.Module, example: Tensor, name: str) -> torch.onnx.ONNXProgram:
    # The exporter's warnings are about its own internals, and the result is checked anyway.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (example,),
                input_names=[name],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"This backbone cannot be exported to ONNX: {cause}") from error
    assert program is not None
    return program
