"""rotaframe against a tuned SVM on TF-IDF, and tuned logistic regression on its own backbone."""

import pandas as pd
import rivals
from feature_sets import MINILM, embedded
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

SETS = ["banking77-lt", "clinc150-imbalanced", "ohsumed23"]


def read(data, name):
    return tuple(pd.read_csv(data / "text" / name / f"{s}.csv") for s in ("train", "test"))


def svm(seed, **setting):
    return LinearSVC(class_weight="balanced", tol=1e-2, random_state=seed, **setting)


def logistic(seed, **setting):
    return LogisticRegression(class_weight="balanced", max_iter=200, **setting)


def on_words(train, test, seed):
    def up_to(words):
        tfidf = TfidfVectorizer(ngram_range=(1, words), min_df=words, sublinear_tf=True)
        known, new = tfidf.fit_transform(train.text), tfidf.transform(test.text)
        grid = {"C": [0.01, 0.03, 0.1, 0.3, 1, 3]}
        predicted, score, best = rivals.tuned(svm, grid, known, train.label, new, seed)
        return predicted, score, best | {"words": words}

    return max(map(up_to, (1, 2)), key=lambda result: result[1])


def on_embeddings(train, test, seed):
    known, labels, new, _ = embedded(train, test, backbone=MINILM)
    return rivals.tuned(logistic, {"C": [0.3, 1, 3, 10, 30, 100]}, known, labels, new, seed)


MODELS = {"rotaframe": rivals.ours, "tfidf-svm": on_words, "minilm-logistic": on_embeddings}

if __name__ == "__main__":
    rivals.main(__doc__, SETS, read, MODELS)
