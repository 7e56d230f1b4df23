"""The one way to fit heads: search → out-of-fold logits → stack → calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.decide.calibration import fit_inverse_temperature
from rotaframe.heads.cascade import Cascade, find_cascade
from rotaframe.heads.folds import EVERYTHING, Folds
from rotaframe.heads.head import Head, Scorer, Setting, TrainingRows
from rotaframe.heads.search import defaults, one_at_a_time
from rotaframe.heads.stack import Member, Stack, margins
from rotaframe.heads.stacking import BaseLearner, Stacking, Weights

# The search does not depend on a run's seed, so that runs with different seeds share it.
_SEARCH_SEED = 0


@dataclass(frozen=True)
class Fitted:
    stack: Stack
    """Fitted to every sample, and calibrated."""
    logits: np.ndarray
    """(N, C) calibrated, for `Folds.held_out`, each from heads that did not see it."""
    settings: list[dict[str, float]]
    """For each backbone, those of all its heads."""
    tried: list[list[dict[str, Any]]]
    """For each backbone, every setting that was scored."""
    weights: dict[int, dict[str, float]]
    """For each backbone that stays, in the order in which to ask them: each head's share of the
    spread of the logits."""
    cascade: Cascade | None = None
    without_first_fold: Stack | None = None
    """The same sum, of heads that did not see the first fold."""


def fit_heads(
    heads: Sequence[Sequence[Head]],
    folds: Folds,
    settings: Sequence[Setting] | None = None,
    *,
    seed: int = 0,
    balanced: bool = True,
    costs: Sequence[float] = (),
    keep_backbones: bool = False,
    clock: Clock | None = None,
    deadline: float | None = None,
) -> Fitted:
    """Choose each head's settings by cross-validation, and stack the heads that add something.

    Args:
        heads: A list for each backbone. A table or a matrix counts as one.
        folds: The labelled features.
        settings: For each backbone, those that are not to be searched. Other keys are ignored.
        seed: Decides batches, and trees.
        balanced: Whether the stack is weighted and calibrated for equally likely classes.
        costs: Of each backbone, if there are several. The dearest is the first to be dropped.
        keep_backbones: Keep them all, and in their order.
        clock: Of the run.
        deadline: After this, no further setting is tried, and no head that may be left out.
    """
    clock = clock or Clock()
    chosen = list(map(_known_to, heads, settings or [{}] * len(heads)))
    tried: list[list[dict[str, Any]]] = [[] for _ in heads]
    learners = []
    for backbone, own in enumerate(heads):
        is_late = partial(clock.is_past, clock.share_until(deadline, 1 / (len(heads) - backbone)))
        for head in own:
            is_needed = head.needed_evidence is None or head is own[0]
            if is_needed or (folds.used and (head.named is not None or not is_late())):
                logits = _search(head, folds, chosen[backbone], tried[backbone], seed, is_late)
                known = folds.counts > 0 if head.named is None else head.named
                centre = (known / known.sum() * (known.sum() > 1)).astype(np.float32)
                learners.append(BaseLearner(head, backbone, centre, logits))

    learner_of: dict[Scorer, BaseLearner] = {}

    def member(learner: BaseLearner, weights: np.ndarray) -> Member:
        columns = learner.head.columns(setting := chosen[learner.backbone])
        scorer = learner.head.fit(TrainingRows(folds, EVERYTHING, columns, seed), setting)
        learner_of[scorer] = learner
        return Member(scorer, columns, weights.astype(np.float32), learner.centre)

    def without_first_fold(each: Member) -> Member:
        head, setting = (learner := learner_of[each.scorer]).head, chosen[learner.backbone]
        return replace(each, scorer=head.fit_without(folds, folds.used[0], setting, seed))

    if folds.used and (len(learners) > 1 or not learners[0].head.is_balanced):
        learners = [_centred(each) for each in learners]
        stacking = Stacking(learners, folds, balanced=balanced)
        stack, logits, shares, cascade = _stacked(stacking, folds, member, costs, keep_backbones)
    else:  # With nothing held out, heads count the same.
        equal, cascade = np.full(len(folds.counts), 1 / len(learners)), None
        stack = Stack(tuple(member(e._replace(centre=0 * e.centre), equal) for e in learners))
        logits = learners[0].logits
        shares = {each.backbone: {each.head.name: 1 / len(learners)} for each in learners}
    labels, weights = folds.labels[folds.held_out], folds.held_out_weights
    scale = fit_inverse_temperature(logits, labels, balanced=balanced, weights=weights)
    stack, unseen = stack.adjusted(times=scale), None
    if folds.used:
        unseen = replace(stack, members=(*map(without_first_fold, stack.members),), shortcut=None)
    return Fitted(stack, scale * logits, chosen, tried, shares, cascade, unseen)


def _known_to(heads: Sequence[Head], given: Setting) -> dict[str, float]:
    names = {name for head in heads for name in (*head.full_space, *head.own_settings)}
    return {name: value for name, value in given.items() if name in names}


def _search(
    head: Head,
    folds: Folds,
    chosen: dict[str, float],
    tried: list[dict[str, Any]],
    seed: int,
    is_late: Callable[[], bool],
) -> np.ndarray:
    """Add the best of the settings that `chosen` lacks to it. Returns their out-of-fold logits."""
    space = {name: each for name, each in head.full_space.items() if name not in chosen}
    if not folds.used:
        chosen |= defaults(space)
        return np.empty((0, len(folds.counts)), np.float32)

    def attempt(setting: dict[str, float], seed: int) -> tuple[float, dict, np.ndarray]:
        setting, logits = head.cross_validate(folds, chosen | setting, seed)
        accuracy = folds.accuracy(logits)
        tried.append({"head": head.name, **setting, "val_balanced_accuracy": accuracy})
        return accuracy, setting, logits

    best: dict[str, float] = {}
    if space:
        search = partial(attempt, seed=_SEARCH_SEED)
        best, found = one_at_a_time(space, search, lambda each: each[0], is_late)
    if not space or seed != _SEARCH_SEED:
        found = attempt(best, seed)
    chosen |= found[1]
    return found[2]


def _centred(learner: BaseLearner) -> BaseLearner:
    return learner._replace(logits=learner.logits - (learner.logits @ learner.centre)[:, None])


def _stacked(
    stacking: Stacking,
    folds: Folds,
    member: Callable[[BaseLearner, np.ndarray], Member],
    costs: Sequence[float],
    keep_backbones: bool,
) -> tuple[Stack, np.ndarray, dict[int, dict[str, float]], Cascade | None]:
    """The stack, its out-of-fold logits, each head's share, and any cascade."""
    learners = stacking.learners
    dearest_first = sorted(range(len(costs)), key=lambda backbone: (-costs[backbone], -backbone))
    kept, weights = stacking.choose([] if keep_backbones else dearest_first)
    members = {k: member(learners[k], weights.times[k]) for k in kept}
    spreads = {k: float((weights.times[k] * learners[k].logits).std()) for k in kept}
    of_backbone = {learners[k].backbone: list[int]() for k in kept}
    for k in kept:
        of_backbone[learners[k].backbone].append(k)
    order = list(of_backbone)
    if not keep_backbones:
        order.sort(key=lambda backbone: -sum(spreads[k] for k in of_backbone[backbone]))

    def summed(indices: Sequence[int], weights: Weights) -> tuple[Stack, np.ndarray]:
        times, bias = (each.astype(np.float32) for each in weights)
        stack = Stack(tuple(replace(members[k], weights=times[k]) for k in indices), bias)
        return stack, sum(times[k] * learners[k].logits for k in indices) + bias

    logits, shortcuts = summed(kept, weights)[1], []
    # One backbone alone would never name a class that has only a name.
    if len(order) > 1 and not weights.times[:, folds.counts == 0].any():
        for backbone in order[: 1 if keep_backbones else None]:
            own = [k for k in of_backbone[backbone] if learners[k].head.named is None]
            if len({block.encoder for k in own for block in learners[k].head.blocks}) == 1:
                alone, quick = summed(own, stacking.weights(own))
                share = costs[backbone] / sum(costs[each] for each in order)
                if cascade := find_cascade(quick, logits, folds.labels[folds.held_out], share):
                    shortcuts.append((cascade, backbone, alone, quick))
    cascade, shortcut, margin = None, None, 0.0
    if shortcuts:
        cascade, first, shortcut, quick = max(shortcuts, key=lambda each: each[0].speed_up)
        order.sort(key=lambda backbone: backbone != first)
        logits = np.where(margins(quick)[:, None] > (margin := cascade.margin), quick, logits)
    stack = summed([k for backbone in order for k in of_backbone[backbone]], weights)[0]
    total = sum(spreads.values()) or 1
    shares = {b: {learners[k].head.name: spreads[k] / total for k in of_backbone[b]} for b in order}
    return replace(stack, shortcut=shortcut, margin=margin), logits, shares, cascade
