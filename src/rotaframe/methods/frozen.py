"""From frozen encoders' features to a fit: which heads there are, and what they read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.data.samples import Samples
from rotaframe.data.splits import assign_folds
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.registry import fit_array_encoders
from rotaframe.errors import InputError, some
from rotaframe.heads import registry
from rotaframe.heads.class_names import ClassNames
from rotaframe.heads.engine import Fitted, fit_heads
from rotaframe.heads.folds import FOLDS, Folds
from rotaframe.heads.head import Block, Head, Setting
from rotaframe.heads.kernel import Nystroem
from rotaframe.heads.stack import Stack
from rotaframe.methods.copies import Distinct, merge_copies
from rotaframe.methods.fit import Fit
from rotaframe.methods.head import MethodHead, OwnBlock, Probe
from rotaframe.methods.method import Method
from rotaframe.methods.names import with_names

# Past this, kernel features take over 300 MB.
_MOST_ROWS_FOR_A_KERNEL = 250_000
_ROWS_AT_ONCE = 4096


class FrozenFeatures:
    """The encoders' (N, d) features of labelled samples, side by side and dealt into folds.

    Every method and seed that is fitted to them shares the folds, and what work it can.
    `split_seed` decides the folds, unless (N,) `fold_of` gives them. If copies are merged, the
    features are those of `distinct`.
    """

    def __init__(
        self,
        encoders: Sequence[Encoder],
        samples: Samples,
        features: np.ndarray,
        split_seed: int,
        fold_of: np.ndarray | None = None,
        distinct: Distinct | None = None,
    ) -> None:
        self.encoders, self.samples = encoders, samples
        merged, weights, rows = distinct or (samples, None, np.arange(len(samples)))
        self._rows: np.ndarray = rows
        firsts = np.unique(self._rows, return_index=True)[1]
        weights = None if weights is None else weights / weights.mean()
        self._blocks, self._kernels = list(_blocks_of(encoders)), dict[Block, Nystroem]()
        if ((content := samples.content) == content[0]).all():
            raise _nothing_to_learn(samples)
        if fold_of is None:
            fold_of = assign_folds(merged.labels, FOLDS, split_seed, merged.groups)[self._rows]
        folds = Folds(features, merged.labels, len(samples.classes), fold_of[firsts], weights)
        self.folds = with_names(folds, encoders, samples)
        self.folds.features = self._with_kernels(self.folds.features, split_seed)
        self._has_rows_of_names = self.folds is not folds
        self.backbones: list[list[int]] = []
        """The encoders that share a frame: a joined backbone, and any others that follow it."""
        for index, encoder in enumerate(encoders):
            if not self.backbones or encoder.title is not None:
                self.backbones.append([])
            self.backbones[-1].append(index)

    @classmethod
    def of_table(
        cls,
        samples: Samples,
        split_seed: int,
        *,
        weights: np.ndarray | None = None,
        fold_of: np.ndarray | None = None,
    ) -> Self:
        """For samples that need no backbone. A weight of 2 is the same as repeating a row."""
        distinct = merge_copies(samples, weights)
        if not (encoders := fit_array_encoders(distinct.samples, distinct.weights, split_seed)):
            raise _nothing_to_learn(samples)
        features = np.hstack([encoder(distinct.samples) for encoder in encoders])
        return cls(encoders, samples, features, split_seed, fold_of, distinct)

    def fit(
        self,
        method: Method,
        seed: int = 0,
        *,
        settings: Sequence[Setting] | None = None,
        may_stack: bool = True,
        keep_backbones: bool = False,
        clock: Clock | None = None,
        deadline: float | None = None,
    ) -> Fit:
        """The arguments are as for `fit_heads`. If `may_stack`, RBL is joined by other heads."""
        clock, costs = clock or Clock(), []
        if len(self.backbones) > 1:
            costs = [sum(self.encoders[e].cost for e in own) for own in self.backbones]
        fitted = fit_heads(
            [self.heads(own, method, may_stack, clock) for own in self.backbones],
            self.folds,
            settings,
            seed=seed,
            balanced=not method.keeps_prior,
            costs=costs,
            keep_backbones=keep_backbones,
            clock=clock,
            deadline=deadline,
        )
        encoders, columns, stack = self._needed_by(fitted)
        counts = self.samples.counts
        is_named = (counts == 0) & np.any([each.weights for each in stack.members], axis=0)
        is_named &= self._has_a_name() & bool(self.folds.used)
        chosen = self._chosen(fitted)
        if is_named.any():
            chosen["unmeasured"] = list(compress(self.samples.classes, is_named))
        history = [
            ({"backbone": self._title(backbone)} if costs else {}) | row
            for backbone, rows in enumerate(fitted.tried)
            for row in rows
        ]
        is_ruled_out = (counts == 0) & self._has_a_name() & ~is_named
        failures = _about_classes_without_samples(self.samples.classes, is_named, is_ruled_out)
        held_out = self._held_out(fitted.logits, columns)
        if unseen := fitted.without_first_fold:
            unseen = self._needed_by(replace(fitted, stack=unseen))[2]
        # A name counts as one sample.
        return Fit(encoders, stack, counts + is_named, held_out, history, chosen, failures, unseen)

    def heads(self, own: list[int], method: Method, may_stack: bool, clock: Clock) -> list[Head]:
        """Those of the encoders at these indices. The first is the method's own."""
        blocks = [block for block in self._blocks if block.encoder in own]
        for_tables = registry.heads_for(blocks)
        if method.head is not None:
            if not (alone := [head for head in for_tables if type(head) is method.head]):
                raise InputError(f"The method {method.name} needs the columns of a table.")
            return alone
        continuous = [block for block in blocks if block.name != "codes"]
        # Character n-grams add more through a frame of their own than beside the other features.
        apart = [b for b in continuous[1:] if b.name == "characters" and may_stack]
        continuous = [block for block in continuous if block not in apart]
        if all(block.is_optional for block in continuous):
            continuous[0] = continuous[0]._replace(is_optional=False)
        heads: list[Head] = [MethodHead(continuous, method, clock)]
        heads += [OwnBlock(block, method, clock) for block in apart]
        if may_stack and method.closed_form:
            heads.append(Probe(continuous, method, clock))
            counts = self.folds.counts
            if counts.sum() >= registry.LEAST_ROWS and len(counts) <= registry.MOST_CLASSES:
                heads += for_tables
        if (names := self.encoders[own[0]].names_of(self.samples.classes)) is not None:
            heads.append(ClassNames(blocks, *names))
        return heads

    def _with_kernels(self, features: np.ndarray, seed: int) -> np.ndarray:
        """Add a block of kernel features for the first block of each encoder that may gain."""
        width = start = features.shape[1]
        for index, encoder in enumerate(self.encoders):
            if not encoder.landmarks or len(features) > _MOST_ROWS_FOR_A_KERNEL:
                continue
            base = next(block for block in self._blocks if block.encoder == index)
            if kernel := Nystroem.fit(features, base.columns, encoder.landmarks, seed):
                columns = range(start, start := start + len(kernel.landmarks))
                self._kernels[Block(f"{encoder.kind}_kernel", columns, index, True)] = kernel
        if not self._kernels:
            return features
        self._blocks += self._kernels
        features = np.pad(features, [(0, 0), (0, start - width)])
        for rows in np.array_split(features, 1 + len(features) // _ROWS_AT_ONCE):
            rows[:, width:] = np.hstack([kernel(rows) for kernel in self._kernels.values()])
        return features

    def _needed_by(self, fitted: Fitted) -> tuple[list[Encoder], np.ndarray, Stack]:
        """The encoders that the stack reads, their columns, and the stack for those alone."""
        is_read = np.zeros(self.folds.features.shape[1], bool)
        for member in fitted.stack.members:
            is_read[member.columns] = True
        read = [block for block in self._blocks if is_read[block.columns[0]]]
        order = [index for backbone in fitted.weights for index in self.backbones[backbone]]
        order = [index for index in order if any(block.encoder == index for block in read)]
        own = [block for block in self._blocks if block not in self._kernels]
        columns = np.concatenate([b.columns for i in order for b in own if b.encoder == i])
        kernels = {block: each for block, each in self._kernels.items() if block in read}
        kept = np.concatenate([columns, *(block.columns for block in kernels)])
        places = np.full(len(is_read), -1)
        places[kept] = np.arange(len(kept))
        stack = replace(fitted.stack, kernels=tuple(kernels.values())).with_columns_at(places)
        place = {self.backbones[backbone][0]: n for n, backbone in enumerate(fitted.weights)}
        encoders = [self.encoders[index].in_place(place.get(index, 0)) for index in order]
        return encoders, columns, stack

    def _held_out(self, logits: np.ndarray, columns: np.ndarray) -> HeldOut | None:
        """Every copy of a held-out sample has its logits."""
        folds = self.folds
        places = np.full(len(folds.labels), -1)
        places[folds.held_out] = np.arange(len(folds.held_out))
        if not len(rows := np.flatnonzero(places[self._rows] >= 0)):
            return None
        merged = self._rows[rows]
        scored = logits[places[merged]], folds.features[np.ix_(merged, columns)]
        return HeldOut("cross_validation", self.samples.take(rows), *scored, folds.fold_of[merged])

    def _chosen(self, fitted: Fitted) -> dict[str, Any]:
        """The settings and the heads' shares. Joined or named backbones each have an entry."""
        entries = []
        for backbone, shares in fitted.weights.items():
            first, entry = self.encoders[self.backbones[backbone][0]], dict[str, Any]()
            stack = {name: round(share, 3) for name, share in shares.items()}
            if len(self.backbones) > 1 or self._has_a_name().any():
                names = stack.pop(ClassNames.name, 0)
                entry = first.described() | {"weight": round(sum(stack.values()), 3)}
                if first.names_of(self.samples.classes) is not None:
                    entry["names_weight"] = names
                    entry["names_are_samples"] = self._has_rows_of_names
            entries.append(entry | fitted.settings[backbone] | {"stack": stack})
        if "weight" not in entries[0]:
            return entries[0]
        dropped = [self._title(b) for b in range(len(self.backbones)) if b not in fitted.weights]
        cascade = fitted.cascade and {k: round(x, 4) for k, x in fitted.cascade._asdict().items()}
        outcome = {"backbones": entries, "dropped": dropped, "cascade": cascade}
        return {name: value for name, value in outcome.items() if value}

    def _title(self, backbone: int) -> str | None:
        return self.encoders[self.backbones[backbone][0]].title

    def _has_a_name(self) -> np.ndarray:
        """(C,)"""
        classes = self.samples.classes
        found = [names[1].any(1) for each in self.encoders if (names := each.names_of(classes))]
        return np.any([np.zeros(len(classes), bool), *found], axis=0)


def _nothing_to_learn(samples: Samples) -> InputError:
    return InputError(
        f"Nothing can be learnt from {some(samples.columns)}: the samples are all alike, "
        "or no value occurs twice."
    )


def _blocks_of(encoders: Sequence[Encoder]) -> Iterator[Block]:
    start = 0
    for index, encoder in enumerate(encoders):
        for name, width in encoder.blocks.items():
            columns = range(start, start := start + width)
            yield Block(name, columns, index, name in encoder.optional_blocks)


def _about_classes_without_samples(
    classes: Sequence[str], is_predicted: np.ndarray, is_ruled_out: np.ndarray
) -> list[str]:
    messages = []
    if is_predicted.any():
        messages.append(
            "These classes have no samples, and are predicted from their names alone: "
            f"{some(compress(classes, is_predicted), 20)}. Their accuracy is unmeasured."
        )
    if is_ruled_out.any():
        messages.append(
            "These classes have no samples, and will never be predicted: "
            f"{some(compress(classes, is_ruled_out), 20)}. The other classes' names say too little "
            "of their samples to show how far a name can be trusted. Describe those too."
        )
    return messages
