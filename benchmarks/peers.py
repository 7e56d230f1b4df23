"""What the estimator has to beat, each tuned by 4-fold balanced accuracy as the estimator is."""

from itertools import product

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler


def scalers(features):
    """Centred columns, each with a variance of one, or sharing one unit as embeddings do."""
    centre, unit = features.mean(0), np.sqrt(features.var(0).mean())
    return [StandardScaler(), FunctionTransformer(lambda rows: (rows - centre) / unit)]


def tuned(pipelines, settings, features, labels):
    """The best pipeline under the best setting of its last step, refitted, and its score.

    A fold tries the settings in order on one model, so that each can start from the one before.
    """
    folds = list(StratifiedKFold(4, shuffle=True, random_state=0).split(features, labels))
    predicted = np.empty((len(pipelines), len(settings), len(labels)), dtype=labels.dtype)
    for (row, pipeline), (train, held_out) in product(enumerate(pipelines), folds):
        scaler, model = clone(pipeline[:-1]), clone(pipeline[-1])
        seen, unseen = scaler.fit_transform(features[train]), scaler.transform(features[held_out])
        for column, setting in enumerate(settings):
            model.set_params(**setting).fit(seen, labels[train])
            predicted[row, column, held_out] = model.predict(unseen)
    scores = np.apply_along_axis(lambda each: balanced_accuracy_score(labels, each), 2, predicted)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    pipelines[row][-1].set_params(**settings[column])
    return pipelines[row].fit(features, labels), scores.max()


def logistic_regression(features, labels):
    model = LogisticRegression(class_weight="balanced", max_iter=300, warm_start=True)
    pipelines = [make_pipeline(scaler, clone(model)) for scaler in scalers(features)]
    return tuned(pipelines, [{"C": c} for c in np.logspace(-4, 2, 9)], features, labels)


def nearest_mean(features, labels):
    pipelines = [
        make_pipeline(clone(scaler), length, NearestCentroid())
        for scaler, length in product(scalers(features), ("passthrough", Normalizer()))
    ]
    return tuned(pipelines, [{}], features, labels)


PEERS = {"logistic": logistic_regression, "nearest mean": nearest_mean}
