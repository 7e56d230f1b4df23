"""Every command on tables of numbers, categories, dates and gaps, alone or beside other inputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from support import assert_same_model, fail_on_call
from texts import tickets

from rotaframe import InputError, RotaframeWarning, compare, load, resume, train
from rotaframe.encoders.tables import TableEncoder
from rotaframe.models.catalog import DEFAULT_FOR_TEXT

CLASSES = ["kept", "by region", "by truth", "by date", "by gap"]


def policies(counts=(60, 20, 15, 12, 10), seed=0):
    """Each rare class shows in a column of its own kind, and in no other."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(CLASSES, counts)
    size = len(labels)
    days = generator.integers(0, 100, size) + 300 * (labels == "by date")
    columns = {
        "policy_id": generator.permutation(size) + 1000 * seed,
        "premium": np.where(labels == "by gap", np.nan, generator.uniform(200, 900, size).round(2)),
        "region": np.where(
            labels == "by region", "coast", generator.choice(["hill", "town"], size)
        ),
        "late": labels == "by truth",
        "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
    }
    return pd.DataFrame(columns | {"label": labels})


NEW = policies([4] * 5, seed=1)


def probabilities(run, inputs):
    found = run.predict(inputs, top_k=9, prior="uniform")
    return np.array([[p for _, p in sorted(each.top)] for each in found])


def chosen_by(run):
    return json.loads((run.folder / "results.json").read_text())["chosen"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    policies().to_csv(path := tmp_path_factory.mktemp("table") / "policies.csv", index=False)
    return path


@pytest.fixture(scope="module")
def table_run(table):
    return train(table, table.parent / "run")


def test_every_kind_of_column_is_learnt_from_and_reported(table_run):
    assert load(table_run.folder).evaluate(NEW)["balanced_accuracy"] == 1
    page = (table_run.folder / "report.html").read_text()
    assert all(word in page for word in ("premium", "category", "date", "an identifier"))
    files = (table_run.folder / "model").iterdir()
    assert {file.suffix for file in files} == {".json", ".safetensors"}


@pytest.mark.usefixtures("no_report")
def test_a_data_frame_trains_as_its_file_does_and_the_plan_names_its_columns(
    table_run, tmp_path, capsys
):
    frame = policies()
    train((frame.drop(columns="label"), frame.label), tmp_path)
    assert_same_model(table_run.folder, tmp_path)
    plan = capsys.readouterr().err
    assert "read as category: region, late" in plan
    assert "left out (an identifier): policy id" in plan


def test_columns_may_come_in_any_order_and_spelling(table_run, tmp_path):
    other = NEW.iloc[:, ::-1].drop(columns="label").rename(columns=str.upper)
    other = other.assign(LATE=NEW.late.map({True: "yes", False: "no"}), note="new")
    other.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    for inputs in (other, tmp_path / "new.csv", other.to_dict("records")):
        assert probabilities(table_run, inputs) == pytest.approx(probabilities(table_run, NEW))


def test_one_row_is_read_as_it_is_among_others(table_run):
    alone = [probabilities(table_run, NEW[row : row + 1])[0] for row in range(len(NEW))]
    assert np.array(alone) == pytest.approx(probabilities(table_run, NEW), abs=1e-5)


def test_an_unseen_category_is_counted_and_a_missing_column_named(table_run, capsys):
    late = NEW[NEW.late].assign(region="island")
    assert {each.label for each in table_run.predict(late)} == {"by truth"}
    assert "4 of the 4 samples of the input have a new or rare value of 'region'" in (
        capsys.readouterr().err
    )
    with pytest.raises(InputError, match="lacks columns that training used: since"):
        table_run.predict(NEW.drop(columns="since"))


def test_the_export_takes_the_matrix_that_its_metadata_describes(table_run, tmp_path):
    session = onnxruntime.InferenceSession(table_run.export(tmp_path / "model.onnx"))
    metadata = session.get_modelmeta().custom_metadata_map
    coded = NEW.assign(since=(NEW.since - pd.Timestamp(0)).dt.total_seconds())
    for name, values in json.loads(metadata["categories"]).items():
        coded[name] = NEW[name].astype(str).map(values.index)
    matrix = coded[json.loads(metadata["columns"])].to_numpy(float)
    order = np.argsort(json.loads(metadata["classes"]))
    (found,) = session.run(None, {"columns": matrix})
    assert found[:, order] == pytest.approx(probabilities(table_run, NEW), abs=1e-3)


@pytest.mark.usefixtures("no_report")
def test_a_table_is_resumed_and_compared_on(table, table_run, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        fail_on_call(patch, TableEncoder, "save", 1)
        with pytest.raises(KeyboardInterrupt):
            train(table, tmp_path / "cut")
    assert_same_model(table_run.folder, resume(tmp_path / "cut").folder)
    winner = compare(table, tmp_path / "all", methods=["rbl"], seeds=2).winner
    assert_same_model(table_run.folder, winner.folder)


@pytest.mark.usefixtures("no_report")
def test_kernel_features_find_a_rare_class_that_no_line_parts(tmp_path):
    def chessboard(seed):
        points = np.random.default_rng(seed).uniform(-1, 1, (400, 2))
        frame = pd.DataFrame(points, columns=["x", "y"])
        return frame.assign(label=np.where(points.prod(1) > 0.2, "corner", "rest"))

    assert chosen_by(train(chessboard(0), tmp_path))["table_kernel"]
    run, new = load(tmp_path), chessboard(1)
    scores = run.evaluate(new)
    assert scores["balanced_accuracy"] > 0.85
    run.export()

    shares, is_rare = probabilities(run, new)[:, 0], new.label == "corner"
    expected = metrics.precision_recall_fscore_support(is_rare, shares > 0.5, average="binary")
    rare = scores["rare_class"]
    assert [rare["precision"], rare["recall"], rare["f1"]] == pytest.approx(expected[:3])
    assert rare["average_precision"] == pytest.approx(
        metrics.average_precision_score(is_rare, shares), abs=1e-3
    )


@pytest.mark.usefixtures("no_report")
def test_a_text_and_the_columns_beside_it_both_count(tiny_bert, tmp_path):
    def frame(seed):
        texts, topics = tickets((40, 24), seed)
        urgent = np.arange(len(texts)) % 2 == 0
        labels = [f"{topic} {mark}" for topic, mark in zip(topics, urgent, strict=True)]
        return pd.DataFrame({"text": texts, "urgent": urgent, "label": labels})

    train(frame(0), tmp_path / "run", backbone=tiny_bert)
    run = load(tmp_path / "run")
    assert run.evaluate(frame(1))["balanced_accuracy"] > 0.9
    assert len(onnxruntime.InferenceSession(run.export()).get_inputs()) >= 2
    with pytest.raises(InputError, match="urgent"):
        run.predict(["my parcel is late"])
    with pytest.warns(RotaframeWarning, match="Tuning leaves out the columns urgent"):
        tuned = train(frame(0), tmp_path / "tuned", backbone=tiny_bert, tune="rotate", epochs=1)
    assert len(tuned.predict(["my parcel is late"])) == 1


@pytest.mark.usefixtures("no_report")
def test_an_image_and_the_columns_beside_it_all_count(
    photos, tiny_dino, tiny_bert, tmp_path, monkeypatch
):
    def write(split):
        paths = [
            path for name in ("ant", "bee") for path in sorted(photos.glob(f"{split}/{name}/*"))
        ]
        frame = pd.DataFrame({"path": paths * 4, "depth": np.repeat([5, 90, 5, 90], len(paths))})
        frame["note"], topics = tickets([2 * len(paths)] * 2, seed=len(paths))
        labels = zip(frame.path, frame.depth, topics, strict=True)
        frame["label"] = [f"{path.parent.name} {depth} {topic}" for path, depth, topic in labels]
        frame.to_csv(f"{split}.csv", index=False)
        return Path(f"{split}.csv")

    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_bert, DEFAULT_FOR_TEXT)
    train(write("train"), "run", backbone=tiny_dino, keep_columns=["depth", "note"])
    run = load("run")
    assert run.evaluate(write("test"))["balanced_accuracy"] > 0.9
    assert len(run.predict("test.csv")) == 40
    with pytest.raises(InputError, match="depth"):
        run.predict(photos / "test/ant/0.png")
