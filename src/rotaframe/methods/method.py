"""What a long-tail method is."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from rotaframe.methods.classifier import Classifier
from rotaframe.methods.learner import Learner, Task
from rotaframe.methods.on_features import FeatureFitter

SecondStage = Callable[[Classifier, Tensor, Tensor, int], Classifier]
"""Makes a classifier from the first stage's, (N, d) features, (N,) labels and a seed."""


@dataclass(frozen=True)
class Decision:
    """A correction after training, whose strength τ is chosen on held-out data."""

    apply: Callable[[Classifier, Tensor, float], Classifier]
    """Takes the classifier, the class counts and τ."""
    strengths: tuple[float, ...] = (1.0,)
    """The first is used where nothing is held out."""


@dataclass(frozen=True)
class Method:
    summary: str
    learner: Callable[[Task], Learner]
    """Methods with the same learner share their first stage."""
    second_stage: SecondStage | None = None
    decision: Decision = Decision(lambda classifier, counts, strength: classifier)
    keeps_prior: bool = False
    """Whether its logits still hold the training prior, as a baseline's do."""
    needs_tuning: str | None = None
    """Why it makes no sense on frozen features, if it does not."""
    on_frozen: tuple[FeatureFitter, Decision] | None = None
    """Its own way with frozen features, in place of training the learner on them."""
