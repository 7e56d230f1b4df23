"""How many samples of each class there are among unlabelled ones.

Counting top labels gives a rare class the mistakes made on every common one. Here each sample is
shared out by its probabilities, under the class shares that the samples themselves suggest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rotaframe.decide.logits import Likeliest, best_columns

_PSEUDO_COUNT = 0.5
_MOST_ROUNDS = 300
_SAMPLES_TO_BELIEVE_HALF = 20
_TOLERANCE = 1e-4
_Z_95 = 1.96
# Twice the share of known samples that are called unknown, since classes differ in that.
_MOST_TAKEN_FOR_UNKNOWN = 0.1


@dataclass(frozen=True)
class Bias:
    """What to add to each class's logit for its probabilities to sum to its true count."""

    shift: np.ndarray
    """(C,)"""
    variance: np.ndarray
    """(C,) of `shift`, for how far it may be from the true bias."""

    @classmethod
    def fit(cls, held_out: Likeliest, labels: np.ndarray, prior: np.ndarray) -> Self:
        """On data with these (C,) positive class shares, as in Alexandari et al. (2020).

        With information I = Σ w p (1 − p) and noise S = Σ w² (y − p)², the variance is S / I².
        Both include a pseudo-count of one, so a class with little evidence keeps its logit.
        Held-out scores come from heads that saw fewer samples, which overstates a small class's
        bias. So up to half of the shift is left out, and its square is added to the variance.
        """
        classes, is_own = len(prior), held_out.classes == labels[:, None]
        sizes = np.bincount(labels, minlength=classes)
        one = prior / sizes.clip(min=1)
        weights, pseudo, shift = one[labels, None], one / 4, np.zeros(classes)
        for _ in range(_MOST_ROUNDS):
            shares = held_out.posteriors(prior * np.exp(shift))
            information = held_out.by_class(weights * shares * (1 - shares), classes) + pseudo
            excess = (held_out.by_class(weights * shares, classes) - prior) * (sizes > 0)
            step = ((excess + pseudo * shift) / information / 2).clip(-1, 1)
            shift -= step
            if np.abs(step).max() < 1e-2:
                break
        noise = held_out.by_class((weights * (is_own - shares)) ** 2, classes)
        noise += one**2 * np.bincount(labels, ~is_own.any(1), classes) + pseudo * one
        share = np.maximum(0.5, sizes / (sizes + _SAMPLES_TO_BELIEVE_HALF))
        return cls(share * shift, noise / information**2 + ((1 - share) * shift) ** 2)


class Estimate(NamedTuple):
    counts: np.ndarray
    low: np.ndarray
    high: np.ndarray
    unknown: float

    def pooled(self, group_of: np.ndarray) -> "Estimate":
        """For (C,) groups of the classes. Errors are taken to be independent, which errs wide:
        what one class gains, another of its group often loses.
        """
        counts, most = np.bincount(group_of, self.counts), self.counts.sum() + self.unknown
        below, above = (
            np.sqrt(np.bincount(group_of, (bound - self.counts) ** 2)) for bound in self[1:3]
        )
        high = np.ceil((counts + above).clip(max=round(most)))
        return Estimate(counts, np.floor((counts - below).clip(min=0)), high, self.unknown)


def estimate_prior(batches: Sequence[Likeliest], classes: int) -> np.ndarray:
    """(C,) the classes' shares. Pseudo-counts keep a small batch near equal ones, and none at 0."""
    counts = np.full(classes, _PSEUDO_COUNT)
    if batches:
        counts = counts + _maximise(Likeliest.joined(batches), counts)[0]
    return counts / counts.sum()


def estimate_counts(
    samples: Likeliest, is_unknown: np.ndarray, bias: Bias, expected: np.ndarray | None = None
) -> Estimate:
    """Counts with 95% intervals.

    Each class has a pseudo-count of a half, or as much on average in the `expected` proportions.
    Some known samples are always called unknown, so those count for their likely classes, up to a
    tenth of each.
    """
    classes = len(bias.shift)
    samples = samples._replace(likelihoods=samples.posteriors(np.exp(bias.shift)))
    known, unknown = samples.take(~is_unknown), samples.take(is_unknown)
    pseudo = _PSEUDO_COUNT * (np.ones(classes) if expected is None else expected / expected.mean())
    counts, shares = _maximise(known, pseudo)
    offered = unknown.by_class(unknown.posteriors(counts + pseudo), classes)
    returned = np.minimum(offered, counts * _MOST_TAKEN_FOR_UNKNOWN / (1 - _MOST_TAKEN_FOR_UNKNOWN))
    total = counts + returned
    below, above = (
        _Z_95 * np.sqrt(variance + returned)
        for variance in _variances(known._replace(likelihoods=shares), pseudo, bias)
    )
    low, high = (total - below).clip(min=0), (total + above).clip(max=len(is_unknown))
    return Estimate(total, np.floor(low), np.ceil(high), float(is_unknown.sum() - returned.sum()))


def _maximise(samples: Likeliest, pseudo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Expectation-maximisation (Saerens et al., 2002): (C,) counts, and (N, k) posteriors."""
    total, classes = len(samples.classes), len(pseudo)
    counts = np.full(classes, total / classes)
    for _ in range(_MOST_ROUNDS):
        shares = samples.posteriors(counts + pseudo)
        previous, counts = counts, samples.by_class(shares, classes)
        if np.abs(counts - previous).sum() <= _TOLERANCE * total:
            break
    return counts, shares


def _variances(fitted: Likeliest, pseudo: np.ndarray, bias: Bias) -> tuple[np.ndarray, np.ndarray]:
    """Of each count, downwards and upwards, given the samples' probabilities p at the estimate.

    With n = Σ p, V = Σ p (1 − p) and a pseudo-count a, a shift b of a logit moves n by A b, where
    A = V / (1 − V / (n + a)). The variance is A for not knowing each sample's class, and A² times
    that of the bias, or what its rivals' biases pass on if that is more. But near n = 0 that
    vanishes, though a few samples could hide among a common class. So upwards it is taken at the
    largest share that the likelihood allows.
    """
    classes, shares = len(pseudo), fitted.likelihoods
    counts = fitted.by_class(shares, classes)

    def at(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With each class's share in turn multiplied: its count, V and log-likelihood gained."""
        scale = 1 - shares + factor[fitted.classes] * shares
        moved = factor[fitted.classes] * shares / scale
        gain = fitted.by_class(np.log(scale), classes) + pseudo * np.log(factor)
        gain -= (factor - 1) * (counts + pseudo)
        return fitted.by_class(moved, classes), fitted.by_class(moved * (1 - moved), classes), gain

    log_factor = np.zeros(classes)
    for step in 2.0 ** np.arange(3, -9, -1):
        log_factor += step * (at(np.exp(log_factor + step))[2] > -(_Z_95**2) / 2)
    factor = np.exp(log_factor)
    (_, doubt, _), (most, most_doubt, _) = at(np.ones(classes)), at(factor)
    response = doubt / (1 - doubt / (counts + pseudo))
    most_response = most_doubt / (1 - most_doubt / (factor * (counts + pseudo)))
    own = response**2 * bias.variance
    passed_on = _passed_on(fitted, own)
    upwards = ((most - counts) / _Z_95) ** 2 + most_doubt
    upwards += np.maximum(most_response**2 * bias.variance, passed_on)
    return response + np.maximum(own, passed_on), upwards


def _passed_on(fitted: Likeliest, variances: np.ndarray) -> np.ndarray:
    """(C,) the variance that each count gets from the others': what one gains, its rivals lose.

    A class's rivals share its loss by Σ p p′, over the samples where the two are the likeliest.
    """
    classes, best = len(variances), best_columns(fitted.likelihoods, 2)
    pairs = np.take_along_axis(fitted.classes, best, 1).astype(np.int64)
    doubt = np.take_along_axis(fitted.likelihoods, best, 1).prod(1).repeat(2)
    keys, pair_of = np.unique(pairs * classes + pairs[:, ::-1], return_inverse=True)
    (giver, taker), shared = np.divmod(keys, classes), np.bincount(pair_of.ravel(), doubt)
    shares = shared / np.bincount(giver, shared, classes)[giver].clip(min=_TOLERANCE)
    return np.bincount(taker, shares**2 * variances[giver], classes)
