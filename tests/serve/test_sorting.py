"""`--sort-into` keeps every file, and stays inside its folder."""

import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rotaframe import InputError, RotaframeWarning
from rotaframe.serve.prediction import Prediction
from rotaframe.serve.sorting import Sorter

on_posix = pytest.mark.skipif(os.name != "posix", reason="Links need privileges on Windows")


def sort(folder, answers, link=False):
    """`answers` gives each file's class and status."""
    predictions = [Prediction(path=str(p), label=c, status=s) for p, (c, s) in answers.items()]
    classes = list({name for name, _ in answers.values()})
    assert list(Sorter(folder, classes, answers, link=link).sorting(predictions)) == predictions
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def written(path, text="photo"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("link", [False, pytest.param(True, marks=on_posix)])
def test_files_go_by_status_and_sorting_again_adds_nothing(tmp_path, link):
    statuses = {"a.jpg": "sure", "b.jpg": "check", "c.jpg": "unknown", "d.jpg": None}
    answers = {written(tmp_path / name): ("owl", status) for name, status in statuses.items()}
    expected = ["check/owl/b.jpg", "owl/a.jpg", "owl/d.jpg", "unknown/c.jpg"]
    assert sort(tmp_path / "sorted", answers, link) == expected
    with pytest.warns(RotaframeWarning, match="not empty"):
        assert sort(tmp_path / "sorted", answers, link) == expected
    assert all(path.is_file() for path in answers)


def test_files_of_one_name_all_arrive_and_replace_nothing(tmp_path):
    mine = written(tmp_path / "sorted/owl/1.jpg", "mine")
    files = [written(tmp_path / site / "1.jpg", text) for site, text in ("ax", "bx", "cy")]
    with pytest.warns(RotaframeWarning):
        names = sort(tmp_path / "sorted", dict.fromkeys(files, ("owl", "sure")))
    assert sorted((tmp_path / "sorted" / name).read_text() for name in names) == ["mine", *"xxy"]
    assert mine.read_text() == "mine"


@given(st.sets(st.text(min_size=1), min_size=1, max_size=6))
@example({"..", ".", "../up", "/tmp", "a\\b", "C:x", "nul", "check", "Unknown", "é" * 300})
@example({"Owl", "owl", "owl.", "a/b", "a_b", " "})
def test_every_class_has_its_own_folder_inside(tmp_path_factory, classes):
    root = tmp_path_factory.mktemp("sorting")
    answers = {written(root / f"{n}.jpg"): (name, "sure") for n, name in enumerate(classes)}
    folders = [Path(name).parent for name in sort(root / "sorted", answers)]
    assert {len(folder.parts) for folder in folders} == {1}
    assert len({str(f).casefold() for f in folders} - {"check", "unknown"}) == len(classes)


@on_posix
def test_a_link_cannot_lead_out(tmp_path):
    (tmp_path / "sorted").mkdir()
    (tmp_path / "sorted/owl").symlink_to(tmp_path)
    with pytest.raises(InputError, match="leads out"):
        sort(tmp_path / "sorted", {written(tmp_path / "in/a.jpg"): ("owl", "sure")})


def test_the_command_sorts_but_not_into_its_input(photo_run, photos, tmp_path, shell):
    command = ["predict", photo_run.folder, photos / "test", "--sort-into"]
    assert shell(*command, tmp_path / "sorted")[0] == 0
    assert len(list(tmp_path.rglob("*.png"))) == 15
    assert "overlaps the input" in shell(*command, photos / "test/sorted")[2]


def test_a_copy_that_is_cut_short_never_has_the_photos_name(tmp_path, monkeypatch):
    def copy_half(source, target):
        Path(target).write_text("pho")
        assert not list(tmp_path.glob("sorted/**/*.jpg"))
        raise KeyboardInterrupt

    monkeypatch.setattr("shutil.copy2", copy_half)
    with pytest.raises(KeyboardInterrupt):
        sort(tmp_path / "sorted", {written(tmp_path / "a.jpg"): ("owl", "sure")})


def test_no_link_leads_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROTAFRAME_CACHE", str(tmp_path / "cache"))
    unpacked = written(tmp_path / "cache/unpacked/a.jpg")
    sort(tmp_path / "sorted", {unpacked: ("owl", "sure")}, link=True)
    unpacked.unlink()
    assert (tmp_path / "sorted/owl/a.jpg").read_text() == "photo"
