"""The largest inputs that are accepted. Past them, refusing at once is kinder than thrashing."""

from rotaframe.errors import InputError

MAX_PIXELS = 250_000_000
MAX_ROWS = 20_000_000
MAX_CLASSES = 100_000
MAX_UNPACKED_FILE_BYTES = 4 * 2**30
"""The most that a compressed table may unpack to, in memory."""
MAX_WIDTH = 100_000
"""The most columns of a matrix of features."""
MAX_SPARSE_CELLS = 500_000_000
"""The most rows × columns of a sparse matrix, which fitting makes dense."""


def check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise InputError(
            f"The features have {width:,} columns, and the limit is {MAX_WIDTH:,}. "
            "Reduce them first, for example with scikit-learn's TruncatedSVD."
        )
