"""What a caller asks of a model, and a batch of samples as every rule sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ConfigDict

from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.taxonomy import Rank, Taxonomy
from rotaframe.decide.costs import read_costs
from rotaframe.decide.goals import Decision, Goal, cheapest
from rotaframe.decide.logits import softmax
from rotaframe.decide.priors import Classes
from rotaframe.decide.trust import SURE, Thresholds, Trust
from rotaframe.errors import InputError
from rotaframe.options import Options
from rotaframe.serve.batches import Preprocess

if TYPE_CHECKING:
    from rotaframe.serve.predictor import Predictor

LACKS_TRUST = (
    "This model was saved without held-out scores, so it has no status, novelty, candidates or "
    "corrected counts. Train it again to get them."
)


class Deciding(Options):
    prior: Any = None
    """How common the classes are: uniform, train, estimate or a file of counts. Labels and
    probabilities follow it. Default: probabilities follow training, and labels are balanced."""
    goal: str | None = None
    """balanced, accuracy, f1, recall=0.9 or precision=0.8. The last three are about the rarer of
    two classes, or a named one, as in recall:NAME=0.9. Default: balanced; accuracy with --prior."""
    costs: Any = None
    """Give the cheapest answer, by a CSV file with the columns true, predicted and cost."""
    taxonomy: Any = None
    """A CSV file of the classes, beside a path such as birds/owls or a column for each rank.
    Default: the one given in training, if any."""


class Asked(Deciding):
    """The options of every rule."""

    model_config = ConfigDict(allow_inf_nan=True)

    top_k: int = 1
    """How many classes to give for each input."""
    sure: float | None = None
    """The share of each class's sure answers that should be right. Default: 0.95."""
    coverage: float | None = None
    """Add candidates: classes that hold the true one this often, such as 0.9."""
    probabilities: bool = False
    """Add every class's probability, as p_CLASS."""
    explain: bool = False
    """Add the words or columns behind each answer, and the nearest training samples."""


@dataclass(frozen=True)
class Request:
    classes: Classes
    trust: Trust | None
    preprocessors: Sequence[Preprocess]
    asked: Asked = field(default_factory=Asked)
    reading: Reading = field(default_factory=Reading)
    estimated_prior: np.ndarray | None = None
    """(C,) the inputs' class shares, for the prior "estimate"."""
    predictor: "Predictor | None" = None
    """For rules that run the model again."""

    def __post_init__(self) -> None:
        asked = self.asked
        if asked.top_k < 1:
            raise InputError(f"--top-k must be at least 1, not {asked.top_k}.")
        for flag, share in {"--sure": asked.sure, "--coverage": asked.coverage}.items():
            if share is not None and not 0 < share < 1:
                raise InputError(f"{flag} must lie between 0 and 1, as 0.9 does, not {share}.")
            if share is not None and self.trust is None:
                raise InputError(f"{flag} cannot be used. {LACKS_TRUST}")
        if asked.goal is not None and asked.costs is not None:
            raise InputError("Give either --goal or --costs.")

    @cached_property
    def log_prior(self) -> np.ndarray:
        """(C,) the class shares that probabilities follow."""
        if self.estimated_prior is not None:
            return np.log(self.estimated_prior).astype(np.float32)
        prior = "train" if self.asked.prior is None else self.asked.prior
        return self.classes.log_prior(prior, self.reading)

    @cached_property
    def shift(self) -> np.ndarray:
        """(C,) of the logits, for probabilities."""
        return self.trust.shift_for(self.log_prior) if self.trust else self.log_prior

    @property
    def base(self) -> np.ndarray:
        """(C,) the shift of the logits that gives the labels, where no goal says otherwise."""
        return self.classes.log_prior(None) if self.asked.prior is None else self.shift

    @cached_property
    def decision(self) -> Decision:
        asked, classes, base = self.asked, self.classes, self.base
        if asked.costs is not None:
            costs = read_costs(asked.costs, classes.names, self.reading.encoding)
            return cheapest(costs, self.trust, self.log_prior)
        if asked.goal is None:
            return Decision(base)
        return Goal.parse(asked.goal, classes).decision(self.trust, self.log_prior, base)

    @cached_property
    def sure_from(self) -> list[Thresholds]:
        log_prior = None if self.asked.prior is None else self.log_prior
        return self.trust.sure_from(self.asked.sure or SURE, log_prior) if self.trust else []

    @cached_property
    def taxonomy(self) -> Taxonomy | None:
        if self.asked.taxonomy is None:
            return self.classes.taxonomy
        return Taxonomy.read(self.asked.taxonomy, self.classes.names, self.reading)

    @cached_property
    def ranks(self) -> dict[str, Rank]:
        return self.taxonomy.ranks(self.classes.names) if self.taxonomy else {}

    def scored(self, samples: Samples, logits: np.ndarray) -> "Scored":
        """From the model's own (B, C) logits."""
        return Scored(self, samples, logits + self.classes.shift("uniform"))


@dataclass(frozen=True)
class Scored:
    """B samples that were read. What several rules need of them is worked out once."""

    request: Request
    samples: Samples
    logits: np.ndarray
    """(B, C) calibrated, and free of any prior."""

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(B, C)"""
        return softmax(self.logits + self.request.shift)

    @cached_property
    def preferences(self) -> np.ndarray:
        """(B, C) by which the goal ranks the classes. Those ruled out are near `NEVER`."""
        return self.request.decision.scores(self.logits)

    @cached_property
    def answers(self) -> np.ndarray:
        """(B,)"""
        return self.preferences.argmax(1)

    @cached_property
    def novelty(self) -> np.ndarray:
        """(B,)"""
        trust = self.request.trust
        return trust.novelty(self.logits) if trust else np.zeros(len(self.logits))

    @cached_property
    def outside(self) -> np.ndarray:
        """(B, columns) as `Ranges.outside` gives it; no column for a model without ranges."""
        if (trust := self.request.trust) is None or trust.ranges is None:
            return np.zeros((len(self.logits), 0), bool)
        return trust.ranges.outside(self.samples, self.logits.argmax(1))

    @cached_property
    def is_unlike_training(self) -> np.ndarray:
        """(B,) whether a value is far out or a text was cut. Held-out samples say nothing then."""
        cutters = [each for each in self.request.preprocessors if hasattr(each, "is_cut")]
        return np.any([self.outside.any(1), *(c.is_cut(self.samples) for c in cutters)], axis=0)

    @cached_property
    def statuses(self) -> np.ndarray:
        """(B,)"""
        assert self.request.trust is not None
        statuses = self.request.trust.statuses(self.logits, self.request.sure_from, self.answers)
        return np.where((statuses == "sure") & self.is_unlike_training, "check", statuses)
