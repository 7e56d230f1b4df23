"""`p_CLASS`: the probability of every class."""

from dataclasses import dataclass

from rotaframe.serve.request import Request, Scored


@dataclass(frozen=True)
class Probabilities:
    request: Request

    def __call__(self, scored: Scored) -> dict[str, list[float]]:
        if not self.request.asked.probabilities:
            return {}
        headings = (f"p_{name}" for name in self.request.classes.names)
        return dict(zip(headings, scored.probabilities.T.tolist(), strict=True))
