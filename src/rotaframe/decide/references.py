"""Ordinary values of each column, which stand in for a row's own to see what those did."""

from collections import Counter
from typing import Any

import numpy as np

from rotaframe.data.kinds.column import Column, Form
from rotaframe.data.matching import match_columns
from rotaframe.data.samples import Samples

References = dict[str, list[Any]]
"""For each column, a value from each quarter of the training rows. A missing number is None."""

CELL_KINDS = ("number", "date", "category")
WIDEST_TABLE_AS_VECTOR = 100
"""A narrow matrix is a table without names, and a wide one is an embedding."""

_QUARTERS, _MOST_ROWS = 4, 20_000
_LEAST_ROWS_TO_NAME, _MOST_TO_NAME, _LEAST_ROWS_TO_AVERAGE = 10, 100, 3
_RARE = "(a rare value)"


def cells_of(samples: Samples) -> dict[str, Column]:
    """The columns of numbers, dates and categories. Those of a matrix are named by place."""
    (name, first), *others = samples.columns.items()
    if not others and first.kind == "vector" and first.form.width <= WIDEST_TABLE_AS_VECTOR:
        places = {f"column {place + 1}": Form("number") for place in range(first.form.width)}
        return match_columns(samples.origin, {name: first}, places)
    return {name: each for name, each in samples.columns.items() if each.kind in CELL_KINDS}


def find_references(train: Samples) -> References:
    """A model is handed on, so a number is the mean of several rows', and no category is rare."""
    some = train.take(np.arange(0, len(train), 1 + len(train) // _MOST_ROWS))
    middles = ((np.arange(_QUARTERS) + 0.5) / _QUARTERS * len(some)).astype(int)
    reach, references = max(_LEAST_ROWS_TO_AVERAGE, len(some) // 32), {}
    for name, column in cells_of(some).items():
        if column.kind == "category":
            ordered = Counter(column.values).most_common()
            found = np.searchsorted(np.cumsum([count for _, count in ordered]), middles, "right")
            chosen = [ordered[place] for place in found]
            least = _LEAST_ROWS_TO_NAME if len(ordered) <= _MOST_TO_NAME else len(some) / _QUARTERS
            references[name] = [value if n >= least else _RARE for value, n in chosen]
        else:
            values = np.sort(column.values.astype(float))
            means = [values[max(0, at - reach) : at + reach].mean() for at in middles]
            references[name] = [float(f"{m:.12g}") if np.isfinite(m) else None for m in means]
    return references
