"""What the benchmarks of texts and tables share: tuning a peer, running rotaframe, and the table.

Each result is kept as a file, so an interrupted benchmark goes on where it stopped.
"""

import json
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from feature_sets import parser_with_folders
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import ParameterGrid, StratifiedKFold

import rotaframe


def tuned(make, grid, train, labels, test, seed):
    """The predictions for `test` of the setting with the best balanced accuracy over four folds.

    As in rotaframe, the folds' predictions are pooled, and a class of one is never held out.
    """
    labels = np.asarray(labels)
    has_peers = pd.Series(labels).duplicated(keep=False).to_numpy()
    rows, alone = np.flatnonzero(has_peers), np.flatnonzero(~has_peers)
    folds = list(StratifiedKFold(4, shuffle=True, random_state=seed).split(rows, labels[rows]))

    def validate(setting):
        predicted = labels.copy()
        for fitted, held in folds:
            fitted, held = np.r_[rows[fitted], alone], rows[held]
            model = make(seed, **setting).fit(train[fitted], labels[fitted])
            predicted[held] = model.predict(train[held])
        return balanced_accuracy_score(labels[rows], predicted[rows])

    score, best = max(((validate(s), s) for s in ParameterGrid(grid)), key=lambda pair: pair[0])
    return make(seed, **best).fit(train, labels).predict(test), score, best


def ours(train, test, seed, **options):
    """As `tuned`, from two data frames, through files as a user would give them."""
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        test.to_csv(f"{folder}/test.csv", index=False)
        options |= {"seed": seed, "split_seed": seed, "quiet": True}
        run = rotaframe.train(f"{folder}/train.csv", f"{folder}/run", **options)
        chosen = json.loads((run.folder / "results.json").read_text())["chosen"]
        predicted = [each.label for each in run.predict(f"{folder}/test.csv", quiet=True)]
    return predicted, next(iter(run.scores.values()))["balanced_accuracy"], chosen


def main(description, sets, read, models):
    """`read(data, name)` gives two data frames; `models[name](train, test, seed)` is as `tuned`."""
    parser = parser_with_folders(description)
    parser.add_argument("--sets", nargs="+", default=sets)
    parser.add_argument("--models", nargs="+", default=list(models))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    results = []
    for name in arguments.sets:
        train, test = read(arguments.data, name)
        for model in arguments.models:
            for seed in range(arguments.seeds):
                file = arguments.cache / f"{name}.{model}.{seed}.json"
                if not file.exists():
                    started = time.process_time()
                    predicted, validation, chosen = models[model](train, test, seed)
                    result = {"set": name, "model": model, "seed": seed, "chosen": chosen}
                    result["validation"] = 100 * validation
                    result["test"] = 100 * balanced_accuracy_score(test.label, predicted)
                    result["cpu_seconds"] = time.process_time() - started
                    file.write_text(json.dumps(result))
                results.append(json.loads(file.read_text()))
    for figure in ("validation", "cpu_seconds", "test"):
        table = pd.DataFrame(results).pivot(index=["model", "seed"], columns="set", values=figure)
        by_model = table[arguments.sets].assign(mean=table.mean(axis=1)).groupby("model")
        means, spreads = (each.map("{:.1f}".format) for each in (by_model.mean(), by_model.std()))
        print(f"\n{figure}\n{(means + ' ± ' + spreads).to_string()}")
