"""Classifiers for imbalanced classes: fix a good set of directions, learn only a rotation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rotaframe.errors import InputError, RotaframeWarning
    from rotaframe.estimator import RotatedFrameClassifier
    from rotaframe.methods.method import Method
    from rotaframe.nn.head import RotatedHead
    from rotaframe.nn.rotate import merge, rotate
    from rotaframe.runs.compare import compare
    from rotaframe.runs.run import load
    from rotaframe.runs.train import resume, train
    from rotaframe.runs.update import update

__all__ = [
    "InputError",
    "Method",
    "RotaframeWarning",
    "RotatedFrameClassifier",
    "RotatedHead",
    "compare",
    "load",
    "merge",
    "resume",
    "rotate",
    "train",
    "update",
]

# Names load on first use, so that `--help` needs no torch and the head needs nothing else.
_HOMES = {
    "InputError": "errors",
    "Method": "methods.method",
    "RotaframeWarning": "errors",
    "RotatedFrameClassifier": "estimator",
    "RotatedHead": "nn.head",
    "compare": "runs.compare",
    "load": "runs.run",
    "merge": "nn.rotate",
    "resume": "runs.train",
    "rotate": "nn.rotate",
    "train": "runs.train",
    "update": "runs.update",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
