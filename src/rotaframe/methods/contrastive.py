"""Learners that shape the features by contrasting two views of each image."""

from dataclasses import replace
from operator import attrgetter

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry.frames import simplex, tight_frame
from rotaframe.methods.batch import Batch
from rotaframe.methods.classifier import Classifier, affine_of
from rotaframe.methods.learner import HeadLearner, Learner, Task, linear_head
from rotaframe.nn.contrastive import k_positive_loss, supervised_contrastive_loss
from rotaframe.nn.rotate import merge

_EMBEDDING_WIDTH = 128
_LONGEST_QUEUE = 16384
_CENTROID_MOMENTUM = 0.9
_TARGETS_FROM = 0.5


def _embedder(width: int) -> nn.Module:
    hidden = max(width, _EMBEDDING_WIDTH)
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, _EMBEDDING_WIDTH))


class HybridLearner(HeadLearner):
    """HCL (Wang et al., 2021): a · contrastive + (1 − a) · CE, with a = 1 − progress².

    The contrastive branch sees two views of ordinary samples; the CE branch samples classes evenly.
    """

    second_view = True
    balanced_batch = True

    def __init__(self, task: Task) -> None:
        super().__init__(task, linear_head(task), nn.CrossEntropyLoss())
        self.embedder = _embedder(task.width)

    def forward(self, batch: Batch, progress: float) -> Tensor:
        assert batch.second_view is not None
        assert batch.balanced_inputs is not None
        # One pass, so that batch normalisation treats both branches alike.
        features = self.encoder(torch.cat([batch.inputs, batch.second_view, batch.balanced_inputs]))
        views, balanced = features.split(2 * len(batch.labels))
        contrastive = supervised_contrastive_loss(self.embedder(views), batch.labels.repeat(2))
        logits = self.head(balanced if self.projection is None else self.projection(balanced))
        share = 1 - progress**2
        return share * contrastive + (1 - share) * self.loss(logits, batch.balanced_labels)


class KPositiveLearner(Learner):
    """KCL (Kang et al., 2021): momentum contrast with a few same-class positives from a queue.

    The queue holds at most one epoch, and the key encoder follows at a rate set by the epoch's
    length, in place of 0.999, so that short runs and small sets work. A probe that is trained on
    detached features gives validation figures along the way; the second stage replaces it.
    """

    second_view = True
    queue: Tensor
    queue_labels: Tensor
    counts: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.embedder = _embedder(task.width)
        self.key_network = merge(nn.Sequential(self.encoder, self.embedder)).requires_grad_(False)
        self.probe = linear_head(replace(task, projection=None))
        length = min(int(task.counts.sum()), _LONGEST_QUEUE)
        self.register_buffer("queue", torch.zeros(length, _EMBEDDING_WIDTH))
        self.register_buffer("queue_labels", torch.full((length,), -1))
        self.register_buffer("counts", task.counts.clamp(min=1))

    def forward(self, batch: Batch, progress: float) -> Tensor:
        features = self.encoder(batch.inputs)
        queries = F.normalize(self.embedder(features).float())
        with torch.no_grad():
            self._follow(rate=min(0.1, max(0.001, len(queries) / len(self.queue) / 2)))
            keys = F.normalize(self.key_network(batch.second_view).float())
            targets = self.targets(queries, batch.labels, progress)
        contrastive = k_positive_loss(
            queries, keys, batch.labels, self.queue, self.queue_labels, targets=targets
        )
        self.queue = torch.cat([keys, self.queue])[: len(self.queue)]
        self.queue_labels = torch.cat([batch.labels, self.queue_labels])[: len(self.queue)]
        probe_loss = F.cross_entropy(
            self.probe(features.detach()) + self.counts.log(), batch.labels
        )
        return contrastive + probe_loss - probe_loss.detach()

    def targets(self, queries: Tensor, labels: Tensor, progress: float) -> Tensor | None:
        return None

    def classifier(self) -> Classifier:
        return Classifier([affine_of(self.probe)])

    def _follow(self, rate: float) -> None:
        # Looked up by name, so that a rotated layer gives its effective weight.
        online = nn.Sequential(self.encoder, self.embedder)
        for name, parameter in self.key_network.named_parameters():
            parameter.lerp_(attrgetter(name)(online), rate)


class TargetedLearner(KPositiveLearner):
    """TSC (Li et al., 2022): KCL, and from half-way on a pull towards one target per class.

    Targets are a simplex, or a tight frame for more than 128 classes, where the paper spreads them
    by gradient descent. Hungarian matching assigns them to running class centroids at every step.
    """

    spread: Tensor
    centroids: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        classes = len(task.counts)
        if classes <= _EMBEDDING_WIDTH:
            spread = F.pad(simplex(classes, classes), (0, _EMBEDDING_WIDTH - classes))
        else:
            spread = tight_frame(classes, _EMBEDDING_WIDTH)
        self.register_buffer("spread", spread)
        self.register_buffer("centroids", torch.zeros(classes, _EMBEDDING_WIDTH))

    def targets(self, queries: Tensor, labels: Tensor, progress: float) -> Tensor | None:
        means = F.normalize(torch.zeros_like(self.centroids).index_add_(0, labels, queries))
        self.centroids = F.normalize(self.centroids.lerp(means, 1 - _CENTROID_MOMENTUM))
        if progress < _TARGETS_FROM:
            return None
        distances = torch.cdist(self.centroids.nan_to_num(), self.spread).float()
        return self.spread[linear_sum_assignment(distances.cpu().numpy())[1]]
