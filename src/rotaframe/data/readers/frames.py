"""The rows of a pandas or Polars frame, for an estimator that is given its labels apart."""

from typing import Any

from rotaframe.data.kinds.column import Schema
from rotaframe.data.readers.records import from_frame
from rotaframe.data.readers.table import Cells
from rotaframe.data.readers.tables import read_table, read_table_inputs
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples

_ORIGIN = "the data frame"


def read_frame(frame: Any, labels: Any = None) -> Samples:
    """Every row, with the columns that training would take and their `schema`.

    The (N,) `labels` only decide whether ids that repeat and short texts are inputs. Columns that
    are no inputs, such as row numbers, are named in `left_out`.
    """
    table = from_frame(_ORIGIN, frame)
    codes = [0] * len(table) if labels is None else Cells.of("label", labels).codes
    return read_table(table, Reading(), None, Cells.of("label", codes))["train"]


def read_frame_as(frame: Any, schema: Schema) -> Samples:
    """The columns of `schema`, in its order, each read as it was in training."""
    return read_table_inputs(from_frame(_ORIGIN, frame), Reading(), schema).with_columns(schema)
