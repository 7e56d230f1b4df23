"""Options that settle how a data source is read."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from rotaframe.options import Options


class Reading(Options):
    root: Path | None = None
    """The folder that a table's or list's paths start from. Default: the file's own."""
    label_column: str | None = None
    """A table's column of class names. Default: the one called label, class or the like."""
    path_column: str | None = None
    """A table's column of image paths. Default: the one that holds image file names."""
    group_column: str | None = None
    """Rows with the same value here stay on one side of every split. Default: group."""
    ignore_columns: tuple[str, ...] = ()
    """Columns of a table of numbers that are not features."""
    separator: str | None = None
    """A table's separator, one character or "tab". Default: detected."""
    decimal: Literal["point", "comma"] | None = None
    """A table's decimal mark. Default: detected."""
    encoding: str | None = None
    """A text file's encoding. Default: detected."""
    sheet: str | None = None
    """The sheet of a workbook to read."""
    imbalance: float | None = Field(default=None, ge=1)
    """Make the training set long-tailed at this ratio, by the standard CIFAR-LT protocol."""
