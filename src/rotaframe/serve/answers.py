"""From a batch of logits to what a user is told about each sample."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal

import numpy as np

from rotaframe.console import warn
from rotaframe.data.class_sizes import shot_groups
from rotaframe.decide.logits import NEVER, best_columns, softmax
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import SURE, Trust, candidates
from rotaframe.errors import InputError
from rotaframe.serve.batches import Batch

LACKS_TRUST = (
    "This model was saved without held-out scores, so it has no status, novelty, candidates or "
    "corrected counts. Train it again to get them."
)


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None
    """None if the file could not be read; `error` then says why."""
    probability: float | None
    top: tuple[tuple[str, float], ...] = ()
    """The likeliest classes with their probabilities, in order."""
    error: str | None = None
    status: Literal["sure", "check", "unknown"] | None = None
    """None beside an error, and from a model that was saved without held-out scores."""
    novelty: float | None = None
    """From 0 to 1: the share of known samples that look more familiar than this one."""
    candidates: tuple[str, ...] | None = None
    """With `coverage`, the classes that it may be, the likeliest first."""


class Answerer:
    """The thresholds that keep one caller's promises. Making it says if any cannot be kept."""

    def __init__(
        self,
        classes: Classes,
        trust: Trust | None,
        top_k: int,
        sure: float | None,
        coverage: float | None,
    ) -> None:
        if top_k < 1:
            raise InputError(f"--top-k must be at least 1, not {top_k}.")
        for flag, share in {"--sure": sure, "--coverage": coverage}.items():
            if share is not None and not 0 < share < 1:
                raise InputError(f"{flag} must lie between 0 and 1, as 0.9 does, not {share}.")
            if share is not None and trust is None:
                raise InputError(f"{flag} cannot be used. {LACKS_TRUST}")
        self.classes, self.trust, self.top_k = classes, trust, top_k
        self.sure_from, self.candidates_from = math.inf, None
        self.shortcomings = [LACKS_TRUST] if trust is None else []
        """What is lacking that nobody asked for by name, and so was not warned about."""
        if trust is None:
            return
        self.sure_from = trust.sure_from(sure or SURE)
        if self.sure_from == math.inf:
            (warn if sure else self.shortcomings.append)(_no_sure_answers(trust, sure or SURE))
        if not trust.finds_unknowns:
            self.shortcomings.append("Too few samples were held out to call any input unknown.")
        if coverage is not None:
            is_rare = shot_groups(classes.counts)["few"]
            self.candidates_from = trust.candidates_from(coverage, is_rare)
            _warn_of_weak_coverage(trust, coverage, self.candidates_from)

    def answers(self, batch: Batch[np.ndarray], shift: np.ndarray) -> Iterator[Prediction]:
        """`shift` takes the logits to the prior that labels and probabilities should follow."""
        if batch.content is None:
            yield Prediction(batch.names[0], None, None, error=batch.error)
            return
        logits, names = batch.content + shift, self.classes.names
        best = best_columns(logits, self.top_k)
        shares = np.take_along_axis(softmax(logits), best, 1)
        possible = (logits > NEVER / 2).sum(1).clip(min=1)
        verdicts = self._verdicts(batch.content, logits, best[:, 0])
        rows = zip(batch.names, best.tolist(), shares.tolist(), possible.tolist(), verdicts)  # noqa: B905
        for name, indices, probabilities, count, verdict in rows:
            top = tuple(zip((names[index] for index in indices), probabilities, strict=True))
            yield Prediction(name, *top[0], top[:count], None, *verdict)

    def _verdicts(
        self, own: np.ndarray, shifted: np.ndarray, labels: np.ndarray
    ) -> Iterator[tuple[Any, ...]]:
        if self.trust is None:
            return repeat(())
        balanced = own + self.classes.shift("uniform")
        statuses = self.trust.statuses(balanced, self.sure_from, labels)
        columns = [statuses.tolist(), self.trust.novelty(balanced).tolist()]
        if self.candidates_from is not None:
            chosen = candidates(balanced, self.candidates_from) & (shifted > NEVER / 2)
            chosen[np.arange(len(labels)), labels] = True
            columns.append(list(map(self._in_order, map(np.flatnonzero, chosen), shifted)))
        return zip(*columns, strict=True)

    def _in_order(self, indices: np.ndarray, logits: np.ndarray) -> tuple[str, ...]:
        return tuple(self.classes.names[index] for index in indices[np.argsort(-logits[indices])])


def _no_sure_answers(trust: Trust, level: float) -> str:
    return (
        f"No answer is marked sure: the {len(trust.labels):,} held-out samples do not show that "
        f"any are right {100 * level:g}% of the time. Lower --sure, or train on more examples."
    )


def _warn_of_weak_coverage(trust: Trust, coverage: float, candidates_from: np.ndarray) -> None:
    if always := np.count_nonzero(candidates_from < NEVER / 2):
        warn(
            f"Some classes have too few held-out samples to promise {100 * coverage:g}% coverage, "
            f"so {always:,} of the {len(candidates_from):,} classes are always candidates. "
            "Lower --coverage, or add examples of the rarest."
        )
    elif unscored := np.count_nonzero(~trust.is_measured):
        warn(f"--coverage promises nothing for the {unscored:,} classes with no held-out sample.")
