"""rotaframe against logistic regression on its own backbone, and an SVM on character TF-IDF.

Each result is kept as a file, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import json
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import rotaframe
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.encoders.extraction import extract_cached
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.preparation import prepare

SETS = ["banking77-lt", "online-shopping-zh", "hint3-curekart", "ru-chatbot-intents"]
SETS += ["clinc150-imbalanced", "ohsumed23"]


def ours(train, test, seed, **options):
    with tempfile.TemporaryDirectory() as folder:
        options |= {"seed": seed, "split_seed": seed, "quiet": True}
        run = rotaframe.train(train, folder, test=test, **options)
        chosen = json.loads((run.folder / "results.json").read_text())["chosen"]
    scores = {name: each["balanced_accuracy"] for name, each in run.scores.items()}
    return scores["cross_validation"], scores["test"], chosen


def peer(make, grid, features, train, test, seed):
    """With the C that does best over four folds, whose predictions are pooled as ours are."""
    prepared = prepare(train, None, test, {})
    splits = [prepared.splits[name] for name in ("train", "test")]
    (known, new), (labels, truth) = features(prepared, *splits), (each.labels for each in splits)
    folds = StratifiedKFold(4, shuffle=True, random_state=seed)
    scores = {
        c: balanced_accuracy_score(labels, cross_val_predict(make(C=c), known, labels, cv=folds))
        for c in grid
    }
    best = max(scores, key=scores.get)
    predicted = make(C=best).fit(known, labels).predict(new)
    return scores[best], balanced_accuracy_score(truth, predicted), {"C": best}


def embeddings(prepared, *splits):
    training = frozen_training(prepared, prepared.plan[0])
    found = (extract_cached(training.encoders[0], s, training.machine, None) for s in splits)
    return [normalize(features) for features, _ in found]


def characters(prepared, train, test):
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), min_df=2, sublinear_tf=True)
    return tfidf.fit_transform(texts_of(train)), tfidf.transform(texts_of(test))


logistic = partial(LogisticRegression, class_weight="balanced", max_iter=200)
svm = partial(LinearSVC, class_weight="balanced", tol=1e-2, random_state=0)
MODELS = {
    "default": ours,
    # With time to spare, so that a busy machine joins the same backbones.
    "fast": partial(ours, preset="fast", time_limit="10h"),
    "logistic": partial(peer, logistic, [1, 3, 10, 30, 100], embeddings),
    "svm": partial(peer, svm, [0.1, 0.3, 1, 3, 10], characters),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("results", type=Path, help="a folder for them, made if need be")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seeds", type=int, default=3, help="for ours; the peers get one")
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in arguments.sets:
        files = [arguments.data / "text" / name / f"{split}.csv" for split in ("train", "test")]
        for model in arguments.models:
            for seed in range(1 if model in ("logistic", "svm") else arguments.seeds):
                if not (file := arguments.results / f"{name}.{model}.{seed}.json").exists():
                    started = time.process_time()
                    validation, test, chosen = MODELS[model](*files, seed)
                    result = {"set": name, "model": model, "chosen": chosen}
                    result |= {"validation": 100 * validation, "test": 100 * test}
                    file.write_text(json.dumps(result | {"cpu_s": time.process_time() - started}))
    rows = pd.DataFrame(json.loads(file.read_text()) for file in arguments.results.glob("*.json"))
    figures = {"validation": "mean", "test": ["mean", "min", "max", "count"], "cpu_s": "min"}
    print(rows.groupby(["set", "model"]).agg(figures).round(1).to_string())
