"""`status` and `novelty`: whether an answer can be taken without a look."""

from typing import Any

import numpy as np

from rotaframe.console import say, warn
from rotaframe.decide.trust import SURE
from rotaframe.serve.request import LACKS_TRUST, Request, Scored


class Status:
    def __init__(self, request: Request) -> None:
        self.trust, asked = request.trust, request.asked
        if self.trust is None:
            say(LACKS_TRUST)
            return
        level = asked.sure or SURE
        if np.isinf(np.max([each.least_odds for each in request.sure_from], axis=0)).all():
            rarest = request.classes.names[request.classes.counts.argmin()]
            (warn if asked.sure else say)(
                f"No answer is marked sure: the {len(self.trust.labels):,} held-out samples do not "
                f"show that any are right {100 * level:g}% of the time"
                f"{'' if asked.prior else ' when every class counts the same'}. Lower --sure, or "
                f"train on more examples of rare classes such as {rarest!r}."
            )
        if not self.trust.finds_unknowns:
            say("Too few samples were held out to call any input unknown.")

    def __call__(self, scored: Scored) -> dict[str, list[Any]]:
        if self.trust is None:
            return {}
        return {"status": scored.statuses.tolist(), "novelty": scored.novelty.tolist()}
