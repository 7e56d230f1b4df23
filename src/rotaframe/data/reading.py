"""Options that settle how a data source is read."""

from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from rotaframe.options import Options


class Reading(Options):
    root: Path | None = None
    """The folder that a table's or list's paths start from. Default: the file's own."""
    label_file: str | None = None
    """A folder's file of labels, or "none" for its class folders. Default: detected."""
    nested_folders: bool = False
    """The innermost folders are the classes, and those around them are groups, such as families."""
    label_column: str | None = None
    """A table's column of class names. Default: the one called label, class or the like.
    For a 0/1 column a class, name them all, with commas between."""
    missing_labels: tuple[str, ...] | None = None
    """Labels that mean "no label", besides an empty cell. Default: NaN, unlabelled and the like."""
    path_column: str | None = None
    """A table's column of image paths. Default: the one that holds image file names."""
    text_column: str | None = None
    """A table's column of texts, or several with commas between. Default: the one of prose."""
    split_column: str | None = None
    """A table's column of train, val and test, or of True for validation. Default: detected."""
    group_column: str | None = None
    """Rows with the same value here stay on one side of every split. Default: group."""
    ignore_columns: tuple[str, ...] = ()
    """Columns that are not inputs, with commas between."""
    keep_columns: tuple[str, ...] = ()
    """Columns that are inputs, though they look like identifiers or lie beside images."""
    category_columns: tuple[str, ...] = ()
    """Columns that are categories, though they look like numbers, dates or texts."""
    separator: str | None = None
    """A table's separator, one character or "tab". Default: detected."""
    decimal: Literal["point", "comma"] | None = None
    """A table's decimal mark. Default: as in training, or detected."""
    dates: Literal["day-first", "month-first"] | None = None
    """How to read a date such as 01/02/2024. Default: as in training, or detected."""
    encoding: str | None = None
    """The encoding of a text file, or of the names in a zip. Default: detected."""
    sheet: str | None = None
    """The sheet of a workbook to read."""
    imbalance: float | None = Field(default=None, ge=1)
    """Make the training set long-tailed at this ratio, by the standard CIFAR-LT protocol."""

    @field_validator("label_file", mode="before")
    @classmethod
    def _as_text(cls, path: object) -> object:
        return str(path) if isinstance(path, Path) else path

    @field_validator(
        "missing_labels", "ignore_columns", "keep_columns", "category_columns", mode="before"
    )
    @classmethod
    def _as_list(cls, names: object) -> object:
        return (names,) if isinstance(names, str) else names
