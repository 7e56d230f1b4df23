"""The poster's parameter tables, counted on the library's own networks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure
from torch import nn

from rotaframe.evaluation.plots import BLUE, ORANGE, new_figure
from rotaframe.models import networks
from rotaframe.nn.measures import count_degrees_of_freedom
from rotaframe.nn.rotate import rotate
from rotaframe.studies.findings import Claim, Findings, Place, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.plots import add_legend

Options = dict[str, Any] | None

_WAYS: dict[str, Options] = {
    "Plain": None,
    "OPT": {},
    "S-OPT, p = d/4": {"sample": 1 / 4},
    "S-OPT, p = d/8": {"sample": 1 / 8},
    "S-OPT, p = d/16": {"sample": 1 / 16},
    "S-OPT, p = 16": {"sample": 16},
    "S-OPT, p = 3": {"sample": 3},
    "S-OPT, p = 0": {"sample": 0},
}
_NETWORKS = {
    "CNN-6": (networks.cnn6, (258e3, 1.36e6, 90.9e3)),
    "Wide CNN-9": (networks.wide_cnn9, (2.99e6, 16.2e6, 1.04e6, 278e3, 88.7e3, 27e3, 26e3, 25.6e3)),
    "ResNet-18": (networks.resnet18, (11.7e6, 46.5e6, 3.39e6)),
}
# By width and classes.
_CLASSIFIERS = {
    (128, 1000): (64e3, 8.13e3),
    (512, 1000): (512e3, 131e3),
    (512, 10_575): (5.41e6, 131e3),
    (1024, 10_575): (10.83e6, 524e3),
}


def run(lab: Lab) -> Findings:
    whole, last = Table("Parameters", style=",.0f"), Table("Classifier", style=",.0f")
    for name, (build, figures) in _NETWORKS.items():
        whole.quote(name, dict(zip(_WAYS, figures, strict=False)))
        for way in list(_WAYS)[: len(figures)]:
            whole.ours[way, name] = [_count(build, _WAYS[way])]
    for (width, classes), figures in _CLASSIFIERS.items():
        row, layer = f"d = {width}, {classes:,} classes", partial(nn.Linear, width, classes)
        ways: dict[str, Options] = {"Oracle": None, "CLS-OPT": {"classifier": "only"}}
        for (way, options), figure in zip(ways.items(), figures, strict=True):
            last.quote(way, {row: figure})
            last.ours[row, way] = [_count(layer, options)]
    return Findings(
        "A rotation of size p counts p (p − 1) / 2. Biases and normalisation are left out.",
        [whole, last],
        [_agreement("networks", whole), _agreement("classifiers", last)],
        {"counts": _plot(whole)},
    )


def _count(build: Callable[[], nn.Module], options: Options) -> int:
    network = build()
    if options is not None:
        rotate(network, **options)
    return count_degrees_of_freedom(network)


def _agreement(what: str, table: Table) -> Claim:
    def agrees(place: Place) -> bool:
        return f"{table.mean(place):.3g}" == f"{table.published[place]:.3g}"

    wrong = [", ".join(place) for place in table.ours if not agrees(place)]
    evidence = f"{len(table.ours) - len(wrong)} of {len(table.ours)} agree to three digits."
    evidence += "".join(f" Not: {place}." for place in wrong)
    return Claim.checked(f"The {what} have the published sizes.", not wrong, evidence)


def _plot(table: Table) -> Figure:
    figure, (axes,) = new_figure(1, height=4.5)
    names = [f"{network}: {way}" for way, network in table.ours]
    axes.barh(names, [table.mean(place) for place in table.ours], color=BLUE, label="Counted")
    published = [table.published[place] for place in table.ours]
    axes.plot(published, names, "D", color=ORANGE, label="Published")
    axes.set(xscale="log", xlabel="Trainable parameters", xlim=(1e4, None))
    axes.invert_yaxis()
    add_legend(figure)
    return figure
