"""A model as one ONNX file."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rotaframe.compute.arrays import map_arrays
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import say
from rotaframe.decide.priors import Prior, is_estimate
from rotaframe.encoders.encoder import Portable
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically
from rotaframe.heads.stack import Stack
from rotaframe.runs.stored.model import Model

# The check is on random inputs, whose rounding a whitener can magnify to 0.0015.
_TOLERANCE = 3e-3
# Protobuf's limit, less room for the graph.
_MOST_BYTES = 2**31 - 2**24


class _Graph(nn.Module):
    """Records of arrays become records of tensors, whose formulas torch can then trace."""

    def __init__(self, parts: list[Portable], classifier: Stack, outputs: list[str]) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(p.network for p in parts if isinstance(p.network, nn.Module))
        self.size = sum(tensor.nbytes for tensor in self.state_dict().values())
        self.networks = [map_arrays(self._tensor, part.network) for part in parts]
        self.classifier, self.outputs = map_arrays(self._tensor, classifier), outputs

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        features = [network(each) for network, each in zip(self.networks, inputs, strict=True)]
        logits = self.classifier(joined := torch.cat(features, dim=1))
        return (logits.softmax(1), logits, joined)[: len(self.outputs)]

    def _tensor(self, array: np.ndarray) -> Tensor:
        # ONNX indexes only by 64-bit integers.
        tensor = torch.tensor(array, dtype=torch.int64 if array.dtype.kind == "i" else None)
        self.size += tensor.nbytes
        return tensor


@default_torch_modes()
def export_onnx(model: Model, path: Path, prior: Prior, *, with_logits: bool = False) -> None:
    """Write the file, and keep it only if onnxruntime gives the model's own probabilities.

    It has an input for each encoder, such as (batch, size, size, 3) RGB bytes. Normalisation, the
    rotation, the prior and the calibration are inside. The metadata holds the classes, and what is
    needed to make the inputs.
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError as error:
        raise InputError(
            "Export needs rotaframe's `onnx` extra (pip install onnx onnxruntime onnxscript)."
        ) from error
    if is_estimate(prior):
        raise InputError(
            "--prior estimate needs the images being predicted, so it cannot be exported."
        )
    parts = [encoder.portable() for encoder in model.encoders]
    classifier = model.classifier.adjusted(plus=model.classes.shift(prior))
    outputs = ["probabilities", "logits", "features"] if with_logits else ["probabilities"]
    graph = _Graph(parts, classifier, outputs).cpu().eval()
    names = [part.input_name for part in parts]
    if graph.size > _MOST_BYTES:
        raise InputError("This model is over 2 GiB, which is the most that one ONNX file holds.")
    program = _trace(graph, parts)
    named_columns = [name for name, form in model.schema.items() if form.kind == "number"]
    metadata = {
        "classes": model.classes.names,
        "preprocessing": None,
        "columns": named_columns or None,
    }
    for part in parts:
        metadata |= part.metadata
    program.model.metadata_props.update({key: json.dumps(each) for key, each in metadata.items()})
    # `program.save` would put large weights in a second file.
    content = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    difference = 0.0
    for inputs in (_examples(parts, 1), _examples(parts, 5)):
        exported, *_ = session.run(None, dict(zip(names, map(Tensor.numpy, inputs), strict=True)))
        with torch.no_grad():
            difference = np.maximum(difference, np.abs(exported - graph(inputs)[0].numpy()).max())
    if not difference < _TOLERANCE:
        raise InputError(f"The export differs from the model by {difference:.2g}; it was not kept.")
    with atomically(path) as partial:
        partial.write_bytes(content)
    say(f"Checked with onnxruntime: probabilities agree to {difference:.0e}")
    if model.precision != "fp32":
        say(f"That is in fp32. Where `predict` uses {model.precision}, it differs a little.")


def _examples(parts: list[Portable], count: int) -> list[Tensor]:
    generator = np.random.default_rng(count)
    return [torch.from_numpy(part.example(generator, count)) for part in parts]


def _trace(graph: _Graph, parts: list[Portable]) -> torch.onnx.ONNXProgram:
    # The exporter's warnings are about its own internals, and the result is checked anyway.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (_examples(parts, 2),),
                input_names=[part.input_name for part in parts],
                output_names=graph.outputs,
                dynamic_shapes=([dict(enumerate(part.free_axes)) for part in parts],),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"This backbone cannot be exported to ONNX: {cause}") from error
    assert program is not None
    # Each node holds the stack that traced it, and so paths in the user's home folder.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program
