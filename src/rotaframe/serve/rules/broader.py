"""`broader`: the label if it is sure, or else the smallest group around it that is."""

import numpy as np

from rotaframe.decide.logits import softmax
from rotaframe.decide.trust import FAMILIAR_UP_TO, SURE, least_chance
from rotaframe.errors import InputError
from rotaframe.serve.request import LACKS_TRUST, Request, Scored

# Such a group is the root in all but name: to give it would say nothing.
_MOST_SHARE_OF_CLASSES = 0.9
_STEPS = 20


class Broader:
    """A group is sure from the least probability at which such groups held `--sure` of the held-out
    samples whose own label was not sure. That must be so under each prior that `status` heeds.
    """

    def __init__(self, request: Request) -> None:
        self.request, ranks = request, list(request.ranks.values())[::-1]
        if request.taxonomy is None:
            return
        if (trust := request.trust) is None or not trust.has_all_scores:
            raise InputError(f"--taxonomy cannot be used. {LACKS_TRUST}")
        # (C, ranks) each, the narrowest rank first.
        shape = len(ranks), len(request.classes.names)
        self.groups = np.reshape([rank.group_of for rank in ranks], shape).T
        self.names = np.reshape([np.array(r.groups, object)[r.group_of] for r in ranks], shape).T
        sizes = np.reshape([np.bincount(r.group_of)[r.group_of] for r in ranks], shape).T
        self.is_useful = (sizes > 1) & (sizes <= _MOST_SHARE_OF_CLASSES * len(sizes))

        scores, level = trust.scores, request.asked.sure or SURE
        answers = scores.answers(request.decision.shift)
        logits = scores.logits(np.zeros(len(sizes)))
        chances = self._chances(scores.classes, logits, answers)
        is_right = self.groups[trust.labels] == self.groups[answers]
        is_asked = trust.is_familiar & ~trust.held_out_sure(request.sure_from)
        weights = [trust.weights(each.log_prior) * is_asked for each in request.sure_from]
        self.least = np.inf
        for doubt in np.geomspace(1 - least_chance(level), (1 - level) / 50, _STEPS):
            is_given = _first(chances >= 1 - doubt)
            surplus = (is_given * (is_right - level)).sum(1)
            if all(each @ surplus >= 0 for each in weights):
                self.least = 1 - doubt
                break

    def __call__(self, scored: Scored) -> dict[str, list[str | None]]:
        if self.request.taxonomy is None:
            return {}
        classes = np.broadcast_to(np.arange(len(self.groups)), scored.logits.shape)
        chances = self._chances(classes, scored.logits, scored.answers)
        is_usual = (scored.novelty <= FAMILIAR_UP_TO) & ~scored.is_unlike_training
        rows, ranks = np.nonzero(_first(chances >= self.least) & is_usual[:, None])
        found = np.full(len(chances), None, object)
        found[rows] = self.names[scored.answers[rows], ranks]
        labels = np.array(self.request.classes.names, object)[scored.answers]
        return {"broader": np.where(scored.statuses == "sure", labels, found).tolist()}

    def _chances(self, classes: np.ndarray, logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """(B, ranks) the probability of each answer's groups, from (B, k) classes' logits."""
        is_member = self.groups[classes] == self.groups[answers][:, None]
        shares = (softmax(logits + each.shift[classes]) for each in self.request.sure_from)
        least = np.min([np.einsum("bk,bkr->br", each, is_member) for each in shares], axis=0)
        return least * self.is_useful[answers]


def _first(flags: np.ndarray) -> np.ndarray:
    """Only the first that is set in each row."""
    return flags & (flags.cumsum(1) == 1)
