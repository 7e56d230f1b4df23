"""Whether statuses, probabilities, candidates, counts and goals keep their promises on test data.

    python benchmarks/trust.py features FILE... [--draws N]
    python benchmarks/trust.py tables DATA

A FILE is an .npz of `x_train`, `y_train`, `x_test` and `y_test`, such as `rotaframe embed` gives
the parts of. Each draw trains without a fifth of the classes, whose test samples are the strangers,
and again on only the 14 classes that it knew best. That part uses nothing that earlier releases
lack, so it measures them too. `tables` takes the two-class tables, and
compares costs with boosting.
"""

import argparse
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import TunedThresholdClassifierCV

import rotaframe

EASY_CLASSES, TAILS, TAIL_RATIO = 14, 5, 100
TABLES = ["thyroid0387", "mammography", "ai4i-2020", "bank-marketing", "amazon-access"]
MOST_ROWS = 10_000
COSTS_OF_A_MISS = 3, 10, 30


def predicted(run, inputs, **options):
    """The predictions as a frame, and whether a shift was reported."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = run.predict(inputs, quiet=True, **options)
    names = "label", "status", "novelty", "candidates", "top"
    frame = pd.DataFrame({name: [getattr(each, name) for each in found] for name in names})
    return frame, any("shifted" in str(each.message) for each in caught)


def statuses(run, data, strangers):
    """Percentages with classes weighted equally, and each known class's recall."""
    is_known = np.isin(data["y_test"], run.classes)
    known, has_alarm = predicted(run, data["x_test"][is_known], coverage=0.9)
    others, _ = predicted(run, data["x_test"][np.isin(data["y_test"], strangers)])
    labels = pd.Series(data["y_test"][is_known])
    weights, right = 1 / labels.map(labels.value_counts()), known.label == labels
    is_sure, novelty = known.status == "sure", [*known.novelty, *others.novelty]
    shares = {
        "right": np.average(right, weights=weights),
        "sure": np.average(is_sure, weights=weights),
        "sure answers that are right": np.average(right, weights=weights * is_sure),
        "strangers that are sure": (others.status == "sure").mean(),
        "strangers called unknown": (others.status == "unknown").mean(),
        "known called unknown": np.average(known.status == "unknown", weights=weights),
        "AUROC of novelty": roc_auc_score(np.arange(len(novelty)) >= len(known), novelty),
        "coverage at 0.9": np.average(
            list(map(tuple.__contains__, known.candidates, labels)), weights=weights
        ),
        "false alarms of a shift": has_alarm,
    }
    return {name: 100 * share for name, share in shares.items()}, right.groupby(labels).mean()


def counts(run, data, generator):
    """On test samples cut to long tails in random orders of the classes."""
    found, classes = defaultdict(list), list(run.classes)
    for _ in range(TAILS):
        shares = TAIL_RATIO ** -generator.permutation(np.linspace(0, 1, len(classes)))
        chance = pd.Series(shares, classes).reindex(data["y_test"], fill_value=0).to_numpy()
        inputs = data["x_test"][kept := generator.random(len(chance)) < chance]
        truth, labelled = (
            pd.Series(each).value_counts().reindex(classes, fill_value=0)
            for each in (data["y_test"][kept], predicted(run, inputs)[0].label)
        )
        counted = pd.DataFrame(run.count(inputs, quiet=True)["counts"]).T
        found["error of top labels"].append((labelled - truth).abs().mean())
        found["error of counts"].append((counted.estimate - truth).abs().mean())
        found["intervals cover"].append(100 * truth.between(counted.low, counted.high).mean())
    return {name: np.mean(values) for name, values in found.items()}


def measure_features(file, draws, train):
    data, found = dict(np.load(file)), defaultdict(list)

    def trained_on(classes):
        kept = np.isin(data["y_train"], classes)
        return train((data["x_train"][kept], data["y_train"][kept]))

    for draw in range(draws):
        generator = np.random.default_rng(draw)
        classes = generator.permutation(np.unique(data["y_train"]))
        strangers, known = np.split(classes, [len(classes) // 5])
        measured, recalls = statuses(run := trained_on(known), data, strangers)
        measured |= counts(run, data, generator)
        easy, _ = statuses(trained_on(list(recalls.nlargest(EASY_CLASSES).index)), data, strangers)
        measured |= {f"easy: {name}": easy[name] for name in easy if "sure" in name}
        for name, value in measured.items():
            found[name].append(value)
    print(file.stem)
    for name, values in found.items():
        print(f"  {name:36}{np.mean(values):7.2f} ± {np.std(values, ddof=1):.2f}", flush=True)


def cost(is_rare, is_called, miss):
    return np.mean(miss * (is_rare & ~is_called) + (is_called & ~is_rare))


def boosting_costs(old, new):
    inputs = pd.concat([old, new]).drop(columns="label")
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    for miss in COSTS_OF_A_MISS:
        tuned = TunedThresholdClassifierCV(
            HistGradientBoostingClassifier(random_state=0),
            scoring=make_scorer(cost, greater_is_better=False, miss=miss),
        ).fit(inputs[: len(old)], old.label == "rare")
        yield cost(new.label == "rare", tuned.predict(inputs[len(old) :]), miss)


def measure_table(folder, train):
    """In thyroid0387, the rare event is the class A."""
    old, new = (pd.read_csv(folder / f"{split}.csv") for split in ("train", "test"))
    rare = "A" if folder.name == "thyroid0387" else old.label.value_counts().idxmin()
    old = old.sample(min(len(old), MOST_ROWS), random_state=0)
    old, new = (f.assign(label=np.where(f.label == rare, "rare", "rest")) for f in (old, new))
    run, is_rare = train(old), new.label == "rare"
    found, has_alarm = predicted(run, new, top_k=2)
    alarms = is_rare[(found.status == "sure") & (found.label == "rare")]
    ours = [run.evaluate(new, costs={"rare": m}, quiet=True)["cost"] for m in COSTS_OF_A_MISS]
    measured = {
        "rare samples": is_rare.sum(),
        "sum of probabilities": round(sum(dict(top)["rare"] for top in found.top), 1),
        "count": run.count(new, quiet=True)["counts"]["rare"],
        "sure": f"{(found.status == 'sure').mean():.1%}",
        "sure alarms that are real": f"{alarms.sum()} of {len(alarms)}",
        "false alarm of a shift": has_alarm,
        "cost over boosting's": np.divide(ours, list(boosting_costs(old, new))).round(2),
    }
    for goal in ("recall=0.9", "precision=0.8"):
        measured[goal] = run.evaluate(new, goal=goal, quiet=True)["goal"]
    if folder.name == "thyroid0387":
        found, has_alarm = predicted(run, new.assign(TT4=new.TT4 / 12.87, FTI=new.FTI / 12.87))
        measured["in µg/dL"] = f"{(found.status == 'sure').mean():.1%} sure, alarm {has_alarm}"
    print(folder.name, *(f"  {name:28}{x}" for name, x in measured.items()), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["features", "tables"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:

        def train(data):
            return rotaframe.train(data, tempfile.mkdtemp(dir=scratch), quiet=True)

        if arguments.part == "features":
            for file in arguments.paths:
                measure_features(file, arguments.draws, train)
        else:
            for name in TABLES:
                measure_table(arguments.paths[0] / "tables" / name, train)


if __name__ == "__main__":
    main()
