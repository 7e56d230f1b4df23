"""Saying so when held-out results give no reason to trust a model."""

from collections.abc import Iterable, Sequence

import numpy as np

from rotaframe.errors import some

# More than the usual two, because settings were chosen for their score on the same samples.
_STANDARD_ERRORS = 3
_LEAST_GAIN_AS_SHARE_OF_CHANCE = 0.1


def failures(
    correct: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[object],
    *,
    weights: np.ndarray | None = None,
    unscored: Iterable[int] | None = None,
) -> list[str]:
    """Warnings about a model that got these (N,) held-out samples right. Usually there are none.

    `labels` index the names in `classes`. So does `unscored`, which is by default the classes that
    `labels` lacks. With (N,) `weights`, a class's count n_c below is (Σ w)² / Σ w².

    With K scored classes, guessing has a balanced accuracy of p = 1/K, and a standard error of
    √(p (1 − p) Σ 1/n_c) / K. A model is near chance unless it passes p by three of those and by
    p/10, or gets more than halfway from p to a perfect score.
    """
    if not len(labels):
        return ["No sample could be held out, so the model is unscored and uncalibrated."]
    messages = []
    weights = np.ones(len(labels)) if weights is None else weights
    totals = np.bincount(labels, weights, len(classes))
    scored = totals > 0
    shares = weights / totals[labels] / scored.sum()
    accuracy, chance = shares @ correct, 1 / max(2, scored.sum())
    error = np.sqrt(chance * (1 - chance) * (shares @ shares))
    margin = max(_STANDARD_ERRORS * error, _LEAST_GAIN_AS_SHARE_OF_CHANCE * chance)
    if accuracy <= chance + min(margin, (1 - chance) / 2):
        messages.append(
            f"The model is near chance: its balanced accuracy on {len(labels):,} held-out samples "
            f"is {accuracy:.1%}, and guessing gives {chance:.1%}. Check the labels and the inputs. "
            "If a network was trained, try a lower learning rate."
        )
    missing = np.flatnonzero(~scored).tolist() if unscored is None else unscored
    if names := [classes[index] for index in missing]:
        messages.append(
            f"{len(names):,} of the {len(classes):,} classes could not be scored, for want of "
            f"held-out samples: {some(names)}."
        )
    return messages
