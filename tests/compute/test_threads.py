"""Batches that run side by side."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import pytest
import torch

from rotaframe import load, train
from rotaframe.compute import threads
from rotaframe.compute.threads import side_by_side
from rotaframe.encoders.images import ImageEncoder

pytestmark = pytest.mark.skipif(
    threads._worker_count(2) == 1, reason="This processor takes one batch at a time."
)


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_results_keep_their_order_when_a_later_one_is_ready_first():
    third_is_done = threading.Event()

    def work(item):
        if item == 1:
            assert third_is_done.wait(10)
        if item == 2:
            third_is_done.set()
        return item, torch.get_num_threads()

    assert list(side_by_side(work, range(6))) == [(item, 1) for item in range(6)]


def test_it_reads_little_ahead_and_leaves_nothing_behind():
    running, items = threading.active_count(), count()
    assert list(islice(side_by_side(abs, items), 5)) == [0, 1, 2, 3, 4]
    assert next(items) <= 7
    assert threading.active_count() == running
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda item: 1 / item, [1, 2, 0, 3]))


@pytest.mark.usefixtures("no_report")
def test_many_batches_give_what_one_does(tiny_dino, photos, tmp_path, monkeypatch):
    def probabilities(name):
        run = train(photos, tmp_path / name, backbone=tiny_dino, cache=tmp_path / f"{name}-cache")
        return {each.path: each.probability for each in load(run.folder).predict(photos / "test")}

    whole = probabilities("whole")
    monkeypatch.setattr(ImageEncoder, "batch_size", lambda *_: 2)
    assert probabilities("split") == pytest.approx(whole, abs=1e-3)


def test_a_half_read_stream_leaves_new_threads_their_full_count():
    with closing(side_by_side(abs, count())) as stream, ThreadPoolExecutor(1) as pool:
        next(stream)
        assert pool.submit(torch.get_num_threads).result() == 2


def test_a_model_with_inner_features_can_be_sent_to_another_process(photos):
    run = load(Path(__file__).parents[1] / "fixtures/format-3/model")
    expected = run.predict(photos / "test")
    assert pickle.loads(pickle.dumps(run)).predict(photos / "test") == expected
