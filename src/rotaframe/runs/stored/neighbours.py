"""A run's training samples as points, for naming those that a new sample is most like."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from rotaframe.decide.logits import best_columns
from rotaframe.files import atomically

NEIGHBOURS = "neighbours.safetensors"

_MOST_NUMBERS = 2**24
_NEAREST, _ROWS_AT_ONCE = 3, 256


@dataclass(frozen=True)
class Neighbours:
    """They are compared by cosine, about their mean, and kept to eight bits a number."""

    file: Path
    embed: Callable[[np.ndarray], np.ndarray]
    """From features to a space where distance follows class."""

    def write(self, features: np.ndarray, names: np.ndarray, labels: np.ndarray) -> None:
        """Of N samples with these class names. Common classes are cut, to bound the file."""
        from rotaframe.data.splits import classes_in_turn  # A bundle has no SciPy.

        order = classes_in_turn(np.unique(labels, return_inverse=True)[1])
        rows = order[: _MOST_NUMBERS // self.embed(features[:1]).size]
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        points = np.concatenate([self.embed(features[part]) for part in parts])
        shown = [f"{name} ({label})" for name, label in zip(names[rows], labels[rows], strict=True)]
        points -= (centre := points.mean(0))
        points *= 127 / np.abs(points).max(1, keepdims=True).clip(min=1e-30)
        arrays = {"points": points.round().astype(np.int8, order="C"), "centre": centre}
        arrays["names"] = np.frombuffer(json.dumps(shown).encode(), np.uint8)
        with atomically(self.file) as partial:
            save_file(arrays, partial)

    def __call__(self, features: np.ndarray) -> list[tuple[str, ...]]:
        """For each of (B, d) features, the names of the nearest, in order."""
        points, centre, names = self._opened
        parts = np.array_split(self.embed(features) - centre, 1 + len(features) // _ROWS_AT_ONCE)
        return [tuple(names[n]) for part in parts for n in best_columns(part @ points.T, _NEAREST)]

    @cached_property
    def _opened(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        arrays = load_file(self.file)
        points = arrays["points"].astype(np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True).clip(min=1)
        return points, arrays["centre"], np.array(json.loads(arrays["names"].tobytes()), object)
