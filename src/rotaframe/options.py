"""The base of every group of options. Nothing here imports torch, so `--help` can use it."""

from collections.abc import Callable
from inspect import cleandoc
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from rotaframe.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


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

    @classmethod
    def document(cls, function: Function) -> Function:
        """A decorator that lists these options in the docstring, for `help()`."""
        lines = [cleandoc(function.__doc__ or ""), "", "Keyword Args:"]
        for name, field in cls.model_fields.items():
            lines.append(f"    {name}: {field.description or ''}".replace("\n", "\n        "))
        function.__doc__ = "\n".join(lines)
        return function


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
