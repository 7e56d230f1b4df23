"""From a preset and the flags that were left open to one mode of training."""

from typing import Any

import numpy as np

from rotaframe.console import warn
from rotaframe.errors import InputError, some
from rotaframe.methods.method import Method
from rotaframe.models.backbone import Backbone, BaseBackbone
from rotaframe.runs.planning.candidates import split_backbones
from rotaframe.runs.planning.overrides import OVERRIDES, choose_recipe
from rotaframe.runs.settings import Settings
from rotaframe.tuning.rotation_settings import RotationSettings
from rotaframe.tuning.sampling import Sampler

_PRETRAINED_PRESETS: dict[str | None, dict[str, Any]] = {
    "fast": {"tune": "auto", "time_limit": "10m"},
    "best": {"tune": "auto", "time_limit": "1h"},
}
_SCRATCH_PRESETS: dict[str | None, dict[str, Any]] = {"best": {"epochs": 150}}
_ONLY_FOR_TUNING = (*OVERRIDES, "recipe", "last_blocks", "penalty", "stop_after")
# Steps times rate times weight decay. The poster's run has 3.75, and 60,000 of its steps have 3.
_LEAST_DECAY_FOR_POSTER = 3.0


def settle_mode(settings: Settings, method: Method, backbone: BaseBackbone | None) -> Settings:
    """Fill in the mode and the recipe. A flag that was given wins over the preset."""
    from_scratch = backbone is not None and not backbone.pretrained
    preset = (_SCRATCH_PRESETS if from_scratch else _PRETRAINED_PRESETS).get(settings.preset, {})
    left_open = {name: value for name, value in preset.items() if getattr(settings, name) is None}
    settings = settings.model_copy(update=left_open)
    if backbone is not None and not isinstance(backbone, Backbone):
        _check_for_text(settings)
    tune = settings.tune
    if tune is None or (tune == "auto" and (backbone is None or from_scratch)):
        tune = "full" if from_scratch else "frozen"
    elif tune == "auto" and method.needs_tuning:
        tune = "rotate"
    elif tune == "auto" and settings.class_names:
        tune = "frozen"
    if tune in ("rotate", "full"):
        _check_for_tuning(settings, tune)
    if settings.class_names and backbone is None:
        raise InputError("--class-names is for images and texts, and this data has neither.")
    if tune not in ("rotate", "auto") and settings.rotation != RotationSettings():
        raise InputError("The --rotation options need --tune rotate.")
    if tune == "frozen":
        check_method(method, frozen=True)
        _warn_of_idle(settings, from_scratch=from_scratch)
        return settings.model_copy(update={"tune": tune})
    if backbone is None:
        raise InputError(f"--tune {tune} needs images or texts; this data has no backbone to tune.")
    if settings.precision == "int8" and tune != "auto":
        raise InputError("--precision int8 is for frozen backbones; nothing can be tuned in it.")
    suits_muon = from_scratch and tune == "full"
    if settings.recipe == "fast" and not suits_muon:
        raise InputError(
            "--recipe fast trains whole networks from scratch. Try finetune or standard."
        )
    usual = "fast" if suits_muon else "standard" if from_scratch else "finetune"
    return settings.model_copy(update={"tune": tune, "recipe": settings.recipe or usual})


def settle_rotation(
    settings: Settings, backbone: BaseBackbone, labels: np.ndarray, processes: int
) -> Settings:
    """`--recipe opt` trains the poster's form of rotation, in a run about as long as the poster's.

    That form wins there. In a short run it loses, as decay has no time to shrink its random start.
    """
    is_open = settings.rotation == RotationSettings() and not backbone.pretrained
    if (settings.recipe, settings.tune) != ("opt", "rotate") or not is_open or settings.time_limit:
        return settings
    recipe = choose_recipe(settings)
    sampler = Sampler(labels, recipe.batch_size, 0, recipe.class_cap, processes=processes)
    if recipe.epochs * sampler.steps * recipe.lr * recipe.weight_decay < _LEAST_DECAY_FOR_POSTER:
        return settings
    return settings.model_copy(update={"rotation": RotationSettings(method="poster")})


def check_method(method: Method, *, frozen: bool) -> None:
    if frozen and (reason := method.needs_tuning):
        raise InputError(
            f"The method {method.name} cannot run on frozen features: {reason}. "
            "Use images or texts with --tune rotate or --tune full."
        )


def _check_for_tuning(settings: Settings, tune: str) -> None:
    if len(split_backbones(settings.backbone)) > 1:
        raise InputError(f"--tune {tune} takes one backbone. Joined ones stay frozen.")
    if settings.class_names:
        raise InputError(f"--class-names needs a frozen backbone, not --tune {tune}.")


def _check_for_text(settings: Settings) -> None:
    if settings.image_size is not None or settings.augment not in (None, "none"):
        raise InputError("--image-size and --augment are for images, and these are texts.")


def _warn_of_idle(settings: Settings, *, from_scratch: bool) -> None:
    if idle := [name for name in _ONLY_FOR_TUNING if getattr(settings, name) is not None]:
        flags = some(f"--{name.replace('_', '-')}" for name in idle)
        warn(f"{flags} will have no effect on frozen features. See --tune.")
    if from_scratch:
        warn(f"{settings.backbone} has no pretrained weights, so its frozen features are random.")
