"""The form that every long-tail method's head folds into."""

from dataclasses import dataclass

from rotaframe.compute.arrays import Array, unit_rows
from rotaframe.heads.head import Scorer


@dataclass(frozen=True, eq=False)
class Linear(Scorer):
    """Linear layers, with the features scaled to unit length between one and the next."""

    layers: tuple[tuple[Array, Array], ...]
    """Each has an (out, in) weight and an (out,) bias."""

    def __call__(self, features: Array) -> Array:
        weight, bias = self.layers[-1]
        return self.embed(features) @ weight.T + bias

    def embed(self, features: Array) -> Array:
        """What the last layer sees."""
        for weight, bias in self.layers[:-1]:
            features = unit_rows(features @ weight.T + bias)
        return features

    @property
    def class_vectors(self) -> Array:
        return self.layers[-1][0]
