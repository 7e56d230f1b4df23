import pickle

import numpy as np
import pytest
from formats import write_box, write_idx, write_modelnet, write_planetoid

from rotaframe import InputError
from rotaframe.data.readers import inert
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.studies.opt.graph_files import read_graph
from rotaframe.studies.opt.shape_files import read_clouds, read_off


@pytest.mark.parametrize("compressed", [False, True])
def test_idx_files_are_a_data_source(tmp_path, compressed):
    images, labels = np.random.default_rng(0).integers(0, 256, (6, 5, 7)), np.arange(6) % 3
    write_idx(tmp_path, images, labels, compressed=compressed)
    splits = read_source(tmp_path, Reading())
    assert (list(splits), splits["test"].labels.tolist()) == (["train", "test"], labels.tolist())
    assert (np.asarray(splits["train"].pictures[4].open())[..., 0] == images[4]).all()
    file = next(tmp_path.glob("t10k-images*"))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"t10k-images.* not a whole IDX"):
        read_source(tmp_path, Reading())


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_planetoid_rows_go_to_their_node_numbers(tmp_path, protocol):
    features, labels = write_planetoid(tmp_path, "pubmed", protocol)
    features[9], labels[9] = 0, -1
    graph = read_graph(tmp_path / "ind.pubmed.graph")
    assert (graph.features == features).all()
    assert (graph.labels == labels).all()
    splits = [each.tolist() for each in (graph.train, graph.val, graph.test)]
    assert splits == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 10, 11]]
    assert len(graph.edges) == 12
    assert set(np.diff(graph.edges).ravel()) == {2, 10}


def test_a_damaged_planetoid_file_is_named(tmp_path):
    write_planetoid(tmp_path, "cora")
    (tmp_path / "ind.cora.tx").write_bytes(pickle.dumps([1, 2], 2))
    with pytest.raises(InputError, match=r"ind\.cora\.tx is not a whole"):
        read_graph(tmp_path / "ind.cora.graph")


def test_an_array_pickled_by_python_2_is_read():
    content = (
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\nq\x01cnumpy\nndarray\nq\x02K\x00\x85U\x01b"
        b"\x87Rq\x03(K\x01K\x02\x85cnumpy\ndtype\nq\x04U\x02i4K\x00K\x01\x87Rq\x05(K\x03U\x01<NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x08\xc8\x00\x00\x00\x02\x00\x00\x00tb."
    )
    assert inert.as_array(inert.parse(content)).tolist() == [200, 2]


def test_parsing_a_pickle_calls_nothing(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    assert inert.parse(pickle.dumps(Touches())).arguments[1] == "w"
    assert not (tmp_path / "ran").exists()


def test_points_cover_a_mesh_by_area(tmp_path):
    write_modelnet(tmp_path)
    train, test = read_clouds(tmp_path, 4000)
    assert train.labels.tolist() == test.labels.tolist() == [0] * 4 + [1] * 4
    assert np.linalg.norm(train.points, axis=2).max(1) == pytest.approx(1)
    plank = train.points[-1]
    assert np.ptp(plank, axis=0) / np.ptp(plank[:, 1]) == pytest.approx([8, 1, 0.1], rel=0.01)
    on_top = np.isclose(plank[:, 2], plank[:, 2].max(), atol=1e-6)
    assert on_top.mean() == pytest.approx(8 / 17.8, abs=0.03)


def test_a_short_mesh_is_named(tmp_path):
    write_box(file := tmp_path / "box.off", (1, 1, 1))
    assert read_off(file).shape == (12, 3, 3)
    file.write_text(file.read_text()[:-30])
    with pytest.raises(InputError, match=r"box\.off.*ends early"):
        read_off(file)


def test_points_come_from_occupied_voxels(tmp_path):
    grids = np.zeros((2, 9, 9, 9), np.uint8)
    grids[1, :, 4, 4] = 1
    np.savez(file := tmp_path / "v.npz", x_train=grids, x_test=grids, y_train=[0, 1], y_test=[0, 1])
    train, _ = read_clouds(file, 2000)
    extent = np.ptp(train.points[0], axis=0)
    assert train.labels.tolist() == [1]
    assert extent / extent[1] == pytest.approx([9, 1, 1], rel=0.02)
