"""Copies of a row as one row with a weight."""

from typing import NamedTuple

import numpy as np

from rotaframe.data.splits import join_copies, number_copies


class Distinct(NamedTuple):
    array: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    weights: np.ndarray | None
    """With a mean of one. None if all are equal."""


def merge_copies(
    array: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, weights: np.ndarray
) -> Distinct:
    """Merge the rows of an (N, d) array that have the same values and label, adding their weights.

    Groups that share a row are joined, and equal rows with different labels are put in one group.
    Repeating a row and raising its weight give exactly the same result, wherever the repeats lie.
    """
    copies = number_copies(array)
    pairs = number_copies(copies * (labels.max() + 1) + labels)
    kept, totals = np.unique(pairs, return_index=True)[1], np.bincount(pairs, weights)
    is_weighted = totals.min() < totals.max()
    if is_weighted:
        # Sorting by value gives an order that neither repeats nor the columns' units can change.
        records = np.ascontiguousarray(array[kept]).view([("", array.dtype)] * array.shape[1])
        by_label = np.argsort(labels[kept], kind="stable")
        order = by_label[np.argsort(records[by_label, 0], kind="stable")]
        kept, totals = kept[order], totals[order]
    elif len(kept) == len(array):
        return Distinct(array, labels, join_copies(groups, copies), None)
    joined = None if groups is None else np.asarray(join_copies(groups, copies))[kept]
    return Distinct(
        array[kept],
        labels[kept],
        join_copies(joined, copies[kept]),
        totals / totals.mean() if is_weighted else None,
    )
