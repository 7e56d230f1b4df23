"""A column that gives the label away is named, with the score without it."""

import re

import numpy as np
import pandas as pd
import pytest

from rotaframe import RotaframeWarning, train
from rotaframe.data.leaks import leaking_columns
from rotaframe.data.reading import Reading
from rotaframe.runs.planning.training_data import read_splits

RANDOM = np.random.default_rng(0)
IS_ILL = RANDOM.random(200) < 0.25
NOISE = RANDOM.normal(size=200)
FINER = np.where(IS_ILL, RANDOM.choice(["flu", "mumps"], 200), RANDOM.choice(["fit", "tired"], 200))


def table(**columns):
    return pd.DataFrame({"age": NOISE, "label": np.where(IS_ILL, "ill", "well")} | columns)


@pytest.mark.parametrize(
    ("cells", "is_leak"),
    [
        (FINER, True),
        (np.where(IS_ILL, RANDOM.random(200), np.nan), True),
        (np.where(IS_ILL, None, RANDOM.choice(["a", "b"], 200)), True),
        (IS_ILL + RANDOM.random(200), True),
        (IS_ILL + RANDOM.normal(0, 0.4, 200), False),
        (np.where(RANDOM.random(200) < 0.3, NOISE, np.nan), False),
        (RANDOM.choice(list("abcdefghijklmnopqrstuvwxyz"), 200), False),
    ],
)
def test_a_leak_is_told_from_a_column_that_only_helps(cells, is_leak):
    samples = read_splits(table(note=cells), None, None, Reading())["train"]
    assert list(leaking_columns(samples)) == ["note"] * is_leak


def test_the_column_stays_and_the_score_without_it_heads_the_report(tmp_path):
    with pytest.warns(RotaframeWarning, match="'note' alone"):
        run = train(table(note=FINER), tmp_path)
    assert run.scores["cross_validation"]["balanced_accuracy"] == 1
    top = (tmp_path / "report.html").read_text(encoding="utf-8").split('id="summary"')[0]
    assert float(re.search(r"Without it, cross-validation gives ([\d.]+)%", top)[1]) < 65
