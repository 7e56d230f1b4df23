"""The record of a run or a comparison, in any released format."""

from pathlib import Path
from typing import Any

from rotaframe.errors import InputError
from rotaframe.files import read_json

RUN_FORMAT = 5
IN_MEMORY = "(given in Python)"
"""Stands in a record for the path of data that had none."""


def read_run(path: Path) -> dict[str, Any]:
    record = _read(path, "settings")
    if "fingerprint" not in record:
        raise InputError(f"{path} is damaged: it has no fingerprint.")
    return record


def read_comparison(path: Path) -> dict[str, Any]:
    """Its "terms" are what every trial shares."""
    return _read(path, "terms")


def _read(path: Path, section: str) -> dict[str, Any]:
    record = read_json(path, newest_format=RUN_FORMAT)
    if not isinstance(record.get(section), dict):
        raise InputError(f"{path} is damaged: it has no {section}.")
    return record
