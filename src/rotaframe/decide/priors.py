"""`--prior`: how common each class is expected to be where the model is used."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from rotaframe.data.reading import Reading
from rotaframe.data.spelling import composed, respelt
from rotaframe.data.taxonomy import Taxonomy
from rotaframe.decide.logits import NEVER
from rotaframe.errors import InputError, some

Prior = str | os.PathLike[str] | Mapping[str, float] | None
""""uniform", "train", "estimate", counts by class name, or a file of them."""


def is_estimate(prior: Prior) -> bool:
    return isinstance(prior, str) and prior == "estimate"


@dataclass(frozen=True)
class Classes:
    """A model's classes, and how common it takes them to be."""

    names: tuple[str, ...]
    counts: np.ndarray
    """Samples per class in the training data."""
    kept_prior: np.ndarray | None
    """The class counts whose prior is still in the logits; None if they are balanced."""
    labels_are_text: bool = True
    """As in `Samples`."""
    taxonomy: Taxonomy | None = None
    label_column: str | None = None

    def describe(self) -> dict[str, Any]:
        """As JSON, which `of` reads."""
        kept_prior = None if self.kept_prior is None else self.kept_prior.tolist()
        return {
            "classes": self.names,
            "counts": self.counts.tolist(),
            "kept_prior": kept_prior,
            "labels_are_text": self.labels_are_text,
            "taxonomy": self.taxonomy and asdict(self.taxonomy),
            "label_column": self.label_column,
        }

    @classmethod
    def of(cls, description: dict[str, Any]) -> Self:
        return cls(
            tuple(description["classes"]),
            np.array(description["counts"]),
            None if (kept := description["kept_prior"]) is None else np.array(kept),
            description.get("labels_are_text", True),
            Taxonomy(**taxonomy) if (taxonomy := description.get("taxonomy")) else None,
            description.get("label_column"),
        )

    def shift(self, prior: Prior, reading: Reading | None = None) -> np.ndarray:
        """What to add to the logits to predict under any prior but "estimate".

        None is the method's own rule: uniform, except for the baselines that keep the training one.
        """
        if prior is None:
            return np.zeros(len(self.names), np.float32)
        if isinstance(prior, str | os.PathLike) and prior in ("uniform", "train"):
            wanted = _log_prior(self.counts) * (prior == "train")
        elif isinstance(prior, str | os.PathLike):
            # A bundle may lack pyarrow.
            from rotaframe.data.readers.class_names import read_counts

            counts = read_counts(Path(prior), self.names, reading or Reading())
            wanted = self._log_shares(counts, str(prior))
        else:
            wanted = self._log_shares(prior, "The prior")
        kept = 0 if self.kept_prior is None else _log_prior(self.kept_prior)
        return (wanted - kept).astype(np.float32)

    def log_prior(self, prior: Prior, reading: Reading | None = None) -> np.ndarray:
        """As `shift`, for logits that are free of any prior."""
        return self.shift(prior, reading) - self.shift("uniform")

    def _log_shares(self, given: Mapping[str, float], origin: str) -> np.ndarray:
        if not hasattr(given, "items"):
            raise InputError(f"{origin} must give each count under its class's name.")
        given = dict(given.items())
        names = respelt((composed(str(name)) for name in given), self.names)
        counts = dict(zip(names, given.values(), strict=True))
        if unknown := sorted(counts.keys() - set(self.names)):
            raise InputError(f"{origin} names classes that the model lacks: {some(unknown)}.")
        if missing := [name for name in self.names if name not in counts]:
            raise InputError(
                f"{origin} has no count for {some(missing)}. Give 0 to rule a class out."
            )
        values = [counts[name] for name in self.names]
        are_counts = all(isinstance(v, Real) and 0 <= float(v) < math.inf for v in values)
        if not are_counts or not any(values):
            raise InputError(f"{origin}: counts must be numbers, none negative and not all zero.")
        with np.errstate(divide="ignore"):
            return np.log(np.array(values, float) / sum(values)).clip(min=NEVER)


def _log_prior(counts: np.ndarray) -> np.ndarray:
    """As in training, an empty class counts as one sample."""
    return np.log(counts.clip(min=1) / counts.sum())
