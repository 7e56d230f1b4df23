"""Ranking methods that were run on the same samples, and telling real gaps from noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.evaluation.metrics import Z_95, Scores

_FIGURES = ("balanced_accuracy", "many", "medium", "few", "calibration_error")


@dataclass(frozen=True)
class Trial:
    """One method with one seed."""

    validation: Scores
    test: Scores | None
    seconds: float
    labels: np.ndarray
    correct: np.ndarray
    """For each validation sample."""


def rank(trials: Mapping[str, Sequence[Trial]]) -> list[dict[str, Any]]:
    """One row a method, best first by mean balanced validation accuracy.

    Each `_margin` is half a 95% interval that covers both the seeds and the luck of the sample.
    """
    rows: list[dict[str, Any]] = []
    for method, runs in trials.items():
        row: dict[str, Any] = {"method": method}
        row |= _summarise([run.validation for run in runs], prefix="")
        row |= _summarise([run.test for run in runs if run.test], prefix="test_")
        rows.append(
            row | {"seconds": float(np.mean([r.seconds for r in runs])), "seeds": len(runs)}
        )
    rows.sort(key=lambda row: -row["balanced_accuracy"])
    best = rows[0]
    for place, row in enumerate(rows, start=1):
        gap = best["balanced_accuracy"] - row["balanced_accuracy"]
        margin = 0.0 if row is best else _gap_margin(trials[best["method"]], trials[row["method"]])
        verdict = "best" if row is best else "worse" if gap > margin else "within noise"
        row |= {"rank": place, "gap": gap, "gap_margin": margin, "verdict": verdict}
    return rows


def _summarise(scores: Sequence[Scores], prefix: str) -> dict[str, float | None]:
    summary: dict[str, float | None] = {}
    for figure in _FIGURES if scores else ():
        mean = margin = None
        if scores[0][figure] is not None:
            values = np.array([each[figure] for each in scores])
            # An interval is cut off at 0 and at 1, so its longer side is the margin.
            ends = np.array([each["intervals"].get(figure, [each[figure]]) for each in scores])
            sampling = np.abs(ends - values[:, None]).max(1).mean()
            mean, margin = float(values.mean()), float(np.hypot(sampling, _seed_margin(values)))
        summary |= {prefix + figure: mean, f"{prefix}{figure}_margin": margin}
    return summary


def _gap_margin(first: Sequence[Trial], second: Sequence[Trial]) -> float:
    """Samples are paired, which cancels what makes a sample hard for both methods."""
    labels = first[0].labels
    weights = balanced_weights(labels)
    hits = [np.array([run.correct for run in runs], dtype=float) for runs in (first, second)]
    differences = hits[0].mean(0) - hits[1].mean(0)
    sizes = np.bincount(labels)[labels]
    # A class of one has no spread of its own to show, so its difference counts in full.
    centres = np.where(sizes > 1, np.bincount(labels, differences)[labels] / sizes, 0)
    variance = (weights**2 * (differences - centres) ** 2 * sizes / np.maximum(sizes - 1, 1)).sum()
    seeds = math.hypot(*(_seed_margin(each @ weights) for each in hits))
    return float(np.hypot(Z_95 * np.sqrt(variance), seeds))


def _seed_margin(values: np.ndarray) -> float:
    if len(values) < 2:
        return 0.0
    return float(stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))
