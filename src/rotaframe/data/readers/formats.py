"""Telling what a source is without opening it."""

import os
from pathlib import Path
from typing import Any

WORKBOOK_SUFFIXES = (".ods", ".xls", ".xlsm", ".xlsx")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
ARFF_SUFFIXES = (".arff", ".dat")
TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".data"),
    *(*WORKBOOK_SUFFIXES, ".parquet", *JSON_SUFFIXES, *ARFF_SUFFIXES),
)


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_file(path: str | Path) -> bool:
    """False, and no error, for a cell that is too long to be a path."""
    return os.path.isfile(path)  # noqa: PTH113


def is_frame(source: Any) -> bool:
    """Whether this is a table of pandas, Polars or Arrow, none of which is imported to tell."""
    is_known = hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")
    return is_known and hasattr(source, "columns")
