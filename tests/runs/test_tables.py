"""A table's stack of heads, as it is handed over: saved, exported and bundled."""

import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from safetensors.numpy import load_file
from support import blobs, chosen

from rotaframe import InputError, RotatedFrameClassifier, compare, load, train

pytestmark = pytest.mark.usefixtures("no_report")

ROWS = 600


def people(seed):
    """Whoever is either old or well paid is flagged, and so are the customers of a few shops."""
    generator = np.random.default_rng(seed)
    age, pay = generator.uniform(20, 90, ROWS), generator.integers(20_000, 120_000, ROWS)
    shop = 7919 * generator.integers(100, 170, ROWS)
    flagged = ((age > 80) ^ (pay > 110_000)) | (shop % 11 == 0)
    town = generator.choice(["Avon", "Bath", "Corby"], ROWS).astype(object)
    town[:3] = "Quarrington"
    columns = {"age": age, "pay": pay, "shop": shop, "town": town}
    return pd.DataFrame(columns | {"label": np.where(flagged, "yes", "no")})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(people(0), tmp_path_factory.mktemp("run"), test=people(1))


@pytest.fixture(scope="module")
def bundle(run, tmp_path_factory):
    return run.export(bundle=tmp_path_factory.mktemp("bundle"))


def test_trees_and_codes_join_the_frame_where_they_help(run, tmp_path):
    alone = train(people(0), tmp_path, test=people(1), refit="never")
    assert list(chosen(alone)["stack"]) == ["rbl"]
    assert {"rbl", "boosting", "categories"} <= set(chosen(run)["stack"])
    stacked, plain = (each.scores["test"]["balanced_accuracy"] for each in (run, alone))
    assert stacked > max(0.9, plain + 0.05)


def test_a_saved_model_and_a_bundle_answer_as_the_run_does_without_torch(run, bundle, tmp_path):
    people(2)[:50].drop(columns="label").to_csv(rows := tmp_path / "rows.csv", index=False)
    expected = run.predict(rows)
    assert load(run.folder).predict(rows) == expected
    for script in (["-m", "rotaframe", "predict", run.folder], [bundle / "predict.py"]):
        command = [sys.executable, "-X", "importtime", *script, rows, "--out", tmp_path / "out.csv"]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert not {"torch", "sklearn"} & set(imports.split())
        found = pd.read_csv(tmp_path / "out.csv")
        (tmp_path / "out.csv").unlink()
        assert found.label.tolist() == [each.label for each in expected]
        assert found.probability.tolist() == pytest.approx(
            [each.probability for each in expected], abs=1e-3
        )


def test_what_is_handed_over_holds_no_row(run, bundle):
    files = [file for place in (run.folder / "model", bundle) for file in place.glob("*.*")]
    assert not [file for file in files if b"Quarrington" in file.read_bytes()]
    arrays = [
        *(a for f in files if f.suffix == ".safetensors" for a in load_file(f).values()),
        *map(onnx.numpy_helper.to_array, onnx.load(bundle / "model.onnx").graph.initializer),
    ]
    doubles = np.concatenate([array.ravel() for array in arrays if array.dtype == np.float64])
    assert len(doubles) > 100
    assert not np.isin(people(0).age, doubles).any()
    singles = np.concatenate([array.ravel() for array in arrays if array.dtype == np.float32])
    assert not np.isin(people(0).age.astype("f4"), singles).any()


def test_compare_ranks_trees_beside_the_other_methods(tmp_path):
    ranked = compare(people(0)[:250], tmp_path, methods=["ce", "boosting"], seeds=1)
    assert [row["method"] for row in ranked.rows] == ["boosting", "ce"]
    assert load(ranked.winner.folder).predict(people(1)[:1])[0].label in ("yes", "no")


@pytest.mark.parametrize("values", [[1.5] * 20, ["the same few words every time"] * 20])
def test_samples_that_are_all_alike_are_refused(values, tiny_bert, tmp_path):
    frame = pd.DataFrame(
        {"text" if isinstance(values[0], str) else "x": values, "label": [0, 1] * 10}
    )
    with pytest.raises(InputError, match="all alike"):
        train(frame, tmp_path, **({"backbone": tiny_bert} if "text" in frame else {}))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_rows_that_are_equal_by_chance_are_different_samples(is_sorted):
    generator = np.random.default_rng(0)
    flags = generator.integers(2, size=(300, 3))
    flags = flags[np.lexsort(flags.T[::-1])] if is_sorted else flags
    truth = flags[:, 0] ^ flags[:, 1]
    model = RotatedFrameClassifier().fit(flags, truth ^ (generator.random(300) < 0.05))
    assert model.score(flags, truth) == 1
    assert model.predict_proba(flags).max(1).mean() == pytest.approx(0.95, abs=0.05)


def test_an_input_whose_name_another_column_shares_is_refused(run, tmp_path):
    doubled = people(0).assign(AGE=range(ROWS))
    for use in (run.predict, lambda frame: train(frame, tmp_path)):
        with pytest.raises(InputError, match=r"two columns of the same name.*age"):
            use(doubled)


def test_a_model_of_embeddings_does_not_hold_its_most_extreme_row(tmp_path):
    features, labels = blobs([40, 20], width=110)
    features[0] += 9
    scaling = load_file(train((features, labels), tmp_path).folder / "model/scaling.safetensors")
    assert not np.isclose(scaling["centre"] + scaling["unit"], features[0], atol=1e-5).any()


def test_evaluate_finds_the_labels_in_the_column_that_training_had(tmp_path):
    old, new = (people(seed).rename(columns={"label": "flagged"}) for seed in (0, 1))
    train(old, tmp_path / "run", label_column="flagged", refit="never")
    run = load(tmp_path / "run/model")
    expected = run.evaluate(people(1))["accuracy"]
    assert run.evaluate(new.assign(category="no"))["accuracy"] == expected
    with pytest.raises(InputError, match="lacks columns that training used"):
        run.evaluate(new[["flagged"]])


@pytest.mark.parametrize(("likeness", "low", "high"), [(0, 0.95, 1), (1.5, 0, 0.75)])
def test_a_code_is_learnt_unless_its_rows_are_repeated_measurements(likeness, low, high, tmp_path):
    generator = np.random.default_rng(0)
    codes = generator.integers(120, size=960)
    numbers = likeness * generator.normal(size=(120, 3))[codes] + generator.normal(size=(960, 3))
    frame = pd.DataFrame(numbers, columns=list("abc")).assign(shop=[f"s{n}" for n in codes])
    run = train(frame.assign(label=generator.integers(2, size=120)[codes]), tmp_path)
    assert low <= run.scores["cross_validation"]["balanced_accuracy"] <= high
    if not likeness:  # The shops may be new ones in use, so the score without them is given too.
        assert "'shop' alone all but decides" in (tmp_path / "results.json").read_text()
