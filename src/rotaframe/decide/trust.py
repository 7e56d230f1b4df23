"""How far an answer can be trusted, judged by how the model fared on held-out samples.

Every logit here is calibrated and free of any prior.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Samples
from rotaframe.decide.counting import Bias
from rotaframe.decide.logits import NEVER, Likeliest, log_odds, log_sum_exp
from rotaframe.decide.ranges import Ranges
from rotaframe.decide.references import References, find_references

SURE = 0.95
UNKNOWN_ABOVE = 0.95
"""The novelty from which a sample is unknown."""
FAMILIAR_UP_TO = 0.72
"""The most novelty that a sure answer may have. Among easy classes, only this stops strangers."""

_SHARE_OF_TYPICAL = 0.5
_PSEUDO_COUNT = 2
_TOLERATED_BIAS = 0.1
_ROUNDING = 1e-3


class Thresholds(NamedTuple):
    """From which log-odds an answer is sure, on data with one set of class shares."""

    log_prior: np.ndarray
    shift: np.ndarray
    """(C,) of the logits."""
    least_odds: np.ndarray
    """(C,) for an answer of each class; infinite if it is never sure."""


@dataclass(frozen=True)
class Trust:
    """What became of each of N held-out samples. Any threshold can be worked out from that."""

    labels: np.ndarray
    scores: Likeliest
    """In a file of format 4, the class C stands for any that it did not record."""
    truth: np.ndarray
    """The log-probability of the labelled class."""
    novelty_scores: np.ndarray
    typical: np.ndarray
    """(C,) the mean logit that a class gets from its own samples, drawn towards that of all."""
    counts: np.ndarray
    """(C,) the training samples of each class."""
    ranges: Ranges | None = None
    bias: Bias | None = None
    """Of a file of format 4, whose `scores` are too few to fit one."""
    references: References = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        logits: np.ndarray,
        labels: np.ndarray,
        train: Samples | None = None,
    ) -> Self:
        """From (N, C) held-out logits. With none, every answer is one to check.

        The samples' order and all but three digits of their scores are dropped, so that no row of
        the training data can be worked back from them.
        """
        own, classes = logits[np.arange(len(labels)), labels], logits.shape[1]
        # A sample whose class its fold had never met says nothing about that class's logit.
        met = own > NEVER / 2
        overall = balanced_weights(labels[met]) @ own[met] if met.any() else 0.0
        sums = np.bincount(labels[met], own[met], classes) + _PSEUDO_COUNT * overall
        sizes = np.bincount(labels[met], minlength=classes) + _PSEUDO_COUNT
        typical, truth = (sums / sizes).astype(np.float32), own - log_sum_exp(logits)
        order, scores = np.lexsort((truth, labels)), Likeliest.of(logits)
        rounded = scores.logits(np.zeros(classes)).astype(np.float16)
        scores = scores._replace(likelihoods=np.exp(rounded, dtype=np.float32))
        return cls(
            labels[order],
            scores.take(order),
            truth[order],
            _novelty_scores(logits, logits.argmax(1), typical)[order],
            typical,
            np.bincount(labels, minlength=classes) if train is None else train.counts,
            None if train is None else Ranges.fit(train),
            references={} if train is None else find_references(train),
        )

    def save(self, file: Path) -> None:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        metadata = {"references": json.dumps(arrays.pop("references"))}
        arrays |= arrays.pop("scores")._asdict()
        for part in filter(None, (arrays.pop("ranges"), arrays.pop("bias"))):
            arrays |= vars(part)
        save_file(
            {name: np.ascontiguousarray(each) for name, each in arrays.items()}, file, metadata
        )

    @classmethod
    def open(cls, file: Path) -> Self:
        arrays: dict[str, Any] = load_file(file)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError(f"{file.name} holds numbers that are not finite")
        if "strangeness" in arrays:
            arrays = _from_format_4(arrays)
        for name, part in {"ranges": Ranges, "bias": Bias}.items():
            if found := {f.name: arrays.pop(f.name) for f in fields(part) if f.name in arrays}:
                arrays[name] = part(**found)
        with safe_open(file, "numpy") as opened:
            arrays["references"] = json.loads((opened.metadata() or {}).get("references", "{}"))
        return cls(scores=Likeliest(arrays.pop("classes"), arrays.pop("likelihoods")), **arrays)

    def statuses(
        self, logits: np.ndarray, sure_from: Sequence[Thresholds], answers: np.ndarray | None = None
    ) -> np.ndarray:
        """(B,) "sure", "check" or "unknown", for these answers or else the likeliest classes."""
        answers = logits.argmax(1) if answers is None else answers
        is_sure = self._rank(_novelty_scores(logits, answers, self.typical)) <= FAMILIAR_UP_TO
        for _, shift, least_odds in sure_from:
            is_sure &= log_odds(logits + shift, answers) >= least_odds[answers]
        known = np.where(is_sure, "sure", "check")
        return np.where(self.novelty(logits) > UNKNOWN_ABOVE, "unknown", known)

    def held_out_sure(self, sure_from: Sequence[Thresholds]) -> np.ndarray:
        """(N,) whether each held-out sample's likeliest class would have been sure."""
        is_sure, best = self.is_familiar, np.zeros(len(self.labels), int)
        for _, shift, least_odds in sure_from:
            odds = log_odds(self.scores.logits(shift), best)
            is_sure = is_sure & (odds >= least_odds[self.scores.classes[:, 0]])
        return is_sure

    def novelty(self, logits: np.ndarray) -> np.ndarray:
        """(B,) the share of held-out samples that looked more familiar than each of these.

        It is the lesser of that share by class and by sample, so that known samples pass any value
        v with a chance of about 1 − v, whether their classes are balanced or as in training.
        """
        return self._rank(_novelty_scores(logits, logits.argmax(1), self.typical))

    def sure_from(self, level: float, log_prior: np.ndarray | None = None) -> list[Thresholds]:
        """Under this prior, or else under both equal shares and those of training."""
        priors = [0 * self.train_prior, self.train_prior] if log_prior is None else [log_prior]
        return [self._thresholds(level, tuple(each.tolist())) for each in priors]

    def shift_for(self, log_prior: np.ndarray) -> np.ndarray:
        """(C,) what to add to the logits for probabilities on data with these class shares."""
        is_as_trained = np.allclose(log_prior, self.train_prior, atol=1e-4)
        return (log_prior + (self._correction if is_as_trained else 0)).astype(np.float32)

    def bias_under(self, prior: np.ndarray) -> Bias:
        """On data with these (C,) class shares. No model is calibrated for all shares at once."""
        if self.bias and not self.has_all_scores:
            return self.bias
        met = self.truth > NEVER / 2
        return Bias.fit(self.scores.take(met), self.labels[met], prior)

    def weights(self, log_prior: np.ndarray) -> np.ndarray:
        """(N,) that give the held-out samples these class shares. They sum to one at most."""
        shares = np.exp(log_prior - log_sum_exp(log_prior[None].astype(float)))
        return shares[self.labels] / np.bincount(self.labels)[self.labels]

    def candidates_from(self, coverage: float, is_rare: np.ndarray) -> np.ndarray:
        """(C,) the log-probability from which each class is a candidate; −∞ if it always must be.

        The classes that `is_rare` marks have a threshold of their own, or the others would make up
        for them. Each is group-weighted conformal prediction (Bhattacharyya and Barber, 2024),
        which loses no more than the largest weight of one sample. So that much more is asked for.
        """
        order = np.argsort(-self.truth, kind="stable")
        groups = [order[is_rare[self.labels[order]] == rare] for rare in (False, True)]
        level = coverage + sum(self._weights[rows].max(initial=0) for rows in groups)

        def threshold(rows: np.ndarray) -> float:
            weights = self._weights[rows]
            enough = np.cumsum(weights) >= level * weights.sum() - 1e-12
            return self.truth[rows][enough].max(initial=-math.inf)

        common, rare = (threshold(rows if len(rows) else order) for rows in groups)
        return np.where(is_rare, rare, common)

    @cached_property
    def is_measured(self) -> np.ndarray:
        """(C,) whether a class had held-out samples. Nothing is promised of the others."""
        return np.bincount(self.labels, minlength=len(self.typical)) > 0

    @cached_property
    def is_familiar(self) -> np.ndarray:
        """(N,) whether each held-out sample's novelty would let it be sure."""
        return self._rank(self.novelty_scores) <= FAMILIAR_UP_TO

    @cached_property
    def train_prior(self) -> np.ndarray:
        """(C,) the logarithms of the training shares. An empty class counts as one sample."""
        return np.log(self.counts.clip(min=1) / max(1, self.counts.sum()))

    @cached_property
    def _correction(self) -> np.ndarray:
        """(C,) the bias under the training shares, if some class's probabilities miss its count."""
        sizes = np.bincount(self.labels, minlength=len(self.counts))
        if not (self.has_all_scores and len(self.labels)):
            return np.zeros(len(sizes))
        shares = self.scores.posteriors(sizes + _ROUNDING)
        excess = np.abs(self.scores.by_class(shares, len(sizes)) - sizes)
        noise = np.sqrt(1 + self.scores.by_class(shares * (1 - shares), len(sizes)))
        is_biased = (excess > np.maximum(3 * noise, _TOLERATED_BIAS * sizes)).any()
        return self.bias_under(np.exp(self.train_prior)).shift * is_biased

    @property
    def has_all_scores(self) -> bool:
        return bool(self.scores.classes.max(initial=0) < len(self.counts))

    @property
    def finds_unknowns(self) -> bool:
        return bool(self._rank(np.array([math.inf]))[0] > UNKNOWN_ABOVE)

    @cached_property
    def _weights(self) -> np.ndarray:
        return balanced_weights(self.labels)

    @cached_property
    def _one_sample(self) -> float:
        """The mean weight of a sample whose class is drawn at random."""
        return float(self._weights @ self._weights)

    @cached_property
    def _thresholds(self) -> Callable[[float, tuple[float, ...]], Thresholds]:
        """The last few are remembered, so that a call for one sample does not pay for them."""

        @lru_cache(maxsize=8)
        def thresholds(level: float, log_prior: tuple[float, ...]) -> Thresholds:
            shift = self.shift_for(prior := np.array(log_prior))
            return Thresholds(prior, shift, self._least_odds(level, shift, self.weights(prior)))

        return thresholds

    def _least_odds(self, level: float, shift: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(C,) the least log-odds from which this share of each class's held-out answers was right.

        A class may have too few answers to show that, so two bars come first: the answer's own
        chance of being right is at least `least_chance`, and all answers together reach the
        level with one more mistake. A class that still falls short needs a higher threshold. Being
        fitted to few samples, it aims at half the mistakes allowed, and each that it shuts out
        still counts for 1 / (n + 1): the chance that the next of its class of n outdoes it.
        """
        shift = np.append(shift, shift.max())
        logits, answers = self.scores.logits(shift), self.scores.answers(shift)
        odds, is_right = log_odds(logits, logits.argmax(1)), answers == self.labels

        def least(rows: np.ndarray, aim: float, pseudo_mistakes: float) -> float:
            shares = weights[rows]
            is_met = np.cumsum(shares * (is_right[rows] - aim)) >= aim * pseudo_mistakes
            ends_a_tie = np.diff(odds[rows], append=-np.inf) < 0
            return odds[rows][is_met & ends_a_tie].min(initial=math.inf)

        rows = np.flatnonzero(self.is_familiar & (weights > 0))
        rows = rows[np.argsort(-odds[rows])]
        chance = least_chance(level)
        bar = max(math.log(chance / (1 - chance)), least(rows, level, weights @ weights))
        rows = rows[odds[rows] >= bar]
        lasting = weights * ~is_right / (np.bincount(self.labels)[self.labels] + 1)
        found = np.where(self.is_measured, bar, math.inf)
        for answer in np.flatnonzero(np.bincount(answers[rows], lasting[rows])[: len(found)]):
            own = rows[answers[rows] == answer]
            if weights[own] @ (is_right[own] - level) < 0:
                raised = least(own, (1 + level) / 2, lasting[own].sum())
                found[answer] = max(found[answer], raised)
        return found

    @cached_property
    def _ranks(self) -> tuple[np.ndarray, np.ndarray]:
        order, count = np.argsort(self.novelty_scores), len(self.labels)
        by_class = np.cumsum(self._weights[order]) / (1 + self._one_sample)
        ranks = np.minimum(by_class, np.arange(1, count + 1) / (count + 1))
        return self.novelty_scores[order], np.r_[0, ranks]

    def _rank(self, scores: np.ndarray) -> np.ndarray:
        values, ranks = self._ranks
        # Strictly below, or copies of one common row would all be unknown together.
        return ranks[np.searchsorted(values, scores - _ROUNDING)]


def least_chance(level: float) -> float:
    """That a sure answer may have: its chance of being wrong is 2.5 times what is allowed."""
    return max(1 - 2.5 * (1 - level), 0.5)


def candidates(logits: np.ndarray, candidates_from: np.ndarray) -> np.ndarray:
    """(B, C) whether each class is in a sample's set."""
    return (logits - log_sum_exp(logits)[:, None] >= candidates_from) & (logits > NEVER / 2)


def _novelty_scores(logits: np.ndarray, answers: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """How low each answer's logit is, allowing in part for classes whose logits are always low."""
    return _SHARE_OF_TYPICAL * typical[answers] - logits[np.arange(len(answers)), answers]


def _from_format_4(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """It kept the odds of the likeliest class, and whether that was the right one."""
    labels, count = arrays["labels"], len(arrays["typical"])
    rivals = 1 - labels if count == 2 else np.full_like(labels, count)
    correct, odds = arrays.pop("correct"), arrays.pop("odds").astype(float)
    second = np.where(correct | (count > 2), rivals, labels)
    arrays["classes"] = np.stack([np.where(correct, labels, rivals), second], axis=1)
    arrays["likelihoods"] = np.exp(-np.logaddexp(0, np.stack([-odds, odds], axis=1)))
    arrays["novelty_scores"] = arrays.pop("strangeness")
    return arrays | {"counts": np.bincount(labels, minlength=count)}
