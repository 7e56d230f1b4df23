"""What a long-tail method is."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rotaframe.compute.seeding import seeded
from rotaframe.errors import InputError
from rotaframe.geometry.precision import precise
from rotaframe.heads.head import Head
from rotaframe.methods.batch import Batch
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.learner import HeadLearner, Learner, Task, linear_head
from rotaframe.methods.on_features import FeatureFitter

SecondStage = Callable[[Classifier, Tensor, Tensor, int], Classifier]
"""Makes a classifier from the first stage's, (N, d) features, (N,) labels and a seed."""
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From (B, C) logits, (B,) labels and (C,) class counts to one number."""


@dataclass(frozen=True)
class Decision:
    """A correction after training, whose strength τ is chosen on held-out data."""

    apply: Callable[[Classifier, Tensor, float], Classifier]
    """Takes the classifier, the class counts and τ."""
    strengths: tuple[float, ...] = (1.0,)
    """The first is used where nothing is held out."""

    def named(self, strength: float) -> dict[str, float]:
        """The setting to report, if there was a choice."""
        return {"strength": strength} if len(self.strengths) > 1 else {}


@dataclass(frozen=True)
class Method:
    """A way to train a classifier, for `train(method=...)` and `compare(methods=[...])`.

    Make your own with `Method.from_loss`. Only `name` and `summary` are public fields.
    """

    name: str
    summary: str
    learner: Callable[..., Learner]
    """Takes a `Task`. Its keyword-only arguments are the method's own settings. Methods with the
    same learner share their first stage."""
    second_stage: SecondStage | None = None
    decision: Decision = Decision(lambda classifier, counts, strength: classifier)
    keeps_prior: bool = False
    """Whether its logits still hold the training prior, as a baseline's do."""
    needs_tuning: str | None = None
    """Why it makes no sense on frozen features, if it does not."""
    on_frozen: tuple[FeatureFitter, Decision] | None = None
    """Its own way with frozen features, in place of training the learner on them."""
    closed_form: bool = False
    """Whether RBL's closed form may replace its head after tuning, or be blended with it."""
    head: type[Head] | None = None
    """A head of a table's columns that stands in for all the above."""

    @classmethod
    def from_loss(cls, name: str, loss: Loss, *, keeps_prior: bool = False) -> "Method":
        """A linear head that is trained under your loss, on frozen features or with a backbone.

        The saved model is ordinary layers, and loads without `loss`.

        Args:
            name: What results and reports call it. It must differ from the built-in names.
            loss: `loss(logits, labels, class_counts)` takes tensors of shapes (B, C), (B,) and
                (C,), and returns the batch's mean loss. It is used in training only.
            keeps_prior: True if the loss does nothing about the imbalance, like plain
                cross-entropy. Calibration and `prior=` need to know whether the logits hold it.

        >>> def balanced(logits, labels, class_counts):
        ...     return torch.nn.functional.cross_entropy(logits + class_counts.log(), labels)
        >>> Method.from_loss("mine", balanced).name
        'mine'
        """
        if not (isinstance(name, str) and name.strip() and callable(loss)):
            raise InputError("Method.from_loss takes a name, and then a function.")

        def learner(task: Task) -> Learner:
            return HeadLearner(task, linear_head(task), _GivenLoss(name, loss, task.counts))

        return cls(name, "A loss given in Python", learner, keeps_prior=keeps_prior)

    def fingerprint(self, counts: Tensor) -> str:
        """Its loss and gradient on fixed batches, which tell whether its code has been changed."""
        numbers = []
        with seeded(0), torch.enable_grad():
            learner = self.learner(Task(nn.Identity(), 4, counts))
            present = counts.nonzero()[:, 0]
            labels = present[torch.randint(len(present), (64,))]
            for scale in (1, 10):
                features = (scale * torch.randn(64, 4)).requires_grad_()
                loss = learner(Batch(features, labels), 0.5)
                (gradient,) = torch.autograd.grad(loss, features)
                # Sums without cancellation, whose digits are the same on every machine.
                lopsided = (gradient * torch.randn(64, 4)).relu().sum()
                numbers += [f"{loss.item():.5g}", f"{lopsided.item():.4g}"]
        return " ".join([*numbers, str(self.keeps_prior)])


class _GivenLoss(nn.Module):
    counts: Tensor

    def __init__(self, name: str, loss: Loss, counts: Tensor) -> None:
        super().__init__()
        # A copy, because a module would carry one trial's state into the next.
        self.name = name
        self.loss = copy.deepcopy(loss) if isinstance(loss, nn.Module) else loss
        # As in the built-in losses, an empty class counts as one, which keeps its log finite.
        self.register_buffer("counts", counts.clamp(min=1).float())

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        value = self.loss(precise(logits), labels, self.counts.clone())
        if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
            raise InputError(
                f"The loss of {self.name} must return a tensor of one number, such as a mean, "
                "that depends on the logits."
            )
        return value.reshape(())
