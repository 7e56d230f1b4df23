"""A model's whole way from features to logits: a weighted sum of fitted heads."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rotaframe.compute.arrays import Array, ArrayRecord, namespace
from rotaframe.heads import linear, registry  # noqa: F401  (it defines the other scorers)
from rotaframe.heads.head import Scorer
from rotaframe.heads.kernel import Nystroem

# The margin is worked out again later, perhaps with other rounding, and must not be found smaller.
_SLACK = 1e-2


@dataclass(frozen=True, eq=False)
class Member(ArrayRecord):
    """One head's part of the sum: `weights` · (z − z · `centre`), for its logits z."""

    scorer: Scorer
    columns: Array
    """The features that it reads."""
    weights: Array
    """(C,)"""
    centre: Array
    """(C,) averages the classes that it knows, so that they can be weighted one by one."""

    @classmethod
    def whole(cls, scorer: Scorer, columns: np.ndarray, classes: int) -> Self:
        """With its logits as they are."""
        return cls(scorer, columns, np.ones(classes, "f4"), np.zeros(classes, "f4"))

    def __call__(self, features: Array) -> Array:
        logits = self.scorer(features[:, self.columns])
        return self.weights * (logits - (logits * self.centre).sum(1)[:, None])


@dataclass(frozen=True, eq=False)
class Stack(Scorer):
    """`scale` · (Σ members + `bias`) + `shift`, for the encoders' features side by side."""

    members: tuple[Member, ...]
    bias: Array = 0.0
    kernels: tuple[Nystroem, ...] = ()
    """Their features follow the encoders' own, in order."""
    shortcut: "Stack | None" = None
    """It reads only the first encoder, and takes the sum's place where it is sure."""
    margin: float = 0.0
    """The lead of the shortcut's best class over its next, past which it is sure."""
    scale: float = 1.0
    shift: Array = 0.0

    @classmethod
    def of(cls, head: linear.Linear) -> Self:
        """One head alone, which reads all the features."""
        columns, classes = np.arange(head.layers[0][0].shape[1]), len(head.layers[-1][1])
        return cls((Member.whole(head, columns, classes),))

    def __call__(self, features: Array) -> Array:
        features = self._with_kernels(features)
        logits = sum(member(features) for member in self.members) + self.bias
        if self.shortcut is not None:
            quick = self.shortcut(features)
            logits = namespace(quick).where(margins(quick)[:, None] > self.margin, quick, logits)
        return self.scale * logits + self.shift

    def embed(self, features: np.ndarray) -> np.ndarray:
        first = self.members[0]
        return first.scorer.embed(self._with_kernels(features)[:, first.columns])

    @property
    def class_vectors(self) -> np.ndarray | None:
        return self.members[0].scorer.class_vectors

    def ignores_the_rest(self, features: np.ndarray) -> np.ndarray:
        """(B,) whether its logits follow from the first encoder's part of the features alone."""
        if self.shortcut is None:
            return np.zeros(len(features), bool)
        return margins(self.shortcut(self._with_kernels(features))) > self.margin + _SLACK

    def adjusted(self, *, times: float = 1.0, plus: np.ndarray | float = 0.0) -> Self:
        """A stack whose logits are `times` · z + `plus`."""
        return replace(self, scale=float(times * self.scale), shift=times * self.shift + plus)

    def with_columns_at(self, places: np.ndarray) -> Self:
        """The same stack, for features whose column j has moved to `places`[j]."""
        return replace(
            self,
            members=tuple(replace(each, columns=places[each.columns]) for each in self.members),
            kernels=tuple(replace(each, columns=places[each.columns]) for each in self.kernels),
            shortcut=self.shortcut and self.shortcut.with_columns_at(places),
        )

    def _with_kernels(self, features: Array) -> Array:
        if not self.kernels:
            return features
        return namespace(features).hstack([features, *(each(features) for each in self.kernels)])


def margins(logits: Array) -> Array:
    """(B,) how far each row's best class leads the next."""
    xp = namespace(logits)
    is_best = xp.arange(logits.shape[1]) == logits.argmax(1)[:, None]
    return xp.amax(logits, 1) - xp.amax(xp.where(is_best, -np.inf, logits), 1)
