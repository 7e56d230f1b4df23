"""`--prior`: how common each class is expected to be where the model is used."""

import json
import math
import os
import unicodedata
from collections.abc import Mapping
from numbers import Real
from pathlib import Path

import torch
from torch import Tensor

from rotaframe.data.readers.grids import Cell, as_text, read_grids
from rotaframe.data.readers.numbers import read_numbers
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line, some
from rotaframe.nn.prior import NEVER, log_prior
from rotaframe.training.model import Model

Prior = str | os.PathLike[str] | Mapping[str, float] | None
""""uniform", "train", "estimate", counts by class name, or a file of them.

None is the method's own rule: uniform, except for the baselines that keep the training prior.
"""


def logit_shift(model: Model, prior: Prior) -> Tensor:
    """What to add to the model's logits to predict under `prior`."""
    if prior is None:
        return torch.zeros(len(model.classes))
    if prior == "uniform":
        wanted = torch.zeros(len(model.classes))
    elif prior == "train":
        wanted = log_prior(torch.from_numpy(model.counts))
    elif isinstance(prior, Mapping):
        wanted = _log_shares(
            model, {str(name): count for name, count in prior.items()}, "The prior"
        )
    else:
        wanted = _log_shares(model, _read_counts(Path(prior), model.classes), str(prior))
    return (
        wanted if model.kept_prior is None else wanted - log_prior(torch.tensor(model.kept_prior))
    )


def _log_shares(model: Model, counts: Mapping[str, float], origin: str) -> Tensor:
    counts = {unicodedata.normalize("NFC", name): count for name, count in counts.items()}
    if unknown := sorted(counts.keys() - set(model.classes)):
        raise InputError(f"{origin} names classes that the model lacks: {some(unknown)}.")
    if missing := [name for name in model.classes if name not in counts]:
        raise InputError(f"{origin} has no count for {some(missing)}. Give 0 to rule a class out.")
    values = [counts[name] for name in model.classes]
    if not all(isinstance(v, Real) and 0 <= float(v) < math.inf for v in values) or not any(values):
        raise InputError(f"{origin}: counts must be numbers, none negative and not all zero.")
    return (torch.tensor(values, dtype=torch.float64) / sum(values)).log().clamp(min=NEVER).float()


def _read_counts(path: Path, classes: tuple[str, ...]) -> Mapping[str, float]:
    """A JSON object, or a table of class names beside counts, with or without a header."""
    if not path.is_file():
        raise InputError(f"--prior {path}: expected uniform, train, estimate or a file of counts.")
    if path.suffix.lower() == ".json":
        try:
            return dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a JSON object of counts: {first_line(error)}"
            ) from error

    def name_in(cells: list[Cell]) -> str:
        return unicodedata.normalize("NFC", as_text(cells[0]))

    grids, separator = read_grids(path, Reading())
    grid = next(iter(grids.values()))
    rows = [(line, [cell for cell in cells if cell != ""]) for line, cells in grid]
    first = next((i for i, (_, cells) in enumerate(rows) if name_in(cells) in classes), None)
    if first is None or any(len(cells) < 2 for _, cells in rows[first:]):
        raise InputError(f"{path} must have a class name and then its count on each line.")
    rows = rows[first:]
    numbers = read_numbers(
        [cells[1:2] for _, cells in rows],
        None,
        separator,
        lambda row, _: f"{path}, line {rows[row][0]}",
    )
    counts = dict(zip((name_in(cells) for _, cells in rows), numbers[:, 0].tolist(), strict=True))
    if len(counts) < len(rows):
        raise InputError(f"{path} names a class more than once.")
    return counts
