"""The contents of a pickle, read as plain data. Nothing that it names is imported or called."""

import pickletools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")


@dataclass
class Record:
    """An object that the pickle would have built."""

    maker: Any
    arguments: tuple[Any, ...]
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)


def parse(content: bytes) -> Any:
    """Lists, dictionaries, literals and `Record`s, from a binary pickle. Raises `ValueError`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int | None = None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        taken, stack[start:] = stack[start:], []
        return taken

    try:
        for opcode, value, _ in pickletools.genops(content):
            match name := opcode.name:
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case "MARK":
                    marks.append(len(stack))
                case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                    memo[len(memo) if value is None else value] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[value])
                case "EMPTY_LIST" | "EMPTY_DICT":
                    stack.append([] if name == "EMPTY_LIST" else {})
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(take(None if name == "TUPLE" else int(name[-1]))))
                case "APPEND" | "APPENDS":
                    added = take(1 if name == "APPEND" else None)
                    stack[-1].extend(added)
                case "SETITEM" | "SETITEMS":
                    added = take(2 if name == "SETITEM" else None)
                    target = stack[-1].items if isinstance(stack[-1], Record) else stack[-1]
                    target.update(zip(added[::2], added[1::2], strict=True))
                case "STACK_GLOBAL":
                    stack.append(" ".join(take(2)))
                case "REDUCE" if stack[-2] == "_codecs encode":
                    # Python 3 writes bytes this way, for Python 2 to read.
                    stack.append(take(2)[1][0])
                case "REDUCE" | "NEWOBJ":
                    stack.append(Record(*take(2)))
                case "BUILD":
                    (state,) = take(1)
                    stack[-1].state = state
                case _ if name in _CONSTANTS:
                    stack.append(_CONSTANTS[name])
                case _ if name == "GLOBAL" or any(kind in name for kind in _LITERALS):
                    stack.append(value)
                case _:
                    raise ValueError(f"it uses the pickle instruction {name}")
        return stack.pop()
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError("its instructions do not fit together") from error


def as_array(record: Record) -> np.ndarray:
    """The numbers of a pickled NumPy array."""
    if record.state is None:  # From protocol 5 on.
        content, kind, shape, order = record.arguments[:4]
    else:
        _, shape, kind, is_fortran, content = record.state
        order = "F" if is_fortran else "C"
    dtype = np.dtype(kind.arguments[0]).newbyteorder(kind.state[1])
    if isinstance(content, str):
        content = content.encode("latin-1")
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("latin-1")
