"""The features that training would use, for samples that have no labels yet."""

from dataclasses import replace
from typing import Any

import numpy as np

from rotaframe.compute.machine import Machine
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import Encoder
from rotaframe.errors import InputError
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.plan import make_plan
from rotaframe.runs.planning.preparation import prepare


def default_encoders(
    samples: Samples, options: dict[str, Any], count: int
) -> tuple[list[Encoder], Machine, dict[str, Any]]:
    """The encoders of a frozen run on `count` samples like these, and the machine that runs them.

    Also returns the options with which `train` finds their features cached, however few it gets.
    """
    if len(samples) < 2:
        raise InputError(f"{samples.origin} has only one sample; at least two are needed.")
    stand_ins = replace(samples, labels=np.arange(len(samples)) % 2, classes=("a", "b"))
    # Tuning, or another view of each image, would need the whole pile's features again.
    options = options | {"tune": "frozen", "mirror": "never", "all_images": True}
    prepared = prepare(stand_ins, None, None, options)
    settings = prepared.settings.model_copy(update={"image_size": options.get("image_size")})
    stage = make_plan(settings, replace(prepared.facts, samples=count))[0]
    training = frozen_training(prepared, stage)
    if stage.preprocessings:
        options["image_size"] = stage.preprocessings[0].size
    elif prepared.text_encoders and not settings.preset:  # A few texts may hide their language.
        options["backbone"] = settings.backbone
    # Without labels, nothing can tell whether an optional block helps.
    needed = [each for each in training.encoders if set(each.blocks) != set(each.optional_blocks)]
    options["precision"] = stage.precision
    return needed or list(training.encoders), training.machine, options
