"""Everything that decides how an encoder is trained."""

from dataclasses import dataclass
from typing import Literal

from rotaframe.tuning.recipes import Recipe
from rotaframe.tuning.rotation_settings import RotationSettings

Penalty = Literal["energy", "orthogonal", "srip"]


@dataclass(frozen=True)
class TuningOptions:
    recipe: Recipe
    seed: int = 0
    split_seed: int = 0
    rotation: RotationSettings | None = None
    """None trains the weights themselves."""
    last_blocks: int | None = None
    penalty: Penalty | None = None
    penalty_weight: float = 1.0
    stop_after: int | None = None
    may_mirror: bool = False
    may_refit: bool = False
