"""Related samples share a fold, and independent ones are left alone."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from PIL import Image, ImageOps
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from rotaframe import RotaframeWarning
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.kinds.pictures import ImageBytes
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.reading import Reading
from rotaframe.data.related.finding import find_related
from rotaframe.data.samples import Samples
from rotaframe.data.screening import screen
from rotaframe.data.splits import assign_folds
from rotaframe.runs.planning.training_data import hold_out, read_splits, with_related_grouped

pytestmark = pytest.mark.filterwarnings("error::rotaframe.RotaframeWarning")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def related_rows(matrix, labels, how="auto"):
    """The rows that are kept, and their groups."""
    found = find_related(Samples.of("X", Vectors(matrix), labels), how)
    return found.positions, found.groups


def by_heart(matrix, labels, groups):
    """The cross-validated score of a model that only remembers."""
    folds = PredefinedSplit(assign_folds(labels, 4, 0, groups))
    predicted = cross_val_predict(KNeighborsClassifier(1), matrix, labels, cv=folds)
    return balanced_accuracy_score(labels, predicted)


def kept_whole(sources, groups):
    """The share of the true sources that lie in one group."""
    return np.mean([len(set(groups[sources == each])) == 1 for each in set(sources)])


def grouped(frame, how="auto", keep=()):
    return with_related_grouped(read_splits(frame, None, None, Reading()), how, keep)["train"]


def visits(random, noise, patients=80, each=8, width=10):
    who = np.repeat(np.arange(patients), each)
    matrix = random.normal(size=(patients, width))[who] + random.normal(0, noise, (len(who), width))
    return matrix, random.integers(2, size=patients)[who], who


def table(matrix, labels, **columns):
    return pd.DataFrame(matrix).add_prefix("x").assign(**columns, label=labels)


@pytest.mark.parametrize("width", [1, 2, 3, 5, 8, 140])
@pytest.mark.parametrize("counts", [[900, 200, 40], [30, 12, 5, 3], [4] * 40])
@pytest.mark.parametrize("spread", [0.02, 1])
def test_independent_rows_are_left_alone(random, width, counts, spread):
    labels = np.repeat(np.arange(len(counts)), counts)
    centres = random.normal(size=(len(counts), width))
    matrix = centres[labels] + random.normal(0, spread, (len(labels), width))
    rows, groups = related_rows(matrix, labels)
    assert len(rows) == len(labels)
    assert groups is None


def test_a_sorted_table_and_a_grid_are_not_time_series(random):
    size = np.sort(random.uniform(1, 9, 600))
    matrix = np.column_stack([size, *(size + random.normal(0, 0.3, (3, 600)))])
    assert related_rows(matrix, random.integers(2, size=600))[1] is None
    grid = np.indices((4, 4, 4, 4, 4)).reshape(5, -1).T.astype(float)
    assert related_rows(grid, (grid.sum(1) > 7).astype(int))[1] is None


@pytest.mark.parametrize(("is_shuffled", "noise"), [(True, 0.02), (True, 0.2), (False, 0.5)])
def test_visits_without_an_identifier_score_near_chance(random, is_shuffled, noise):
    matrix, labels, _ = visits(random, noise)
    if is_shuffled:
        matrix, labels = matrix[order := random.permutation(len(labels))], labels[order]
    assert by_heart(matrix, labels, None) > 0.85
    assert by_heart(matrix, labels, related_rows(matrix, labels)[1]) < 0.63


def test_the_groups_do_not_depend_on_units_or_on_a_table_being_a_matrix(random):
    matrix, labels, _ = visits(random, 0.3)
    groups = related_rows(matrix, labels)[1]
    assert (groups == related_rows(5 + matrix * np.logspace(-3, 6, 10), labels)[1]).all()
    assert (groups == grouped(table(matrix, labels)).groups).all()


@pytest.mark.parametrize("name", ["patient_id", "subject", "batch_id", "lot"])
@pytest.mark.parametrize("patients", [12, 80])
def test_a_repeating_identifier_makes_groups(random, name, patients):
    matrix, labels, who = visits(random, 1 if name == "lot" else 5, patients)
    frame = table(matrix, labels, **{name: [f"P{each}" for each in who]}).sample(frac=1)
    train = grouped(frame)
    assert kept_whole(who[frame.index], train.groups) == 1
    assert len(set(train.groups)) == patients
    assert name.replace("_", " ") in train.grouped_by[0]
    assert grouped(frame, "random").groups is None


def test_an_owner_is_no_input_but_a_code_that_only_helps_is_no_group(random):
    matrix, _, who = visits(random, 5, patients=20, each=30)
    shop = random.integers(40, size=len(who))
    labels = (random.random(len(who)) < 0.3 + 0.4 * (shop % 2)).astype(int)
    frame = table(matrix, labels, subject=[f"S{n}" for n in who], shop=[f"K{n}" for n in shop])
    train = grouped(frame)
    assert ("subject" in train.columns, "shop" in train.columns) == (False, True)
    assert len(set(train.groups)) == 20
    assert "subject" in grouped(frame, keep=["subject"]).columns


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_drifting_readings_score_near_chance(random, is_shuffled):
    labels = np.repeat(random.permutation([0] * 40 + [1] * 20), 20)
    matrix = random.normal(size=(len(labels), 10)).cumsum(0)
    times = pd.date_range("2024-03-04", periods=len(labels), freq="min").astype(str)
    frame = table(matrix, labels, taken=times).sample(frac=1, random_state=0)
    frame = frame if is_shuffled else frame.sort_index()
    matrix, labels = matrix[frame.index], labels[frame.index]
    assert by_heart(matrix, labels, None) > 0.9
    assert by_heart(matrix, labels, grouped(frame).groups) < 0.65


def test_one_recording_a_class_is_cut_into_blocks_with_a_warning(random):
    labels = np.repeat([0, 1, 2], 200)
    with pytest.warns(RotaframeWarning, match="only for more of the same"):
        _, groups = related_rows(random.normal(size=(600, 6)).cumsum(0), labels)
    assert (np.diff(groups) >= 0).all()
    assert (assign_folds(labels, 4, 0, groups) >= 0).all()


def test_blocks_can_be_asked_for(random):
    _, groups = related_rows(random.normal(size=(400, 3)), np.arange(400) % 2, how="blocks")
    assert set(np.diff(groups)) == {0, 1}
    assert 6 <= groups.max() + 1 <= 12


@pytest.mark.parametrize(("width", "decimals"), [(4, 12), (10, 3), (300, 12)])
def test_rows_made_by_smote_are_left_out(random, width, decimals):
    labels = np.repeat([0, 1], [600, 40])
    matrix = random.normal(size=(640, width)) * random.uniform(1, 30, width)
    matrix, labels = SMOTE(random_state=0).fit_resample(matrix, labels)
    order = random.permutation(len(labels))
    with pytest.warns(RotaframeWarning, match="SMOTE"):
        rows, _ = related_rows(matrix[order].round(decimals), labels[order])
    assert (order[rows] < 640).sum() == 640
    assert len(rows) < 660


def test_texts_that_differ_in_case_or_by_a_word_share_a_group(random):
    words = ["".join(random.choice(list("abcdefghij"), 5)) for _ in range(300)]
    texts = [" ".join(random.choice(words, 10)) for _ in range(60)]
    labels = np.arange(60) % 2
    alone = Samples.of("texts", Texts(np.array(texts, object)), labels)
    assert find_related(alone).groups is None
    copies = [*texts, *map(str.upper, texts), *(f"{text}, thanks!" for text in texts)]
    samples = Samples.of("texts", Texts(np.array(copies, object)), np.tile(labels, 3))
    assert find_related(samples).groups.tolist() == list(range(60)) * 3


def photos(random, change, each, cache, *, is_shuffled):
    """Samples of `each` changed views of 48 scenes, and the scene that each one shows."""
    pictures = []
    for scene in range(48):
        blots = Image.fromarray(random.integers(20, 220, (5, 5, 3), dtype=np.uint8))
        for view in range(each):
            change(blots.resize((80, 80), Image.BICUBIC), view).save(file := io.BytesIO(), "JPEG")
            name = random.integers(10**9) if is_shuffled else 6 * scene + view
            pictures.append(ImageBytes(f"{name}.jpg", file.getvalue()))
    order = random.permutation(len(pictures))
    samples = Samples.of("photos", Images.of(pictures), np.arange(len(order)) // each // 16)
    samples = replace(samples.take(order), positions=np.arange(len(order)))
    return screen(samples, cache)[0], order // each


@pytest.mark.parametrize(
    "change",
    [
        lambda image, view: image.point(lambda level: level * (0.8 + 0.1 * view)),
        lambda image, view: image.resize((40 + 20 * view,) * 2),
        lambda image, view: (ImageOps.mirror(image) if view % 2 else image).rotate(90 * view),
    ],
)
def test_edited_copies_of_a_photo_share_a_group_in_any_order(random, change, tmp_path):
    samples, scenes = photos(random, change, 4, tmp_path, is_shuffled=True)
    groups = find_related(samples).groups
    assert kept_whole(scenes, groups) == 1
    assert len(set(groups)) > 36


def test_frames_of_a_moving_camera_are_found_by_their_names(random, tmp_path):
    def pan(image, view):
        return image.crop((5 * view, 2 * view, 50 + 5 * view, 50 + 2 * view))

    samples, scenes = photos(random, pan, 6, tmp_path, is_shuffled=False)
    found = find_related(samples)
    assert kept_whole(scenes, found.groups) > 0.9
    assert len(set(found.groups)) >= 12
    assert "by file name" in found.grouped_by[0]
    assert find_related(photos(random, pan, 1, tmp_path, is_shuffled=False)[0]).groups is None


def test_frames_of_a_moving_camera_are_found_without_their_names(random, tmp_path):
    def pan(image, view):
        return image.crop((4 * view, 2 * view, 50 + 4 * view, 50 + 2 * view))

    samples, scenes = photos(random, pan, 6, tmp_path, is_shuffled=True)
    groups = find_related(samples).groups
    assert kept_whole(scenes, groups) > 0.8
    assert len(set(groups)) > 24


def test_tuning_validates_on_whole_groups(random):
    matrix, labels, who = visits(random, 0.3)
    train, val = hold_out({"train": grouped(table(matrix, labels))}, 0.1, seed=0)
    assert set(val.labels) == {0, 1}
    assert not set(who[train.positions]) & set(who[val.positions])
