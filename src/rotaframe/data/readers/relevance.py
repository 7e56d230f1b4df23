"""Whether a column says anything about the labels, by a permutation test."""

import re

import numpy as np

from rotaframe.data.readers.table import Cells

# Each character of Chinese, Japanese or Thai counts as a word, as they are written without spaces.
_WORD = r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]|\S*[^\W\d]\S*?(?=\s|$)"
_ROWS_TO_TEST, _LEAST_IN_A_CLASS = 20_000, 20
_PERMUTATIONS, _DEVIATIONS = 30, 3


def words_in(text: str) -> list[str]:
    return re.findall(_WORD, text[:200].lower())


def determines(cells: Cells, labels: Cells) -> bool:
    """Whether rows with the same cell always have the same label."""
    return len(np.unique(cells.codes * len(labels.distinct) + labels.codes)) == len(cells.distinct)


def tells(values: np.ndarray, labels: Cells, *, by_words: bool = False) -> bool:
    """Whether Pearson's χ² of labels and values stands out from that of shuffled labels.

    Floats count by their quartile, and strings as a whole or `by_words`.
    """
    generator, classes = np.random.default_rng(0), labels.codes
    share = max(_ROWS_TO_TEST / len(labels.distinct), _LEAST_IN_A_CLASS) / np.bincount(classes)
    is_tested = generator.random(len(classes)) < share[classes]
    values, classes = values[is_tested], classes[is_tested]
    if values.dtype.kind == "f" and len(np.unique(values)) > 4:
        quartiles = np.nanquantile(values, [0.25, 0.5, 0.75, 1])
        values = np.searchsorted(quartiles, values) + np.searchsorted(quartiles, values, "right")
    tokens = [set(words_in(each)) if by_words else [str(each)] for each in values]
    rows = np.repeat(np.arange(len(tokens)), list(map(len, tokens)))
    index: dict[str, int] = {}
    codes = np.array([index.setdefault(t, len(index)) for each in tokens for t in each], np.int64)

    def statistic(classes: np.ndarray) -> float:
        pairs, counts = np.unique(codes * len(share) + classes[rows], return_counts=True)
        code, label = np.divmod(pairs, len(share))
        return (counts**2 / np.bincount(codes)[code] / np.bincount(classes[rows])[label]).sum()

    chance = [statistic(generator.permutation(classes)) for _ in range(_PERMUTATIONS)]
    return bool(statistic(classes) > np.mean(chance) + _DEVIATIONS * np.std(chance) + 1e-9)
