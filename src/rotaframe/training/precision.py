"""Whether a frozen backbone should run in int8 on this CPU."""

import numpy as np
import torch
from torch.nn import functional as F

from rotaframe.data.manifest import Manifest
from rotaframe.errors import InputError
from rotaframe.models.backbone import Backbone
from rotaframe.nn import int8
from rotaframe.training.encoder import Encoder
from rotaframe.training.machine import Machine

INT8_SPEED = 1.4
"""Of a small vision transformer, as a multiple of its speed in single precision."""

_LEAST_SHARE = 0.5
_IMAGES_TO_TRY = 4
_LEAST_COSINE = 0.98


def suits_int8(backbone: Backbone, precision: str) -> bool:
    if precision == "int8" and not int8.is_available():
        raise InputError("--precision int8 needs an x86 processor with AVX2, and oneDNN in torch.")
    is_mostly_linear = backbone.pretrained and int8.share_in_int8(backbone) > _LEAST_SHARE
    return precision == "int8" or (precision == "auto" and is_mostly_linear and int8.is_available())


@torch.no_grad()
def survives_int8(encoder: Encoder, images: Manifest, machine: Machine) -> bool:
    """Whether a few images keep their features. Some backbones' activations are too uneven."""
    rows = np.linspace(0, len(images) - 1, _IMAGES_TO_TRY, dtype=np.int64)
    pixels = encoder.preprocessing.pixels(images.take(rows).pictures)
    exact, rounded = encoder.eval()(pixels), encoder.infer(pixels, machine)
    # Inner features have had less rounding, and would hide what became of the last block's.
    last = encoder.backbone.without_inner
    cosines = F.cosine_similarity(last(exact), last(rounded))
    return machine.agree(bool(cosines.mean() > _LEAST_COSINE))
