"""Pure tensor functions: frames, orthogonal maps, class statistics and energy."""

from rotaframe.geometry.energy import hyperspherical_energy
from rotaframe.geometry.frames import coherence, simplex, tight_frame, welch_bound

__all__ = ["coherence", "hyperspherical_energy", "simplex", "tight_frame", "welch_bound"]
