"""Which values of a table are far outside those of training.

This is handed over with a model, so it holds no cell: bounds are rounded outwards to numbers that
no column would have, and categories are reduced to ten bits of a checksum.
"""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rotaframe.data.kinds.column import Column, Form, Schema
from rotaframe.data.samples import Samples
from rotaframe.decide.references import WIDEST_TABLE_AS_VECTOR

_FENCE = 3
"""In interquartile ranges: Tukey's "far out"."""
_TAILS = (0.02, 0.01, 0.005, 0.002, 0.001, 0)
_MOST_OUTSIDE = 0.04
_LEAST_CLASS_SIZE = 5
_MOST_ROWS = 20_000
_STRING_KINDS = ("category", "text")
_BUCKETS = 1024
_MOST_CATEGORIES = 100
_MOST_SINGLETONS = 0.01


@dataclass(frozen=True)
class Ranges:
    """Of n columns of numbers or dates, and m of categories or texts, in the schema's order."""

    bounds: np.ndarray
    """(C, 2, n) the least and the greatest usual value, for an answer of each class."""
    has_gaps: np.ndarray
    """(n,)"""
    has_zeros: np.ndarray
    """(n,) Zero often means "none", so it is judged apart from the other values."""
    is_seen: np.ndarray
    """(m, buckets) with gaps in the first. Where new values are normal, all the others are set."""
    outside_share: np.ndarray
    """(n + m,) of the training rows."""

    @classmethod
    def fit(cls, train: Samples) -> Self:
        """A number is far out if it is beyond Tukey's fences, and in its column's and class's tail.

        The tails are the widest that leave 96% of the training rows with no such number.
        """
        numbers, strings = _numbers(train), _strings(train)
        seen = np.array([_seen(each) for each in strings], bool).reshape(-1, _BUCKETS)
        flags = np.isnan(numbers).any(0), (numbers == 0).any(0)
        order = np.random.default_rng(0).permutation(len(train))
        by_class = order[np.argsort(train.labels[order], kind="stable")]
        parts = [order, *np.split(by_class, np.cumsum(train.counts)[:-1])]
        parts = [rows[: _MOST_ROWS * (len(rows) >= _LEAST_CLASS_SIZE)] for rows in parts]
        whole, *own = (np.sort(np.where((x := numbers[p]) == 0, np.nan, x), 0) for p in parts)
        fences, some = _fences(whole), train.take(order[:_MOST_ROWS])
        for tail in _TAILS:
            shared = _widest(fences, _quantiles(whole, tail))
            bounds = np.array([_widest(shared, _quantiles(each, tail)) for each in own])
            ranges = _rounded_outwards(bounds), *flags, seen
            outside = cls(*ranges, np.empty(0)).outside(some, some.labels)
            if outside.any(1).mean() <= _MOST_OUTSIDE:
                break
        return cls(*ranges, outside.mean(0))

    def outside(self, samples: Samples, answers: np.ndarray) -> np.ndarray:
        """(B, n + m) whether a value is far out or new, or missing where none was."""
        numbers = _numbers(samples, len(self.has_gaps))
        is_far = (numbers < self.bounds[answers, 0]) | (numbers > self.bounds[answers, 1])
        is_far &= ~((numbers == 0) & self.has_zeros)
        is_far |= np.isnan(numbers) & ~self.has_gaps
        strings = zip(self.is_seen, _strings(samples), strict=True)
        return np.column_stack([is_far, *(~seen[_buckets(c.values)] for seen, c in strings)])


def column_names(schema: Schema) -> list[str]:
    """In the order of `Ranges.outside`."""
    names: list[str] = []
    for name, form in schema.items():
        if _is_numeric(form):
            places = (f"column {place + 1}" for place in range(form.width))
            names += places if form.kind == "vector" else [name]
    return names + [name for name, form in schema.items() if form.kind in _STRING_KINDS]


def _is_numeric(form: Form, widest: int = WIDEST_TABLE_AS_VECTOR) -> bool:
    return form.kind in ("number", "date", "vector") and form.width <= widest


def _numbers(samples: Samples, widest: int = WIDEST_TABLE_AS_VECTOR) -> np.ndarray:
    parts = [each.values for each in samples.columns.values() if _is_numeric(each.form, widest)]
    return np.column_stack([np.empty((len(samples), 0)), *parts])


def _strings(samples: Samples) -> list[Column]:
    return [each for each in samples.columns.values() if each.kind in _STRING_KINDS]


def _buckets(values: Iterable[str]) -> list[int]:
    checksums = (zlib.crc32(value.encode(errors="replace")) for value in values)
    return [1 + each % (_BUCKETS - 1) if each else 0 for each in checksums]


def _seen(column: Column) -> np.ndarray:
    """The share of values that occur once is the chance of a new one (Good, 1953)."""
    counts = Counter(column.values)
    singletons = sum(count == 1 for count in counts.values()) / len(column)
    is_open = len(counts) > _MOST_CATEGORIES or singletons > _MOST_SINGLETONS
    seen = np.full(_BUCKETS, is_open or column.kind == "text")
    seen[0] = False
    seen[_buckets(counts)] = True
    return seen


def _quantiles(ordered: np.ndarray, tail: float) -> np.ndarray:
    """(2, n) with this share of each sorted column below and above. NaN for one with no value."""
    if not len(ordered):
        return np.full((2, ordered.shape[1]), np.nan)
    last = (~np.isnan(ordered)).sum(0) - 1
    inset = (tail * last).astype(int)
    return np.take_along_axis(ordered, np.stack([inset, last - inset]), 0)


def _fences(ordered: np.ndarray) -> np.ndarray:
    """(2, n). Below a positive column, the fence is on a log scale: smaller units lead there."""
    lower, upper = _quantiles(ordered, 0.25)
    # The quartiles of a few values are uncertain.
    reach = _FENCE * (1 + 10 / (~np.isnan(ordered)).sum(0).clip(min=1))
    is_positive = _quantiles(ordered, 0)[0] > 0
    on_log_scale = lower * np.where(is_positive, lower / upper, 1) ** reach
    low = np.where(is_positive, on_log_scale, lower - reach * (upper - lower))
    return np.stack([low, upper + reach * (upper - lower)])


def _widest(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])


def _rounded_outwards(bounds: np.ndarray) -> np.ndarray:
    """To a grid of an eighth of a bound's size or of its range, and a third of a step more."""
    sign, span = np.array([[-1], [1]]), np.diff(bounds, axis=1)
    size = np.fmin(np.abs(bounds), np.where(span > 0, span, np.inf))
    step = 2 ** np.floor(np.log2(np.where(size > 0, size, 1)) - 3)
    rounded = sign * step * (np.ceil(sign * bounds / step) + 1 / 3)
    return np.where(np.isnan(rounded), sign * np.finfo(float).max, rounded)
