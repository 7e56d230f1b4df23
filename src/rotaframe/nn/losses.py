"""Losses for imbalanced classes, each usable alone: `loss(logits, labels)` is a scalar.

Logits z are (B, C) and labels y are (B,). n_c is a class's training count, π_c its share, and
p = softmax(z). Everything is computed in at least single precision. A class whose count is zero is
treated as having one sample, which keeps every term finite.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry.precision import precise
from rotaframe.nn.prior import Counts, as_counts, log_prior

__all__ = [
    "BalancedSoftmaxLoss",
    "ClassBalancedLoss",
    "DotRegressionLoss",
    "FocalLoss",
    "LADELoss",
    "LDAMLoss",
    "SeesawLoss",
    "UniMix",
]


class _CountedLoss(nn.Module):
    counts: Tensor

    def __init__(self, class_counts: Counts) -> None:
        super().__init__()
        self.register_buffer("counts", as_counts(class_counts).clamp(min=1))


def effective_number_weights(counts: Tensor, beta: float) -> Tensor:
    """(1 − β) / (1 − β^n_c), scaled to sum to C."""
    weights = -1 / torch.expm1(counts * math.log(beta))
    return weights / weights.mean()


class ClassBalancedLoss(_CountedLoss):
    """Cross-entropy weighted by the inverse effective number of samples (Cui et al., 2019).

    As with torch's own class weights, the mean divides by the batch's total weight.
    """

    def __init__(self, class_counts: Counts, beta: float = 0.9999) -> None:
        super().__init__(class_counts)
        self.beta = beta

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = precise(logits)
        weights = effective_number_weights(self.counts, self.beta)
        return F.cross_entropy(logits, labels, weights.to(logits.dtype))


class FocalLoss(nn.Module):
    """(1 − p_y)^γ · CE (Lin et al., 2017)."""

    def __init__(self, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(precise(logits), labels, reduction="none")
        # For γ < 1 the power's slope is infinite at 0, which a confident sample reaches.
        doubt = (-torch.expm1(-losses)).clamp(min=1e-12)
        return (doubt**self.gamma * losses).mean()


class LDAMLoss(_CountedLoss):
    """CE(s · (cos − Δ_y at the true class)), Δ_c = margin · (n_min / n_c)^¼ (Cao et al., 2019).

    It takes cosines, not logits. `reweight` switches on class-balanced weights, which deferred
    re-weighting does for the last fifth of training.
    """

    def __init__(self, class_counts: Counts, margin: float = 0.5, scale: float = 30.0) -> None:
        super().__init__(class_counts)
        self.margin, self.scale = margin, scale
        given = as_counts(class_counts)
        self.least_count = int(given[given > 0].min())

    def forward(self, cosines: Tensor, labels: Tensor, reweight: bool = False) -> Tensor:
        cosines = precise(cosines)
        margins = self.margin * (self.least_count / self.counts) ** 0.25
        logits = self.scale * (cosines - F.one_hot(labels, len(margins)) * margins)
        weights = effective_number_weights(self.counts, 0.9999).to(logits) if reweight else None
        return F.cross_entropy(logits, labels, weights)


class BalancedSoftmaxLoss(_CountedLoss):
    """CE(z + log π) (Ren et al., 2020). Predict with z as it is: the prior is already out of it."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(precise(logits) + log_prior(self.counts), labels)


class LADELoss(_CountedLoss):
    """Balanced Softmax + α Σ_c π_c (−A_c + S_c + λ S_c²) (Hong et al., 2021).

    A_c is the mean of z_c over the batch's samples of class c, or 0 if there are none. S_c is the
    log of the batch mean of exp(z_c − log π_c − log C).
    """

    def __init__(self, class_counts: Counts, alpha: float = 0.1, strength: float = 0.01) -> None:
        super().__init__(class_counts)
        self.alpha, self.strength = alpha, strength

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, prior = precise(logits), log_prior(self.counts)
        members = F.one_hot(labels, len(prior))
        own = (logits * members).sum(0) / members.sum(0).clamp(min=1)
        spread = (logits - prior - math.log(len(prior) * len(logits))).logsumexp(0)
        regulariser = (prior.exp() * (spread - own + self.strength * spread.square())).sum()
        return F.cross_entropy(logits + prior, labels) + self.alpha * regulariser


class SeesawLoss(_CountedLoss):
    """CE after adding log(min(1, n_j/n_y)^p · max(1, p_j/p_y)^q) to each wrong z_j.

    From Wang et al. (2021), with the known counts in place of running ones. p_y is floored at 0.01.
    """

    def __init__(
        self, class_counts: Counts, mitigation: float = 0.8, compensation: float = 2.0
    ) -> None:
        super().__init__(class_counts)
        self.mitigation, self.compensation = mitigation, compensation

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, log_counts = precise(logits), self.counts.log()
        log_p = logits.detach().log_softmax(1)
        log_p_true = log_p.gather(1, labels[:, None]).clamp(min=math.log(0.01))
        # Both terms are zero at the true class.
        rarer = (log_counts - log_counts[labels, None]).clamp(max=0)
        likelier = (log_p - log_p_true).clamp(min=0)
        return F.cross_entropy(
            logits + self.mitigation * rarer + self.compensation * likelier, labels
        )


class UniMix(_CountedLoss):
    """Mixup that favours rare classes, with the Bayias loss (Xu et al., 2021).

    Sample i meets a partner j from its batch, drawn ∝ n_j^τ, and keeps the weight
    (Beta(α, α) + n_j / (n_i + n_j)) mod 1. The loss is the mixed CE(z + log π).

        mixed, partner_labels, weights = unimix.mix(inputs, labels)
        loss = unimix(model(mixed), labels, partner_labels, weights)
    """

    def __init__(self, class_counts: Counts, alpha: float = 0.8, tau: float = -0.1) -> None:
        super().__init__(class_counts)
        self.alpha, self.tau = alpha, tau

    def mix(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        counts = self.counts[labels].float()
        partners = torch.multinomial(counts**self.tau, len(labels), replacement=True)
        draws = torch.distributions.Beta(self.alpha, self.alpha).sample(labels.shape)
        # CUDA stages the copy at once. MPS may read the draws after they have been freed.
        draws = draws.to(counts, non_blocking=counts.is_cuda)
        weights = (draws + counts[partners] / (counts + counts[partners])) % 1
        shaped = weights.reshape(-1, *[1] * (inputs.ndim - 1))
        mixed = shaped * inputs + (1 - shaped) * inputs[partners]
        mixed = mixed.to(inputs.dtype) if inputs.is_floating_point() else mixed
        return mixed, labels[partners], weights

    def forward(
        self, logits: Tensor, labels: Tensor, partner_labels: Tensor, weights: Tensor
    ) -> Tensor:
        log_p = (precise(logits) + log_prior(self.counts)).log_softmax(1)
        own, other = log_p.gather(1, torch.stack([labels, partner_labels], dim=1)).unbind(1)
        return -(weights * own + (1 - weights) * other).mean()


class DotRegressionLoss(nn.Module):
    """(h·m_y − ‖m_y‖ ‖h‖)² / (2 ‖h‖) for (B, d) features h and a fixed (C, d) frame m.

    From Yang et al. (2022). Norms are constants to the gradient, as there: otherwise shrinking h
    would lower the loss. Longer rows of the frame weigh their classes more.
    """

    frame: Tensor

    def __init__(self, frame: Tensor) -> None:
        super().__init__()
        self.register_buffer("frame", frame.clone())

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        features, targets = precise(features), precise(self.frame)[labels]
        lengths = features.detach().norm(dim=1).clamp(min=1e-12)
        shortfall = (features * targets).sum(1) - targets.norm(dim=1) * lengths
        return (shortfall.square() / (2 * lengths)).mean()
