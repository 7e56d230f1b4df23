"""Noticing that transformers is saving a rotated model, which it could not load again."""

import inspect
import warnings


def warn_inside_save_pretrained() -> None:
    """`from_pretrained` builds plain layers, finds no weights for them, and draws random ones.

    transformers has no hook for saving, so its frames are sought on the stack. A `Trainer`'s
    checkpoints pass: it loads them back into the rotated model.
    """
    levels: dict[str, int] = {}
    frame, level = inspect.currentframe(), 1
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("transformers."):
            levels[frame.f_code.co_name] = level
        frame, level = frame.f_back, level + 1
    if "save_pretrained" in levels and "_save_checkpoint" not in levels:
        warnings.warn(
            "from_pretrained will replace this model's RotatedHead and rotated layers with random "
            "weights. Save it with rotaframe.merge(model).save_pretrained(folder) instead.",
            stacklevel=max(levels.values()) + 1,
        )
