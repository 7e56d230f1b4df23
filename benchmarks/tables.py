"""rotaframe against a tuned forest, and boosting with its prior corrected, on every public table.

Every model trains on the same rows: at most 1,500 of a class. With --validation, 30% of those
stand in for the test set, which is not read. Each result is kept as a file, so an interrupted
benchmark goes on where it stopped. To score another checkout, put it on PYTHONPATH and give --as.
"""

import argparse
import json
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.model_selection import ParameterGrid, StratifiedKFold
from sklearn.preprocessing import OneHotEncoder

MOST_ROWS_A_CLASS = 1500


def read(folder, validation):
    train = pd.read_csv(folder / "train.csv", dtype={"label": str})
    train = train.sample(frac=1, random_state=0).groupby("label").head(MOST_ROWS_A_CLASS)
    if not validation:
        return train.sort_index(), pd.read_csv(folder / "test.csv", dtype={"label": str})
    is_held_out = (train.groupby("label").cumcount() % 10).isin([2, 5, 8])
    return train[~is_held_out].sort_index(), train[is_held_out]


def tuned(make, grid, powers, train, test, seed):
    """The test probabilities of the setting with the best balanced accuracy over four folds.

    They are divided by the classes' counts, to the best of these `powers`. Categories are 0/1.
    """
    # Together, so that each column has one type. Boosting fails on a column that a fold lacks.
    both = pd.concat([train, test])[train.columns[train.count() > 5]].drop(columns="label")
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), str))
    inputs = both[: len(train)], both[len(train) :]
    encoder = make_column_transformer(
        ("passthrough", make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False),
    ).fit(inputs[0])
    known, new = map(encoder.transform, inputs)
    classes, labels, counts = np.unique(train.label, return_inverse=True, return_counts=True)
    # As in rotaframe, the folds' predictions are pooled, and a class of one is never held out.
    rows, alone = np.flatnonzero(counts[labels] > 1), np.flatnonzero(counts[labels] == 1)
    folds = list(StratifiedKFold(4, shuffle=True, random_state=seed).split(rows, labels[rows]))
    tried = []
    for setting in ParameterGrid(grid):
        scores = np.zeros((len(rows), len(classes)))
        for fitted, held in folds:
            fitted = np.r_[rows[fitted], alone]
            model = make(random_state=seed, **setting).fit(known[fitted], labels[fitted])
            scores[held] = model.predict_proba(known[rows[held]])
        for power in powers:
            predicted = (scores / counts**power).argmax(1)
            tried.append((balanced_accuracy_score(labels[rows], predicted), setting, power))
    _, setting, power = max(tried, key=lambda each: each[0])
    scores = make(random_state=seed, **setting).fit(known, labels).predict_proba(new)
    return pd.DataFrame(scores / counts**power, columns=classes)


def forest(*data):
    grid = {"min_samples_leaf": [1, 3, 8, 20], "max_features": ["sqrt", 0.3]}
    return tuned(RandomForestClassifier, grid | {"class_weight": ["balanced"]}, [0], *data)


def boosting(*data):
    grid = {"class_weight": ["balanced"], "l2_regularization": [1], "early_stopping": [False]}
    return tuned(HistGradientBoostingClassifier, grid, np.arange(0, 1.6, 0.25), *data)


def ours(train, test, seed):
    """Through files, as a user would give them."""
    import rotaframe

    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        test.to_csv(f"{folder}/test.csv", index=False)
        options = {"seed": seed, "split_seed": seed, "quiet": True}
        run = rotaframe.train(f"{folder}/train.csv", f"{folder}/run", **options)
        asked = {"prior": "uniform", "top_k": len(run.classes), "quiet": True}
        return pd.DataFrame(
            dict(each.top) for each in run.predict(Path(folder, "test.csv"), **asked)
        )


MODELS = {"forest": forest, "boosting": boosting, "rotaframe": ours}


def measure(model, train, test, seed):
    started = time.process_time()
    scores = MODELS[model](train, test, seed)
    result = {"cpu_seconds": time.process_time() - started, "test_rows": len(test)}
    result["balanced_accuracy"] = 100 * balanced_accuracy_score(test.label, scores.idxmax(axis=1))
    if scores.shape[1] == 2:
        rare = test.label.value_counts().idxmin()  # The cut may have evened the training rows.
        shares = scores[rare] / scores.sum(axis=1)
        result["average_precision"] = average_precision_score(test.label == rare, shares)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds tables/NAME/train.csv and test.csv")
    parser.add_argument("results", type=Path)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--models", nargs="*", default=list(MODELS), choices=MODELS)
    parser.add_argument("--as", dest="name", help="what to call rotaframe in the results")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--validation", action="store_true")
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in given.sets or sorted(f.parent.name for f in given.data.glob("tables/*/train.csv")):
        train, test = read(given.data / "tables" / name, given.validation)
        for model, seed in ((m, s) for m in given.models for s in range(given.seeds)):
            key = {"set": name, "model": given.name or model, "seed": seed}
            if not (file := given.results / "{set}.{model}.{seed}.json".format(**key)).exists():
                file.write_text(json.dumps(key | measure(model, train, test, seed)))
    results = pd.DataFrame(json.loads(file.read_text()) for file in given.results.glob("*.json"))
    for figure in ("cpu_seconds", "average_precision", "balanced_accuracy"):
        table = results.pivot_table(figure, "set", "model")
        print(f"\n{figure}\n{pd.concat([table, table.agg(['mean'])]).round(3)}")


if __name__ == "__main__":
    main()
