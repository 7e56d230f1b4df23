"""A sample is known by its id or content, whatever happens to its file and its place there."""

import csv
import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import blobs, write_images

from rotaframe import InputError, RotaframeWarning, load, train, update
from rotaframe.data.identity import identities, row_hashes
from rotaframe.data.kinds.numbers import Numbers
from rotaframe.data.named import concatenate
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.runs.updating.pairing import pair

pytestmark = pytest.mark.usefixtures("no_report", "in_tmp_path")

CLASSES = np.array(["ant", "bee", "cat"])


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROTAFRAME_CACHE", str(tmp_path / "cache"))


def frame(counts=(12, 8, 6), seed=0):
    features, labels = blobs(list(counts), width=3, noise=0.2, seed=seed)
    table = pd.DataFrame(np.float64(features), columns=["a", "b", "c"])
    return table.assign(id=[f"p{seed}-{n}" for n in range(len(table))], label=CLASSES[labels])


def saved(table, path="train.csv"):
    table.to_csv(path, index=False)
    return path


def manifest(run):
    return pd.read_parquet(Path(run, "manifest.parquet")).rename(columns={"id:id": "id"})


def by_id(run, column="labels"):
    return manifest(run).set_index("id")[column].to_dict()


def counted(run):
    return run.changes.added, run.changes.corrected


keys = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=12)


@given(keys, keys)
def test_pairing_agrees_with_a_loop(ours, theirs):
    expected = [-1] * len(ours)
    for width in (2, 1):
        for row, key in enumerate(ours):
            free = (
                n for n, k in enumerate(theirs) if k[:width] == key[:width] and n not in expected
            )
            expected[row] = next(free, -1) if expected[row] < 0 else expected[row]
    columns = list(
        zip(*(np.array(each, int).reshape(-1, 2).T for each in (ours, theirs)), strict=True)
    )
    assert pair(columns, columns[:1]).tolist() == expected


def test_content_survives_other_programs_but_tells_whole_numbers_apart():
    def known_as(*values):
        return identities(Samples.unlabelled("", Numbers(np.array(values))))

    assert known_as(1 / 3, 0.0, np.nan) == known_as(0.333333333333333, -0.0, -np.nan)
    assert known_as(np.float32(0.1)) == known_as(0.1)
    assert len(set(known_as(1.7e12, 1.7e12 + 1))) == 2


@pytest.mark.parametrize("has_ids", [True, False])
def test_labels_and_folds_follow_rows_that_are_sorted_and_renamed(has_ids):
    table = frame() if has_ids else frame().drop(columns="id")
    train(saved(table), "run")
    update("run", {"train.csv[2]": "cat"}, "second")
    third = update("second", out="third", data=saved(table.sort_values("b"), "sorted.csv"))
    assert (counted(third), third.changes.margin) == ((0, 0), 0)
    columns = ["contents", "labels", "folds"]
    assert manifest("third")[columns].equals(manifest("second")[columns])
    assert manifest("third").folds.equals(manifest("run").folds)


def test_what_changes_in_the_training_table_counts():
    train(saved(table := frame()), "run")
    update("run", pd.DataFrame({"id": ["p0-0", "p0-1"], "label": "cat"}), "second")
    table.loc[0, "a"], table.loc[1, "label"] = 9, "bee"
    saved(pd.concat([frame([1], seed=1), table.drop(3)]))
    with pytest.warns(RotaframeWarning, match=r"Left out 1 .*train.csv\[3\]"):
        assert counted(update("second", out="third")) == (1, 1)
    expected = by_id("run") | {"p0-0": "cat", "p0-1": "bee", "p1-0": "ant"}
    assert by_id("third") == {name: label for name, label in expected.items() if name != "p0-3"}
    assert load("third").scores["cross_validation"]["samples"] == 25
    with pytest.raises(InputError, match="only 0 of its 26 samples"):
        update("run", out="other", data=saved(frame(seed=5).assign(id=table.id), "other.csv"))


def test_an_equal_row_under_another_id_is_another_sample():
    train(saved(table := frame()), "run")
    twin = table.head(1).assign(id="someone else", label="cat")
    assert counted(update("run", twin, "new")) == (1, 0)
    assert counted(update("new", twin.assign(label="bee"), "newer")) == (0, 1)
    assert by_id("newer") == by_id("run") | {"someone else": "bee"}
    with pytest.warns(RotaframeWarning, match="the run's ids but other values"):
        assert counted(update("run", frame([1], seed=1).assign(id="p0-20"), "reused")) == (1, 0)


def test_equal_rows_without_ids_each_count_and_the_test_rows_never_do():
    table = pd.concat([frame().drop(columns="id")] * 2, ignore_index=True)
    test = frame(seed=2).drop(columns="id")
    train(saved(table), "run", test=saved(test, "test.csv"))
    table.loc[0, "label"] = "cat"
    assert counted(update("run", table[::-1], "whole")) == (0, 1)
    more = (
        pd.concat([frame([1], seed=1)] * 3).drop(columns="id").assign(label=["ant", "ant", "bee"])
    )
    with pytest.warns(RotaframeWarning, match="Left out 26 samples of the run's test data"):
        assert counted(update("run", pd.concat([more, test[::-1]]), "more")) == (3, 0)


@pytest.mark.parametrize("evidence", ["row_hash", "id", None])
def test_labels_reach_their_own_rows_of_a_sorted_table_or_none(evidence):
    train(saved(frame()), "run")
    new = frame([3, 3, 3], seed=1)
    samples = read_source(new, Reading())["train"]
    labels = new.assign(path=[f"new.csv[{n}]" for n in range(9)], row_hash=row_hashes(samples))
    saved(labels[["path", "label", *filter(None, [evidence])]], "labels.csv")
    os.utime("labels.csv", (1e9, 1e9))
    saved(new.drop(columns="label").sort_values("b"), "new.csv")
    if evidence is None:
        with pytest.raises(InputError, match=r"new\.csv has changed since labels\.csv was saved"):
            update("run", "labels.csv", "new")
    else:
        update("run", "labels.csv", "new")
        assert by_id("new") == by_id("run") | dict(zip(new.id, new.label, strict=True))


def test_an_added_row_joins_the_fold_of_its_patient():
    table = frame([16, 16, 16]).assign(patient_id=[f"x{n // 2}" for n in range(48)])
    train(saved(table), "run", group_column="patient_id")
    update("run", frame([4, 4, 4], seed=1).assign(patient_id=[f"x{n}" for n in range(12)]), "new")
    assert set(manifest("new").groupby("id:patient id").folds.nunique()) == {1}


def test_photos_that_are_added_moved_or_replaced_in_the_data_count(tiny_dino):
    write_images(Path("data"), {"ant": 8, "bee": 6})
    write_images(Path("pile"), {"ant": 1, "bee": 1}, seed=1)
    train("data", "run", backbone=tiny_dino)
    update("run", {"data/ant/1.png": "bee", "pile/ant/0.png": "ant"}, "second")
    Path("data/ant/0.png").rename("data/bee/moved.png")
    Path("data/ant/1.png").rename("data/ant/renamed.png")
    Path("pile/ant/0.png").rename("data/ant/filed.png")
    shutil.copy("pile/bee/0.png", "data/bee/extra.png")
    assert counted(update("second", out="third")) == (1, 1)
    assert Counter(manifest("third").labels) == {"ant": 7, "bee": 9}

    # Even with the size and time of the file that it replaces.
    before = Path("data/ant/2.png").stat()
    shutil.copy("data/ant/3.png", "data/ant/2.png")
    os.utime("data/ant/2.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    update("third", out="fourth")
    assert manifest("fourth").contents.nunique() == 15


@pytest.mark.parametrize("name", ["'=x", "=x", "nan", "NA", "007"])
def test_a_class_keeps_its_name_and_the_run_its_label_column(name):
    table = frame().replace({"cat": name}).rename(columns={"label": "verdict"})
    run = train(saved(table), "run", label_column="verdict", missing_labels=[""])
    assert counted(update("run", "train.csv", "same")) == (0, 0)
    with Path("run/samples.csv").open(newline="") as file:
        as_written = list(csv.DictReader(file))[-1]["label"]
    new = update("run", {"train.csv[0]": as_written}, "new")
    assert (new.classes, by_id("new")["p0-0"]) == (run.classes, name)


def test_a_class_named_nan_needs_no_flag():
    features, labels = blobs([8, 6], width=3)
    np.savez("data.npz", x=features, y=np.array(["ant", "nan"])[labels])
    train("data.npz", "run", missing_labels=None)
    assert counted(update("run", {"data.npz[0]": "nan"}, "new")) == (0, 1)


def test_samples_from_several_sources_are_kept_in_the_run():
    first, second, test = (
        read_source(saved(frame(seed=seed), f"{seed}.csv"), Reading())["train"] for seed in range(3)
    )
    train(concatenate([first, second]), "run", test=replace(concatenate([test]), origin="check"))
    for seed in range(3):
        Path(f"{seed}.csv").unlink()
    update("run", pd.DataFrame({"id": ["p1-0"], "label": "cat"}), "second")
    third = update("second", out="third")
    assert by_id("third") == by_id("run") | {"p1-0": "cat"}
    assert [each["samples"] for each in third.scores.values()] == [52, 26]


def test_a_file_that_cannot_be_replaced_costs_neither_run(monkeypatch, shell):
    train(saved(frame()), "run")
    update("run", {"train.csv[0]": "bee"}, "new")
    Path("new/report.html").write_text("old")
    monkeypatch.setattr("rotaframe.runs.saving.write_report", lambda path, _: path.touch())
    move = Path.replace

    def as_on_windows(source, target):
        if target == Path("new/model/model.json"):
            raise PermissionError(13, "Access is denied", str(target))
        return move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        with pytest.raises(InputError, match=r"model\.json: Access is denied.*rotaframe resume"):
            update("run", {"train.csv[0]": "dog"}, "new", overwrite=True)
    assert Path("new/report.html").read_text() == "old"
    assert (shell("resume", "new")[0], "dog" in load("new").classes) == (0, True)


def test_a_damaged_manifest_is_named():
    train(saved(frame()), "run")
    Path("run/manifest.parquet").write_text("lost")
    with pytest.raises(InputError, match=r"manifest\.parquet is missing or damaged"):
        update("run", {"train.csv[0]": "bee"}, "new")


def test_rows_that_we_wrote_in_full_are_read_without_their_escapes():
    table = frame().assign(offer=["-5 off", "=x"] * 13)
    train(saved(table), "run")
    row = table.head(1).assign(offer="'-5 off", label="cat", row_hash="h0")
    assert counted(update("run", saved(row, "download.csv"), "new")) == (0, 1)


def test_ids_survive_a_spreadsheet():
    train(saved(frame().assign(id=[f"{7 * n:04}" for n in range(26)])), "run")
    update("run", pd.DataFrame({"id": ["7", "14.0"], "label": "cat"}), "new")
    assert by_id("new") == by_id("run") | {"0007": "cat", "0014": "cat"}


def test_a_run_of_format_4_is_refused_only_if_its_labels_could_reach_other_rows():
    table = frame()
    train(saved(table), "run")
    Path("run/manifest.parquet").unlink()
    record = Path("run/run.json")
    record.write_text(record.read_text().replace('"format": 5', '"format": 4'))
    assert counted(update("run", {"train.csv[0]": "cat"}, "as it was")) == (0, 1)
    assert manifest("as it was").folds.nunique() == 4
    saved(table.sort_values(["label", "b"]))
    update("run", pd.DataFrame({"id": ["p0-0"], "label": "cat"}), "by id")
    assert by_id("by id") == by_id("as it was")
    with pytest.raises(InputError, match="may mean other rows"):
        update("run", {"train.csv[0]": "cat"}, "by number")
    saved(table[::-1])
    with pytest.raises(InputError, match="cannot be matched"):
        update("run", out="reversed")


def test_corrected_predictions_find_their_rows_after_a_sort(shell):
    train(saved(frame()), "run")
    new = frame([3, 3, 3], seed=1)
    shell("predict", "run", saved(new.drop(columns="label"), "new.csv"), "--out", "answers.csv")
    saved(new.drop(columns="label").sort_values("b"), "new.csv")
    update("run", saved(pd.read_csv("answers.csv").assign(label=new.label), "answers.csv"), "new")
    assert by_id("new") == by_id("run") | dict(zip(new.id, new.label, strict=True))
