"""Broader answers, and scores and counts by rank."""

import json

import numpy as np
import pytest
from support import write_images

from rotaframe import InputError, RotaframeWarning, load, train, update
from rotaframe.data.reading import Reading
from rotaframe.data.taxonomy import Taxonomy

pytestmark = pytest.mark.usefixtures("no_report")

GENERA = {
    "barn owl": "owls",
    "tawny owl": "owls",
    "teal": "ducks",
    "wigeon": "ducks",
    "rook": "crows",
}
PATHS = "label,path\n" + "".join(f"{name},birds/{genus}\n" for name, genus in GENERA.items())


def birds(count, seed):
    """Species of one genus overlap, and genera hardly do."""
    labels = np.repeat(range(5), count)
    centres = np.array([[5, 0, 0.7], [5, 0, -0.7], [0, 5, 0.7], [0, 5, -0.7], [-2, -2, 0]])
    values = centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), 3))
    return values, np.array(list(GENERA))[labels]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    (file := tmp_path_factory.mktemp("taxonomy") / "birds.csv").write_text(PATHS)
    np.savez(data := file.with_name("birds.npz"), **dict(zip("xy", birds(60, 0), strict=True)))
    folder = train(data, file.with_name("run"), taxonomy=file, quiet=True).folder
    file.unlink()
    return load(folder)


def test_a_broader_answer_is_as_sure_as_asked_and_never_the_root(run):
    inputs, labels = birds(200, 1)
    found = run.predict_frame(inputs)
    is_sure, is_given = found.status == "sure", found.broader.notna()
    assert (found.broader == found.label)[is_sure].all()
    assert set(found.broader[is_given & ~is_sure]) == {"owls", "ducks"}
    assert is_given.mean() > max(0.6, 1.5 * is_sure.mean())
    right = (found.broader == labels) | (found.broader == list(map(GENERA.get, labels)))
    assert right[is_given].mean() > 0.95
    assert not any(each.broader for each in run.predict(1000 * inputs[:5]))


def test_counts_and_scores_are_given_for_each_rank(run):
    inputs, labels = birds(100, 1)
    scores, counted = run.evaluate((inputs, labels)), run.count(inputs)
    same = [GENERA[e.label] == GENERA[x] for e, x in zip(run.predict(inputs), labels, strict=True)]
    assert scores["ranks"]["level 2"]["accuracy"] == np.mean(same) > scores["accuracy"] + 0.1
    owls = counted["ranks"]["level 2"]["owls"]
    parts = sum(counted["counts"][name]["estimate"] for name in ("barn owl", "tawny owl"))
    assert owls["low"] <= 200 <= owls["high"]
    assert owls["estimate"] == pytest.approx(parts, abs=0.02)


def test_an_update_keeps_the_taxonomy(run, tmp_path):
    updated = update(run.folder, out=tmp_path / "new", quiet=True)
    assert "owls" in {each.broader for each in updated.predict(birds(9, 1)[0])}


def test_ranks_may_be_columns_in_any_order(tmp_path):
    lines = ["a;x;X;one", "b;x;X;two", "c;y;X;three", "d;;Y;four", "e;z;Y;five", "f;z;Y;six"]
    (file := tmp_path / "t.csv").write_text("\n".join(["species;genus;family;name", *lines]))
    with pytest.warns(RotaframeWarning, match="does not list g"):
        ranks = Taxonomy.read(file, "abcdefg", Reading()).ranks("abcdefg")
    found = {name: "".join(rank.groups[n] for n in rank.group_of) for name, rank in ranks.items()}
    assert list(found.items()) == [("family", "XXXYYYg"), ("genus", "xxydzzg")]


@pytest.mark.parametrize("text", ["label,path\nemu,birds\n", f"{PATHS}teal,owls\n", "", 'a,b\n"'])
def test_a_bad_taxonomy_is_refused_before_any_input_is_read(run, text, tmp_path):
    (file := tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError):
        run.stream("missing.npz", taxonomy=file)


def test_inspect_suggests_nested_folders_and_train_reads_them(tiny_dino, shell, tmp_path):
    counts = {"owls/barn": 6, "owls/tawny": 6, "ducks/teal": 6, "ducks/wigeon": 6}
    root = write_images(tmp_path / "photos", counts)
    assert "--nested-folders" in shell("inspect", root)[1]
    run = train(root, tmp_path / "run", nested_folders=True, backbone=tiny_dino, quiet=True)
    assert run.classes == ("barn", "tawny", "teal", "wigeon")
    scores = json.loads(shell("evaluate", run.folder, root, "--json")[1])
    assert scores["ranks"]["level 1"]["accuracy"] == 1
