"""Whether statuses, probabilities, candidates, counts and goals keep their promises on test data.

    python benchmarks/trust.py strangers DATA [SET...]
    python benchmarks/trust.py broader DATA [SET...]
    python benchmarks/trust.py goals DATA [SET...]
    python benchmarks/trust.py drift DATA [SET...]

`strangers` trains without a fifth of the classes, and again on only the 14 that it knew best. It
uses nothing that earlier releases lack, so it measures them too. `broader` adds a taxonomy.
`goals` takes the two-class tables, and compares costs with boosting. `drift` looks for false alarms
on every table. Classes of images are cut to 60 samples, with 25 to test on, and seen at 112 px.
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

EASY_CLASSES, TAILS, TAIL_RATIO = 14, 3, 100
MOST_IMAGES, MOST_TEST_IMAGES, IMAGE_SIZE = 60, 25, 112
MOST_ROWS, MOST_ROWS_OF_A_CLASS = 10_000, 1000
COSTS_OF_A_MISS = 3, 10, 30
TAXONOMIES = {
    "plankton": "plankton",
    "cifar100-lt100": "cifar100",
    "text/clinc150-imbalanced": "clinc150",
}
TWO_CLASSES = ["thyroid0387", "mammography", "ai4i-2020", "bank-marketing", "amazon-access"]


def capped(frame, most):
    return frame.sample(frac=1, random_state=0).groupby("label").head(most)


def splits_of(folder):
    """The training and the test samples, as data frames."""
    if (folder / "train.csv").exists():
        return [pd.read_csv(folder / f"{split}.csv") for split in ("train", "test")]
    frames = []
    for split, most in {"train": MOST_IMAGES, "test": MOST_TEST_IMAGES}.items():
        paths = sorted(folder.glob(f"{split}/*/*"))
        labels = [path.parent.name for path in paths]
        frames.append(capped(pd.DataFrame({"path": map(str, paths), "label": labels}), most))
    return [frame.reset_index(drop=True) for frame in frames]


def train(frame, scratch):
    options = {"image_size": IMAGE_SIZE} if "path" in frame else {}
    with warnings.catch_warnings(action="ignore"):
        return rotaframe.train(frame, tempfile.mkdtemp(dir=scratch), quiet=True, **options)


def predicted(run, inputs, *more, **options):
    """The predictions as a frame with the inputs' index, and any warning of a shift."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = run.predict(inputs, quiet=True, **options)
    names = "label", "status", "novelty", "candidates", "top", *more
    columns = {name: [getattr(each, name) for each in found] for name in names}
    alarms = [str(each.message) for each in caught if "shifted" in str(each.message)]
    return pd.DataFrame(columns, inputs.index), "".join(alarms)


def class_weights(labels):
    return 1 / labels.map(labels.value_counts())


def statuses(run, test, strangers):
    """Percentages with classes weighted equally, and each known class's recall."""
    labels = test.label[test.label.isin(run.classes)]
    known, alarm = predicted(run, test.loc[labels.index], coverage=0.9)
    others, _ = predicted(run, test[test.label.isin(strangers)])
    weights, right = class_weights(labels), known.label == labels
    is_sure, novelty = known.status == "sure", [*known.novelty, *others.novelty]
    covered = list(map(tuple.__contains__, known.candidates, labels))
    shares = {
        "right": np.average(right, weights=weights),
        "sure": np.average(is_sure, weights=weights),
        "sure answers that are right": weights @ (right & is_sure) / (weights @ is_sure),
        "strangers that are sure": (others.status == "sure").mean(),
        "strangers called unknown": (others.status == "unknown").mean(),
        "known called unknown": np.average(known.status == "unknown", weights=weights),
        "AUROC of novelty": roc_auc_score(np.arange(len(novelty)) >= len(known), novelty),
        "coverage at 0.9": np.average(covered, weights=weights),
        "false alarms of a shift": bool(alarm),
    }
    found = {name: 100 * share for name, share in shares.items()}
    return found | {"candidates": known.candidates.map(len).mean()}, right.groupby(labels).mean()


def under_other_tails(run, test, generator):
    """On test samples cut to long tails in random orders of the classes."""
    found, classes = defaultdict(list), list(run.classes)
    for _ in range(TAILS):
        shares = TAIL_RATIO ** -generator.permutation(np.linspace(0, 1, len(classes)))
        chance = pd.Series(shares, classes).reindex(test.label, fill_value=0).to_numpy()
        inputs = test[generator.random(len(chance)) < chance]
        labels = {p: predicted(run, inputs, prior=p)[0].label for p in ("uniform", "estimate")}
        for prior, each in labels.items():
            found[f"accuracy, --prior {prior}"].append(100 * (each == inputs.label).mean())
        truth, labelled = (
            each.value_counts().reindex(classes, fill_value=0)
            for each in (inputs.label, labels["uniform"])
        )
        counted = pd.DataFrame(run.count(inputs, quiet=True)["counts"]).T
        found["error of top labels"].append((labelled - truth).abs().mean())
        found["error of counts"].append((counted.estimate - truth).abs().mean())
        found["intervals cover"].append(100 * truth.between(counted.low, counted.high).mean())
    return {name: np.mean(values) for name, values in found.items()}


def strangers(data, name, draws, scratch):
    (old, test), found = splits_of(data / name), []
    for draw in draws:
        generator = np.random.default_rng(draw)
        classes = generator.permutation(sorted(set(old.label)))
        left_out, known = np.split(classes, [len(classes) // 5])
        run = train(old[old.label.isin(known)], scratch)
        measured, recalls = statuses(run, test, left_out)
        measured |= under_other_tails(run, test, generator)
        run = train(old[old.label.isin(recalls.nlargest(EASY_CLASSES).index)], scratch)
        easy, _ = statuses(run, test, left_out)
        found.append(measured | {f"easy: {key}": easy[key] for key in easy if "sure" in key})
    return {key: f"{x.mean():.1f} ± {x.std():.1f}" for key, x in pd.DataFrame(found).items()}


def broader(data, name, draws, scratch):
    (old, test), file = splits_of(data / name), data / "taxonomies" / f"{TAXONOMIES[name]}.csv"
    found, _ = predicted(train(old, scratch), test, "broader", taxonomy=file)
    paths = pd.read_csv(file, index_col="label").path
    truths = [[label, *paths[label].split("/")] for label in test.label]
    right = pd.Series(map(list.__contains__, truths, found.broader), test.index)
    weights, measured = class_weights(test.label), {}
    kinds = {"sure": found.status == "sure", "with a broader answer": found.broader.notna()}
    kinds["a group"] = found.broader.notna() & (found.status != "sure")
    for kind, rows in kinds.items():
        share, precision = (
            weights @ rows / weights.sum(),
            weights @ (right & rows) / (weights @ rows),
        )
        measured[kind] = f"{share:.1%}, of which {precision:.1%} are right"
    return measured


def cost(is_rare, is_called, miss):
    return np.mean(miss * (is_rare & ~is_called) + (is_called & ~is_rare))


def boosting_costs(old, new):
    inputs = pd.concat([old, new]).drop(columns="label")
    words = inputs.select_dtypes(exclude="number")
    inputs = inputs.astype(dict.fromkeys(words, "category"))
    inputs = inputs.drop(columns=words.columns[words.nunique() > 255])  # Identifiers.
    for miss in COSTS_OF_A_MISS:
        tuned = TunedThresholdClassifierCV(
            HistGradientBoostingClassifier(random_state=0),
            scoring=make_scorer(cost, greater_is_better=False, miss=miss),
        ).fit(inputs[: len(old)], old.label == "rare")
        yield cost(new.label == "rare", tuned.predict(inputs[len(old) :]), miss)


def two_classes(data, name):
    """In thyroid0387, the rare event is the class A."""
    old, new = splits_of(data / "tables" / name)
    rare = "A" if name == "thyroid0387" else old.label.value_counts().idxmin()
    old = old.sample(min(len(old), MOST_ROWS), random_state=0)
    return [f.assign(label=np.where(f.label == rare, "rare", "rest")) for f in (old, new)]


def goals(data, name, draws, scratch):
    old, new = two_classes(data, name)
    run, is_rare = train(old, scratch), new.label == "rare"
    found, alarm = predicted(run, new, top_k=2)
    alarms = is_rare[(found.status == "sure") & (found.label == "rare")]
    ours = [run.evaluate(new, costs={"rare": m}, quiet=True)["cost"] for m in COSTS_OF_A_MISS]
    measured = {
        "rare samples": is_rare.sum(),
        "sum of probabilities": round(sum(dict(top)["rare"] for top in found.top), 1),
        "count": run.count(new, quiet=True)["counts"]["rare"],
        "sure": f"{(found.status == 'sure').mean():.1%}",
        "sure alarms that are real": f"{alarms.sum()} of {len(alarms)}",
        "false alarm of a shift": alarm or None,
        "cost over boosting's": np.divide(ours, list(boosting_costs(old, new))).round(2),
    }
    for goal in ("recall=0.9", "precision=0.8"):
        measured[goal] = run.evaluate(new, goal=goal, quiet=True)["goal"]
    if name == "thyroid0387":
        found, alarm = predicted(run, new.assign(TT4=new.TT4 / 12.87, FTI=new.FTI / 12.87))
        measured["in µg/dL"] = f"{(found.status == 'sure').mean():.1%} sure. {alarm}"
    return measured


def drift(data, name, draws, scratch):
    old, new = splits_of(data / "tables" / name)
    found, alarm = predicted(train(capped(old, MOST_ROWS_OF_A_CLASS), scratch), new)
    is_sure, right = found.status == "sure", found.label == new.label.astype(str)
    sure = f"{is_sure.mean():.1%}, of which {right[is_sure].mean():.1%} are right"
    return {"sure": sure, "alarm": alarm or None}


def main():
    parts = {part.__name__: part for part in (strangers, broader, goals, drift)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2], help="their seeds")
    arguments = parser.parse_args()
    usual = {
        "strangers": ["text/banking77-lt", "cifar100-lt100", "plankton"],
        "broader": TAXONOMIES,
        "goals": TWO_CLASSES,
        "drift": sorted(each.parent.name for each in arguments.data.glob("tables/*/train.csv")),
    }
    for name in arguments.sets or usual[arguments.part]:
        with tempfile.TemporaryDirectory() as scratch:
            found = parts[arguments.part](arguments.data, name, arguments.draws, scratch)
        print(name, *(f"  {key:36}{value}" for key, value in found.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
