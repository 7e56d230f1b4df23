"""The largest inputs that are accepted. Past them, refusing at once is kinder than thrashing."""

from rotaframe.errors import InputError

MAX_PIXELS = 250_000_000
MAX_ROWS = 20_000_000
MAX_CLASSES = 100_000
MAX_NUMBER = 3.4028234663852886e38
"""The largest size of a number in a table, which is single precision's."""
MAX_WIDTH = 100_000
"""The most columns of a matrix of features."""
MAX_SPARSE_CELLS = 500_000_000
"""The most rows × columns of a sparse matrix, which fitting makes dense."""


def most_unpacked_bytes(packed_bytes: int) -> int:
    """Real data shrinks far less than this, and a decompression bomb far more."""
    return max(2**29, 200 * packed_bytes)


def check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise InputError(
            f"The features have {width:,} columns, and the limit is {MAX_WIDTH:,}. "
            "Reduce them first, for example with scikit-learn's TruncatedSVD."
        )
