"""A review that starts without a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import normalize
from support import blobs, write_images
from texts import tickets

from rotaframe import InputError, load, update
from rotaframe.review import serve
from rotaframe.review.grouping import MOST_IN_A_GROUP, groups_to_name

pytestmark = pytest.mark.usefixtures("no_report")


def is_optimistic(run):
    return any(
        "optimistic" in w for w in json.loads((run / "results.json").read_text())["warnings"]
    )


@pytest.mark.parametrize("common", [200, 3000])
def test_groups_are_pure_and_a_rare_class_comes_up_before_a_common_one_repeats(common):
    features, labels = blobs([common, 100, 30, 4], width=64, noise=0.4)
    groups = groups_to_name(
        normalize(features - features.mean(0)), np.arange(len(labels)), labels[:0]
    )
    rows = np.concatenate(groups)
    assert len(set(rows)) == len(rows) > 0.8 * len(labels)
    assert max(map(len, groups)) <= MOST_IN_A_GROUP
    assert np.mean([len(set(labels[group])) == 1 for group in groups]) > 0.95
    assert 3 in {label for group in groups[:5] for label in labels[group]}


def test_a_score_is_called_optimistic_until_a_random_sample_is_checked(places, client_of, tmp_path):
    features, labels = blobs([90, 40, 20])
    np.savez(tmp_path / "pile.npz", x=features)

    def label_truly(cards):
        client("labels", labels={card["id"]: f"kind {labels[card['id']]}" for card in cards})

    with serve(tmp_path / "pile.npz", **places) as link:
        client = client_of(link)
        groups = list(client.groups().values())
        label_truly(groups[0])
        assert client.settled()["model"] == 0
        label_truly([card for group in groups[1:5] for card in group])
        assert client.settled()["is_optimistic"]
        assert is_optimistic(places["out"])
        label_truly(groups[5])
        assert client.settled()["model"] == 1
        label_truly(client.cards("useful"))
        assert client.settled()["model"] == 2
        cards = client.cards("useful")
        assert np.mean([c["candidates"][0][0] == f"kind {labels[c['id']]}" for c in cards]) > 0.8
        label_truly(client.cards("random")[1:])
        client("retrain")
        assert client.settled()["is_optimistic"]
    assert is_optimistic(update(places["out"], None, tmp_path / "updated").folder)

    with serve(tmp_path / "pile.npz", **places) as link:
        client = client_of(link)
        assert not client.settled()["untrained"]
        (last,) = client.cards("random")
        label_truly([last])
        client("retrain")
        state = client.settled()
    assert not state["is_optimistic"]
    assert not is_optimistic(places["out"])
    assert load(places["out"]).scores["test"]["samples"] == 30
    assert state["retraining"]["changes"]["added"] == state["queues"]["yours"] - 30


def test_class_folders_start_with_the_loose_and_unlabelled_files_as_the_pile(
    tiny_dino, client_of, tmp_path
):
    photos = write_images(tmp_path / "photos", {"ant": 8, "bee": 8, "unlabelled": 5})
    with serve(photos, backbone=tiny_dino, unlabelled=True) as link:
        assert client_of(link).settled()["classes"] == []
    (photos / "ant/0.png").rename(photos / "loose.png")
    with serve(photos, backbone=tiny_dino) as link:
        client = client_of(link)
        assert client.settled()["classes"] == [["ant", 7, 7], ["bee", 8, 8]]
        places = sorted(Path(card["name"]).parent.name for card in client.cards("useful"))
    assert places == ["photos"] + ["unlabelled"] * 5
    assert not is_optimistic(tmp_path / "photos-reviewed")

    shutil.rmtree(photos / "unlabelled")
    (photos / "loose.png").unlink()
    with serve(photos, backbone=tiny_dino) as link:
        assert "Every sample is taken as unlabelled" in client_of(link).settled()["notices"][0]


@pytest.mark.parametrize("labelled", [0, 20])
def test_a_table_of_texts_needs_no_labels(tiny_bert, client_of, tmp_path, labelled):
    table = pd.DataFrame(dict(zip(["message", "label"], tickets(), strict=True)))
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    given = table.assign(label=table["label"][:labelled]) if labelled else table[["message"]]
    given.to_csv(tmp_path / "tickets.csv", index=False)
    truth = dict(table.values)
    with serve(tmp_path / "tickets.csv", backbone=tiny_bert) as link:
        client = client_of(link)
        assert sum(size for _, size, _ in client.settled()["classes"]) == labelled
        client(
            "labels", labels={card["id"]: truth[card["text"]] for card in client.cards("groups")}
        )
        client.settled()
        client("retrain")
        assert client.settled()["retraining"]["state"] == "done"
    assert load(tmp_path / "tickets-reviewed").classes == ("billing", "delivery", "login")


def test_a_label_file_beside_loose_photos_is_read_or_named(tiny_dino, client_of, tmp_path):
    photos = write_images(tmp_path, {"photos": 6}) / "photos"
    (photos / "labels.csv").write_text("path,label\n0.png,ant\n1.png,ant\n")
    with serve(photos, backbone=tiny_dino) as link:
        assert client_of(link).settled()["classes"] == [["ant", 2, None]]
    (photos / "labels.csv").write_text("path,label\n0.png,ant,bee,cat\n")
    with serve(photos, backbone=tiny_dino) as link:
        assert "labels.csv" in client_of(link).settled()["notices"][0]


def test_what_cannot_start_a_review_is_named(pictures, tmp_path):
    for arguments, options, cause in [
        ([tmp_path], {}, "holds no images"),
        ([pictures / "run"], {"image_size": 32}, "--image-size does not apply"),
        ([pictures / "pile"], {"out": pictures / "pile/run"}, "outside it"),
    ]:
        with pytest.raises(InputError, match=cause), serve(*arguments, **options):
            pass
