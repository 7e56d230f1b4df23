"""`candidates`: the label, and every other class that a sample may well be."""

import numpy as np

from rotaframe.console import warn
from rotaframe.data.class_sizes import shot_groups
from rotaframe.decide.logits import NEVER
from rotaframe.decide.trust import candidates
from rotaframe.errors import counted
from rotaframe.serve.request import Request, Scored


class Candidates:
    def __init__(self, request: Request) -> None:
        self.names, self.thresholds = np.array(request.classes.names, object), None
        if (coverage := request.asked.coverage) is None or (trust := request.trust) is None:
            return
        is_rare = shot_groups(request.classes.counts)["few"]
        self.thresholds = trust.candidates_from(coverage, is_rare)
        if always := np.count_nonzero(self.thresholds < NEVER / 2):
            warn(
                f"Some classes have too few held-out samples to promise {100 * coverage:g}% "
                f"coverage, so {always:,} of the {len(self.names):,} classes are always "
                "candidates. Lower --coverage, or add examples of the rarest."
            )
        elif unscored := np.count_nonzero(~trust.is_measured):
            classes = counted(unscored, "class")
            warn(f"--coverage promises nothing for {classes} with no held-out sample.")

    def __call__(self, scored: Scored) -> dict[str, list[tuple[str, ...]]]:
        if self.thresholds is None:
            return {}
        chosen = candidates(scored.logits, self.thresholds) & (scored.preferences > NEVER / 2)
        chosen[np.arange(len(chosen)), scored.answers] = True
        return {"candidates": list(map(self._in_order, chosen, scored.preferences))}

    def _in_order(self, is_chosen: np.ndarray, preferences: np.ndarray) -> tuple[str, ...]:
        return tuple(self.names[is_chosen][np.argsort(-preferences[is_chosen], kind="stable")])
