"""`nearest`: the training samples that a sample is most like, each with its label."""

from dataclasses import dataclass

import numpy as np

from rotaframe.serve.batches import contents
from rotaframe.serve.request import Request, Scored


@dataclass(frozen=True)
class Nearest:
    request: Request

    def __call__(self, scored: Scored) -> dict[str, list[tuple[str, ...]]]:
        predictor = self.request.predictor
        if not (self.request.asked.explain and predictor and predictor.neighbours):
            return {}
        features = contents(predictor.runtime.embed([scored.samples]))
        return {"nearest": predictor.neighbours(np.concatenate(features))}
