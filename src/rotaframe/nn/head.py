"""The classifier of Representation-Balanced Learning (Gao et al., 2023)."""

import math
import warnings
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.geometry import maps
from rotaframe.geometry.frames import mix_into_simplex, tight_frame
from rotaframe.geometry.precision import precise, without_autocast
from rotaframe.geometry.statistics import class_means
from rotaframe.nn.memo import Memo
from rotaframe.nn.prior import Counts, as_counts, bar_empty, log_prior
from rotaframe.nn.rotations import AnchoredRotation, SkewRotation, ThinRotation

_ADVICE = "Standardise the features, or keep the head in a wider type."


class RotatedHead(nn.Module):
    """A last layer for imbalanced classes: a fixed frame M times a learned rotation R.

    In training mode it returns z = M R x, for plain cross-entropy. In eval mode it returns
    z − log π, which removes the class prior; do not correct for the prior again. A class whose
    count is zero is never predicted.

    Args:
        in_features: The width d of the input, which is (..., d).
        class_counts: The number of training samples in each of the C classes.
        method: "thin" reaches the paper's classifiers through a (C, d) orthonormal matrix. "exp" is
            the paper's exp(B − Bᵀ), at a cost of max(C, d)³ a step. "fixed" freezes R.
        frame: Matters only if C > d. "simplex" is the paper's, whose class vectors are then neither
            equally long nor equally spaced. "tight" turns an equal-norm tight frame in Rᵈ.
        scale: A fixed multiplier of the logits, for inputs of unit length.

    >>> head = RotatedHead(64, [900, 90, 10])
    >>> head(torch.randn(5, 64)).shape, head.weight.shape
    (torch.Size([5, 3]), torch.Size([3, 64]))
    """

    class_counts: Tensor
    scale: Tensor
    offset: Tensor
    tight_frame: Tensor | None

    def __init__(
        self,
        in_features: int,
        class_counts: Counts,
        *,
        method: Literal["thin", "exp", "fixed"] = "thin",
        frame: Literal["simplex", "tight"] = "simplex",
        scale: float = 1.0,
    ) -> None:
        super().__init__()
        if in_features < 1:
            raise ValueError(f"in_features must be positive, not {in_features}.")
        if method not in ("thin", "exp", "fixed"):
            raise ValueError(f"method must be 'thin', 'exp' or 'fixed', not {method!r}.")
        if frame not in ("simplex", "tight"):
            raise ValueError(f"frame must be 'simplex' or 'tight', not {frame!r}.")
        counts = as_counts(class_counts).cpu()
        self.in_features, self.out_features, self.method = in_features, len(counts), method
        is_tight = frame == "tight" and len(counts) > in_features
        self.register_buffer("class_counts", counts)
        self.register_buffer("scale", torch.tensor(float(scale)))
        self.register_buffer("offset", torch.zeros(len(counts)))
        self.register_buffer(
            "tight_frame", tight_frame(len(counts), in_features) if is_tight else None
        )

        rows, columns = sorted((in_features, in_features if is_tight else len(counts)))
        start = maps.householder(torch.randn(rows, columns))
        square = SkewRotation((columns,), maps.exponential) if method == "exp" else None
        self.rotation = ThinRotation(start) if method == "thin" else AnchoredRotation(start, square)
        self._memo = Memo()

    @property
    def weight(self) -> Tensor:
        """The effective (C, d) matrix."""
        return self._memo.get(self, self._compute_weight)

    @property
    def bias(self) -> Tensor:
        """The effective (C,) bias in the current mode."""
        return self._bias(remove_prior=not self.training).to(self.offset.dtype)

    def forward(self, features: Tensor) -> Tensor:
        with without_autocast(features):
            rows = features.reshape(-1, features.shape[-1]).to(precise(self.scale).dtype)
            if Memo.applies(self):
                scores = rows @ precise(self.weight).T
            elif self.out_features <= self.in_features:
                scores = self._through_frame(self.rotation.project(rows))
            else:
                scores = self._through_frame(self.rotation(rows))
            logits = scores + self._bias(remove_prior=not self.training)
        return logits.to(self.scale.dtype).reshape(*features.shape[:-1], self.out_features)

    @torch.no_grad()
    def to_linear(self) -> nn.Linear:
        """One plain layer that gives this head's eval-mode logits, the prior already removed."""
        linear = nn.Linear(self.in_features, self.out_features, device="meta")
        linear.weight = nn.Parameter(self.weight.clone(memory_format=torch.contiguous_format))
        linear.bias = nn.Parameter(self._bias(remove_prior=True).to(self.offset.dtype))
        return linear

    @torch.no_grad()
    def align(self, means: Tensor) -> Self:
        """Turn the frame onto (C, d) class means in closed form (orthogonal Procrustes).

        The head then measures inputs from the mean of the means. Means carry no prior, so log π is
        added to the training-mode logits, where cross-entropy expects it, and eval mode takes it
        off again. Train on from here, or predict at once.
        """
        if means.shape != (self.out_features, self.in_features):
            expected = (self.out_features, self.in_features)
            raise ValueError(f"Expected class means of shape {expected}, not {tuple(means.shape)}.")
        means = self._checked(means[self.class_counts.to(means.device) > 0], "class means")
        centre = means.mean(0)
        directions = means.new_zeros(self.out_features, self.in_features)
        units = F.normalize((means - centre) / _unit(means - centre))
        # C centred means span C − 1 dimensions, so the frame's last is arbitrary. Centring again
        # makes it one that all classes share, which moves no prediction.
        directions[self.class_counts > 0] = units - units.mean(0)
        with without_autocast(means):
            if self.tight_frame is not None:
                self.rotation.assign(maps.polar(directions.T @ precise(self.tight_frame)))
            else:
                rows = maps.polar(mix_into_simplex(directions.T, self.in_features))
                self.rotation.assign(rows.T if self.out_features <= self.in_features else rows)
            self.offset.copy_(log_prior(self.class_counts) - precise(self.weight) @ centre)
        if not self.offset.isfinite().all():
            raise ValueError(f"These class means overflow a head in {self.scale.dtype}. {_ADVICE}")
        return self

    @torch.no_grad()
    def fit(self, features: Tensor, labels: Tensor) -> Self:
        """Fit the whole head in closed form to (N, d) features: `align`, and the scale as well.

        The scale is margin / variance, which makes the logits log-likelihood ratios if the classes
        are round Gaussians on the frame.
        """
        features = self._checked(features, "features")
        # In these units no square overflows or vanishes.
        unit = _unit(features)
        features = features / unit
        means = class_means(features, labels, self.out_features)
        self.scale.fill_(1)
        weight = precise(self.align(means).weight)
        margin = ((means - means.mean(0)) * weight).sum(1)[self.class_counts > 0].mean()
        variance = ((features - means[labels]) * weight[labels]).sum(1).square().mean()
        # The floor keeps the scale finite when every class is a single point.
        variance = variance.clamp(min=(margin / 10) ** 2)
        wanted = float((margin / variance).nan_to_num(unit)) / unit
        limits = torch.finfo(self.scale.dtype)
        scale = min(max(wanted, limits.tiny), limits.max / 2)
        self.scale.fill_(scale)
        self.align(means * unit)
        rounding = limits.eps * float((self.offset - log_prior(self.class_counts)).abs().max())
        if scale != wanted > 0 or rounding > scale * unit * float(margin) / 4 > 0:
            warnings.warn(
                f"A head in {self.scale.dtype} cannot hold the scale or the offset of these "
                f"features, so its probabilities will be off. {_ADVICE}",
                stacklevel=3,
            )
        return self

    def extra_repr(self) -> str:
        return f"{self.in_features}, classes={self.out_features}, method={self.method!r}"

    @torch.no_grad()
    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        # An `nn.Linear`, as `from_pretrained` builds, would otherwise be left with random weights.
        if not keep_vars:
            state[f"{prefix}weight"] = self._compute_weight().contiguous()
            state[f"{prefix}bias"] = self._bias(remove_prior=True).to(self.offset.dtype)
        super()._save_to_state_dict(state, prefix, keep_vars)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        for name in ("weight", "bias"):
            state.pop(prefix + name, None)
        super()._load_from_state_dict(state, prefix, *arguments)

    def _checked(self, values: Tensor, name: str) -> Tensor:
        values = values.to(precise(self.scale))
        if not values.isfinite().all():
            raise ValueError(f"The {name} hold NaN, or numbers too large for {values.dtype}.")
        return values

    def _through_frame(self, turned: Tensor) -> Tensor:
        if self.tight_frame is not None:
            return self.scale * turned @ precise(self.tight_frame).T
        return self.scale * mix_into_simplex(turned, self.in_features)

    def _compute_weight(self) -> Tensor:
        with without_autocast(self.scale):
            rows = self.rotation.matrix()
            columns = self._through_frame(rows.T if self.out_features <= self.in_features else rows)
        return columns.T.to(self.scale.dtype)

    def _bias(self, *, remove_prior: bool) -> Tensor:
        offset = precise(self.offset)
        if remove_prior:
            return offset - log_prior(self.class_counts) + bar_empty(self.class_counts)
        return offset


def _unit(values: Tensor) -> float:
    """A power of two near the largest magnitude. Dividing by it changes no digit."""
    return math.ldexp(0.5, math.frexp(float(values.abs().max()))[1])
