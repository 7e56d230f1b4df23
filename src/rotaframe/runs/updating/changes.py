"""What an update did to each class, with both models scored on the same samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.decide.priors import Classes
from rotaframe.evaluation.evidence import Evidence
from rotaframe.evaluation.metrics import Z_95, class_accuracies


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
    """Either "test", "validation" or "cross_validation". No added sample is ever scored."""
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
        measured_on: str,
        evidence: Evidence,
        old_answers: np.ndarray | None,
    ) -> Self:
        """`evidence` is the new model's. `old_answers` index `old`, or are −1 where it has none."""
        labels, new_hits, old_hits = evidence.samples.labels, evidence.outcomes.correct, None
        is_fair = np.full(len(labels), measured_on != "training")
        if old_answers is not None:
            is_fair &= old_answers >= 0
            old_hits = (np.array(old.names)[old_answers] == np.array(new.names)[labels])[is_fair]
        labels, hits = labels[is_fair], (old_hits, new_hits[is_fair])

        rates = [_accuracies(right, labels, new.names) for right in hits]
        sizes = [dict(zip(c.names, c.counts.tolist(), strict=True)) for c in (old, new)]
        classes = [
            ClassChange(
                name,
                sizes[0].get(name, 0),
                sizes[1].get(name, 0),
                rates[0].get(name),
                rates[1].get(name),
            )
            for name in dict.fromkeys((*new.names, *old.names))
        ]
        before, after = (float(np.mean(list(each.values()))) if each else None for each in rates)
        margin = None
        if hits[0] is not None and hits[1] is not None and len(labels):
            # As in McNemar's test, only the samples on which the two differ add to the variance.
            margin = Z_95 * float(np.linalg.norm(balanced_weights(labels)[hits[0] != hits[1]]))
        ordered = tuple(sorted(classes, key=_prominence, reverse=True))
        return cls(
            added, corrected, ordered, measured_on if len(labels) else None, before, after, margin
        )


def _accuracies(
    right: np.ndarray | None, labels: np.ndarray, names: tuple[str, ...]
) -> dict[str, float]:
    if right is None:
        return {}
    rates = class_accuracies(right, labels, len(names))
    return {names[label]: float(rates[label]) for label in np.unique(labels)}


def _prominence(change: ClassChange) -> tuple[bool, bool, float]:
    moved = abs((change.accuracy_after or 0) - (change.accuracy_before or 0))
    differs = change.samples_before != change.samples_after
    return differs and not change.samples_before, differs, moved
