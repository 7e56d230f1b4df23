"""What each release wrote, as it wrote it. Never make these fixtures again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rotaframe import RotaframeWarning, compare, load, resume, update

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
def test_an_unfinished_run_of_an_early_release_starts_again_and_finishes(release, capsys):
    run = resume("unfinished")
    assert "It starts again" in capsys.readouterr().err
    assert set(run.classes) == set(release["unfinished"][0])
    assert len(load("unfinished").predict("images.npz")[::6]) == len(release["unfinished"])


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


@pytest.mark.parametrize("release", ["release-5"], indirect=True)
@pytest.mark.parametrize(
    ("name", "data"), [("table", "table.csv"), ("updated", "tickets.csv"), ("views", "images.npz")]
)
def test_a_run_of_format_5_predicts_and_is_updated(release, name, data):
    run, data = load(name), Path(data)
    assert_predicts(run, data, release[name])
    answers = run.predict(data, explain=True)
    assert [each.status for each in answers[::6]] == release[f"{name} statuses"]
    assert all(each.nearest for each in answers)
    updated = update(name, {answers[0].path: "new"}, "again", data=data)
    assert (updated.changes.corrected, set(updated.classes)) == (1, {*run.classes, "new"})
    kept = sum(each.samples_after for each in updated.changes.classes)
    assert kept == len(answers) + (name == "updated")
