import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from rotaframe import InputError
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.readers.cifar import make_long_tailed
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples

IMAGES = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2)
LABELS = [1, 0, 0, 1]


def assert_holds_the_images(samples):
    assert (np.stack([picture.open() for picture in samples.pictures[:4]]) == IMAGES).all()
    assert samples.labels[:4].tolist() == LABELS


@pytest.mark.parametrize("images", [IMAGES, PLANES, IMAGES / 255, IMAGES.astype(np.uint16) * 257])
def test_image_arrays_in_any_layout_and_range(images, tmp_path):
    arrays = {"x_train": images, "y_train": LABELS, "X_test": images, "y_test": LABELS}
    np.savez(path := tmp_path / "data.npz", class_names=["cat", "dog"], **arrays)
    splits = read_source(path, Reading())
    assert splits["test"].classes == ("cat", "dog")
    assert_holds_the_images(splits["train"])


def test_torch_datasets_of_images_and_of_vectors():
    images = TensorDataset(torch.tensor(PLANES) / 255, torch.tensor(LABELS))
    assert_holds_the_images(read_source(images, Reading())["train"])
    vectors = TensorDataset(torch.eye(4), torch.tensor(LABELS))
    assert np.array_equal(
        read_source(vectors, Reading())["train"].columns["vector"].values, np.eye(4)
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.eye(2), "y": np.array(["a", None])}, "Python objects"),
        ({"x": [[1, np.nan], [1, 2]], "y": [0, 1]}, "rows 0 hold NaN"),
        ({"x": np.eye(3), "y": [0, 1]}, "3 samples but 2 labels"),
        ({"x": np.eye(2), "y": [0.5, 1]}, "whole numbers"),
        ({"foo": np.eye(2)}, "holds foo"),
    ],
)
def test_bad_arrays_are_explained(arrays, message, tmp_path):
    np.savez(path := tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=rf"data\.npz.*{message}"):
        read_source(path, Reading())


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("hundred", [False, True])
def test_cifar_pickles_are_read_without_being_run(hundred, protocol, tmp_path):
    prefix = "fine_" * hundred
    batch = {
        "trap": Trap(),
        "data": PLANES.reshape(4, -1),
        f"{prefix}labels": LABELS,
        "coarse_labels": [7] * 4,
    }
    files = (
        ["train", "test"] if hundred else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    )
    for name in files:
        (tmp_path / name).write_bytes(
            pickle.dumps({k.encode(): v for k, v in batch.items()}, protocol)
        )
    names = pickle.dumps({f"{prefix}label_names": ["cat", "dog"], "num_vis": 3072}, protocol)
    (tmp_path / ("meta" if hundred else "batches.meta")).write_bytes(names)
    splits = read_source(tmp_path, Reading())
    assert (len(splits["train"]), splits["train"].classes) == (4 if hundred else 20, ("cat", "dog"))
    assert_holds_the_images(splits["test"])


def test_cifar_binary(tmp_path):
    (folder := tmp_path / "cifar-100-binary").mkdir()
    records = np.column_stack([[9] * 4, LABELS, PLANES.reshape(4, -1)]).astype(np.uint8)
    for name in ("train.bin", "test.bin"):
        records.tofile(folder / name)
    (folder / "fine_label_names.txt").write_text("cat\ndog\n\n")
    assert_holds_the_images(read_source(tmp_path, Reading())["train"])
    records.ravel()[:-1].tofile(folder / "test.bin")
    with pytest.raises(InputError, match=r"test\.bin is not a whole"):
        read_source(tmp_path, Reading())


@pytest.mark.parametrize(
    ("classes", "totals", "label", "first_kept"),
    [
        (10, [20_431, 13_996, 12_406, 11_203], 0, [398, 3833, 4836]),
        (100, [19_573, 12_608, 10_847, 9_502], 99, [348, 153, 363]),
    ],
)
def test_the_standard_long_tailed_protocol(classes, totals, label, first_kept):
    places, labels = np.divmod(np.arange(50_000), classes)
    whole = Samples.of("cifar", Vectors(places[:, None]), labels)
    tails = [make_long_tailed(whole, ratio) for ratio in (10, 50, 100, 200)]
    assert list(map(len, tails)) == totals
    assert tails[2].columns["vector"].values[tails[2].labels == label][:3, 0].tolist() == first_kept
