"""From the settings of a run to the options of its tuning."""

from dataclasses import replace

from rotaframe.errors import look_up
from rotaframe.runs.settings import Settings
from rotaframe.tuning.augmentation import AUGMENTATIONS, NEVER_MIRRORED
from rotaframe.tuning.options import TuningOptions
from rotaframe.tuning.recipes import RECIPES, Recipe

OVERRIDES = ("epochs", "batch_size", "lr", "weight_decay", "augment", "class_cap", "projection")


def choose_recipe(settings: Settings) -> Recipe:
    """The named recipe, with whatever the settings override."""
    return overridden(look_up("recipe", settings.recipe or "fast", RECIPES), settings)


def overridden(recipe: Recipe, settings: Settings) -> Recipe:
    if recipe.for_length is not None:
        recipe = replace(recipe, **recipe.for_length(settings.epochs or recipe.epochs))
    given = {name: value for name in OVERRIDES if (value := getattr(settings, name)) is not None}
    if settings.rotation.lr or settings.lr:
        given["rotation_lr"] = settings.rotation.lr or settings.lr
    if settings.augment is not None:
        given["last_augment"] = None
    if settings.refit == "never":
        given["blend"] = False
    recipe = replace(recipe, **given)
    look_up("augmentation", recipe.augment, AUGMENTATIONS)
    return recipe


def tuning_options(settings: Settings, recipe: Recipe) -> TuningOptions:
    return TuningOptions(
        recipe,
        settings.seed,
        settings.split_seed,
        None if settings.tune == "full" else settings.rotation,
        settings.last_blocks,
        settings.penalty,
        settings.penalty_weight,
        settings.stop_after,
        checks_mirroring=settings.augment is None and recipe.augment not in NEVER_MIRRORED,
        may_mirror=settings.mirror == "auto" and recipe.augment not in NEVER_MIRRORED,
        may_refit=settings.refit == "auto",
    )
