"""What every way from samples to features offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from rotaframe.compute.arrays import Array
from rotaframe.data.samples import Samples
from rotaframe.serve.batches import Preprocess

_NUMBERS_AT_ONCE = 2**20


class Encoder(ABC):
    """`preprocess` turns samples into one array, and the encoder turns that into features.

    A model may have several encoders, whose (N, width) features it lays side by side.
    """

    kind: ClassVar[str]
    """Its name in a saved model."""
    preprocess: Preprocess
    blocks: dict[str, int]
    """The width of each named block of its features, in order."""
    optional_blocks: tuple[str, ...] = ()
    """Those that help with some data and only add noise to others."""
    landmarks = 0
    """How many kernel features of its first block are worth a trial."""
    title: str | None = None
    """What messages call a backbone that has a frame of its own, and so can be joined to others."""

    @property
    def width(self) -> int:
        return sum(self.blocks.values())

    @property
    def cost(self) -> float:
        """Arithmetic operations for one sample. Beside a backbone's, the rest count for nothing."""
        return 0.0

    def names(self, classes: Sequence[str]) -> dict[int, str]:
        """Each class's name or description, by its index, if it can read that as a sample."""
        return {}

    def features_of(self, samples: Samples) -> np.ndarray:
        """The (N, width) features of a few samples, in single precision and without the cache."""
        raise NotImplementedError

    def names_of(self, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
        """The projection and the vectors of a `ClassNames` head, if it can read any such name."""
        return None

    def in_place(self, place: int) -> Self:
        """The same encoder, as the first of a model's joined backbones (0), its second (1)..."""
        return self

    def described(self) -> dict[str, Any]:
        """For the results of a run that joins backbones."""
        return {"backbone": self.title}

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Write any weights into a model's folder, and return the rest as JSON."""

    @classmethod
    @abstractmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self: ...

    @abstractmethod
    def portable(self) -> "Portable":
        """What stands for it in an ONNX file."""


class ArrayEncoder(Encoder):
    """One without a backbone. It learns from the training samples, and runs in NumPy."""

    transform: Callable[[Array], Array]
    """An `ArrayRecord`, from what `preprocess` gives to features in single precision."""
    numbers_per_sample: int
    """That `transform` holds at once."""

    @classmethod
    @abstractmethod
    def fit(cls, train: Samples, weights: np.ndarray | None, seed: int) -> Self | None:
        """None if the samples have nothing for it. (N,) `weights` count each one's copies."""

    def __call__(self, samples: Samples) -> np.ndarray:
        """The (N, width) features."""
        features = np.empty((len(samples), self.width), np.float32)
        step = max(16, _NUMBERS_AT_ONCE // self.numbers_per_sample)
        for start in range(0, len(samples), step):
            rows = np.arange(start, min(start + step, len(samples)))
            with np.errstate(over="ignore"):  # Whatever overflows is then clipped.
                features[rows] = self.transform(self.preprocess(samples.take(rows)))
        return features

    features_of = __call__


class Portable(NamedTuple):
    input_name: str
    network: Callable[[Array], Array]
    """From the file's input to features: a torch module, or an `ArrayRecord`."""
    example: Callable[[np.random.Generator, int], np.ndarray]
    """A typical input, for so many samples."""
    metadata: dict[str, Any]
    free_axes: tuple[str, ...] = ("batch",)
    """The names of the input's first axes, which may have any size."""
    preprocess: Preprocess | None = None
    """What makes the input, if that is not the encoder's own `preprocess`."""
