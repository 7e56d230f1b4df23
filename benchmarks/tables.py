"""rotaframe against forests, boosting and logistic regression, all tuned, on six public tables."""

from functools import partial

import numpy as np
import pandas as pd
import rivals
from feature_sets import MOST_TABLE_ROWS, capped
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

SETS = ["thyroid0387", "nsl-kdd", "yeast", "soybean", "arrhythmia", "wine-quality"]


def read(data, name):
    """Every model trains on the same rows. Only nsl-kdd's commonest classes are cut."""
    train, test = (pd.read_csv(data / "tables" / name / f"{s}.csv") for s in ("train", "test"))
    return (capped(train, MOST_TABLE_ROWS) if name == "nsl-kdd" else train), test


def forest(seed, **setting):
    return RandomForestClassifier(class_weight="balanced", random_state=seed, **setting)


def undersampled_forest(seed, most, **setting):
    """Its default draws as few from each class as the rarest has, so larger draws are tried too."""

    def counts(labels):
        names, sizes = np.unique(labels, return_counts=True)
        return dict(zip(names, sizes.clip(max=most or sizes.min()), strict=True))

    return BalancedRandomForestClassifier(
        sampling_strategy=counts, class_weight="balanced_subsample", random_state=seed, **setting
    )


def boosting(seed, **setting):
    options = {"max_iter": 50, "l2_regularization": 1, "early_stopping": False}
    return HistGradientBoostingClassifier(
        class_weight="balanced", max_features=0.5, random_state=seed, **options, **setting
    )


def logistic(seed, **setting):
    return LogisticRegression(class_weight="balanced", max_iter=200, **setting)


def peer(make, grid, train, test, seed):
    """Categories become 0/1 columns. Trees take numbers and gaps as they are, if they can."""
    numbers = make_column_selector(dtype_include="number")
    steps = [SimpleImputer(strategy="median")]
    if make is logistic:
        steps.append(QuantileTransformer(n_quantiles=300, output_distribution="normal"))
    encoder = make_column_transformer(
        ("passthrough" if make in (forest, boosting) else make_pipeline(*steps), numbers),
        (MissingIndicator(error_on_new=False), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(train.drop(columns="label"))
    known, new = (encoder.transform(each.drop(columns="label")) for each in (train, test))
    return rivals.tuned(make, grid, known, train.label, new, seed)


MODELS = {
    "logistic": partial(peer, logistic, {"C": [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]}),
    "forest": partial(
        peer, forest, {"min_samples_leaf": [1, 3, 8, 20], "max_features": ["sqrt", 0.3]}
    ),
    "undersampled-forest": partial(
        peer, undersampled_forest, {"most": [None, 10, 40, 160], "min_samples_leaf": [1, 3]}
    ),
    "boosting": partial(
        peer,
        boosting,
        {"max_depth": [2, 5], "min_samples_leaf": [5, 20], "learning_rate": [0.05, 0.2]},
    ),
    "rotaframe": rivals.ours,
}

if __name__ == "__main__":
    rivals.main(__doc__, SETS, read, MODELS)
