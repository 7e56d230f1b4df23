"""Every `--method`, and finding the one that is asked for."""

import inspect
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError

from rotaframe.errors import InputError, look_up
from rotaframe.heads.registry import HEADS
from rotaframe.methods import contrastive, one_stage, rebalancing
from rotaframe.methods.learner import Learner, Task
from rotaframe.methods.method import Decision, Method
from rotaframe.methods.on_features import RotatedFrameFitter
from rotaframe.options import explain

_FINITE = ConfigDict(allow_inf_nan=False)
_CONTRASTS_VIEWS = (
    "it learns features by contrasting augmented views, and frozen features are fixed"
)

_BUILT_IN = (
    Method(
        "rbl",
        "Fixed frame, learned rotation, prior removed",
        one_stage.rbl,
        on_frozen=(
            RotatedFrameFitter(),
            Decision(rebalancing.subtract_prior, (0.0, 0.125, 0.25, 0.5)),
        ),
        closed_form=True,
    ),
    Method("fixed", "RBL with the rotation frozen", one_stage.fixed),
    Method("ce", "Plain cross-entropy", one_stage.cross_entropy, keeps_prior=True),
    Method("cb", "Class-balanced weights", one_stage.class_balanced),
    Method("focal", "Focal loss", one_stage.focal, keeps_prior=True),
    Method("ldam-drw", "Class margins with deferred re-weighting", one_stage.LDAMLearner),
    Method("balanced-softmax", "The prior added in the loss", one_stage.balanced_softmax),
    Method(
        "logit-adjust",
        "Cross-entropy, the prior removed afterwards",
        one_stage.cross_entropy,
        decision=Decision(rebalancing.subtract_prior, (1.0, 0.5, 0.75, 1.25, 1.5, 2.0)),
    ),
    Method("lade", "Balanced Softmax with a disentangling term", one_stage.lade),
    Method("unimix", "Mixup that favours the tail", one_stage.UniMixLearner),
    Method("seesaw", "Seesaw loss", one_stage.seesaw),
    Method("crt", "Classifier re-training", one_stage.cross_entropy, rebalancing.retrain),
    Method("lws", "Learned weight scaling", one_stage.cross_entropy, rebalancing.rescale),
    Method(
        "tau-norm",
        "Class vectors divided by a power of their norm",
        one_stage.cross_entropy,
        decision=Decision(rebalancing.normalise_weights, (1.0, 0.0, 0.5, 1.5, 2.0, 2.5, 3.0)),
    ),
    Method("marc", "Margin calibration", one_stage.cross_entropy, rebalancing.calibrate_margins),
    Method(
        "hcl",
        "Hybrid contrastive learning",
        contrastive.HybridLearner,
        needs_tuning=_CONTRASTS_VIEWS,
    ),
    Method(
        "kcl",
        "k-positive contrastive learning",
        contrastive.KPositiveLearner,
        rebalancing.retrain,
        needs_tuning=_CONTRASTS_VIEWS,
    ),
    Method(
        "tsc",
        "Targeted supervised contrastive learning",
        contrastive.TargetedLearner,
        rebalancing.retrain,
        needs_tuning=_CONTRASTS_VIEWS,
    ),
    Method("etf-dr", "Fixed simplex with dot regression", one_stage.DotRegressionLearner),
)
METHODS = {method.name: method for method in _BUILT_IN}


def _no_learner(task: Task) -> Learner:
    raise InputError("Trees and other heads of a table's columns cannot tune a backbone.")


TABLE_METHODS = {
    head.name: Method(head.name, (head.__doc__ or "").split(".")[0], _no_learner, head=head)
    for head in HEADS
}
"""Each of the heads that RBL is stacked with on a table, alone."""


def find_method(given: str | Method) -> Method:
    """A user's own method, or a built-in one with any settings after its name: "focal:gamma=1"."""
    if isinstance(given, Method):
        if is_built_in(given) and given is not METHODS.get(given.name):
            raise InputError(f"{given.name} is a built-in method. Give yours another name.")
        return given
    if not isinstance(given, str):
        raise InputError(f"A method is a name or a rotaframe.Method, not {given!r}.")
    name, *assignments = given.split(":")
    method = look_up("method", name, METHODS | TABLE_METHODS)
    offered, values = settings_of(method), {}
    for setting, _, text in (each.partition("=") for each in assignments):
        if not offered:
            raise InputError(f"The method {name} has no settings of its own.")
        wanted = look_up(f"setting of {name},", setting, offered).annotation
        try:
            values[setting] = TypeAdapter(wanted, config=_FINITE).validate_python(text)
        except ValidationError as error:
            raise InputError(f"--method {given}: {setting}: {explain(error)}") from None
    if not values:
        return method
    return replace(method, name=given, learner=partial(method.learner, **values))


def is_built_in(method: Method) -> bool:
    return method.name.split(":")[0] in METHODS | TABLE_METHODS


def own_fingerprint(method: Method, counts: np.ndarray) -> str | None:
    """What tells a user's method from an edited one of the same name. None if it is built in."""
    return None if is_built_in(method) else method.fingerprint(torch.from_numpy(counts))


def settings_of(method: Method) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(method.learner).parameters.items()
    return {name: each for name, each in parameters if each.kind is each.KEYWORD_ONLY}
