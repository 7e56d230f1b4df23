"""Columns that give the label away, and so may not be known when a prediction is wanted."""

import numpy as np

from rotaframe.data.samples import Samples
from rotaframe.data.splits import number_copies

_PURITY = 0.95
_STRAY_SHARE = 0.02
_LEAST_TO_JUDGE = 5


def leaking_columns(samples: Samples) -> dict[str, str]:
    """Each input that alone tells the classes apart, or tells one class, with how it does so.

    None does if there would be no other input left to learn from.
    """
    found = {}
    for name, column in samples.columns.items():
        if column.kind not in ("number", "date", "category", "text"):
            continue
        is_numeric = column.kind in ("number", "date")
        is_empty = np.isnan(column.values) if is_numeric else column.values == ""
        for state, is_marked in (("filled in", ~is_empty), ("empty", is_empty)):
            if (label := _only_class(is_marked, samples.labels)) is not None:
                found[name] = f"is {state} only for the class {samples.classes[label]!r}"
        if name not in found and column.kind != "text":
            values = column.values if is_numeric else number_copies(column.values)
            if _purity(values, samples.labels, is_ordered=is_numeric) >= _PURITY:
                found[name] = "alone all but decides the label"
    return found if len(found) < len(samples.columns) else {}


def _only_class(is_marked: np.ndarray, labels: np.ndarray) -> int | None:
    """The class of which most samples are marked, if hardly any others are."""
    counts, marked = np.bincount(labels), np.bincount(labels, is_marked)
    label = int(marked.argmax())
    strays, others = marked.sum() - marked[label], len(labels) - counts[label]
    is_telling = marked[label] >= max(_LEAST_TO_JUDGE, counts[label] / 2)
    return label if is_telling and strays <= _STRAY_SHARE * min(others, marked[label]) else None


def _purity(values: np.ndarray, labels: np.ndarray, *, is_ordered: bool) -> float:
    """How often a sample has its neighbour's label once they are sorted, averaged over classes."""
    rows = np.random.default_rng(0).permutation(len(labels))
    rows = rows[values[rows].argsort(kind="stable")]
    pairs = np.stack([rows[:-1], rows[1:]])
    first, second = labels[pairs if is_ordered else pairs[:, np.equal(*values[pairs])]]
    counts = np.bincount(labels)
    kept = np.bincount(first, first == second, len(counts))
    broken = np.bincount(np.r_[first, second], np.tile(first != second, 2), len(counts)) / 2
    # A class that has a range of numbers to itself still meets others at that range's ends.
    purity = kept / np.maximum(kept + broken - is_ordered, counts / 2).clip(1)
    is_judged = counts >= _LEAST_TO_JUDGE
    return float(purity[is_judged].clip(max=1).mean()) if is_judged.sum() > 1 else 0.0
