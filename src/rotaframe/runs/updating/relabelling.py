"""A run's samples under new labels: some corrected, some added, and perhaps other classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from rotaframe.console import warn
from rotaframe.data.limits import MAX_CLASSES
from rotaframe.data.samples import Samples
from rotaframe.data.spelling import respelt
from rotaframe.errors import InputError, some
from rotaframe.runs.updating.gathered import Gathered, identities
from rotaframe.runs.updating.reopening import Reopened

_LIKENESS_OF_A_SLIP = 0.88
_NEW_CLASSES_TO_CHECK = 50


@dataclass(frozen=True)
class Relabelled:
    samples: Gathered
    """The run's own in their order, and then the new ones. So are the classes."""
    parts: np.ndarray
    """(N,) "train", "added" or "val"."""
    corrected: np.ndarray
    """The rows of the run's own whose label changed."""


def relabel(run: Reopened, given: Samples, labels: Sequence[str]) -> Relabelled:
    """A label goes to the run's sample and its copies. Any other sample is added, once."""
    old, names = run.model.classes, list(given.names())
    labels = respelt(labels, old.names)
    first: dict[bytes, int] = {}
    for row, identity in enumerate(identities(given)):
        if labels[earlier := first.setdefault(identity, row)] != labels[row]:
            what = names[row] + (f" and its copy {names[earlier]}" * (names[earlier] != names[row]))
            raise InputError(
                f"Two labels are given to {what}: {labels[earlier]} and {labels[row]}."
            )
    own = set(run.identities)
    new = [row for identity, row in first.items() if identity not in own]
    if tested := {row for i, row in first.items() if i in run.test_identities}.intersection(new):
        warn(
            f"Left out {len(tested):,} samples of the run's test data, which is never trained on: "
            f"{some((names[row] for row in sorted(tested)), 3)}."
        )
        new = [row for row in new if row not in tested]

    were = [old.names[label] for label in run.samples.labels.tolist()]
    are = [labels[first[i]] if i in first else n for i, n in zip(run.identities, were, strict=True)]
    corrected = np.flatnonzero(np.array(are, object) != np.array(were, object))
    are += [labels[row] for row in new]
    classes = _classes(old.names, emptied=set(were) - set(are), used=are)
    index = {name: number for number, name in enumerate(classes)}
    samples = run.samples
    if new:
        samples = Gathered.from_parts([samples, replace(given.take(np.array(new)), groups=None)])
    samples = replace(samples, labels=np.array([index[name] for name in are]), classes=classes)
    return Relabelled(samples, np.r_[run.parts, np.full(len(new), "added")], corrected)


def _classes(old: tuple[str, ...], emptied: set[str], used: list[str]) -> tuple[str, ...]:
    new = sorted(set(used).difference(old))
    classes = (*(name for name in old if name not in emptied), *new)
    if len(set(used)) < 2:
        raise InputError(f"These labels leave only one class, {used[0]}; at least two are needed.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"These labels make more classes than the limit of {MAX_CLASSES:,}.")
    folded = {name.casefold(): name for name in old if name not in emptied}
    for name in new[:_NEW_CLASSES_TO_CHECK]:
        for near in get_close_matches(name.casefold(), folded, 1, _LIKENESS_OF_A_SLIP):
            warn(f"{name!r} is taken for a new class. Did you mean {folded[near]!r}?")
    return classes
