"""A table's numbers, dates and categories, with their gaps."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from rotaframe.compute.arrays import Array, ArrayRecord, cast, namespace, read_arrays, write_arrays
from rotaframe.data.kinds.coding import OTHER, Coding
from rotaframe.data.limits import check_width
from rotaframe.data.samples import Samples
from rotaframe.encoders.columns import ROUNDING, dead_columns, distinct_columns, is_table
from rotaframe.encoders.encoder import ArrayEncoder, Portable
from rotaframe.encoders.vectors import dtype_for

_PIECES = 32
_VALUES_A_KNOT = 3
_DAY = 86_400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)
# A wide table's columns share these 0/1 features, down to the least.
_FLAGS_IN_ALL, _LEAST_FLAGS, _MOST_FLAGS = 1000, 10, 100
_LEAST_CODES = 50
# The largest prime that single precision holds exactly.
_LARGEST_CODE = 16_777_213


@dataclass(frozen=True, eq=False)
class Layout(ArrayRecord):
    """Maps the (B, columns) matrix of `Coding` to features.

    - A number or a date becomes its normal score, Φ⁻¹(share of training's values below it), in
      straight pieces between quantiles. So neither its unit nor an outlier matters.
    - A gap there gives the median's score, 0, and sets a flag if training had gaps in that column.
    - A date also gives the sine and cosine of its place in the day, the week and the year.
    - Each of the commonest categories has a 0/1 feature. Any other sets none.
    - Last come the codes, as whole numbers, for a head that looks values up.
    """

    numbers: Array
    """(n,) the columns of numbers and dates."""
    knots: Array
    """(n, 33) rising values of each, in float64. The last is repeated if there are fewer."""
    scores: Array
    """(n, 33) the normal score of each knot, or its negative."""
    with_gaps: Array
    """The columns that have a flag for a gap."""
    dates: Array
    """A column for each of `periods`."""
    periods: Array
    categories: Array
    """A column for each of `codes`."""
    codes: Array
    looked_up: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The columns of categories, and of whole numbers that may be codes."""

    def __call__(self, matrix: Array) -> Array:
        xp, matrix, parts = namespace(matrix), cast(matrix, "float64"), []
        if len(self.numbers):
            parts.append(self._normal_scores(matrix[:, self.numbers]))
        if len(self.with_gaps):
            parts.append(xp.isnan(matrix[:, self.with_gaps]))
        if len(self.dates):
            parts.append(_on_circles(matrix[:, self.dates] / self.periods))
        if len(self.codes):
            parts.append(matrix[:, self.categories] == self.codes)
        if len(self.looked_up):
            values = matrix[:, self.looked_up]
            parts.append(
                cast(xp.where(abs(values) < 2.0**62, values, OTHER), "int64") % _LARGEST_CODE
            )
        return xp.hstack([cast(part, "float32") for part in parts])

    def _normal_scores(self, values: Array) -> Array:
        xp, knots, scores = namespace(values), self.knots, self.scores
        steps = knots[:, 1:] - knots[:, :-1]
        climbed = cast((values[..., None] - knots[:, :-1]) / (steps + (steps == 0)), "float32")
        reached = scores[:, 0] + (climbed.clip(0, 1) * (scores[:, 1:] - scores[:, :-1])).sum(2)
        return xp.where(xp.isnan(values), 0, reached)


class TableEncoder(ArrayEncoder):
    """Its features depend neither on the columns' order nor on any that is constant or a repeat."""

    kind = "table"
    landmarks = 300
    preprocess: Coding
    transform: Layout

    def __init__(self, coding: Coding, layout: Layout, columns: int) -> None:
        self.preprocess, self.transform, self.columns = coding, layout, columns
        width, codes = layout(np.zeros((1, columns))).shape[1], len(layout.looked_up)
        self.blocks = {"columns": width - codes} | ({"codes": codes} if codes else {})
        self.numbers_per_sample = layout.knots.size + width + columns

    @classmethod
    def fit(cls, train: Samples, weights: np.ndarray | None, seed: int) -> Self | None:
        """None unless some number, date or gap varies, or some category occurs twice."""
        if not is_table(train):
            return None
        matrix = (coding := Coding.fit(train, weights))(train)
        place = {name: position for position, name in enumerate(coding.columns)}
        listed = {place[name]: len(values) for name, values in coding.categories.items()}
        numeric = np.setdiff1d(range(matrix.shape[1]), list(listed))
        with_gaps = numeric[np.isnan(matrix).any(0)[numeric]]
        numeric = np.delete(numeric, dead_columns(matrix[:, numeric], train.labels))
        # Trees draw columns by their place, so the order and the signs must follow from the values.
        distinct = sorted(distinct_columns(matrix[:, numeric]), key=lambda each: abs(each[1]))
        numbers = numeric[[index for index, _ in distinct]]
        curves = np.reshape([_curve(matrix[:, index]) for index in numbers], (-1, 2, _PIECES + 1))
        scores = curves[:, 1] * np.sign([each for _, each in distinct])[:, None]
        cycles = [
            (place[name], period)
            for name in coding.dates
            for period in _PERIODS
            if _goes_round(matrix[:, place[name]], period)
        ]
        most = np.clip(_FLAGS_IN_ALL // max(1, len(listed)), _LEAST_FLAGS, _MOST_FLAGS)
        flags = [(index, code) for index, size in listed.items() for code in range(min(size, most))]
        if not (len(numbers) or len(with_gaps) or flags):
            return None
        codes = [index for index in numbers if _may_be_codes(matrix[:, index])]
        has_many_values = codes or max(listed.values(), default=0) > most
        layout = Layout(
            numbers,
            curves[:, 0],
            scores.astype(np.float32),
            with_gaps,
            *_columns_and_values(cycles),
            *_columns_and_values(flags),
            np.array([*listed, *codes] if has_many_values else [], np.int64),
        )
        check_width((encoder := cls(coding, layout, matrix.shape[1])).width)
        return encoder

    def save(self, folder: Path) -> dict[str, Any]:
        write_arrays(folder / "table.safetensors", **vars(self.transform))
        return {"coding": asdict(self.preprocess), "columns": self.columns}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        coding = TypeAdapter(Coding).validate_python(description["coding"])
        layout = Layout(**read_arrays(folder / "table.safetensors"))
        return cls(coding, layout, description.get("columns", len(coding.columns)))

    def portable(self) -> Portable:
        coding, layout = self.preprocess, self.transform
        metadata = {"columns": coding.columns, "categories": coding.categories}
        if coding.categories or coding.dates:
            return Portable("columns", layout, self._example, metadata)
        # What matters is the spread of the bulk, whatever lies in the tails, but a code is exact.
        typical = np.ma.median(np.ma.masked_equal(np.diff(layout.knots), 0), axis=1).filled(0)
        dtype = dtype_for(np.median(layout.knots, axis=1), _PIECES * typical)
        if abs(layout.knots[np.isin(layout.numbers, layout.looked_up)]).max(initial=0) > 2**23:
            dtype = np.float64
        metadata = metadata if len(coding.columns) == self.columns else {}
        return Portable("embeddings", layout, lambda *a: self._example(*a).astype(dtype), metadata)

    def _example(self, generator: np.random.Generator, count: int) -> np.ndarray:
        layout = self.transform
        matrix = generator.integers(OTHER, 2, (count, self.columns)).astype(np.float64)
        matrix[:, layout.numbers] = layout.knots.T[generator.integers(_PIECES // 2, size=count)]
        matrix[1::2, layout.with_gaps] = np.nan
        return matrix


def _curve(column: np.ndarray) -> np.ndarray:
    """(2, 33) knots and their scores. Equal values share the middle of their ranks.

    The knots are evenly spaced in score, not in rank, because rare classes live in the tails. Each
    is the mean of three neighbouring values, so that a saved model holds no one row's.
    """
    from scipy.special import ndtr, ndtri

    count = len(values := np.sort(column[np.isfinite(column)]))
    starts = np.flatnonzero(np.r_[True, np.diff(values) > ROUNDING * np.abs(values[1:])])
    scores = ndtri((starts + np.r_[starts[1:], count]) / 2 / count)
    size = min(_VALUES_A_KNOT, max(1, count // 2))
    ranks = count * ndtr(np.linspace(1, 0, _PIECES // 2, endpoint=False) * ndtri(0.5 / count))
    lower = (np.minimum(ranks, count // 2 - size).clip(min=0) // size * size).astype(int)
    windows = np.r_[lower, count - size - lower][:, None] + np.arange(size)
    knots = np.unique((values[windows] / size).sum(1))
    curve = np.stack([knots, np.interp(knots, values[starts], scores)])
    return np.pad(curve, [(0, 0), (0, _PIECES + 1 - len(knots))], mode="edge")


def _may_be_codes(column: np.ndarray) -> bool:
    """Whether these are many whole numbers that recur. Cross-validation shows if they are codes."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    are_many = len(values) >= _LEAST_CODES and counts[counts > 1].sum() > len(column) / 2
    return bool(are_many and not (values % 1).any())


def _goes_round(seconds: np.ndarray, period: float) -> bool:
    """Whether the dates span this period, and fall at more than one place in it."""
    known = seconds[np.isfinite(seconds)]
    return bool(len(known) and np.ptp(known) >= period and np.ptp(known % period) > 0)


def _on_circles(turns: Array) -> Array:
    """(B, 2k) sines and cosines of (B, k) turns in float64. A gap lies at the centre."""
    xp = namespace(turns)
    turns = xp.where(known := ~xp.isnan(turns), turns, 0)
    angles = 2 * math.pi * cast(turns - cast(turns, "int64"), "float32")
    return xp.hstack([xp.sin(angles) * known, xp.cos(angles) * known])


def _columns_and_values(pairs: list[tuple[Any, Any]]) -> tuple[np.ndarray, np.ndarray]:
    columns, values = np.array(pairs, dtype=np.float64).reshape(-1, 2).T
    return columns.astype(np.int64), values
