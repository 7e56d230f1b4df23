"""The rows of the poster's tables, as flags."""

from typing import Any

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
