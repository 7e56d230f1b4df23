"""Reading the record of a run or a comparison, in any released format, as today's.

Work carries on as it began, so an older record is given the defaults of its day.

- Format 1 has no inner features, and mirrors only under the fast recipe. Its first release also
  predates int8 and that recipe, and has no "int8" key.
- Under the fast recipe, formats 1 and 2 neither refit the head nor end on lighter augmentation.
- Formats 1 to 3 have no plan. Their "int8" and "bf16" keys say which rounding they may take up, but
  under `--tune auto` the first was not kept. They use their backbones' features of the time, and
  may part copies between training and validation. Their tuning moves batch norms' statistics.
  Their frozen heads have no probe.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import TypeAdapter

from rotaframe.compute.precision import Precision
from rotaframe.data.splits import MOST_HELD_OUT_PER_CLASS
from rotaframe.errors import InputError
from rotaframe.files import read_json
from rotaframe.runs.planning.plan import Plan

RUN_FORMAT = 5
IN_MEMORY = "(given in Python)"
"""Stands in a record for the path of data that had none."""


@dataclass(frozen=True)
class Commitments:
    """What a run or a comparison that has begun must keep to. The defaults bind nothing."""

    plan: Plan = ()
    precisions: frozenset[Precision] = frozenset(get_args(Precision))
    is_first_release: bool = False
    most_held_out: int | None = None
    """A comparison plans afresh, but all of its trials must have one validation set."""

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self:
        if record["format"] >= 4:
            plan = TypeAdapter(Plan).validate_python(record["plan"])
            precisions = frozenset[Precision](["fp32", *(stage.precision for stage in plan)])
            return cls(plan, precisions, most_held_out=plan[-1].most_held_out if plan else None)
        was_auto = record.get("settings", {}).get("tune") == "auto"
        int8 = record.get("int8", False) or (was_auto and "int8" in record)
        allowed: dict[Precision, bool] = {
            "fp32": True,
            "int8": int8,
            "bf16": record.get("bf16", False),
        }
        precisions = frozenset(name for name in allowed if allowed[name])
        return cls((), precisions, is_first_release=True, most_held_out=MOST_HELD_OUT_PER_CLASS)


def read_run(path: Path) -> dict[str, Any]:
    record = _read(path, "settings")
    if "fingerprint" not in record:
        raise InputError(f"{path} is damaged: it has no fingerprint.")
    settings = record["settings"] | _implied(record["format"], record["settings"])
    return record | {"settings": settings}


def read_comparison(path: Path) -> dict[str, Any]:
    """Its "terms" are what every trial shares. Its "defaults" stand in for today's."""
    record = _read(path, "terms")
    terms = record["terms"]
    implied = _implied(record["format"], terms)
    defaults = record.get("defaults", {}) | implied
    if "int8" not in record and terms.get("recipe") == "standard":
        defaults["recipe"] = "standard"
    return record | {"terms": terms | implied, "defaults": defaults}


def _implied(version: int, settings: dict[str, Any]) -> dict[str, Any]:
    is_fast = settings.get("recipe") == "fast"
    implied: dict[str, Any] = {}
    if version < 2:
        implied |= {"features": "last"} if is_fast else {"features": "last", "mirror": "never"}
    if version < 4 and settings.get("tune") == "frozen":
        implied["refit"] = "never"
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
