"""`label` and `probability`, and the same for each runner-up."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rotaframe.decide.logits import NEVER, best_columns
from rotaframe.serve.prediction import ranked_columns
from rotaframe.serve.request import Request, Scored


@dataclass(frozen=True)
class Labels:
    """Runners-up are ranked as the label was chosen. A class that is ruled out is left blank."""

    request: Request

    def __call__(self, scored: Scored) -> dict[str, list[Any]]:
        others = scored.preferences.copy()
        others[np.arange(len(others)), scored.answers] = np.inf  # It wins a tie.
        best = best_columns(others, self.request.asked.top_k)
        is_possible = np.take_along_axis(others, best, 1) > NEVER / 2
        labels = np.array(self.request.classes.names, object)[best]
        shares = np.take_along_axis(scored.probabilities, best, 1).astype(object)
        labels[~is_possible] = shares[~is_possible] = None
        columns: dict[str, list[Any]] = {}
        for rank, cells in enumerate(zip(labels.T.tolist(), shares.T.tolist(), strict=True), 1):
            columns |= dict(zip(ranked_columns(rank), cells, strict=True))
        return columns | {"error": [None] * len(best)}
