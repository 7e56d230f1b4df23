"""What the encoders of images and of text share: a backbone, run in the machine's precision."""

import copy
import hashlib
from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from rotaframe.compute import int8
from rotaframe.compute.machine import Machine
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import Encoder
from rotaframe.errors import Diverged
from rotaframe.models.backbone import BaseBackbone
from rotaframe.models.copies import for_trial

_SAMPLES_TO_TRY_IN_INT8 = 4


class BackboneEncoder(Encoder, nn.Module):
    """Its features are dear, so they are cached, and computed on the run's device."""

    backbone: BaseBackbone
    place = 0

    def in_place(self, place: int) -> Self:
        moved = copy.copy(self)
        moved.place = place
        return moved

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights cannot be copied, and are quick to make again.
        return {name: value for name, value in vars(self).items() if name != "_int8_backbone"}

    @cached_property
    def cost(self) -> float:
        portable = self.portable()
        with FlopCounterMode(display=False) as counter:
            # The counter follows modules by hooks that fail on weights which only seem to train.
            assert isinstance(portable.network, nn.Module)
            network = for_trial(portable.network).requires_grad_(False).to("cpu")
            network(torch.from_numpy(portable.example(np.random.default_rng(0), 1)))
        return max(1, counter.get_total_flops())

    def checked(self) -> Self:
        """Ready to predict, having been opened."""
        if not all(weight.sum().isfinite() for weight in self.parameters()):
            raise ValueError("some of its weights are not finite")
        return self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self._through(self.backbone, inputs)

    @torch.no_grad()
    def infer(self, inputs: Tensor, machine: Machine) -> Tensor:
        """One preprocessed batch's features, in single precision on the CPU."""
        backbone = self._int8_backbone if machine.precision == "int8" else self.backbone
        with machine.autocast():
            features = self._through(backbone, inputs.to(machine.device)).float().cpu()
        if not features.isfinite().all():
            raise Diverged(
                "The backbone gave features that are not finite. If it was being tuned, lower --lr."
            )
        return features

    def features_of(self, samples: Samples) -> np.ndarray:
        machine = Machine(next(self.parameters()).device)
        return self.eval().infer(torch.from_numpy(self.preprocess(samples)), machine).numpy()

    def int8_cosine(self, samples: Samples, machine: Machine) -> float:
        """How well a few samples keep their features in int8."""
        rows = np.linspace(0, len(samples) - 1, _SAMPLES_TO_TRY_IN_INT8, dtype=np.int64)
        inputs = torch.from_numpy(self.preprocess(samples.take(rows)))
        # Inner features have had less rounding, and would hide what became of the last block's.
        exact, rounded = (
            self.eval().infer(inputs, machine.working_in(precision))[:, : self.blocks["last"]]
            for precision in ("fp32", "int8")
        )
        return float(F.cosine_similarity(exact, rounded).mean())

    @abstractmethod
    def batch_size(self, machine: Machine) -> int:
        """How many samples to encode at once when no gradient is needed."""

    @abstractmethod
    def cache_keys(self, samples: Samples) -> list[bytes]:
        """Each sample's key."""

    @abstractmethod
    def cache_name(self, machine: Machine) -> str:
        """A name for all else that decides its features."""

    @abstractmethod
    def _through(self, backbone: BaseBackbone, inputs: Tensor) -> Tensor:
        """The features of preprocessed inputs, by its own backbone or a rounded copy."""

    def _cache_name(self, settings: tuple, machine: Machine) -> str:
        settings += (machine.precision, self.backbone.describe())
        # Sorted, because a saved backbone may hold the same tensors under other names.
        tensors = (each.cpu().contiguous().numpy() for each in self.backbone.state_dict().values())
        weights = sorted(hashlib.sha256(tensor.data).digest() for tensor in tensors)
        digest = hashlib.sha256(repr((settings, weights)).encode())
        return f"features-{digest.hexdigest()[:24]}"

    @cached_property
    def _int8_backbone(self) -> BaseBackbone:
        return int8.in_int8(self.backbone, exact=self._exact_under_int8()).eval()

    def _exact_under_int8(self) -> list[nn.Module]:
        # On flat backgrounds, the first block alone makes four fifths of DINOv2's rounding error.
        return list(map(self.backbone.network.get_submodule, self.backbone.blocks()[:1]))


def numbered(name: str, place: int) -> str:
    """The name of a file or an input, for the backbone in this place."""
    return f"{name}_{place + 1}" if place else name
