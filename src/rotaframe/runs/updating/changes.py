"""What an update did to each class, with both models scored on the same samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.decide.priors import Classes
from rotaframe.evaluation.metrics import Z_95


@dataclass(frozen=True)
class ClassChange:
    name: str
    samples_before: int
    samples_after: int
    accuracy_before: float | None
    accuracy_after: float | None
    """None if no sample of the class could be scored."""


@dataclass(frozen=True)
class Changes:
    added: int
    corrected: int
    classes: tuple[ClassChange, ...]
    """Those that gained or lost samples first, and then by how far their accuracy moved."""
    measured_on: str | None
    """"test", "validation" or "cross_validation". Added samples are never among those scored."""
    before: float | None
    after: float | None
    """Balanced accuracies."""
    margin: float | None
    """Half the 95% interval of their difference."""

    @classmethod
    def of(
        cls,
        added: int,
        corrected: int,
        old: Classes,
        new: Classes,
        measured_on: str | None,
        labels: np.ndarray,
        hits: tuple[np.ndarray | None, np.ndarray | None],
    ) -> Self:
        """`labels` index `new`. `hits` say whether the old model and the new got each one right."""

        def accuracy(right: np.ndarray | None, rows: np.ndarray) -> float | None:
            if right is None or not len(labels[rows]):
                return None
            return float(balanced_weights(labels[rows]) @ right[rows])

        sizes = [dict(zip(c.names, c.counts.tolist(), strict=True)) for c in (old, new)]
        classes = []
        for number, name in enumerate(dict.fromkeys((*new.names, *old.names))):
            rows = np.flatnonzero(labels == number)
            was, now = (each.get(name, 0) for each in sizes)
            classes.append(ClassChange(name, was, now, *(accuracy(each, rows) for each in hits)))
        before, after = (accuracy(each, np.arange(len(labels))) for each in hits)
        margin = None
        if hits[0] is not None and hits[1] is not None and len(labels):
            # As in McNemar's test, only the samples on which the two differ add to the variance.
            margin = Z_95 * float(np.linalg.norm(balanced_weights(labels)[hits[0] != hits[1]]))
        ordered = tuple(sorted(classes, key=_prominence, reverse=True))
        return cls(added, corrected, ordered, measured_on, before, after, margin)


def _prominence(change: ClassChange) -> tuple[bool, bool, float]:
    moved = abs((change.accuracy_after or 0) - (change.accuracy_before or 0))
    differs = change.samples_before != change.samples_after
    return differs and not change.samples_before, differs, moved
