"""From a stage of the plan to the object that carries it out."""

from dataclasses import replace

from rotaframe.compute.seeding import seeded
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.images import ImageEncoder
from rotaframe.encoders.vectors import VectorEncoder
from rotaframe.models.catalog import open_backbone
from rotaframe.runs.frozen import FrozenTraining
from rotaframe.runs.overrides import choose_recipe, tuning_options
from rotaframe.runs.plan import Stage
from rotaframe.runs.preparation import Prepared
from rotaframe.runs.training_data import hold_out
from rotaframe.tuning.tuner import Tuner


def frozen_training(prepared: Prepared, stage: Stage) -> FrozenTraining:
    settings, train = prepared.settings, prepared.splits["train"]
    encoder: Encoder
    if prepared.backbone is None or stage.preprocessing is None:
        encoder = VectorEncoder.fit(train)
    else:
        encoder = ImageEncoder.of_copy(prepared.backbone, stage.preprocessing)
    machine = prepared.machine.working_in(stage.precision)
    return FrozenTraining(
        [encoder], train, machine, settings.cache, settings.split_seed, stage.deadlines
    )


def tuner(prepared: Prepared, stage: Stage, kind: type[Tuner] = Tuner) -> Tuner:
    settings = prepared.settings.model_copy(update={"tune": stage.tune, "epochs": stage.epochs})
    backbone = prepared.backbone
    assert backbone is not None
    assert stage.preprocessing is not None
    if not backbone.pretrained:
        with seeded(settings.seed):
            backbone = open_backbone(settings.backbone)
    train, val = hold_out(prepared.splits, settings.val_fraction, settings.split_seed)
    recipe = choose_recipe(settings).for_classes(len(train.classes))
    if backbone.expects.size_step != 1:
        recipe = replace(recipe, first_side=1.0)
    if backbone.as_first_released:
        recipe = replace(recipe, fixed_norms=False)
    return kind(
        ImageEncoder.of_copy(backbone, stage.preprocessing),
        prepared.method,
        train,
        val,
        tuning_options(settings, recipe),
        prepared.machine.working_in(stage.precision),
        stage.deadlines,
    )
