"""Which parameters learn, whether by rotation, and the optimiser that goes with them."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from rotaframe.compute.seeding import seeded
from rotaframe.console import say
from rotaframe.errors import InputError
from rotaframe.methods.learner import Learner
from rotaframe.models.backbone import BaseBackbone
from rotaframe.nn.layers import find_slots, obstacle
from rotaframe.nn.muon import Muon, with_muon_group
from rotaframe.nn.optimizers import OGD, parameter_groups
from rotaframe.nn.rotate import rotate
from rotaframe.tuning.options import TuningOptions
from rotaframe.tuning.rotation_settings import RotationSettings

_LIGHT_BLOCK_SIZE = 32
_OGD_RATE = 0.02


def choose_trained_blocks(backbone: BaseBackbone, options: TuningOptions) -> None:
    """Freeze everything before the last blocks, so that the backward pass stops there."""
    backbone.requires_grad_(True)
    blocks = backbone.blocks()
    count = options.last_blocks
    if count is None:
        count = (len(blocks) + 1) // 2 if options.rotation and backbone.pretrained else 0
    if count > len(blocks):
        raise InputError(f"--last-blocks {count}: this backbone has {len(blocks)} blocks.")
    for name, parameter in backbone.network.named_parameters() if count else ():
        if name.startswith(f"{blocks[-count]}."):
            say(f"Tuning the last {count} of {len(blocks)} blocks")
            break
        parameter.requires_grad_(False)


def rotate_backbone(network: nn.Module, options: TuningOptions, *, pretrained: bool) -> None:
    if options.rotation is None or options.rotation.classifier == "only":
        return
    if pretrained and options.rotation.method == "poster":
        raise InputError(
            "--rotation.method poster starts from a random rotation, which would undo this "
            "backbone's pretraining. Try cayley."
        )
    trained = [
        slot.name
        for slot in find_slots(network)
        if slot.weight.requires_grad and obstacle(slot) is None
    ]
    arguments = _rotation_arguments(options.rotation, options.seed, light=pretrained)
    report = _rotate(network, include=trained, classifier="rotate", **arguments)
    say(f"Rotating {len(report.turned)} layers by the {arguments['method']} map")


def rotate_classifier(learner: Learner, options: TuningOptions) -> None:
    if options.rotation is None or (choice := options.rotation.classifier) == "leave":
        return
    head = getattr(learner, "head", None)
    if not isinstance(head, nn.Linear):
        raise InputError(
            f"--rotation.classifier {choice} needs a linear classifier, which this method "
            "does not have. Try --method ce or balanced-softmax."
        )
    _rotate(
        head, classifier=choice, **_rotation_arguments(options.rotation, options.seed, light=False)
    )


def make_optimizer(learner: Learner, options: TuningOptions) -> Optimizer:
    recipe, rotation = options.recipe, options.rotation
    uses_ogd = rotation is not None and rotation.method == "ogd"
    backbone_rate = (recipe.rotation_lr if rotation else None) or recipe.lr
    rotation_rate = (rotation.lr or _OGD_RATE) if rotation and uses_ogd else backbone_rate
    groups = parameter_groups(learner.encoder, rotation_lr=rotation_rate)
    if recipe.optimizer == "adamw":
        for group in groups:
            group.setdefault("lr", backbone_rate)
    head = nn.ModuleList(child for child in learner.children() if child is not learner.encoder)
    for group in parameter_groups(head):
        if recipe.decay_head_rotation:
            group.pop("weight_decay", None)
        groups.append(group | {"lr": recipe.head_lr or recipe.lr})

    common: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if uses_ogd:
        return OGD(groups, **common)
    if recipe.optimizer == "muon":
        neurons = [slot.weight for slot in find_slots(learner.encoder)]
        return Muon(with_muon_group(groups, neurons, recipe.muon_share * recipe.lr), **common)
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, betas=(0.9, 0.99), foreach=True, **common)
    if recipe.optimizer == "adam":
        return torch.optim.Adam(groups, foreach=True, **common)
    nesterov = recipe.optimizer == "nesterov"
    return torch.optim.SGD(groups, momentum=0.9, nesterov=nesterov, foreach=True, **common)


def _rotation_arguments(chosen: RotationSettings, seed: int, *, light: bool) -> dict[str, Any]:
    options = chosen.model_dump(exclude={"lr", "classifier"}) | {"seed": seed}
    options["method"] = chosen.method or ("cayley" if light else "thin")
    if chosen.sample is not None and not 0 < chosen.sample <= 1:
        options["sample"] = int(chosen.sample)
    if light and chosen.block_size is None and chosen.sample is None:
        options["block_size"] = _LIGHT_BLOCK_SIZE
    return options | {"block_size": options["block_size"] or None}


def _rotate(module: nn.Module, **options: Any) -> Any:
    try:
        with seeded(options["seed"] + 1):  # Apart from the draw of the neurons.
            return rotate(module, **options)
    except ValueError as error:
        raise InputError(f"--tune rotate: {error}") from error
