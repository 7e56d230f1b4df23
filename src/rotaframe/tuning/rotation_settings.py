"""The `--rotation` flags. Nothing here imports torch."""

from typing import Literal

from pydantic import Field

from rotaframe.options import Options


class RotationSettings(Options):
    method: str | None = None
    """thin, gram-schmidt, householder, lowdin, cayley, poster, exp, ogd, relaxed or
    unconstrained. Default: cayley for a pretrained backbone, poster for a long run of --recipe opt,
    and otherwise thin."""
    block_size: int | None = Field(default=None, ge=0)
    """Make rotations block-diagonal; 0 for whole ones. Default: 32 for a pretrained backbone."""
    sample: float | None = Field(default=None, ge=0)
    """S-OPT: turn this many coordinates at a time, or this share of them if up to 1."""
    round_steps: int = Field(default=750, ge=1)
    """Steps between S-OPT's draws."""
    classifier: Literal["leave", "rotate", "only"] = "leave"
    """Whether a linear classifier is rotated; "only" is CLS-OPT."""
    lr: float | None = Field(default=None, gt=0)
    """The rotations' learning rate. Default: the recipe's."""
    gain: bool = False
    """Learn one multiplier a layer."""
    passes: int = Field(default=1, ge=1)
    """Repeats of each Gram-Schmidt projection."""
    beta: float = Field(default=0.1, ge=0)
    """The weight of the relaxed penalty."""
    train_neurons: bool = False
    """Train the neurons too (an ablation)."""
    energy_steps: int = Field(default=0, ge=0)
    """First lower the neurons' energy for this many steps."""
    unit_neurons: bool = False
    """First scale the neurons to unit length."""
    neuron_scale: float = Field(default=1.0, gt=0)
    """First multiply the neurons by this. Networks without normalisation need 2 to 8."""
