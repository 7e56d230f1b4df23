"""Reading the record of a run or a comparison, in any released format, as today's.

Work carries on as it began, so an older record is given the defaults of its day.

- Format 1 has no inner features, and mirrors only under the fast recipe. Its first release also
  predates int8 and that recipe, and has no "int8" key.
- Under the fast recipe, formats 1 and 2 neither refit the head nor end on lighter augmentation.
- Without a "bf16" key, a CPU works in bf16 only if the settings ask for it.
"""

from pathlib import Path
from typing import Any

from rotaframe.errors import InputError
from rotaframe.files import read_json

RUN_FORMAT = 3

_NO_ROUNDING = {"int8": False, "bf16": False}


def read_run(path: Path) -> dict[str, Any]:
    record = _read(path, "settings")
    settings = record["settings"] | _implied(record["format"], record["settings"])
    return _NO_ROUNDING | record | {"settings": settings}


def read_comparison(path: Path) -> dict[str, Any]:
    """Its "terms" are what every trial shares. Its "defaults" stand in for today's."""
    record = _read(path, "terms")
    terms = record["terms"]
    implied = _implied(record["format"], terms)
    defaults = record.get("defaults", {}) | implied
    if "int8" not in record and terms.get("recipe") == "standard":
        defaults["recipe"] = "standard"
    return _NO_ROUNDING | record | {"terms": terms | implied, "defaults": defaults}


def _implied(version: int, settings: dict[str, Any]) -> dict[str, Any]:
    is_fast = settings.get("recipe") == "fast"
    implied: dict[str, Any] = {}
    if version < 2:
        implied |= {"features": "last"} if is_fast else {"features": "last", "mirror": "never"}
    if version < 3 and is_fast:
        implied["refit"] = "never"
        # Naming the recipe's own augmentation of the time keeps it to the last epoch.
        epochs = settings.get("epochs")
        if isinstance(epochs, int) and epochs >= 60 and settings.get("augment") is None:
            implied["augment"] = "autoaugment"
    return implied


def _read(path: Path, section: str) -> dict[str, Any]:
    record = read_json(path, newest_format=RUN_FORMAT)
    if not isinstance(record.get(section), dict):
        raise InputError(f"{path} is damaged: it has no {section}.")
    return record
