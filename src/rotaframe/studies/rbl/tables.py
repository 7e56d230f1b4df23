"""Tables 1 and 2. Every method gets one recipe, where the paper quotes each under its own."""

from dataclasses import dataclass
from itertools import product

from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.studies.datasets import CIFAR_100, cut, ten_classes, train_and_test
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.rbl.runs import MEDIUM, PAPER, SMALL, Flags, Runs, percentages

_RATIOS = (50, 100, 200)
# CIFAR-10 at the three ratios, then CIFAR-100.
_TABLE_1 = {
    "RBL": (87.6, 84.7, 81.2, 57.2, 53.1, 48.9),
    "Fixed": (87.1, 84.0, 80.2, 56.2, 52.3, 47.2),
    "CB": (79.3, 74.6, 68.9, 45.3, 39.6, 36.2),
    "LADE": (None, None, None, 50.5, 45.4, None),
    "Calibrated": (84.3, 82.8, 78.5, 51.1, 45.5, 42.1),
    "cRT": (None, 82.0, 76.6, None, 50.0, 44.5),
    "LWS": (None, 83.7, 78.1, None, 50.5, 45.3),
    "BS": (None, 83.1, 79.0, None, 50.3, 45.9),
    "MARC": (None, 85.3, 81.1, None, 50.8, 47.4),
    "HCL": (85.4, 81.4, None, 51.9, 46.7, None),
    "TSC": (82.9, 79.7, None, 47.4, 43.8, None),
}
# From their published training logs.
_AUTHORS_LAST_EPOCH = (None, 83.48, 78.20, 56.99, 52.78, 47.93)

_GROUPS = {"All": "balanced_accuracy", "Many": "many", "Medium": "medium", "Few": "few"}
_TABLE_2 = {
    "RBL": (53.3, 64.8, 49.6, 34.2),
    "Fixed": (51.2, 64.3, 47.6, 27.2),
    "Calibrated": (48.4, None, None, None),
    "cRT": (49.5, None, None, None),
    "LWS": (49.9, None, None, None),
    "Seesaw": (50.4, 67.1, 45.2, 21.4),
    "BS": (52.1, 63.6, 48.4, 32.9),
    "MARC": (52.3, 60.4, 50.3, 36.6),
    "LADE": (53.0, 65.1, 48.9, 33.4),
    "HCL": (51.5, 61.8, 49.4, 30.9),
    "TSC": (52.4, 63.5, 49.7, 30.4),
}


@dataclass(frozen=True)
class CifarPlan:
    flags: Flags
    is_whole: bool
    """If not, only ten classes are run, and the competitors only at ratio 100."""


@dataclass(frozen=True)
class ImageNetPlan:
    flags: Flags
    classes: int | None = None
    most_per_class: int | None = None


CIFAR_PLANS = {"small": CifarPlan(SMALL | {"epochs": 6}, False), "paper": CifarPlan(PAPER, True)}
IMAGENET_PLANS = {
    "small": ImageNetPlan(SMALL | {"epochs": 3}, classes=24, most_per_class=150),
    "paper": ImageNetPlan({"backbone": "resnext50", "image_size": 224, "recipe": "paper-imagenet"}),
}


def cifar(lab: Lab) -> Findings:
    plan, table = lab.plan(CIFAR_PLANS), Table("Test accuracy (%)")
    columns = [f"{classes} classes, {ratio}" for classes in (10, 100) for ratio in _RATIOS]
    for position, column in enumerate(columns):
        table.quote(column, {row: figures[position] for row, figures in _TABLE_1.items()})
    sets = [ten_classes(lab)]
    if plan.is_whole:
        sets.append(("CIFAR-100", *train_and_test(lab.find(*CIFAR_100))))
    cases = zip(columns, product(sets, _RATIOS), strict=False)
    runs = {
        column: Runs(lab, f"{name}, ratio {ratio}", train, test, plan.flags | {"imbalance": ratio})
        for column, ((name, train, test), ratio) in cases
    }
    quoted = [column for column in runs if runs[column].flags["imbalance"] == _RATIOS[1]]
    rows = {c: list(_TABLE_1) if plan.is_whole or c in quoted else ["RBL", "Fixed"] for c in runs}
    table.ours = lab.run_cells(
        [(row, column) for column in runs for row in rows[column]],
        lambda row, column: percentages(runs[column].scores(row, rows[column])),
    )
    setups = [f"{runs[column].name}: {runs[column].describe()}." for column in quoted]
    for column, figure in zip(columns, _AUTHORS_LAST_EPOCH, strict=True):
        table.quote(column, {"RBL, the authors' last epoch": figure})
    setup = (
        f"{' '.join(setups)} {len(lab.seeds())} seeds. Columns give the imbalance ratio. Ours "
        "is the last epoch; the paper's RBL and Fixed are the best of 600 test evaluations."
    )
    return Findings(setup, [table], _claims(table, table.columns))


def cifar_medium(lab: Lab) -> Findings:
    """The column that is quoted most, on all of its images, for a twentieth of the epochs."""
    table, rows, ratio = Table("Test accuracy (%)"), ["RBL", "Fixed", "BS"], _RATIOS[1]
    column, position = f"100 classes, {ratio}", len(_RATIOS) + _RATIOS.index(ratio)
    table.quote(column, {row: _TABLE_1[row][position] for row in rows})
    train, test = train_and_test(lab.find(*CIFAR_100))
    runs = Runs(lab, f"CIFAR-100, ratio {ratio}", train, test, MEDIUM | {"imbalance": ratio})
    table.ours = lab.run_cells(table.published, lambda row, _: percentages(runs.scores(row)))
    return Findings(
        f"{runs.name}: {runs.describe()}. {len(lab.seeds())} seeds. BS, Balanced Softmax, is logit "
        "adjustment in the loss. Every row has the recipe that was set for RBL. Ours is the last "
        "epoch; the paper's RBL and Fixed are the best of 600 test evaluations.",
        [table],
        [
            table.beats("RBL beats Fixed.", ["RBL"], ["Fixed"]),
            table.beats("RBL beats logit adjustment.", ["RBL"], ["BS"]).untested(
                "The recipe was tuned with RBL alone, which may be the cause of a lead."
            ),
        ],
    )


def imagenet(lab: Lab) -> Findings:
    plan, table = lab.plan(IMAGENET_PLANS), Table("Test accuracy (%)")
    name, train, test = _read_imagenet(lab)
    train = cut(train, classes=plan.classes, each=plan.most_per_class)
    runs = Runs(lab, name, train, cut(test, classes=plan.classes), plan.flags)
    scores = lab.run_cells(product(_TABLE_2, ["All"]), lambda row, _: runs.scores(row, _TABLE_2))
    for position, (column, key) in enumerate(_GROUPS.items()):
        table.quote(column, {row: figures[position] for row, figures in _TABLE_2.items()})
        found = {(row, column): percentages(each, key) for (row, _), each in scores.items()}
        table.ours |= {place: values for place, values in found.items() if values}
    setup = f"{name}: {runs.describe()}. {len(lab.seeds())} seeds."
    return Findings(setup, [table], _claims(table, ["All"]))


def _claims(table: Table, columns: list[str]) -> list[Claim]:
    return [
        table.beats("RBL beats Fixed.", ["RBL"], ["Fixed"], columns),
        table.beats("RBL beats the other methods.", ["RBL"], table.rows[2:], columns),
    ]


def _read_imagenet(lab: Lab) -> tuple[str, Samples, Samples]:
    path = lab.find("imagenet/ImageNet_LT_train.txt", "plankton")
    if path.is_dir():
        return "Plankton, for ImageNet-LT", *train_and_test(path)
    lists = (path, path.with_name("ImageNet_LT_test.txt"))
    train, test = (read_held_out(each, Reading()) for each in lists)
    return "ImageNet-LT", train, test.with_classes(train.classes)
