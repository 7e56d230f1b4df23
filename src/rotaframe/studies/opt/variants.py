"""The rows of the poster's tables, as flags."""

from rotaframe.studies.lab import Flags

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

_FREE_MAP: Flags = {"rotation.method": "unconstrained"}
_FREE_NEURONS: Flags = {"rotation.train_neurons": True}
ABLATIONS = {
    BASELINE: {},
    "UPT, free neurons": _FREE_MAP | _FREE_NEURONS,
    "UPT": _FREE_MAP,
    "OPT (GS), free neurons": VARIANTS[GS] | _FREE_NEURONS,
    GS: VARIANTS[GS],
}

_SIZES = {"d/4": 1 / 4, "d/8": 1 / 8, "d/16": 1 / 16, "16": 16, "3": 3, "0": 0}
SAMPLES = {f"S-OPT, p = {name}": size for name, size in _SIZES.items()}
