"""Opening models of formats 1 to 4 as today's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.compute.arrays import read_arrays
from rotaframe.encoders.encoder import Encoder
from rotaframe.heads.kernel import Nystroem
from rotaframe.heads.linear import Linear
from rotaframe.heads.stack import Member, Stack

FILES_BEFORE_FORMAT_4 = (
    "classifier.safetensors",
    "backbone/config.json",
    "backbone/preprocessor_config.json",
    "backbone/model.safetensors",
)


def upgraded(description: dict[str, Any], weights: Path) -> dict[str, Any]:
    """All of today's description but the stack's.

    Formats 1 to 3 describe their one encoder at the top; 2 added mirroring and int8, and 3 inner
    features. In format 4 a kernel is an encoder, which holds another as its base.
    """
    if description["format"] == 4:
        encoders = [
            each["base"] | {"has_kernel": True} if each["kind"] == "kernel" else each
            for each in description["encoders"]
        ]
        return description | {"encoders": encoders}
    encoding, width = description.get("encoding") or {}, read_arrays(weights)["weights.0"].shape[1]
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


def open_stack(description: dict[str, Any], weights: Path, encoders: Sequence[Encoder]) -> Stack:
    """Given the `upgraded` description. Then, each kernel's features followed its encoder's."""
    start, end = 0, sum(encoder.width for encoder in encoders)
    places, kernels = list[int](), []
    for encoder, described in zip(encoders, description["encoders"], strict=True):
        places += (own := range(start, start := start + encoder.width))
        if described.get("has_kernel"):
            arrays = read_arrays(weights.with_name(f"{encoder.kind}_kernel.safetensors"))
            kernels.append(Nystroem(np.array(own), gamma=float(arrays.pop("gamma")), **arrays))
            places += range(end, end := end + len(arrays["mixing"]))
    arrays = read_arrays(weights)

    def member(prefix: str, start: int = 0) -> Member:
        depth = sum(name.startswith(f"{prefix}weights.") for name in arrays)
        names = ((f"{prefix}weights.{n}", f"{prefix}biases.{n}") for n in range(depth))
        layers = tuple((arrays[weight], arrays[bias]) for weight, bias in names)
        columns = np.array(places[start : start + layers[0][0].shape[1]])
        return Member.whole(Linear(layers), columns, len(layers[-1][1]))

    if "starts" not in arrays:
        return Stack((member(""),), kernels=tuple(kernels))
    members = tuple(member(f"members.{k}.", start) for k, start in enumerate(arrays["starts"]))
    if "gate.weights.0" not in arrays:
        return Stack(members, kernels=tuple(kernels))
    # The margin was measured before calibration, and the top layers are the same head after it.
    last = max(name for name in arrays if name.startswith("weights."))
    times = np.linalg.norm(arrays[last]) / np.linalg.norm(arrays["gate.weights.0"])
    shortcut, margin = Stack((member(""),)), float(times * arrays["margin"])
    return Stack(members, kernels=tuple(kernels), shortcut=shortcut, margin=margin)
