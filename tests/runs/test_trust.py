"""Statuses, candidates, counts, sorting, the cache and the bundle, as a user meets them."""

import csv
import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support import blobs, write_images
from texts import tickets

from rotaframe import InputError, RotaframeWarning, load, train
from rotaframe.encoders.images import ImageEncoder

pytestmark = pytest.mark.usefixtures("no_report")

COUNTS = [400, 200, 100, 60, 40, 30, 20, 20]
NOISE = 1.7
OLD_RUN = Path(__file__).parents[1] / "fixtures/release-3/table"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(blobs(COUNTS, noise=NOISE), tmp_path_factory.mktemp("blobs"))


@pytest.fixture(scope="module")
def dino_run(photos, tiny_dino, tmp_path_factory):
    return train(photos, tmp_path_factory.mktemp("dino"), backbone=tiny_dino, precision="fp32")


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.mark.parametrize("level", [0.9, 0.95])
def test_promises_hold_on_new_samples(run, level):
    inputs, labels = blobs([400] * 8, noise=NOISE, seed=1)
    found = run.predict(inputs, sure=level, coverage=level)
    statuses = np.array([each.status for each in found])
    right = np.array([int(each.label) for each in found]) == labels
    assert right.mean() < level - 0.04 < level - 0.025 < right[statuses == "sure"].mean()
    assert (statuses == "sure").mean() > 0.08
    assert 0.01 < (statuses == "unknown").mean() < 0.08
    covered = [str(label) in each.candidates for each, label in zip(found, labels, strict=True)]
    assert level - 0.025 < np.mean(covered) < level + 0.04
    assert all(each.candidates[0] == each.label for each in found)


def test_an_answer_that_a_prior_overturns_is_not_sure(run):
    inputs, _ = blobs([50], noise=0.3)
    assert "sure" in {each.status for each in run.predict(inputs)}
    found = run.predict(inputs, prior={str(c): int(c > 0) for c in range(8)}, coverage=0.9)
    assert {each.status for each in found} == {"check"}
    assert not any("0" in each.candidates for each in found)


def test_counts_beat_counting_labels_and_add_up(tmp_path):
    truth, covered = np.array([10, 10, 2000, 5, 0, 600, 30, 20]), []
    for draw in range(3):
        run = train(blobs(COUNTS, noise=NOISE, seed=draw), tmp_path / str(draw))
        inputs, _ = blobs(truth, noise=NOISE, seed=10 + draw)
        found = run.count(inputs)
        estimate, low, high = np.array([[*each.values()] for each in found["counts"].values()]).T
        labelled = np.bincount([int(each.label) for each in run.predict(inputs)])
        assert np.abs(estimate - truth).sum() < np.abs(labelled - truth).sum() / 2
        assert estimate.sum() + found["unknown"] == pytest.approx(truth.sum(), abs=0.1)
        covered.append((low <= truth) & (truth <= high))
        # Class 5 was learnt from 30 samples, and what it is unsure of goes to class 2.
        assert (high - low)[2] > 0.7 * (high - low)[5]
    assert np.mean(covered) > 0.8


def test_counts_by_a_column_follow_the_rows(tmp_path, shell):
    def frame(counts, seed):
        inputs, labels = blobs(counts, width=4, noise=0.1, seed=seed)
        return pd.DataFrame(inputs, columns=list("abcd")).assign(label=labels)

    run = train(frame([60, 40], 0), tmp_path / "run")
    new = frame([30, 50], 1).assign(site=lambda f: np.where(f.label, "north", "south"))
    new.sample(frac=1, random_state=0).to_csv(tmp_path / "new.csv", index=False)
    found = json.loads(
        shell("count", run.folder, tmp_path / "new.csv", "--by", "Site", "--json")[1]
    )
    assert found == run.count(new, by="site")
    north = found["by"]["north"]
    assert (north["samples"], north["counts"]["0"]["estimate"]) == (50, 0)
    assert (
        "no column named place"
        in shell("count", run.folder, tmp_path / "new.csv", "--by", "place")[2]
    )
    assert "needs files" in shell("count", run.folder, tmp_path / "new.csv", "--by", "folder")[2]


def test_counts_by_folder(dino_run, photos, shell):
    by = dino_run.count(photos / "test", by="folder")["by"]
    assert [(Path(site).name, each["samples"]) for site, each in by.items()] == [
        (name, 5) for name in ("ant", "bee", "cat")
    ]
    assert "15 samples" in shell("count", dino_run.folder, photos / "test", "--by", "folder")[1]


def test_too_little_data_promises_nothing_and_says_so(tmp_path):
    inputs, labels = blobs([6, 3], noise=0.01)
    run = train((inputs, labels), tmp_path)
    with pytest.warns(RotaframeWarning) as caught:
        found = run.predict(inputs, sure=0.95, coverage=0.9)
    assert [str(each.message)[:12] for each in caught] == ["No answer is", "Some classes"]
    assert {(each.status, len(each.candidates)) for each in found} == {("check", 2)}


@pytest.mark.parametrize("option", [{"sure": 95}, {"coverage": 0}, {"sure": float("nan")}])
def test_shares_must_be_shares(run, option):
    with pytest.raises(InputError, match="between 0 and 1"):
        run.stream([], **option)


def test_an_earlier_model_keeps_its_columns_and_says_what_it_lacks(shell, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.ones((2, load(OLD_RUN)._model.encoders[0].width)))
    status, out, err = shell("predict", OLD_RUN, tmp_path / "x.npz")
    assert (status, out.splitlines()[0]) == (0, "path,label,probability,error")
    assert "Train it again" in err
    for command in (["count"], ["predict", "--coverage", 0.9]):
        status, _, err = shell(*command, OLD_RUN, tmp_path / "x.npz")
        assert (status, "Train it again" in err) == (1, True)


def test_a_second_prediction_comes_from_the_cache(dino_run, tmp_path, monkeypatch):
    new = write_images(tmp_path / "new", {"ant": 3}, seed=5)
    (new / "broken.png").write_text("not an image")
    uncached = dino_run.predict(new, cache=False)
    assert dino_run.predict(new, cache=tmp_path / "cache") == uncached
    write_images(new, {"bee": 1}, order=["ant", "bee"])
    seen, infer = [], ImageEncoder.infer
    monkeypatch.setattr(
        ImageEncoder, "infer", lambda e, x, m: seen.append(len(x)) or infer(e, x, m)
    )
    again = load(dino_run.folder).predict(new, cache=tmp_path / "cache")
    assert seen == [1]
    assert [each.label for each in again if "bee" not in each.path] == [e.label for e in uncached]


def test_embed_writes_what_the_head_sees(dino_run, photos, tmp_path, shell):
    command = ["embed", dino_run.folder, photos / "test", "--out"]
    assert [shell(*command, tmp_path / "f.npz")[0] for _ in range(2)] == [0, 0]
    with np.load(tmp_path / "f.npz") as saved:
        predictions = dino_run.predict(saved["paths"].tolist())
        logits = next(dino_run._model.logit_batches(saved["features"]))
    assert [dino_run.classes[c] for c in logits.argmax(1)] == [each.label for each in predictions]
    np.savez(tmp_path / "theirs.npz", features=[1], paths=["a"])
    assert "Name a new file" in shell(*command, tmp_path / "theirs.npz")[2]


@pytest.mark.parametrize("kind", ["images", "texts in a table", "embeddings"])
def test_a_bundle_answers_as_predict_does_without_torch(kind, request, tmp_path, shell):
    if kind == "images":
        run = request.getfixturevalue("dino_run")
        inputs = shutil.copytree(request.getfixturevalue("photos") / "test", tmp_path / "new")
        (inputs / "broken.png").write_text("not an image")
    elif kind == "embeddings":
        run, inputs = request.getfixturevalue("run"), tmp_path / "new.npz"
        np.savez(inputs, x=blobs([5] * 8, noise=NOISE, seed=3)[0])
    else:
        texts, labels = tickets()
        data = pd.DataFrame({"text": texts, "label": labels})
        data["age"] = np.where(data.index % 7, data.index % 11, np.nan)
        data["desk"] = np.where(data.index % 3, "front", "back")
        data.to_csv(inputs := tmp_path / "data.csv", index=False)
        run = train(
            inputs,
            tmp_path / "run",
            backbone=request.getfixturevalue("tiny_bert"),
            precision="fp32",
        )
    bundle = run.export(bundle=tmp_path / "bundle")
    for needed in map(Requirement, (bundle / "requirements.txt").read_text().split()):
        installed = Version(version(needed.name))
        assert installed in needed.specifier
        assert str(installed.major + 10) not in needed.specifier
    absent = ["torch", "scipy", "sklearn", "pyarrow", "pandas", "matplotlib", "filelock"]
    library = (
        f"import rotaframe, rotaframe.serve.server; model = rotaframe.load({str(bundle)!r}); "
        f"inputs = pathlib.Path({str(inputs)!r}); model.predict_proba(inputs); "
        f"model.count(inputs); "
        f"model.embed(inputs); {'model.evaluate(inputs);' * (kind != 'embeddings')}"
    )
    start = (
        f"import pathlib, runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
        f"sys.path.insert(0, {str(bundle)!r}); {library}"
        f"runpy.run_path({str(bundle / 'predict.py')!r})"
    )
    flags = [inputs, "--top-k", "2", "--coverage", "0.7", "--prior", "estimate"]
    done = subprocess.run([sys.executable, "-c", start, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    theirs, ours = (
        pd.DataFrame(rows_of(text))
        for text in (done.stdout, shell("predict", run.folder, *flags)[1])
    )
    numbers = ["probability", "probability_2", "novelty"]
    pd.testing.assert_frame_equal(theirs.drop(columns=numbers), ours.drop(columns=numbers))
    np.testing.assert_allclose(
        *(f[numbers].apply(pd.to_numeric) for f in (theirs, ours)), atol=3e-3
    )


def test_a_bundle_takes_no_folder_of_the_users(run, tmp_path):
    (tmp_path / "predict.py").write_text("mine")
    with pytest.raises(InputError, match="not a bundle"):
        run.export(bundle=tmp_path)
