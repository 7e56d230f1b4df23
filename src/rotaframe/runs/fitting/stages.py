"""From a stage of the plan to the object that carries it out."""

from dataclasses import replace

from rotaframe.compute.seeding import seeded
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.images import ImageEncoder
from rotaframe.encoders.texts import TextEncoder
from rotaframe.models.catalog import open_backbone
from rotaframe.runs.fitting.frozen import FrozenTraining
from rotaframe.runs.planning.overrides import choose_recipe, tuning_options
from rotaframe.runs.planning.plan import Stage
from rotaframe.runs.planning.preparation import Prepared
from rotaframe.runs.planning.training_data import hold_out
from rotaframe.tuning.tuner import Tuner


def frozen_training(prepared: Prepared, stage: Stage) -> FrozenTraining:
    settings, train = prepared.settings, prepared.splits["train"]
    backbones: list[Encoder] = [
        candidate.encoder(preprocessing)
        for candidate, preprocessing in zip(prepared.candidates, stage.preprocessings, strict=True)
    ]
    backbones += [each.copied(stage.tokens, frozen=True) for each in prepared.text_encoders]
    machine = prepared.machine.working_in(stage.precision)
    return FrozenTraining(
        backbones,
        train,
        machine,
        settings.cache,
        settings.split_seed,
        stage.deadlines,
        may_stop_early=stage.may_stop_early,
        enlargement=stage.enlargement,
        may_average=stage.may_average,
        may_stack=settings.refit == "auto",
    )


def tuner(prepared: Prepared, stage: Stage, kind: type[Tuner] = Tuner) -> Tuner:
    settings = prepared.settings.model_copy(update={"tune": stage.tune, "epochs": stage.epochs})
    train, val = hold_out(
        prepared.splits, settings.val_fraction, settings.split_seed, stage.most_held_out
    )
    recipe = choose_recipe(settings).for_classes(len(train.classes))
    encoder: ImageEncoder | TextEncoder
    if not prepared.candidates:
        encoder = prepared.text_encoders[0].copied(stage.tokens, frozen=False)
        recipe = replace(recipe, augment="none", last_augment=None, first_side=1.0)
    else:
        if not (backbone := prepared.candidates[0].backbone).pretrained:
            with seeded(settings.seed):
                backbone = open_backbone(settings.backbone)
        if backbone.expects.size_step != 1:
            recipe = replace(recipe, first_side=1.0)
        encoder = ImageEncoder.of_copy(backbone, stage.preprocessings[0])
    return kind(
        encoder,
        prepared.method,
        train,
        val,
        tuning_options(settings, recipe),
        prepared.machine.working_in(stage.precision),
        stage.deadlines,
    )
