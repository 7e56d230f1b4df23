"""From embeddings, or columns of numbers without gaps, to one matrix."""

from dataclasses import dataclass

import numpy as np

from rotaframe.data.matching import as_matrix
from rotaframe.data.samples import Samples
from rotaframe.errors import InputError


@dataclass(frozen=True)
class Stacking:
    def __call__(self, samples: Samples) -> np.ndarray:
        numbers = as_matrix(samples.columns.values())
        if (gaps := np.isnan(numbers)).any():
            row, place = np.argwhere(gaps)[0]
            has_names = len(samples.columns) == numbers.shape[1]
            column = repr(list(samples.columns)[place]) if has_names else place + 1
            raise InputError(
                f"{samples.origin} has a gap in the column {column}, in row "
                f"{samples.positions[row] + 1:,} of its data, and this model cannot take gaps. "
                "Fill it in, or train again on a table that has gaps."
            )
        return numbers
