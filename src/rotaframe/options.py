"""The base of every group of options. Nothing here imports torch, so `--help` can use it."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from rotaframe.errors import InputError


class Options(BaseModel):
    """Keyword arguments in Python, and flags of the same names in the shell."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, options: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise InputError(explain(error)) from None


def explain(error: ValidationError) -> str:
    """Pydantic's findings, worded in terms of flags."""
    faults = []
    for fault in error.errors():
        names = [part for part in fault["loc"] if isinstance(part, str)]
        flag = "--" + ".".join(names).replace("_", "-")
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            cause = "there is no such option"
        faults.append(f"{flag} {fault['input']}: {cause}" if names else cause)
    return "; ".join(faults) + "."
