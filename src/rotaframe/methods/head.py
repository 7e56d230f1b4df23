"""A long-tail method as a head of frozen features."""

import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rotaframe.compute.clock import Clock
from rotaframe.compute.seeding import seeded
from rotaframe.data.limits import check_width
from rotaframe.heads.folds import Folds
from rotaframe.heads.head import Block, Head, Setting, TrainingRows
from rotaframe.heads.linear import Linear
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.method import Method
from rotaframe.methods.on_features import SHRINKAGES, DescentFitter, ProbeFitter, TrainingSet
from rotaframe.methods.whitening import WithinClassCovariance
from rotaframe.nn.prior import bar_empty

_MOST_NUMBERS_TO_KEEP_WHITENED = 2**25


class MethodHead(Head):
    """Whitening, the method's first stage, any second one, and its decision rule.

    The rule's `strength` is chosen within every trial, since it needs no further fit. Work that
    another method has done already is not done again, but its time goes on the `clock`.
    """

    own_settings = ("strength",)
    needed_evidence: float | None = None

    def __init__(self, blocks: Sequence[Block], method: Method, clock: Clock) -> None:
        super().__init__(blocks)
        self.name, self.method, self.clock = method.name, method, clock
        own_way = DescentFitter(method.learner), method.decision
        self.fitter, self.decision = method.on_frozen or own_way
        self.space = self.fitter.space
        self._paid_for: set[Hashable] = set()

    @torch.no_grad()
    def fit(self, data: TrainingRows, setting: Setting) -> Linear:
        shared = self._shared(data.folds, setting)
        strength = setting.get("strength", self.decision.strengths[0])
        classifier = self._decided(shared, data.fold, setting, data.seed, strength)
        whitener = shared.training_set(data.fold, self._shrinkage(setting)).whitener
        (weight, bias), *rest = whitener.before(classifier).layers
        return Classifier([(weight[:, shared.is_used], bias), *rest]).finished()

    @torch.no_grad()
    def cross_validate(self, folds: Folds, setting: Setting, seed: int) -> tuple[dict, np.ndarray]:
        shared = self._shared(folds, setting)
        whitened = {fold: shared.held_out(fold, self._shrinkage(setting)) for fold in folds.used}

        def under(strength: float) -> tuple[dict, np.ndarray]:
            logits = [
                self._decided(shared, fold, setting, seed, strength)(features)
                for fold, features in whitened.items()
            ]
            return {**setting, **self.decision.named(strength)}, torch.cat(logits).numpy()

        strengths = self.decision.strengths
        if "strength" in setting and len(strengths) > 1:
            strengths = (setting["strength"],)
        return max(map(under, strengths), key=lambda each: folds.accuracy(each[1]))

    def _shrinkage(self, setting: Setting) -> float:
        return setting.get("shrinkage", SHRINKAGES[0])

    def _shared(self, folds: Folds, setting: Setting) -> "_Whitenings":
        check_width(len(columns := self.columns(setting)))
        if (key := columns.tobytes()) not in folds.shared:
            # A cycle of references would keep every whitening in memory after the fit.
            folds.shared[key] = _Whitenings(weakref.proxy(folds), columns)
        return folds.shared[key]

    def _decided(
        self, shared: "_Whitenings", fold: int, setting: Setting, seed: int, strength: float
    ) -> Classifier:
        """For whitened features."""

        def once(key: Hashable, fit: Callable[[], Classifier]) -> Classifier:
            if key not in shared.fitted:
                started = time.monotonic()
                with seeded(seed):
                    shared.fitted[key] = fit(), time.monotonic() - started
            elif (id(shared), key) not in self._paid_for:
                self.clock.add(shared.fitted[key][1])
            self._paid_for.add((id(shared), key))
            return shared.fitted[key][0]

        data = shared.training_set(fold, self._shrinkage(setting))
        key = (self.fitter, fold, tuple(setting[name] for name in self.space), seed)
        classifier = first = once(key, lambda: self.fitter.fit(data, setting))
        if stage := self.method.second_stage:
            classifier = once((key, stage), lambda: stage(first, *data.samples[:2], seed))
        decided = self.decision.apply(classifier, data.counts, strength)
        return decided.adjusted(plus=bar_empty(data.counts))


class OwnBlock(MethodHead):
    """The method on one block alone, under the settings that were chosen for the others."""

    needed_evidence = 1

    def __init__(self, block: Block, method: Method, clock: Clock) -> None:
        super().__init__([block._replace(is_optional=False)], method, clock)
        self.name = block.name


class Probe(MethodHead):
    """Logistic regression on features that are standardised, but not decorrelated.

    Whitening magnifies the directions in which a class varies least. That finds fine differences,
    and noise too, so this head makes other mistakes than the frame. The paper has no such step.
    """

    needed_evidence = 0

    def __init__(self, blocks: Sequence[Block], method: Method, clock: Clock) -> None:
        super().__init__(blocks, method, clock)
        self.name, self.fitter, self.decision = "probe", ProbeFitter(), Method.decision
        self.space = self.fitter.space

    def _shrinkage(self, setting: Setting) -> float:
        return 1.0


@dataclass
class _Whitenings:
    """Of one choice of columns: by fold and shrinkage, with the classifiers fitted to them."""

    folds: Folds
    columns: np.ndarray
    fitted: dict[Hashable, tuple[Classifier, float]] = field(default_factory=dict)
    """With the seconds that each took."""

    def __post_init__(self) -> None:
        # A view and a mask, so that the features are not copied.
        first, last = self.columns[[0, -1]]
        self._features = torch.from_numpy(self.folds.features[:, first : last + 1])
        self.is_used = torch.from_numpy(np.isin(np.arange(first, last + 1), self.columns))
        self._labels = torch.tensor(self.folds.labels)
        self._covariances: dict[int, WithinClassCovariance] = {}
        self._sets: dict[tuple[int, float], TrainingSet] = {}
        self._latest_held_out: dict[int, tuple[float, Tensor]] = {}

    def training_set(self, fold: int, shrinkage: float) -> TrainingSet:
        folds = self.folds
        if fold not in self._covariances:
            self._covariances[fold] = WithinClassCovariance(
                self._features,
                self._labels,
                len(folds.counts),
                rows=torch.from_numpy(folds.training_rows(fold)),
                columns=self.is_used,
                weights=None if folds.weights is None else torch.tensor(folds.weights),
            )
        if (key := (fold, shrinkage)) not in self._sets:
            if self._features.numel() > _MOST_NUMBERS_TO_KEEP_WHITENED:
                self._sets.clear()
            covariance = self._covariances[fold]
            self._sets[key] = TrainingSet(self._features, self._labels, covariance, shrinkage)
        return self._sets[key]

    def held_out(self, fold: int, shrinkage: float) -> Tensor:
        """The fold's held-out features, whitened as its training set is."""
        latest = self._latest_held_out
        if fold not in latest or latest[fold][0] != shrinkage:
            rows = torch.from_numpy(self.folds.held_out_rows(fold))
            latest[fold] = shrinkage, self.training_set(fold, shrinkage).whitened(rows)
        return latest[fold][1]
