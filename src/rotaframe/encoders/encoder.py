"""What every way from samples to features offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rotaframe.compute.machine import Machine
from rotaframe.data.samples import Samples
from rotaframe.serve.batches import Preprocess


class Encoder(nn.Module, ABC):
    """`preprocess` turns samples into one array without torch, and `forward` that into features.

    A model may have several encoders, whose (N, width) features it lays side by side.
    """

    kind: ClassVar[str]
    """Its name in a saved model."""
    preprocess: Preprocess
    blocks: dict[str, int]
    """The width of each named block of its features, in order."""
    optional_blocks: tuple[str, ...] = ()
    """Those that help with some data and only add noise to others."""

    @property
    def width(self) -> int:
        return sum(self.blocks.values())

    @abstractmethod
    def batch_size(self, machine: Machine) -> int:
        """How many samples to encode at once when no gradient is needed."""

    def infer(self, inputs: Tensor, machine: Machine) -> Tensor:
        """One preprocessed batch's features, in single precision on the CPU.

        Without a backbone, all the work is done there: such encoders hold plain tensors, which do
        not move with the module.
        """
        return self(inputs)

    def without(self, unused: Collection[str]) -> "Encoder | None":
        """One that saves the work of these optional blocks, if it can. None if nothing is left."""
        return None if set(self.blocks) <= set(unused) else self

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Write any weights into a model's folder, and return the rest as JSON."""

    @classmethod
    @abstractmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self: ...

    @abstractmethod
    def portable(self) -> "Portable":
        """What stands for it in an ONNX file."""

    def cache_keys(self, samples: Samples) -> list[bytes] | None:
        """Each sample's key. None if features are quicker to compute than to look up."""
        return None

    def cache_name(self, machine: Machine) -> str:
        """A name for all else that decides its features. Only one that has keys needs it."""
        raise NotImplementedError


class Portable(NamedTuple):
    input_name: str
    network: nn.Module
    """From the file's input to features."""
    example: Callable[[int], Tensor]
    """A typical input, for so many samples."""
    metadata: dict[str, Any]
    free_axes: tuple[str, ...] = ("batch",)
    """The names of the input's first axes, which may have any size."""
    preprocess: Preprocess | None = None
    """What makes the input, if that is not the encoder's own `preprocess`."""


def optional_columns(encoders: Iterable[Encoder]) -> dict[str, slice]:
    """Where each optional block lies among the features of these encoders."""
    found, start = {}, 0
    for encoder in encoders:
        for name, width in encoder.blocks.items():
            if name in encoder.optional_blocks:
                found[name] = slice(start, start + width)
            start += width
    return found


def write_tensors(file: Path, **tensors: Tensor) -> None:
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, file)


def read_tensors(file: Path) -> dict[str, Tensor]:
    tensors = load_file(file)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError(f"{file.name} holds numbers that are not finite")
    return tensors
