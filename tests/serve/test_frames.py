"""Predictions that can be joined to the rows that they are of."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import blobs

from rotaframe import load, train

pytestmark = pytest.mark.usefixtures("no_report")


def rows(seed, names=(3, 10)):
    values, labels = blobs([15, 10], width=2, noise=0.05, seed=seed)
    ids = 1000 * seed + 7 * np.arange(25)
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(Order_ID=ids)
    return frame.assign(label=[names[n] for n in labels]).sample(frac=1, random_state=seed)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return load(train(rows(0), tmp_path_factory.mktemp("run"), quiet=True).folder)


def test_a_filtered_frame_keeps_its_index_ids_and_type_of_label(run):
    new = rows(1).query("Order_ID > 1030")
    found = run.predict_frame(new.drop(columns="label"), top_k=2)
    pd.testing.assert_frame_equal(found[["Order_ID", "label"]], new[["Order_ID", "label"]])
    assert (found.label + found.label_2 == 13).all()
    assert run.predict_frame(new[:0]).label.empty


def test_polars_comes_back_as_polars(run):
    found = run.predict_frame(new := pl.from_pandas(rows(1)), coverage=0.5, explain=True)
    assert found.select("Order_ID", "label").equals(new.select("Order_ID", "label"))


@pytest.mark.parametrize("names", [("3", "10"), (False, True), (0.5, 2.0)])
def test_labels_are_of_the_type_that_was_trained_on(names, tmp_path):
    found = train(rows(0, names), tmp_path, quiet=True).predict_frame(new := rows(1, names))
    pd.testing.assert_series_equal(found.label, new.label)


def test_the_command_gives_the_ids_and_the_probabilities_of_python(run, shell, tmp_path):
    (new := rows(1)).to_csv(tmp_path / "new.csv", index=False)
    output = shell("predict", run.folder, tmp_path / "new.csv", "--probabilities")[1]
    found, probabilities = pd.read_csv(io.StringIO(output)), run.predict_proba(new)
    assert found.Order_ID.tolist() == new.Order_ID.tolist()
    np.testing.assert_allclose(found[["p_3", "p_10"]], probabilities, atol=1e-5)
    np.testing.assert_allclose(found.probability, probabilities.max(1), atol=1e-5)
