"""Noticing that new data, taken together, is unlike the training data."""

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.column import Schema
from rotaframe.decide.ranges import column_names
from rotaframe.decide.trust import UNKNOWN_ABOVE, Trust
from rotaframe.errors import some
from rotaframe.serve.request import Scored

_CHANCE_OF_FALSE_ALARM = 1e-3
# Classes differ, so inputs with other class shares may well have this many times the usual rate.
_LEEWAY = 3
_LEAST_SHARE = 0.01
_PSEUDO_COUNT = 4


class DriftMonitor:
    def __init__(self, trust: Trust | None, schema: Schema) -> None:
        self.trust, self.schema = trust, schema
        self.total, self.unknown, self.outside = 0, 0, np.zeros(1, int)

    def see(self, scored: Scored) -> None:
        self.total += len(scored.logits)
        self.unknown += int(np.count_nonzero(scored.novelty > UNKNOWN_ABOVE))
        self.outside = self.outside + scored.outside.sum(0)

    def report(self) -> None:
        """Warn of what is far commoner than in training."""
        if self.trust is None or not self.total:
            return
        luck, findings = _PSEUDO_COUNT / max(1, self.trust.counts.sum()), []
        if (ranges := self.trust.ranges) is not None:
            usual = _LEEWAY * ranges.outside_share + _LEAST_SHARE + luck
            shifted = np.flatnonzero(_exceeds(self.outside, self.total, usual))
            names, shares = column_names(self.schema), self.outside / self.total
            if listed := [f"{names[n]} ({shares[n]:.0%} of rows)" for n in shifted]:
                findings.append(
                    f"Values are missing or outside the range of training in {some(listed, 20)}; "
                    "check the units and codes."
                )
        luck = _PSEUDO_COUNT / max(1, len(self.trust.labels))
        if _exceeds(np.array([self.unknown]), self.total, _LEEWAY * (1 - UNKNOWN_ABOVE) + luck):
            findings.append(
                f"{self.unknown / self.total:.0%} of the samples are novel, where "
                f"{1 - UNKNOWN_ABOVE:.0%} would be usual."
            )
        if findings:
            warn(f"The data has shifted, so answers may be wrong. {' '.join(findings)}")


def _exceeds(counts: np.ndarray, total: int, usual: np.ndarray | float) -> np.ndarray:
    """Which counts are too high for their usual rates, by the Chernoff bound exp(−N KL)."""
    seen, rate = (np.clip(each, 1e-9, 1 - 1e-9) for each in (counts / total, usual))
    divergence = seen * np.log(seen / rate) + (1 - seen) * np.log((1 - seen) / (1 - rate))
    return (seen > rate) & (len(counts) * np.exp(-total * divergence) < _CHANCE_OF_FALSE_ALARM)
