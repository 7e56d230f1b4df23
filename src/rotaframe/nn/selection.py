"""Which of a model's weights get rotated, and the reason for each one that does not."""

from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from torch import nn

from rotaframe.nn.head import RotatedHead
from rotaframe.nn.layers import Slot, find_classifier, find_slots, obstacle

Patterns = str | Iterable[str] | None
ClassifierChoice = Literal["leave", "rotate", "only"]


class Selection(NamedTuple):
    chosen: list[list[Slot]]
    """One list for each weight: the layers that share it."""
    left: dict[str, str]
    refused: dict[str, str]
    """Layers that were wanted but cannot be rotated."""


def select(
    model: nn.Module, include: Patterns, exclude: Patterns, classifier: ClassifierChoice
) -> Selection:
    included, excluded = _as_list(include), _as_list(exclude)
    slots = list(find_slots(model))
    others = _other_layers_with_matrices(model, slots)
    for pattern in included + excluded:
        if not any(_matches(name, [pattern]) for name in [*(s.name for s in slots), *others]):
            examples = ", ".join(slot.name for slot in slots[:5])
            raise ValueError(
                f"The pattern {pattern!r} matches no layer. Layers include: {examples}"
            )
    classifier_modules = find_classifier(model)

    def reason_to_leave(name: str, layer: nn.Module) -> str | None:
        if _matches(name, excluded):
            return "excluded"
        if included and not _matches(name, included):
            return "not included"
        if layer in classifier_modules:
            return "the classifier" if classifier == "leave" and name not in included else None
        return "not the classifier" if classifier == "only" else None

    chosen, left, refused = selection = Selection([], {}, {})
    wanted = defaultdict(list)
    for slot in slots:
        if reason := reason_to_leave(slot.name, slot.layer):
            left[slot.name] = reason
        elif reason := obstacle(slot):
            refused[slot.name] = reason
        else:
            wanted[id(slot.weight)].append(slot)

    # Freezing a whole model is how people prepare to adapt it; freezing a part is a choice.
    if not included and any(sharers[0].weight.requires_grad for sharers in wanted.values()):
        for key in [key for key, sharers in wanted.items() if not sharers[0].weight.requires_grad]:
            left |= {slot.name: "frozen" for slot in wanted.pop(key)}

    owners: dict[int, dict[tuple[nn.Module, str], str]] = defaultdict(dict)
    for name, module in model.named_modules():
        for attribute, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            owners[id(parameter)][module, attribute] = name
    for key, sharers in wanted.items():
        alike = {(s.layer, s.attribute) for s in sharers if s.transposed == sharers[0].transposed}
        if tied := [name for owner, name in owners[key].items() if owner not in alike]:
            reason = f"its weight is tied to {tied[0]}, which is not rotated"
            refused |= {slot.name: reason for slot in sharers}
        else:
            chosen.append(sharers)

    for name, layer in others.items():
        if reason := reason_to_leave(name, layer):
            left[name] = reason
        elif isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            left[name] = "an embedding table"
        else:
            refused[name] = f"{type(layer).__name__} layers are not supported"
    return selection


def _other_layers_with_matrices(model: nn.Module, slots: list[Slot]) -> dict[str, nn.Module]:
    known = {slot.layer for slot in slots}
    exempt = RotatedHead | nn.LayerNorm | nn.utils.parametrize.ParametrizationList
    known |= {part for m in model.modules() if isinstance(m, exempt) for part in m.modules()}
    return {
        name or type(module).__name__: module
        for name, module in model.named_modules()
        # Class tokens, position tables and other (1, ...) tensors are not layers.
        if module not in known
        and any(
            nn.parameter.is_lazy(p) or (p.ndim > 1 and len(p) > 1)
            for p in module.parameters(recurse=False)
        )
    }


def _as_list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def _matches(name: str, patterns: list[str]) -> bool:
    """A shell pattern matches a layer's whole name, its last parts, or a module that holds it."""
    forms = ("{}", "{}.*", "*.{}", "*.{}.*")
    if name in patterns:
        return True
    # "0" should mean the first layer, not every name with a 0 among its parts.
    return any(
        fnmatchcase(name, form.format(pattern))
        for pattern in patterns
        for form in (forms[:2] if pattern[:1].isdigit() else forms)
    )
