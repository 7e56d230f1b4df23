"""Reading the record of a run or a comparison, in any released format, as today's.

Work carries on as it began, so an older record is given the defaults of its day. Format 1 has no
inner features, and mirrors only under the fast recipe. Its first release also predates int8 and
that recipe, and has no "int8" key.
"""

from pathlib import Path
from typing import Any

from rotaframe.errors import InputError
from rotaframe.files import read_json

RUN_FORMAT = 2


def read_run(path: Path) -> dict[str, Any]:
    record = _read(path, "settings")
    if record["format"] == 1:
        settings = record["settings"]
        return {"int8": False} | record | {"settings": settings | _implied_by_format_1(settings)}
    return record


def read_comparison(path: Path) -> dict[str, Any]:
    """Its "terms" are what every trial shares. Its "defaults" stand in for today's."""
    record = _read(path, "terms")
    if record["format"] == 1:
        terms = record["terms"]
        implied = _implied_by_format_1(terms)
        predates_fast = "int8" not in record and terms.get("recipe") == "standard"
        defaults = implied | ({"recipe": "standard"} if predates_fast else {})
        return {"int8": False} | record | {"terms": terms | implied, "defaults": defaults}
    return record


def _implied_by_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    return {"features": "last"} | ({} if settings.get("recipe") == "fast" else {"mirror": "never"})


def _read(path: Path, section: str) -> dict[str, Any]:
    record = read_json(path, newest_format=RUN_FORMAT)
    if not isinstance(record.get(section), dict):
        raise InputError(f"{path} is damaged: it has no {section}.")
    return record
