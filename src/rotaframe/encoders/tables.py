"""A table's numbers, dates and categories, with their gaps."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from scipy.special import ndtr, ndtri
from torch import Tensor

from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.coding import OTHER, Coding
from rotaframe.data.limits import check_width
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import Encoder, Portable, read_tensors, write_tensors
from rotaframe.encoders.vectors import dtype_for

_PIECES = 32
_NUMBERS_PER_BATCH = 2**21
# Values that differ by less than this share of their size were meant to be equal.
_ROUNDING = 64 * np.finfo(np.float64).eps
_DAY = 86_400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)


class Layout(NamedTuple):
    """Which of the matrix's columns each feature comes from, and by what numbers."""

    numbers: Tensor
    """(n,) the columns of numbers and dates."""
    knots: Tensor
    """(n, 33) rising values of each, in float64. The last is repeated if there are fewer."""
    scores: Tensor
    """(n, 33) the normal score of each knot."""
    with_gaps: Tensor
    """The columns that have a flag for a gap."""
    dates: Tensor
    """A column for each of `periods`."""
    periods: Tensor
    categories: Tensor
    """A column for each of `codes`."""
    codes: Tensor


class TableEncoder(Encoder):
    """Maps the (B, columns) matrix of `Coding` to features.

    - A number or a date becomes its normal score, Φ⁻¹(share of training's values below it), in
      straight pieces between quantiles. So neither its unit nor an outlier matters.
    - A gap there gives the median's score, 0, and sets a flag if training had gaps in that column.
    - A date also gives the sine and cosine of its place in the day, the week and the year.
    - Each listed category has a 0/1 feature. Any other sets none.
    """

    kind = "table"
    preprocess: Coding

    def __init__(self, coding: Coding, layout: Layout) -> None:
        super().__init__()
        self.preprocess, self.layout = coding, layout
        self.blocks = {"columns": self(torch.zeros(1, len(coding.columns))).shape[1]}

    @classmethod
    def fit(cls, train: Samples) -> Self | None:
        """None if it has no numbers or dates, and no category that occurs twice."""
        coding = Coding.fit(train)
        place = {name: position for position, name in enumerate(coding.columns)}
        numbers = {n: train.columns[n] for n in coding.columns if n not in coding.categories}
        curves = np.array([_curve(column.values) for column in numbers.values()])
        knots, scores = torch.from_numpy(curves.reshape(-1, 2, _PIECES + 1)).unbind(1)
        cycles = [
            (place[name], period)
            for name in coding.dates
            for period in _PERIODS
            if _goes_round(numbers[name].values, period)
        ]
        codes = [(place[n], c) for n, each in coding.categories.items() for c in range(len(each))]
        layout = Layout(
            torch.tensor([place[name] for name in numbers], dtype=torch.long),
            knots,
            scores.float(),
            torch.tensor([place[name] for name in coding.with_gaps], dtype=torch.long),
            *_columns_and_values(cycles),
            *_columns_and_values(codes),
        )
        if not numbers and not codes:
            return None
        check_width((encoder := cls(coding, layout)).width)
        return encoder

    def forward(self, matrix: Tensor) -> Tensor:
        matrix, layout = matrix.double(), self.layout
        parts = []
        if len(layout.numbers):
            parts.append(self._normal_scores(matrix[:, layout.numbers]))
        if len(layout.with_gaps):
            parts.append(matrix[:, layout.with_gaps].isnan().float())
        if len(layout.dates):
            parts.append(_on_circles(matrix[:, layout.dates] / layout.periods))
        if len(layout.codes):
            parts.append((matrix[:, layout.categories] == layout.codes).float())
        return torch.cat(parts, dim=1)

    def batch_size(self, machine: Machine) -> int:
        return max(1, _NUMBERS_PER_BATCH // (self.layout.knots.numel() + self.width + _PIECES))

    def save(self, folder: Path) -> dict[str, Any]:
        write_tensors(folder / "table.safetensors", **self.layout._asdict())
        return {"coding": asdict(self.preprocess)}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        coding = TypeAdapter(Coding).validate_python(description["coding"])
        return cls(coding, Layout(**read_tensors(folder / "table.safetensors")))

    def portable(self) -> Portable:
        coding, knots = self.preprocess, self.layout.knots
        metadata = {"columns": coding.columns, "categories": coding.categories}
        if coding.categories or coding.dates:
            return Portable("columns", self, self._example, metadata)
        # What matters is the spread of the bulk, whatever lies in the tails.
        steps = knots.diff()
        typical = steps.where(steps > 0, torch.nan).nanmedian(1).values.nan_to_num()
        dtype = dtype_for(knots.median(1).values, _PIECES * typical)
        return Portable("embeddings", self, lambda n: self._example(n).to(dtype), metadata)

    def _normal_scores(self, values: Tensor) -> Tensor:
        knots, scores = self.layout.knots, self.layout.scores
        steps = knots[:, 1:] - knots[:, :-1]
        climbed = ((values[..., None] - knots[:, :-1]) / steps.where(steps > 0, 1)).float()
        reached = scores[:, 0] + (climbed.clamp(0, 1) * (scores[:, 1:] - scores[:, :-1])).sum(2)
        return reached.where(~values.isnan(), 0)

    def _example(self, count: int) -> Tensor:
        layout = self.layout
        matrix = torch.randint(OTHER, 2, (count, len(self.preprocess.columns))).double()
        matrix[:, layout.numbers] = layout.knots.T[torch.randint(_PIECES // 2, (count,))]
        matrix[1::2, layout.with_gaps] = torch.nan
        return matrix


def _curve(column: np.ndarray) -> np.ndarray:
    """(2, 33) knots and their scores. Equal values share the middle of their ranks.

    The knots are evenly spaced in score, not in rank, because rare classes live in the tails.
    """
    values = np.sort(column[np.isfinite(column)].astype(np.float64))
    if not (count := len(values)):
        return np.zeros((2, _PIECES + 1))
    is_new = np.r_[True, np.diff(values) > _ROUNDING * np.abs(values[1:])]
    starts = np.flatnonzero(is_new)
    middles = (starts + np.r_[starts[1:], count]) / 2
    ranks = count * ndtr(np.linspace(1, -1, _PIECES + 1) * ndtri(0.5 / count))
    chosen = np.unique(np.searchsorted(starts, ranks, side="right") - 1)
    curve = np.stack([values[starts[chosen]], ndtri(middles[chosen] / count)])
    return np.pad(curve, [(0, 0), (0, _PIECES + 1 - len(chosen))], mode="edge")


def _goes_round(seconds: np.ndarray, period: float) -> bool:
    """Whether the dates span this period, and fall at more than one place in it."""
    known = seconds[np.isfinite(seconds)]
    return bool(len(known) and np.ptp(known) >= period and np.ptp(known % period) > 0)


def _on_circles(turns: Tensor) -> Tensor:
    """(B, 2k) sines and cosines of (B, k) turns in float64. A gap lies at the centre."""
    known = ~turns.isnan()
    turns = turns.where(known, 0)
    angles = 2 * math.pi * (turns - turns.long()).float()
    return torch.cat([angles.sin() * known, angles.cos() * known], dim=1)


def _columns_and_values(pairs: list[tuple[int, Any]]) -> tuple[Tensor, Tensor]:
    columns, values = torch.tensor(pairs, dtype=torch.float64).reshape(-1, 2).unbind(1)
    return columns.long(), values
