"""Groups of related samples, from all the signs that there are of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.related import descriptors, order
from rotaframe.data.related.neighbours import alike_both_ways, interpolated, near_copies
from rotaframe.data.related.repeats import repeat_by_chance
from rotaframe.data.samples import Samples
from rotaframe.data.splits import assign_folds, join_groups, link, number_copies
from rotaframe.errors import counted

Folding = Literal["auto", "random", "blocks"]
GIVEN, EXACT = "Samples of one given group", "Exact copies"

_OWNER = re.compile(
    r"(.* )?(patient|subject|participant|person|customer|client|user|case|animal|specimen|session"
    r"|speaker|recording|video)[ .-]?(u?u?id|n[or]\.?|num(ber)?|code|name)?"
)
_CODE = re.compile(r"(\S*\d\S*)?")
_DIGITS = re.compile(r"\d+")
_LEAST_AGREEMENT, _MOST_DISTANCE = 0.5, 0.8
_LEAST_COLUMNS_OF_A_COPY = 5
_NUMERIC = ("number", "vector")


def find_related(samples: Samples, how: Folding = "auto") -> Samples:
    """The labelled and screened samples, with `groups` and `grouped_by` filled in.

    Given groups and exact copies always hold, and with `how="random"` nothing else does. "blocks"
    takes the samples to be in order of time, whether or not they show it. Rows that were
    interpolated between others are left out, as any fold of theirs would leak both parents.
    Rows that `repeat_by_chance` are neither copies nor interpolated.
    """
    may_be_copies = not repeat_by_chance(samples)
    if how == "random":
        return _Grouping.as_given(samples, may_be_copies).applied_to(samples)
    numbers = _numbers(samples, _NUMERIC)
    if may_be_copies and (kept := _without_interpolated(samples, numbers)) is not samples:
        samples, numbers = kept, _numbers(kept, _NUMERIC)
    grouping = _Grouping.as_given(samples, may_be_copies)
    copy_views, order_views = _views(samples, numbers)
    _group_by_identifiers(samples, order_views, grouping)
    is_ordered = _group_by_order(samples, numbers, order_views, grouping, always=how == "blocks")
    _group_near_copies(numbers, copy_views if may_be_copies else [], grouping)
    if samples.images is not None and not is_ordered:
        pairs = alike_both_ways(copy_views, order_views[-1], samples.labels)
        grouping.offer(link(grouping.groups, *pairs), "Images that look like one burst")
    return grouping.applied_to(samples)


def owners(samples: Samples) -> list[str]:
    """The identifiers that say whose each sample is, such as a patient's number."""
    return [
        name
        for name, cells in samples.identifiers.items()
        if _OWNER.fullmatch(name) and (name.endswith("id") or all(map(_CODE.fullmatch, set(cells))))
    ]


@dataclass
class _Grouping:
    """The groups so far, numbered from 0, and a sentence for each thing that shaped them."""

    labels: np.ndarray
    groups: np.ndarray
    reasons: list[str]

    @classmethod
    def as_given(cls, samples: Samples, may_be_copies: bool) -> Self:
        """The groups that need no search: those that came with the data, and exact copies."""
        grouping = cls(samples.labels, np.arange(len(samples)), list(samples.grouped_by))
        if samples.groups is not None:
            grouping.accept(join_groups(grouping.groups, samples.groups), GIVEN)
        if may_be_copies:
            grouping.accept(join_groups(grouping.groups, number_copies(samples.content)), EXACT)
        return grouping

    def applied_to(self, samples: Samples) -> Samples:
        groups = self.groups if self.groups.max() + 1 < len(samples) else None
        return replace(samples, groups=groups, grouped_by=tuple(self.reasons))

    def accept(self, groups: np.ndarray, what: str) -> None:
        if groups.max() < self.groups.max():
            self.groups, sizes = groups, np.bincount(groups)
            shared = sizes[sizes > 1]
            self.reasons.append(
                f"{what} stay in one fold: {shared.sum():,} samples are in "
                f"{counted(len(shared), 'group')}."
            )

    def offer(self, groups: np.ndarray, what: str) -> bool:
        """Accept these coarser groups, unless they leave too little to train on or to score."""
        if groups.max() < self.groups.max():
            before, after = (
                len(np.unique(self.labels[assign_folds(self.labels, 4, 0, each) >= 0]))
                for each in (self.groups, groups)
            )
            if 2 * after <= before or 3 * np.bincount(groups).max() > 2 * len(groups):
                return False
        self.accept(groups, what)
        return True

    def give_up(self, finding: str) -> None:
        self.reasons.append(
            f"{finding}, and too few are unrelated to fill the folds. So the score holds only for "
            "more of the same, and may be far lower on new data. Add samples from other sources."
        )
        warn(self.reasons[-1])


def _without_interpolated(samples: Samples, numbers: np.ndarray) -> Samples:
    if numbers.shape[1] < 3 or not (is_made := interpolated(numbers, samples.labels)).any():
        return samples
    reason = (
        f"{is_made.sum():,} rows were left out, as each lies on the line between two others of its "
        "class. Oversampling such as SMOTE makes those, and they would flatter the score."
    )
    warn(f"{reason} --folds random keeps them.")
    return replace(samples.take(np.flatnonzero(~is_made)), grouped_by=(reason,))


def _group_by_identifiers(samples: Samples, views: list[np.ndarray], grouping: _Grouping) -> None:
    """An owner always makes groups. Another code does if the label could be learnt by heart.

    A code that is an input, such as a shop's, will recur in new data. It makes groups only if its
    samples are also alike in the other columns, as repeated measurements are.
    """
    own, named = np.arange(len(samples)), owners(samples)
    codes = {
        name: np.where(cells == "", len(own) + own, number_copies(cells))
        for name, cells in samples.identifiers.items()
    }
    agreement = {name: _agreement(each, samples.labels) for name, each in codes.items()}

    def is_feature(name: str) -> bool:
        is_few = len(np.unique(codes[name])) <= 10
        are_alike = (_are_alike(points, codes[name], samples.labels) for points in views)
        return name in samples.columns and (is_few or not any(are_alike))

    for name in sorted(codes, key=lambda name: (name not in named, -agreement[name])):
        if name in named or (agreement[name] >= _LEAST_AGREEMENT and not is_feature(name)):
            groups = join_groups(grouping.groups, codes[name])
            if not grouping.offer(groups, f"Samples with the same {name!r}") and name in named:
                grouping.give_up(f"Samples share their {name!r}")


def _are_alike(points: np.ndarray, codes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether samples with one code lie clearly nearer each other than those of one class do."""
    shuffled = np.random.default_rng(0).permutation(len(codes))

    def distance(keys: np.ndarray) -> float:
        rows = shuffled[keys[shuffled].argsort(kind="stable")]
        is_pair = np.diff(keys[rows]) == 0
        return np.linalg.norm(np.diff(points[rows], axis=0)[is_pair], axis=1).mean()

    return bool(distance(codes) < _MOST_DISTANCE * distance(labels))


def _agreement(codes: np.ndarray, labels: np.ndarray) -> float:
    """Fleiss's κ: 0 if samples with one code share a label only by chance, and 1 if always."""
    mates = np.bincount(codes)[codes] - 1
    pairs = np.unique(codes * (labels.max() + 1) + labels, return_inverse=True)[1]
    agreeing = (np.bincount(pairs)[pairs] - 1)[mates > 0] / mates[mates > 0]
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    return float((agreeing.mean() - chance) / (1 - chance)) if len(agreeing) else 0.0


def _group_by_order(
    samples: Samples,
    numbers: np.ndarray,
    views: list[np.ndarray],
    grouping: _Grouping,
    *,
    always: bool,
) -> bool:
    """Returns whether any order made runs. With `always`, the last does if no other has."""
    keys = np.hstack([numbers, _numbers(samples, ("date",))])
    orders = list(_orders(samples))
    for rows, where in orders:
        labels = samples.labels[rows]
        ordered = (order.without_trend(points[rows], labels, keys[rows]) for points in views)
        breaks = order.breaks_in(ordered, labels, grouping.groups[rows])
        what = f"Neighbours {where} are alike, so runs of them"
        if breaks is None and always and rows is orders[-1][0]:
            breaks, what = np.ones(len(rows) - 1), f"Runs of neighbours {where}"
        if breaks is None:
            continue
        for least_break in (1, 0):
            blocks = order.blocks(breaks, labels, least_break)[np.argsort(rows)]
            if grouping.offer(join_groups(grouping.groups, blocks), what):
                break
        if least_break == 0:
            grouping.give_up(f"Neighbours {where} are alike")
        return True
    return False


def _group_near_copies(numbers: np.ndarray, views: list[np.ndarray], grouping: _Grouping) -> None:
    groups = grouping.groups
    for points in views:
        partners = near_copies(points, grouping.labels)
        rows = np.flatnonzero(partners != np.arange(len(partners)))
        # Rows that are the same but for a column or two are combinations of codes, not copies.
        are_codes = np.isin((numbers[rows] != numbers[partners[rows]]).sum(1), (1, 2))
        if numbers.shape[1] < _LEAST_COLUMNS_OF_A_COPY or 2 * are_codes.sum() < len(rows):
            groups = link(groups, rows, partners[rows])
    if not grouping.offer(groups, "Near copies"):
        grouping.give_up("Many samples are near copies")


def _orders(samples: Samples) -> Iterator[tuple[np.ndarray, str]]:
    """Each order in which the samples may have been made."""
    if samples.images is not None:
        # Numbers are padded, so that frame 10 follows frame 9.
        names = [_DIGITS.sub(lambda n: n[0].zfill(20), name) for name in samples.names()]
        yield np.argsort(np.array(names, object), kind="stable"), "by file name"
    yield np.argsort(samples.positions), "in the data's order"
    for name, column in samples.columns.items():
        if column.kind == "date":
            yield np.argsort(column.values, kind="stable"), f"by {name!r}"


def _views(samples: Samples, numbers: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The descriptors that tell near copies, and those that tell whether neighbours are alike."""
    if samples.images is not None:
        pixels = samples.images.thumbnails
        assert pixels is not None, "The images have not been screened."
        views = [descriptors.of_layout(pixels), descriptors.of_spectrum(pixels)]
        return views, [*views, descriptors.of_colours(pixels)]
    ranks = descriptors.of_ranks(numbers)
    views = [np.arcsinh(numbers)] if numbers.size else []  # Or spikes would decide each distance.
    if texts := texts_of(samples):
        words = descriptors.of_texts(texts)
        return [np.hstack([words, ranks])], [words, *views]
    return [ranks] if ranks.shape[1] >= _LEAST_COLUMNS_OF_A_COPY else [], views


def _numbers(samples: Samples, kinds: tuple[str, ...]) -> np.ndarray:
    parts = [
        column.values
        for name, column in samples.columns.items()
        if column.kind in kinds and name not in samples.identifiers
    ]
    return descriptors.of_numbers(np.column_stack(parts or [np.empty((len(samples), 0))]))
