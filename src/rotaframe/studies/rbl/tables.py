"""Tables 1 and 2. Every method gets one recipe, where the paper quotes each under its own."""

from itertools import product

from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading
from rotaframe.errors import counted
from rotaframe.studies.datasets import Split, cifar_100, cut, ten_classes, train_and_test
from rotaframe.studies.findings import Claim, Findings, Table
from rotaframe.studies.lab import Lab
from rotaframe.studies.rbl.runs import PAPER, SMALL, Runs, percentages

_RATIOS = (50, 100, 200)
_MOST_QUOTED = 100
_ROWS = ("RBL", "Fixed", "CB", "LADE", "Calibrated", "cRT", "LWS", "BS", "MARC", "HCL", "TSC")
_GROUPS = {"All": "balanced_accuracy", "Many": "many", "Medium": "medium", "Few": "few"}


def cifar(lab: Lab) -> Findings:
    """The medium scale has the column that is quoted most, for a twentieth of the epochs."""
    plan = lab.plan(
        flags=(SMALL | {"epochs": 6}, PAPER | {"recipe": "fast", "epochs": 30}, PAPER),
        classes=([10], [100], [10, 100]),
        rows=(_ROWS, ["RBL", "Fixed", "BS"], _ROWS),
        rows_at_other_ratios=(["RBL", "Fixed"], [], _ROWS),
    )
    sets = {n: ten_classes(lab) if n == 10 else ("CIFAR-100", cifar_100(lab)) for n in plan.classes}
    table, jobs, setups = Table.from_paper("rbl-cifar"), {}, []
    for classes, ratio in product(sets, _RATIOS):
        runs = Runs(lab, *sets[classes], plan.flags, ratio)
        rows = plan.rows if ratio == _MOST_QUOTED else plan.rows_at_other_ratios
        for row in rows:
            jobs[row, f"{classes} classes, {ratio}"] = runs.scores(row, rows)
        setups += [runs.describe()] if ratio == _MOST_QUOTED else []
    table.ours = {place: percentages(scores) for place, scores in lab.run_cells(jobs).items()}
    fixed, others = _claims(table, table.columns)
    if lab.scale == "medium":
        table = table.quoting_only(jobs)
        others = others.untested("The recipe was tuned with RBL alone, which may cause a lead.")
    setup = (
        f"{' '.join(setups)} {counted(len(lab.seeds()), 'seed')}. Columns give the imbalance "
        "ratio. BS, Balanced Softmax, is logit adjustment in the loss. Ours is the last epoch; the "
        "paper's RBL and Fixed are the best of 600 test evaluations."
    )
    return Findings(setup, [table], [fixed, others])


def imagenet(lab: Lab) -> Findings:
    paper = {"backbone": "resnext50", "image_size": 224, "recipe": "paper-imagenet"}
    plan = lab.plan(flags=(SMALL | {"epochs": 3}, paper), classes=(24, None), each=(150, None))
    name, (train, test) = _read_imagenet(lab)
    split = cut(train, plan.classes, plan.each), cut(test, plan.classes)
    runs, table = Runs(lab, name, split, plan.flags), Table.from_paper("rbl-imagenet")
    found = lab.run_cells({(row, "All"): runs.scores(row, table.rows) for row in table.rows})
    for (row, _), (column, key) in product(found, _GROUPS.items()):
        if values := percentages(found[row, "All"], key):
            table.ours[row, column] = values
    setup = f"{runs.describe()} {counted(len(lab.seeds()), 'seed')}."
    return Findings(setup, [table], _claims(table, ["All"]))


def _claims(table: Table, columns: list[str]) -> list[Claim]:
    return [
        table.beats("RBL beats Fixed.", ["RBL"], ["Fixed"], columns),
        table.beats("RBL beats the other methods.", ["RBL"], table.rows[2:], columns),
    ]


def _read_imagenet(lab: Lab) -> tuple[str, Split]:
    path = lab.find("imagenet/ImageNet_LT_train.txt", "plankton")
    if path.is_dir():
        return "Plankton, for ImageNet-LT", train_and_test(path)
    lists = (path, path.with_name("ImageNet_LT_test.txt"))
    train, test = (read_held_out(each, Reading()) for each in lists)
    return "ImageNet-LT", (train, test.with_classes(train.classes))
