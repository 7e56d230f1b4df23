"""Everything that decides how an encoder is trained."""

from dataclasses import dataclass
from typing import Literal

from rotaframe.tuning.recipes import Recipe
from rotaframe.tuning.rotation_settings import RotationSettings


@dataclass(frozen=True)
class TuningOptions:
    recipe: Recipe
    seed: int = 0
    split_seed: int = 0
    rotation: RotationSettings | None = None
    """None trains the weights themselves."""
    last_blocks: int | None = None
    penalty: Literal["energy", "orthogonal", "srip"] | None = None
    penalty_weight: float = 1.0
    stop_after: int | None = None
    checks_mirroring: bool = False
    """Whether the augmentation loses its flip on data whose classes that would merge."""
    may_mirror: bool = False
    """Whether the model may average each image with its mirror image."""
    may_refit: bool = False
