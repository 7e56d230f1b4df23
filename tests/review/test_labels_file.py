"""The labels file, and the identities that it keeps."""

from contextlib import closing

import numpy as np
import pytest

from rotaframe import InputError
from rotaframe.data.identity import identities
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.samples import Samples
from rotaframe.review.labels_file import LabelsFile, Verdict


def saved(path):
    with closing(LabelsFile(path)) as file:
        return {each.sample: each.label for each in file.verdicts.values() if each.label}


def verdicts(label, samples):
    return [Verdict(sample.encode(), sample, label) for sample in samples]


def test_undo_goes_back_step_by_step_but_spares_what_another_writer_changed(tmp_path):
    path = tmp_path / "labels"
    with closing(LabelsFile(path)) as mine, closing(LabelsFile(path)) as theirs:
        first, second = mine.record(verdicts("ant", "abc")), mine.record(verdicts("bee", "ab"))
        theirs.record(verdicts("cat", "b"))
        third, restored = mine.undo(second)
        assert restored == [b"a"]
        assert saved(path) == {"a": "ant", "b": "cat", "c": "ant"}
        theirs.record(verdicts("ant", "c"))
        assert mine.undo(first, [second, third])[1] == [b"a"]
        assert saved(path) == {"b": "cat", "c": "ant"}


def test_on_a_full_disk_an_action_is_refused_whole_and_nothing_is_lost(tmp_path):
    resource = pytest.importorskip("resource", reason="Only Unix can limit a file's size")
    path, limits = tmp_path / "labels", resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(LabelsFile(path)) as file:
        file.record(verdicts("ant", "a"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, limits[1]))
        try:
            with pytest.raises(InputError, match="Cannot write the labels file"):
                file.record(verdicts("bee", ["a", *map(str, range(1000))]))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [each.label for each in file.catch_up()] == ["ant"]
        file.record(verdicts("cat", "b"))
    assert saved(path) == {"a": "ant", "b": "cat"}


def test_images_and_texts_keep_the_identities_of_format_1():
    image = Images(np.array([None]), np.array([bytes(range(32))], "V32"))
    text = Texts(np.array(["héllo"], object))
    found = [identities(Samples.unlabelled("", column))[0].hex() for column in (image, text)]
    assert found == ["f39a2cad58411cd49f577e5086b8031f", "2240521b20f275171506460e7e44ea6d"]
