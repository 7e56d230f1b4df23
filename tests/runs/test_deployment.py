import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from support import blobs

from rotaframe import InputError, train


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    return train(blobs([900, 90, 10], width=4, noise=1.2), tmp_path_factory.mktemp("run"))


def probabilities(run, inputs, **options):
    tops = [dict(each.top) for each in run.predict(inputs, top_k=99, **options)]
    return np.array([[top.get(name, 0) for name in run.classes] for top in tops])


def test_a_prior_multiplies_the_balanced_probabilities_once(overlapping, tmp_path):
    features, _ = blobs([2, 2, 2], width=4)
    (table := tmp_path / "counts.csv").write_text("Class;Count\n2;0\n1;2,5\n0;7,5\n")
    (document := tmp_path / "counts.json").write_text('{"0": 3, "1": 1, "2": 0}')
    balanced = probabilities(overlapping, features, prior="uniform")
    for prior, counts in (
        ("train", [900, 90, 10]),
        (table, [3, 1, 0]),
        (document, [3, 1, 0]),
        (dict(enumerate(np.arange(3))), [0, 1, 2]),
    ):
        expected = balanced * counts / (balanced @ counts)[:, None]
        assert probabilities(overlapping, features, prior=prior) == pytest.approx(
            expected, abs=1e-5
        )


@pytest.mark.parametrize(
    "prior", ["trian", {"0": 1, "1": 1}, {"0": 1, "1": 1, "2": -1}, {"owl": 1}]
)
def test_a_bad_prior_is_explained(prior, overlapping):
    with pytest.raises(InputError, match="prior"):
        overlapping.predict(np.zeros((1, 4)), prior=prior)


def test_estimating_the_prior_helps_when_it_has_shifted(overlapping):
    features, labels = blobs([20, 900, 80], width=4, noise=1.2, seed=1)
    scores = {
        p: overlapping.evaluate((features, labels), prior=p)["accuracy"]
        for p in ("uniform", "estimate")
    }
    assert scores["estimate"] > scores["uniform"] + 0.03
    predicted = probabilities(overlapping, features, prior="estimate").argmax(1)
    assert (predicted == labels).mean() == pytest.approx(scores["estimate"])


@pytest.mark.parametrize("prior", [None, "estimate"])
def test_an_unreadable_file_keeps_its_place_among_the_predictions(prior, photo_run, photos):
    paths = [photos / "test/ant/0.png", "missing.png", photos / "test/bee/0.png"]
    predictions = photo_run.predict(paths, prior=prior)
    assert [each.label for each in predictions] == ["ant", None, "bee"]
    assert "No such file" in predictions[1].error


def test_prediction_streams(photo_run, photos):
    def endless():
        while True:
            yield photos / "test/bee/0.png"

    assert next(photo_run.stream(endless())).label == "bee"


def test_files_images_and_arrays_agree_and_so_does_a_sideways_twin(photo_run, photos, tmp_path):
    image, exif = Image.open(path := photos / "test/cat/0.png"), Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(sideways := tmp_path / "sideways.png", exif=exif)
    found = probabilities(photo_run, [path, image, np.asarray(image), sideways])
    assert np.ptp(found, axis=0).max() < 1e-6


def test_the_wrong_kind_of_input_is_explained(photo_run, overlapping):
    with pytest.raises(InputError, match="width 5, but training used embeddings of width 4"):
        overlapping.predict(np.zeros((1, 5)))
    with pytest.raises(InputError, match="but training used images"):
        photo_run.evaluate(blobs([2, 2]))


def test_table_columns_are_matched_by_name(tmp_path):
    rows = [f"{size + number / 10},{number},{size}" for size in (1, 9) for number in range(5)]
    (tmp_path / "train.csv").write_text("\n".join(["size,age,label", *rows]))
    (tmp_path / "new.csv").write_text("Age;note;Size\n1;x;9,2\n")
    assert (
        train(tmp_path / "train.csv", tmp_path / "run").predict(tmp_path / "new.csv")[0].label
        == "9"
    )


def test_an_exported_file_is_all_that_deployment_needs(photos, tiny_dino, tmp_path):
    run = train(photos, tmp_path / "run", backbone=tiny_dino, tune="rotate", epochs=1)
    session = onnxruntime.InferenceSession(
        run.export(tmp_path / "m.onnx", prior="train").read_bytes()
    )
    metadata = {
        key: json.loads(v) for key, v in session.get_modelmeta().custom_metadata_map.items()
    }
    files, size = sorted(photos.glob("test/*/0.png")), metadata["preprocessing"]["size"]
    resample = Image.Resampling[metadata["preprocessing"]["interpolation"].upper()]
    images = np.stack([Image.open(file).resize((size, size), resample) for file in files])
    assert metadata["classes"] == ["ant", "bee", "cat"]
    expected = probabilities(run, files, prior="train")
    assert session.run(None, {"images": images})[0] == pytest.approx(expected, abs=1e-4)


def test_a_model_of_embeddings_exports_too(overlapping):
    features, _ = blobs([3, 2, 2], width=4)
    (found,) = onnxruntime.InferenceSession(overlapping.export()).run(
        None, {"embeddings": features}
    )
    assert found == pytest.approx(probabilities(overlapping, features, prior="uniform"), abs=1e-5)


def test_data_frames_are_matched_by_name_too(tmp_path):
    features, labels = blobs([9, 9, 9], width=3, noise=0.1)
    frame = pd.DataFrame(features, columns=list("abc"))
    predictions = train((frame, labels), tmp_path).predict(frame[list("cab")])
    assert [int(each.label) for each in predictions] == labels.tolist()


def test_predict_takes_what_train_takes(photo_run, photos, tmp_path):
    image = Image.open(path := photos / "test/bee/0.png")
    (listed := tmp_path / "list.txt").write_text(f"{path} 0\n")
    (table := tmp_path / "table.csv").write_text(f"photo,note,label\n{path},hi,x\n")
    (empty := tmp_path / "empty").mkdir()
    for inputs in (np.asarray(image), [(image, 0)], listed, table, [empty, path]):
        assert [each.label for each in photo_run.predict(inputs)] == ["bee"]
