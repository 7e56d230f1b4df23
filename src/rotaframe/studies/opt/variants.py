"""The rows of the poster's tables, as flags, and the settings that its authors trained them in."""

from typing import Any

from rotaframe.tuning.recipes import Recipe

Flags = dict[str, Any]
"""Flags of `rotaframe train`, such as "rotation.lr"; "length", which scales the neurons; and
those of a `Candidate`."""

BASELINE, GS, CP, OGD = "Baseline", "OPT (GS)", "OPT (CP)", "OPT (OGD)"
THIN = "OPT (thin)"
"""The library's default, which the poster does not have."""
VARIANTS: dict[str, Flags] = {
    BASELINE: {},
    "Orthogonal": {"penalty": "orthogonal"},
    "SRIP": {"penalty": "srip"},
    "HS-MHE": {"penalty": "energy"},
    GS: {"rotation.method": "gram-schmidt"},
    "OPT (HR)": {"rotation.method": "householder"},
    "OPT (LS)": {"rotation.method": "lowdin"},
    CP: {"rotation.method": "cayley"},
    OGD: {"rotation.method": "ogd"},
    "OPT (OR)": {"rotation.method": "relaxed"},
    THIN: {"rotation.method": "thin"},
}
REGULARISED = [name for name, flags in VARIANTS.items() if "penalty" in flags]
ROTATED = [name for name, flags in VARIANTS.items() if "rotation.method" in flags and name != THIN]


def as_published(flags: Flags, recipe: Recipe) -> Flags:
    """A row as the authors' code trains it, where that differs from `rotate`'s defaults.

    Their Cayley map is (I + A)(I − A)⁻¹, and ours is that of B/2. SGD on B = 2A takes exactly their
    steps if B starts twice as wide, at four times the rate and a quarter of the decay.
    """
    method, flags = flags.get("rotation.method"), flags | {"candidate.label_smoothing": 0.01}
    if method in (None, "ogd", "thin"):
        return flags
    scale = 2 if method == "cayley" else 1
    flags |= {"rotation.lr": recipe.lr * scale**2}
    flags |= {"candidate.rotation_decay": recipe.weight_decay / scale**2}
    if "rotation.sample" in flags:
        return flags | {"candidate.keep_momentum": True}
    flags |= {"candidate.gaussian_start": True, "candidate.start_deviation": scale}
    return flags | ({"candidate.unsquared_penalty": True} if method == "relaxed" else {})
