"""What each release wrote, as it wrote it. Never make these fixtures again."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rotaframe import RotaframeWarning, compare, load, resume, update
from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.readers.folders import read_folders
from rotaframe.data.screening import keep_readable
from rotaframe.encoders.images import ImageEncoder
from rotaframe.models.catalog import open_backbone
from rotaframe.runs.stored.model import Model

FIXTURES = Path(__file__).parents[1] / "fixtures"

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """A working copy of one release's files, and the probabilities that it gave."""
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures") / request.param)
    return json.loads(Path("expected.json").read_text())


def assert_predicts(run, inputs, expected):
    found = [dict(each.top) for each in run.predict(inputs, top_k=3, prior="uniform")[::6]]
    assert found == [pytest.approx(each, abs=2e-3) for each in expected]


third = pytest.mark.parametrize("release", ["release-3"], indirect=True)


@third
def test_an_unfinished_run_ends_as_it_would_have(release, capsys):
    resume("unfinished")
    assert "Continuing from step" in capsys.readouterr().err
    assert_predicts(load("unfinished"), "images.npz", release["unfinished"])


@third
def test_a_model_of_a_table_predicts_resumes_and_is_compared_on(release):
    assert_predicts(load("table"), "table.csv", release["table"])
    numbers = np.loadtxt("table.csv", delimiter=",", skiprows=1, usecols=range(3))
    assert_predicts(load("table"), numbers, release["table"])
    Path("table/results.json").unlink()
    assert resume("table").classes == ("x", "y", "z")
    trial = Path("comparison/trials/rbl-0.json").read_bytes()
    with pytest.warns(RotaframeWarning, match=r"earlier release.*: rbl-0\.json"):
        assert compare("table.csv", "comparison", methods=["rbl"], seeds=2).winner.scores
    assert Path("comparison/trials/rbl-0.json").read_bytes() == trial


@pytest.mark.parametrize("release", ["release-4"], indirect=True)
@pytest.mark.parametrize(("name", "data"), [("joined", "images.npz"), ("updated", "tickets.csv")])
def test_a_run_of_format_4_predicts_and_is_updated(release, name, data):
    run = load(name)
    assert_predicts(run, data, release[name])
    answers = run.predict(data)
    # The bar for `sure` has risen since.
    statuses = {each.status for each in answers[::6]}
    assert statuses - {"check"} == set(release[f"{name} statuses"]) - {"check"}
    assert run.count(data)["samples"] == len(answers)
    updated = update(name, {answers[0].path: "new"}, "again")
    assert (updated.changes.corrected, set(updated.classes)) == (1, {*run.classes, "new"})
    assert sum(each.samples_after for each in updated.changes.classes) >= len(answers)


def test_features_are_cached_under_their_released_name_and_key(photos, tmp_path):
    model = Model.open(FIXTURES / "format-3/model")
    backbone = open_backbone(FIXTURES / "format-3/model/backbone")
    backbone.add_inner_features()
    encoder = ImageEncoder(backbone, Preprocessing(32, (0.5,) * 3, (0.2,) * 3, "bicubic", None))
    preprocessing = (
        "Preprocessing(size=32, mean=(0.5, 0.5, 0.5), std=(0.2, 0.2, 0.2), "
        "interpolation='bicubic', crop_fraction=None)"
    )
    released = model.encoders[0].backbone.describe()
    digest = hashlib.sha256(f"(1, {preprocessing}, 'fp32', {released!r})".encode())
    for tensor in backbone.state_dict().values():
        digest.update(tensor.contiguous().numpy().tobytes())
    samples = keep_readable(read_folders(photos)["test"])
    name, keys = encoder.cache_name(Machine.find("cpu")), encoder.cache_keys(samples)
    assert name == f"features-{digest.hexdigest()[:24]}"
    assert bytes(keys[0]) == hashlib.sha256((photos / "test/ant/0.png").read_bytes()).digest()
