"""Cheap vectors that lie close together where samples are alike. None needs a backbone."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.fft import dctn

_WIDTH = 128
_ROWS_AT_ONCE = 8192
_MOST_LEVELS_OF_A_CODE = 10
_CHARACTERS_READ = 1000
_NOT_A_WORD = re.compile(r"[\W_]+")


def of_numbers(matrix: np.ndarray) -> np.ndarray:
    """The standardised columns of an (N, d) matrix, projected at random if there are over 128.

    Rows that share a few flags or grades are not related, so only finely graded columns count.
    The map is affine, which keeps straight lines straight. A missing value becomes the median.
    """
    ordered = np.sort(matrix[:: 1 + len(matrix) // _ROWS_AT_ONCE].astype(float), axis=0)
    ordered = ordered[:, graded := (np.diff(ordered, axis=0) > 0).sum(0) >= _MOST_LEVELS_OF_A_CODE]
    if not graded.any():
        return np.empty((len(matrix), 0), np.float32)
    low, middle, high = np.nanquantile(ordered, [0.01, 0.5, 0.99], axis=0)
    scale = np.nanstd(np.where(low < high, ordered.clip(low, high), ordered), axis=0)
    width, parts = len(scale), []
    projection = np.random.default_rng(0).normal(0, _WIDTH**-0.5, (width, _WIDTH))
    for rows in np.array_split(matrix, 1 + len(matrix) // _ROWS_AT_ONCE):
        scores = np.nan_to_num((rows[:, graded] - middle) / scale).clip(-1e6, 1e6)
        parts.append((scores @ projection if width > _WIDTH else scores).astype(np.float32))
    return np.concatenate(parts)


def of_ranks(numbers: np.ndarray) -> np.ndarray:
    """Each of (N, d) numbers' rank in its column, from 0 to 1, with ties broken at random.

    So two rows are no closer for sharing a value that many share. A column that is mostly one
    value would be mostly noise, and is left out.
    """
    generator, ranks = np.random.default_rng(0), np.empty_like(numbers)
    for column, values in zip(ranks.T, numbers.T, strict=True):
        rows = generator.permutation(len(values))
        column[rows[values[rows].argsort(kind="stable")]] = np.linspace(0, 1, len(values))
    return ranks[:, (numbers == np.median(numbers, axis=0)).mean(0) < 0.5]


def of_texts(texts: Sequence[str]) -> np.ndarray:
    """(N, 128) unit vectors of hashed character trigrams, blind to case and punctuation."""
    parts = []
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        plain = [
            f" {_NOT_A_WORD.sub(' ', text[:_CHARACTERS_READ].casefold()).strip()} "
            for text in texts[start : start + _ROWS_AT_ONCE]
        ]
        codes = np.frombuffer("".join(plain).encode("utf-32-le"), np.uint32).astype(np.uint64)
        rows = np.repeat(np.arange(len(plain)), list(map(len, plain)))
        hashes = (codes[:-2] << 42 | codes[1:-1] << 21 | codes[2:]) * 0x9E3779B97F4A7C15
        hashes = ((hashes ^ hashes >> 32) * 0x9E3779B97F4A7C15 >> 32).astype(np.int64)
        signs = (2 * (hashes // _WIDTH % 2) - 1) * (rows[:-2] == rows[2:])
        sums = np.bincount(rows[2:] * _WIDTH + hashes % _WIDTH, signs, len(plain) * _WIDTH)
        parts.append(_unit(sums.reshape(-1, _WIDTH).astype(np.float32)))
    return np.concatenate(parts)


def of_layout(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors of (N, side, side, 3) pixels, blind to brightness and contrast."""
    return _unit(thumbnails - thumbnails.mean((1, 2, 3), np.float32, keepdims=True))


def of_spectrum(thumbnails: np.ndarray) -> np.ndarray:
    """As `of_layout`, and blind to flips and quarter turns too."""
    amplitudes = np.abs(dctn(of_layout(thumbnails).reshape(thumbnails.shape), axes=(1, 2)))
    return _unit(amplitudes + amplitudes.swapaxes(1, 2))


def of_colours(thumbnails: np.ndarray) -> np.ndarray:
    """Quantiles of brightness and hue, which last while the camera or its subject moves."""
    opponents = np.array([[1, 3, 0], [1, -3, 3], [1, 0, -3]], np.float32) / 765
    pixels = thumbnails.reshape(len(thumbnails), -1, 3) @ opponents
    return np.sort(pixels, axis=1)[:, 2::4].reshape(len(pixels), -1)


def _unit(arrays: np.ndarray) -> np.ndarray:
    rows = arrays.reshape(len(arrays), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)
