"""Telling what a run chose, and how fast the result is."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rotaframe.compute.machine import Machine
from rotaframe.data.samples import Samples
from rotaframe.encoders.backbones import BackboneEncoder
from rotaframe.encoders.speed import seconds_per_sample
from rotaframe.errors import some
from rotaframe.methods.fit import Fit


def with_speed(fit: Fit, train: Samples, machine: Machine) -> Fit:
    """Add how many samples a second it predicts here, with all classes equally common."""
    if not (backbones := [each for each in fit.encoders if isinstance(each, BackboneEncoder)]):
        return fit
    first, *others = seconds_per_sample(backbones, train, machine)
    asked = 1 - fit.chosen.get("cascade", {}).get("alone", 0)
    speed = float(f"{1 / (first + asked * sum(others)):.3g}")
    return replace(fit, chosen=fit.chosen | {"predictions_per_second": speed})


def describe_choices(chosen: Mapping[str, Any]) -> Iterator[str]:
    for each in chosen.get("backbones", ()):
        line = f"{each['backbone']} has {each['weight']:.0%} of the weight"
        if (names := each.get("names_weight")) is not None:
            use = (
                "each name counts as a sample" if each["names_are_samples"] else "names do not help"
            )
            line += f", and the classes' names {names:.0%}" if names else f"; {use}"
        yield line
    if len(stack := chosen.get("stack", {})) > 1:
        yield "The stack: " + ", ".join(f"{name} {share:.0%}" for name, share in stack.items())
    if dropped := chosen.get("dropped"):
        yield f"Dropped, for adding nothing: {some(dropped)}"
    if cascade := chosen.get("cascade"):
        yield (
            f"{chosen['backbones'][0]['backbone']} answers {cascade['alone']:.0%} of the samples "
            f"alone, which makes predicting {cascade['speed_up']:.1f} times as fast"
        )
    if speed := chosen.get("predictions_per_second"):
        yield f"The model predicts about {speed:,g} samples a second on this machine"
