"""The poster's parameter tables, counted on the library's own networks."""

from itertools import product
from typing import Any

from matplotlib.figure import Figure
from torch import nn

from rotaframe.evaluation.plots import BLUE, ORANGE, new_figure
from rotaframe.models import networks
from rotaframe.nn.measures import count_degrees_of_freedom
from rotaframe.nn.rotate import rotate
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.variants import SAMPLES
from rotaframe.studies.plots import add_legend

_NETWORKS = {
    "CNN-6": networks.cnn6,
    "Wide CNN-9": networks.wide_cnn9,
    "ResNet-18": networks.resnet18,
}
# By width and classes.
_CLASSIFIERS = ((128, 1000), (512, 1000), (512, 10_575), (1024, 10_575))
_OPTIONS: dict[str, dict[str, Any]] = {"OPT": {}, "CLS-OPT": {"classifier": "only"}}
_OPTIONS |= {row: {"sample": size} for row, size in SAMPLES.items()}


def run(lab: Lab) -> Findings:
    whole, last = Table.from_paper("opt-counts"), Table.from_paper("opt-classifier-counts")
    whole.ours = {(way, name): _count(_NETWORKS[name](), way) for way, name in whole.published}
    for (width, classes), way in product(_CLASSIFIERS, last.columns):
        last.ours[f"d = {width}, {classes:,} classes", way] = _count(nn.Linear(width, classes), way)
    return Findings(
        "A rotation of size p counts p (p − 1) / 2. Biases and normalisation are left out.",
        [whole, last],
        [_agreement("networks", whole), _agreement("classifiers", last)],
        {"counts": _plot(whole)},
    )


def _count(network: nn.Module, way: str) -> list[float]:
    if way in _OPTIONS:
        rotate(network, **_OPTIONS[way])
    return [count_degrees_of_freedom(network)]


def _agreement(what: str, table: Table) -> Claim:
    wrong = [p for p, n in table.published.items() if f"{table.mean(p):.3g}" != f"{n:.3g}"]
    evidence = f"{len(table.ours) - len(wrong)} of {len(table.ours)} agree to three digits."
    evidence += "".join(f" Not: {row}, {column}." for row, column in wrong)
    return Claim.checked(f"The {what} have the published sizes.", not wrong, evidence)


def _plot(table: Table) -> Figure:
    figure, (axes,) = new_figure(1, height=4.5)
    names = [f"{network}: {way}" for way, network in table.ours]
    axes.barh(names, [table.mean(place) for place in table.ours], color=BLUE, label="Counted")
    axes.plot(list(table.published.values()), names, "D", color=ORANGE, label="Published")
    axes.set(xscale="log", xlabel="Trainable parameters", xlim=(1e4, None))
    axes.invert_yaxis()
    add_legend(figure)
    return figure
