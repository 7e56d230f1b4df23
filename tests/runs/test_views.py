"""Views are averaged where they help and merge no classes, and alike on every route."""

import json

import numpy as np
import pytest
from PIL import Image
from support import assert_same_model, chosen, fail_on_call

from rotaframe import load, resume, train, update
from rotaframe.encoders.images import ImageEncoder

pytestmark = pytest.mark.usefixtures("no_report")

SHADES = {f"shade {level}": (level, 0) for level in range(98, 170, 12)}
LEFT, RIGHT = {"left": (128, 1)}, {"right": (128, -1)}


def pictures(classes, count, seed=0):
    """Each class has a level and an arrow. A half turn negates the arrow, and most of the noise."""
    generator, labels = np.random.default_rng(seed), np.repeat(list(classes), count)
    levels, signs = np.array([classes[label] for label in labels]).T[:, :, None, None]
    odd = generator.normal(0, 13, (len(labels), 8, 8))
    odd = odd + signs * np.random.default_rng(7).normal(0, 35, (8, 8))
    grey = levels + odd - odd[:, ::-1, ::-1] + generator.normal(0, 5, odd.shape)
    return np.repeat(grey[..., None], 3, 3).clip(0, 255).astype(np.uint8), labels


TRAIN, TEST = pictures(SHADES, 30), pictures(SHADES, 20, seed=1)


def probabilities(run, images):
    found = run.predict(images, top_k=len(run.classes), prior="uniform")
    return np.array([[dict(each.top).get(name, 0) for name in run.classes] for each in found])


def accuracy(run, images, labels):
    return np.mean([each.label for each in run.predict(images)] == labels)


@pytest.fixture
def averaged(eyes, tmp_path):
    return train(TRAIN, tmp_path / "averaged", backbone=eyes["r"], test=TEST)


def test_a_view_that_helps_is_used_and_its_cost_is_stated(eyes, tmp_path, capsys):
    options = {"backbone": eyes["r"], "test": TEST}
    averaged = train(TRAIN, tmp_path / "averaged", **options)
    assert "2 times as long" in capsys.readouterr().err
    plain = train(TRAIN, tmp_path / "plain", mirror="never", **options)
    assert (chosen(averaged)["views"], "views" in chosen(plain)) == (["plain", "half turn"], False)
    assert accuracy(averaged, *TEST) > accuracy(plain, *TEST) + 0.05


def test_every_route_gives_one_answer(averaged, eyes, tmp_path, monkeypatch):
    import onnxruntime

    expected = probabilities(averaged, TEST[0])
    assert accuracy(averaged, *TEST) == pytest.approx(averaged.scores["test"]["accuracy"])
    turned = probabilities(load(averaged.folder), TEST[0][:, ::-1, ::-1])
    np.testing.assert_allclose(turned, expected, atol=1e-4)
    session = onnxruntime.InferenceSession(averaged.export(tmp_path / "model.onnx"))
    # So small a backbone's features hardly vary, and whitening magnifies their rounding.
    np.testing.assert_allclose(session.run(None, {"images": TEST[0]})[0], expected, atol=0.02)
    # From an empty cache, these are features that the trial did not work out.
    again = update(averaged.folder, out=tmp_path / "new", data=TRAIN, test=TEST, cache=tmp_path)
    np.testing.assert_allclose(probabilities(again, TEST[0]), expected, atol=0.02)
    fail_on_call(monkeypatch, ImageEncoder, "save", 1)
    with pytest.raises(KeyboardInterrupt):
        train(TRAIN, tmp_path / "broken", backbone=eyes["r"])
    assert_same_model(resume(tmp_path / "broken", data=TRAIN).folder, averaged.folder)


def test_two_rare_classes_that_differ_by_a_view_are_kept_apart(eyes, tmp_path, capsys):
    data = tuple(map(np.concatenate, zip(TRAIN, pictures(LEFT | RIGHT, 5), strict=True)))
    run = train(data, tmp_path, backbone=eyes["r"])
    assert "half turn" not in chosen(run).get("views", ())
    assert accuracy(run, *pictures(LEFT | RIGHT, 20, seed=1)) > 0.75


def test_an_update_gives_up_a_view_that_merges_a_new_class(eyes, tmp_path):
    def written(folder, images, labels):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / label / f"{index}.png")
        return folder

    first = train(written(tmp_path / "data", *TRAIN), tmp_path / "first", backbone=eyes["r"])
    written(tmp_path / "data", *pictures({"shade 190": (190, 0)}, 6))
    second = update(first.folder, out=tmp_path / "second")
    assert chosen(second)["views"] == chosen(first)["views"]
    written(tmp_path / "data", *pictures(LEFT | RIGHT, 6))
    third = update(second.folder, out=tmp_path / "third")
    (encoder,) = json.loads((third.folder / "model/model.json").read_text())["encoders"]
    assert (encoder["views"], "views" in chosen(third)) == (["plain"], False)
    assert accuracy(third, *pictures(LEFT | RIGHT, 20, seed=1)) > 0.75


def test_a_time_limit_without_room_for_views_has_none(eyes, tmp_path):
    run = train(TRAIN, tmp_path, backbone=eyes["r"], time_limit="0.01s")
    assert "views" not in chosen(run)
