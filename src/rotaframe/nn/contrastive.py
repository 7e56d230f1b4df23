"""Contrastive losses on (B, d) embeddings. Inputs are scaled to unit length first."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.geometry.precision import precise

__all__ = ["k_positive_loss", "supervised_contrastive_loss"]


def supervised_contrastive_loss(
    embeddings: Tensor, labels: Tensor, temperature: float = 0.1
) -> Tensor:
    """The mean of −log softmax over the other samples, taken at those of the same class.

    From Khosla et al. (2020). Samples with no other of their class in the batch are left out.
    """
    unit = F.normalize(precise(embeddings))
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    logits = (_cosines(unit, unit) / temperature).masked_fill(itself, torch.finfo(unit.dtype).min)
    positives = (labels[:, None] == labels) & ~itself
    losses = -logits.log_softmax(1).where(positives, 0).sum(1) / positives.sum(1).clamp(min=1)
    return losses.sum() / positives.any(1).sum().clamp(min=1)


def k_positive_loss(
    queries: Tensor,
    keys: Tensor,
    labels: Tensor,
    queue: Tensor,
    queue_labels: Tensor,
    *,
    targets: Tensor | None = None,
    k: int = 6,
    temperature: float = 0.07,
    target_weight: float = 0.2,
) -> Tensor:
    """KCL (Kang et al., 2021) and, given one (C, d) target per class, TSC (Li et al., 2022).

    Each query is contrasted with its own key, the (Q, d) queue and any targets. Its positives are
    that key and a random `k` at most of the queue's items of its class, so that a common class has
    no more positives than a rare one. TSC adds `target_weight` times −log softmax at the class's
    target. Queue items labelled −1 are empty places and take no part.
    """
    queries, keys, queue = (F.normalize(precise(each)) for each in (queries, keys, queue))
    queued = _cosines(queries, queue).masked_fill(queue_labels < 0, -1e4)
    columns = [(queries * keys).sum(1, keepdim=True), queued]
    if targets is not None:
        columns.append(_cosines(queries, F.normalize(precise(targets))))
    log_p = (torch.cat(columns, dim=1) / temperature).log_softmax(1)

    same_class = labels[:, None] == queue_labels
    drawn = (torch.rand_like(queued) + same_class).topk(min(k, len(queue))).indices
    is_positive = same_class.gather(1, drawn)
    total = log_p[:, 0] + log_p.gather(1, 1 + drawn).where(is_positive, 0).sum(1)
    loss = -(total / (1 + is_positive.sum(1))).mean()
    if targets is None:
        return loss
    return loss + target_weight * F.nll_loss(log_p[:, 1 + len(queue) :], labels)


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    # Dividing by a small temperature would magnify half precision's rounding.
    with torch.autocast(first.device.type, enabled=False):
        return first @ second.T
