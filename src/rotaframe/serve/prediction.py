"""What a user is told about one sample."""

from itertools import count, takewhile
from typing import Any, Literal


def ranked_columns(rank: int) -> tuple[str, str]:
    """The headings of a label and its probability, from rank 1."""
    return ("label", "probability") if rank == 1 else (f"label_{rank}", f"probability_{rank}")


class Prediction(dict[str, Any]):
    """The columns that `rotaframe predict` writes, by name. Each is an attribute too.

    Those listed here are None where they do not apply.
    """

    path: str
    label: str | None
    """None if the file could not be read; `error` then says why."""
    probability: float | None
    """The chance that the label is right."""
    error: str | None
    status: Literal["sure", "check", "unknown"] | None
    novelty: float | None
    """From 0 to 1: the share of known samples that look more familiar than this one."""
    candidates: tuple[str, ...] | None
    """With `coverage`, the classes that it may be, the label first."""
    broader: str | None
    """With a taxonomy, the label if it is sure, or else the smallest group around it that is."""
    because: tuple[str, ...] | None
    """With `explain`, the words or the `column = value`s that did most for the label."""
    nearest: tuple[str, ...] | None
    """With `explain`, the likest training samples, each as `name (label)`."""
    row_hash: str | None

    @property
    def top(self) -> tuple[tuple[str, float], ...]:
        """The label and its runners-up, each with its probability."""
        ranks = takewhile(lambda rank: self.get(rank[0]) is not None, map(ranked_columns, count(1)))
        return tuple((self[label], self[probability]) for label, probability in ranks)

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in Prediction.__annotations__:
            raise AttributeError(f"A prediction has no {name!r}")
        return self.get(name)
