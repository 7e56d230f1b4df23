"""Whether a backbone should run in less than single precision on this CPU."""

import numpy as np
import torch
from torch.nn import functional as F

from rotaframe.compute import int8
from rotaframe.compute.machine import Machine
from rotaframe.data.manifest import Manifest
from rotaframe.errors import InputError
from rotaframe.models.backbone import Backbone
from rotaframe.training.encoder import Encoder

REDUCED_SPEED = 1.4
"""The least that int8 or bf16 multiplies a small vision transformer's speed by."""

_LEAST_SHARE = 0.5
_IMAGES_TO_TRY = 4
_LEAST_COSINE = 0.98


def gains_from_rounding(backbone: Backbone) -> bool:
    """On a CPU it is wide linear layers that speed up. Small convolutions hardly do."""
    return backbone.pretrained and int8.share_in_int8(backbone) > _LEAST_SHARE


def suits_int8(backbone: Backbone, precision: str, machine: Machine) -> bool:
    """Where the processor has bf16, that is as fast and rounds less."""
    if machine.device.type != "cpu" or machine.precision == "bf16":
        return False
    if precision == "int8" and not int8.is_available():
        raise InputError("--precision int8 needs an x86 processor with AVX2, and oneDNN in torch.")
    by_default = precision == "auto" and gains_from_rounding(backbone)
    return precision == "int8" or (by_default and int8.is_available())


@torch.no_grad()
def survives_int8(encoder: Encoder, images: Manifest, machine: Machine) -> bool:
    """Whether a few images keep their features. Some backbones' activations are too uneven."""
    rows = np.linspace(0, len(images) - 1, _IMAGES_TO_TRY, dtype=np.int64)
    pixels = encoder.preprocessing.pixels(images.take(rows).pictures)
    exact, rounded = encoder.eval()(pixels), encoder.infer(pixels, machine)
    # Inner features have had less rounding, and would hide what became of the last block's.
    last = encoder.block_widths["last"]
    cosines = F.cosine_similarity(exact[:, :last], rounded[:, :last])
    return machine.agree(bool(cosines.mean() > _LEAST_COSINE))
