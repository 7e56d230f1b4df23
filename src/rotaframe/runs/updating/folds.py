"""Which samples an update fits to, and which of them may score it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.data.splits import assign_folds, join_copies, rank_within_class
from rotaframe.methods.folds import FOLDS
from rotaframe.runs.fitting.rounds import rows_used
from rotaframe.runs.updating.relabelling import Relabelled
from rotaframe.runs.updating.reopening import Reopened

ALWAYS_TRAINED = -1
_ROWS_AT_ONCE = 1024


def rows_in_use(run: Reopened) -> np.ndarray:
    """(N,) whether the run took a sample's features. Of a large class it may use only some."""
    if not (most := run.chosen.get("most_per_class")):
        return np.ones(len(run.samples), bool)
    labels, is_used = run.samples.labels, run.parts != "train"
    is_used[run.held_out] = True
    drawn = rows_used(run.pieces["train"], run.chosen)
    has_room = np.bincount(labels[run.held_out], minlength=labels.max() + 1) < most
    is_used[drawn[has_room[labels[drawn]]]] = True
    return is_used


def earlier_folds(run: Reopened, now: Relabelled) -> np.ndarray:
    """(N,) the folds that scored the run, so that a change of score is not a change of folds.

    A tuned backbone has seen all but its validation samples, so those are its only fold.
    """
    fold_of = np.full(len(now.samples), ALWAYS_TRAINED)
    if not run.model.is_frozen:
        fold_of[run.held_out] = 0
    elif run.logits is not None:
        # Held-out rows are stored fold by fold, rising within each. A very large run holds out
        # only part of one fold, in no order.
        numbers = np.cumsum(np.diff(run.held_out, prepend=0) < 0)
        fold_of[run.held_out] = numbers if numbers.max(initial=0) < FOLDS else 0
    else:
        own = now.samples.take(rows := np.flatnonzero(now.parts == "train"))
        groups = join_copies(own.groups, own.content)
        fold_of[rows] = assign_folds(own.labels, FOLDS, run.settings.split_seed, groups)
    return fold_of


def beside_neighbours(
    fold_of: np.ndarray, is_added: np.ndarray, labels: np.ndarray, features: Tensor
) -> np.ndarray:
    """The folds, with each added sample in that of the nearest first sample of its class.

    A model picks samples because they resemble those that it knows. Training on them would let it
    recognise the held-out sample that they were picked for.
    """
    fold_of, centre = fold_of.copy(), features.mean(0)
    for label in np.unique(labels[is_added]):
        if len(first := np.flatnonzero(~is_added & (labels == label))):
            known = F.normalize(features[first] - centre)
            added = torch.from_numpy(np.flatnonzero(is_added & (labels == label)))
            for rows in added.split(_ROWS_AT_ONCE):
                nearest = ((features[rows] - centre) @ known.T).argmax(1)
                fold_of[rows.numpy()] = fold_of[first[nearest.numpy()]]
    return fold_of


def dealing_new_classes(
    fold_of: np.ndarray, is_added: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """The folds, with each class that has only added samples spread over those in use.

    They never score the model, but joined heads and class names are weighed on held-out samples,
    and a class with none would only ever count as a wrong answer.
    """
    used = np.unique(fold_of[fold_of != ALWAYS_TRAINED])
    if len(used) < 2:
        return fold_of
    dealt = used[(rank_within_class(labels, seed=0) + labels) % len(used)]
    return np.where(np.isin(labels, labels[~is_added]), fold_of, dealt)


def keeping_every_class(fold_of: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The folds, less any class that lies in one alone, and so would vanish with it."""
    present = np.zeros((FOLDS + 1, labels.max() + 1), bool)
    present[fold_of, labels] = True
    return np.where((present.sum(0) == 1)[labels], ALWAYS_TRAINED, fold_of)
