"""The folds of an update. The run's samples keep theirs, so that only labels can change a score."""

from collections.abc import Callable

import numpy as np

from rotaframe.data.splits import rank_within_class
from rotaframe.runs.stored.manifest import NO_FOLD, Manifest
from rotaframe.runs.updating.pairing import codes_of

_NEIGHBOURS_PER_CLASS = 8192
_ROWS_AT_ONCE = 1024


def extend_folds(
    manifest: Manifest, labels: np.ndarray, features_of: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """(N,) folds, also for the added samples that have none. `features_of` takes rows.

    A model picks samples because they resemble those that it knows. Training on them would let it
    recognise the held-out sample that they were picked for. So an added sample joins the fold of
    its group, or else that of the nearest original sample of its class.
    """
    folds, is_original = manifest.folds.copy(), ~manifest.is_added
    is_waiting = manifest.is_added & (folds == NO_FOLD)
    used = np.unique(folds[folds != NO_FOLD])
    if len(used) > 1:
        # Heads are weighed on held-out samples, where a class with none is always wrong.
        dealt = used[(rank_within_class(labels, seed=0) + labels) % len(used)]
        folds = np.where(is_waiting, dealt, folds)

    known = np.flatnonzero(is_original & np.isin(labels, labels[is_waiting]))
    known = (
        known[rank_within_class(labels[known], 0) < _NEIGHBOURS_PER_CLASS] if len(known) else known
    )
    if len(known) and len(used):
        rows = np.r_[known, np.flatnonzero(is_waiting & np.isin(labels, labels[known]))]
        folds[rows] = beside_neighbours(
            folds[rows], is_waiting[rows], labels[rows], features_of(rows)
        )

    for cells in manifest.ids.values():
        owners, is_known = codes_of([cells]), is_original & (cells != "") & (folds != NO_FOLD)
        fold_of_owner = np.full(len(owners), NO_FOLD)
        fold_of_owner[owners[is_known]] = folds[is_known]
        shared = fold_of_owner[owners]
        # The ids made groups if they repeat, and none lies in two folds.
        if np.bincount(owners[is_known]).max(initial=0) > 1 and all((shared == folds)[is_known]):
            folds = np.where(is_waiting & (shared != NO_FOLD), shared, folds)

    # A class that lies in one fold alone would vanish with it.
    present = np.zeros((folds.max() + 2, labels.max() + 1), bool)
    present[folds, labels] = True
    return np.where((present.sum(0) == 1)[labels], NO_FOLD, folds)


def beside_neighbours(
    folds: np.ndarray, is_added: np.ndarray, labels: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """The folds, with each added sample in that of the most similar other sample of its class."""
    folds, centre = folds.copy(), features.mean(0)
    for label in np.intersect1d(labels[is_added], labels[~is_added]):
        first, added = (np.flatnonzero(each & (labels == label)) for each in (~is_added, is_added))
        known = features[first] - centre
        known /= np.linalg.norm(known, axis=1, keepdims=True).clip(1e-12)
        for rows in np.split(added, range(_ROWS_AT_ONCE, len(added), _ROWS_AT_ONCE)):
            folds[rows] = folds[first[((features[rows] - centre) @ known.T).argmax(1)]]
    return folds
