"""Updating a run: which sample each label reaches, and what may score the result."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from colours import CORNERS, patches
from safetensors.numpy import load_file
from support import blobs, chosen, write_images
from texts import tickets

from rotaframe import InputError, RotaframeWarning, load, train, update
from rotaframe.methods.on_features import RotatedFrameFitter
from rotaframe.runs.fitting import sampling

pytestmark = pytest.mark.usefixtures("no_report", "in_tmp_path")

FIXTURES = Path(__file__).parents[1] / "fixtures"
ORDER = ["ant", "bee", "cat", "dog"]


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROTAFRAME_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def picture_run(tiny_dino):
    write_images(Path("data"), {"ant": 12, "bee": 8, "cat": 4})
    write_images(Path("pile"), {"cat": 3, "dog": 5}, seed=1, order=ORDER)
    return train("data", "run", backbone=tiny_dino)


def frame(counts, seed=0):
    features, labels = blobs(counts, width=3, noise=0.2, seed=seed)
    table = pd.DataFrame(features.round(4), columns=["a", "b", "c"])
    ids = [f"p{seed}-{row}" for row in range(len(labels))]
    return table.assign(id=ids, label=np.array(ORDER)[labels])


def write_labels(*rows, header=("path", "label"), path="labels.csv", **dialect):
    with Path(path).open("w", newline="", encoding=dialect.pop("encoding", "utf-8")) as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def listed(run):
    with (run.folder / "samples.csv").open(newline="") as file:
        return {Path(row["sample"]).name: row["label"] for row in csv.DictReader(file)}


def sizes(run):
    return {each.name: (each.samples_before, each.samples_after) for each in run.changes.classes}


def snapshot(*folders):
    return {f: f.read_bytes() for each in folders for f in Path(each).rglob("*") if f.is_file()}


def test_samples_labels_and_classes_change_and_nothing_else_does(picture_run, shell):
    before = snapshot("run", "data", "pile")
    new = [(path, path.parent.name) for path in Path("pile").rglob("*.png")]
    labels = write_labels(*new, ("data/ant/0.png", "bee"), ("data/ant/1.png", "ant"))
    status, out, err = shell("update", "run", "--labels", labels, "--out", "new")
    rows = {line.split()[0]: line.split()[1:3] for line in out.splitlines()[1:5]}
    assert status == 0
    # Each of the 8 new images goes through the backbone once, and no other does.
    counts = re.findall(r"(\d+) of (\d+) cached", err)
    assert sum(int(asked) - int(cached) for cached, asked in counts) == 8
    assert rows == {"dog": ["0", "5"], "cat": ["4", "7"], "bee": ["8", "9"], "ant": ["12", "11"]}
    assert "Samples added: 8. Labels corrected: 1." in out
    assert snapshot("run", "data", "pile") == before
    unseen = write_images(Path("unseen"), {"dog": 3}, seed=2, order=ORDER)
    assert [each.label for each in load("new").predict(unseen)] == ["dog"] * 3


def test_updates_follow_one_another_and_repeat_nothing(picture_run):
    labels = {f"pile/dog/{n}.png": "dog" for n in range(4)}
    update("run", labels, "second")
    Path("pile/dog/3.png").unlink()
    del labels["pile/dog/3.png"]
    with pytest.warns(RotaframeWarning, match="Left out 1 of the run's samples"):
        third = update(
            "second", labels | {"pile/dog/0.png": "cat", "pile/cat/0.png": "cat"}, "third"
        )
    assert (third.changes.added, third.changes.corrected) == (1, 1)
    assert sizes(third) == {"ant": (12, 12), "bee": (8, 8), "cat": (4, 6), "dog": (4, 2)}


@pytest.mark.parametrize(
    "saved",
    [{"delimiter": ";", "encoding": "utf-8-sig"}, {"delimiter": "\t", "encoding": "utf-16"}],
)
def test_a_table_from_a_spreadsheet_on_windows_is_read(picture_run, saved):
    rows = [(r"dog\0.png", " '-ve", ""), (r"DOG\1.png", "-ve", "ok"), ("dog/2.png", "", "later")]
    labels = write_labels(*rows, header=("Path", "Label", "Note"), path="pile/l.csv", **saved)
    assert sizes(update("run", labels, "new"))["-ve"] == (0, 2)
    assert sizes(update("new", {"pile/dog/2.png": "-ve"}, "newer"))["-ve"] == (2, 3)


def test_bad_labels_are_refused_before_anything_is_written(picture_run):
    Path("broken.png").write_text("no image")
    shutil.copy("pile/dog/0.png", "copy.png")
    for labels, message in [
        ({"pile/dog/9.png": "dog"}, "1 sample that cannot be found: pile/dog/9.png"),
        ({"broken.png": "dog"}, "cannot be read: .*broken.png"),
        ({"pile/dog/0.png": "dog", "copy.png": "cat"}, "Two labels .* dog and cat"),
        (dict.fromkeys(Path("data").rglob("*.png"), "ant"), "only one class"),
        ("none.csv", "none.csv does not exist"),
        (write_labels(), "no labelled rows"),
    ]:
        with pytest.raises(InputError, match=message):
            update("run", labels, "new")
    with pytest.raises(InputError, match="left as it is"):
        update("run", {"copy.png": "dog"}, "run", overwrite=True)
    assert not Path("new").exists()


def test_moved_data_is_found_and_a_slip_of_spelling_is_named(picture_run):
    Path("data").rename("moved")
    with pytest.raises(InputError, match="--data"):
        update("run", {"pile/cat/0.png": "Cat"}, "new")
    labels = {"pile/dog/0.png": "kingfisher", "pile/cat/1.png": "Cat", "bee/0.png": "ant"}
    new = update("run", labels, "new", data="moved")
    assert sizes(new) == {"kingfisher": (0, 1), "ant": (12, 13), "bee": (8, 7), "cat": (4, 5)}
    with pytest.warns(RotaframeWarning, match="Did you mean 'kingfisher'"):
        update("new", {"pile/dog/1.png": "kingfsher"}, "newer")


def test_a_tuned_backbone_stays_and_test_data_is_never_trained_on(photo_run, photos):
    pile = write_images(Path("pile"), {"dog": 4}, seed=3, order=ORDER)
    labels = dict.fromkeys(pile.rglob("*.png"), "dog") | {photos / "test/cat/0.png": "cat"}
    with pytest.warns(RotaframeWarning, match="1 sample of the run's test data"):
        new = update(photo_run.folder, labels, "new")
    old_backbone, new_backbone = (
        list(snapshot(run.folder / "model/backbone").values()) for run in (photo_run, new)
    )
    assert sorted(old_backbone) == sorted(new_backbone)
    old_rows, new_rows = (
        load_file(r.folder / "held_out.safetensors")["rows"] for r in (photo_run, new)
    )
    assert sorted(new_rows) == sorted(old_rows)
    assert (new.changes.added, new.changes.measured_on, new.changes.after) == (4, "test", 1)
    assert new.changes.before == photo_run.scores["test"]["balanced_accuracy"]
    assert set(new.scores) == {"validation", "test"}


def save_patches(path, levels, counts, seed=0):
    images, labels = patches(levels, counts, seed)
    np.savez(path, x=images, y=labels)
    return {f"{path}[{row}]": label for row, label in enumerate(labels)}


def test_joined_backbones_stay_joined_and_learn_a_class_together(eyes):
    save_patches("data.npz", CORNERS, [30, 20, 12])
    labels = save_patches("pile.npz", CORNERS, [0, 0, 2, 8], seed=1)
    run = train("data.npz", "run", backbone="+".join(map(str, eyes.values())))
    new = update("run", labels, "new")
    again = update("new", {"data.npz[0]": 0}, "again")
    kept = [[each["backbone"] for each in chosen(r)["backbones"]] for r in (run, new, again)]
    assert (sorted(kept[0]), kept[1:]) == (["g", "r"], kept[:2])
    assert (again.changes.before, again.changes.margin) == (new.changes.after, 0)
    images, truth = patches(CORNERS, [5] * 4, seed=2)
    assert [each.label for each in load("again").predict(images)] == list(map(str, truth))


def test_images_that_a_cap_left_out_stay_out_until_they_are_corrected(eyes, monkeypatch, shell):
    monkeypatch.setattr(sampling, "LEAST_IMAGES", 100)
    save_patches("data.npz", [(40, 0), (120, 0), (200, 0)], [300, 100, 6], seed=7)
    used = chosen(run := train("data.npz", "run", backbone=eyes["r"]))["samples_used"]
    spare = np.setdiff1d(range(300), load_file(run.folder / "held_out.safetensors")["rows"])[0]
    labels = write_labels((f"data.npz[{spare}]", 2))
    for old, new, cached in (("run", "new", used), ("new", "newer", used + 1)):
        assert (
            f"{cached} of {used + 1} cached"
            in shell("update", old, "--labels", labels, "--out", new)[2]
        )
    assert chosen(load("newer"))["samples_used"] == used + 1
    assert json.loads(Path("newer/model/model.json").read_text())["counts"] == [299, 100, 7]


def test_rows_are_named_by_number_by_id_or_in_full():
    table = frame([12, 8, 6])
    table.loc[[1, 25], "label"] = ""
    table.to_csv("train.csv", index=False)
    frame([2, 2, 2, 4], seed=1).drop(columns="label").to_csv("pile.csv", index=False)
    run = train("train.csv", "run")
    names = [each.path for each in run.predict(["train.csv", "pile.csv"])]
    expected = listed(run) | {"train.csv[2]": "bee", "train.csv[25]": "cat"}

    by_number = update("run", {names[2]: "bee", names[25]: "cat", names[-1]: "dog"}, "by number")
    assert listed(by_number) == expected | {"pile.csv[9]": "dog"}
    ids = write_labels(("p0-2", "bee"), ("p0-25", "cat"), header=("id", "label"))
    assert listed(update("run", ids, "by id")) == expected
    table.loc[[2, 25]].assign(label=["bee", "cat"]).to_csv("full.csv", index=False)
    changes = update("run", "full.csv", "in full").changes
    assert (changes.added, changes.corrected) == (1, 1)
    with pytest.raises(InputError, match=r"such as train.csv\[0\]"):
        update("run", write_labels((2, "bee"), header=("row", "label")), "unclear")

    # The run keeps the rows that were added, and the same name may mean another by now.
    frame([2, 2, 2, 4], seed=2).to_csv("pile.csv", index=False)
    assert sizes(update("by number", {"pile.csv[9]": "dog"}, "again"))["dog"] == (1, 2)
    pd.concat([table, frame([1], seed=3).assign(label="")]).to_csv("train.csv", index=False)
    assert sizes(update("run", {"train.csv[26]": "ant"}, "appended"))["ant"] == (11, 12)
    table[::-1].to_csv("train.csv", index=False)
    with pytest.raises(InputError, match="has changed since"):
        update("run", {"train.csv[2]": "bee"}, "sorted")


def test_texts_are_added_in_full_and_a_class_can_be_merged_away(tiny_bert):
    texts, labels = tickets()
    pd.DataFrame({"text": texts, "label": labels}).to_csv("train.csv", index=False)
    train("train.csv", "run", backbone=tiny_bert)
    merged = [(text, "delivery") for text in texts[-8:]]
    given = write_labels(*merged, ("hello, thanks", "greeting"), header=("text", "label"))
    new = update("run", given, "new")
    assert (new.classes, sizes(new)["login"]) == (("billing", "delivery", "greeting"), (8, 0))
    assert update("new", given, "newer").changes.added == 0


def test_the_same_labels_change_no_score_and_more_match_training_afresh(monkeypatch):
    (x, y), (more, labels) = blobs([60, 20, 6, 4], noise=2), blobs([5, 5, 30, 30], noise=2, seed=1)
    test = blobs([300] * 4, noise=2, seed=2)
    train((x, y), "run")
    with pytest.raises(InputError, match="came from Python"):
        update("run", {"the arrays[0]": 0}, "same")
    same = update("run", {"the arrays[0]": 0}, "same", data=(x, y)).changes
    assert (same.measured_on, same.before, same.margin) == ("cross_validation", same.after, 0)

    np.savez("pile.npz", x=more)
    given = {f"pile.npz[{row}]": label for row, label in enumerate(labels)}
    new = update("run", given, "new", data=(x, y), test=test)
    # So few samples choose their settings by chance, and an update keeps the old ones.
    old = chosen(load("run"))
    monkeypatch.setattr(
        RotatedFrameFitter, "space", {k: (old[k],) for k in RotatedFrameFitter.space}
    )
    afresh = train((np.r_[x, more], np.r_[y, labels]), "afresh", test=test)
    assert new.changes.after > new.changes.before + 0.02
    assert new.changes.after == pytest.approx(afresh.scores["test"]["balanced_accuracy"], abs=0.02)


def test_samples_picked_for_their_likeness_do_not_flatter_the_scores():
    """The labels are noise, so any gain would come from recognising a held-out sample's twin."""
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(120, 200)), np.arange(120) % 4
    np.savez("data.npz", x=x, y=y)
    np.savez("twins.npz", x=x + generator.normal(0, 0.05, x.shape))
    train("data.npz", "run")
    new = update("run", {f"twins.npz[{row}]": y[row] for row in range(120)}, "new")
    assert new.scores["cross_validation"]["samples"] == 120
    assert new.changes.after < 0.4


def test_a_run_of_an_earlier_release_is_updated():
    shutil.copytree(FIXTURES / "release-3", ".", dirs_exist_ok=True)
    new = update("table", {"table.csv[0]": "z"}, "new", data="table.csv")
    assert (new.changes.corrected, new.changes.before, listed(new)["table.csv[0]"]) == (
        1,
        None,
        "z",
    )
    assert json.loads(Path("new/run.json").read_text())["updated"]["added"] == 0
    assert update("new", {"table.csv[0]": "x"}, "newer").changes.before is not None
