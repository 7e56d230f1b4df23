"""A review, as its page sees it."""

import io
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from support import blobs

from rotaframe import InputError, load, train, update
from rotaframe.review import serve
from rotaframe.review.labels_file import LabelsFile

pytestmark = pytest.mark.usefixtures("no_report")

FIXTURES = Path(__file__).parents[1] / "fixtures"


def folders(cards):
    return [Path(card["name"]).parent.name for card in cards]


def ids(cards):
    return [card["id"] for card in cards]


def patients(count, seed):
    """Each has an id, which no model takes."""
    generator = np.random.default_rng(seed)
    ill = np.arange(count) % 3 == 0
    return pd.DataFrame(
        {
            "patient_id": [f"P{seed}{n:03}" for n in range(count)],
            "age": generator.normal(40 + 30 * ill, 5).round(1),
            "pulse": generator.normal(70 + 30 * ill, 5).round(1),
            "label": np.where(ill, "ill", "well"),
        }
    )


@pytest.fixture
def client(pictures, places, client_of):
    with serve(pictures / "run", pictures / "pile", **places) as link:
        yield client_of(link)


def test_the_queues_find_the_wrong_label_the_new_class_and_the_alike(client):
    assert [(c["file"], c["label"]) for c in client.cards("suspects")] == [("stray.png", "ant")]
    group = client.groups("unknown")["Group 1"]
    assert folders(group) == ["dog"] * 6
    assert folders(client.cards("like", sample=group[0]["id"]))[:6] == ["dog"] * 6
    assert folders(client.cards("like", name="cat"))[:3] == ["cat"] * 3
    client.label(group[:1], "dog")
    assert folders(client.cards("like", name="dog"))[:5] == ["dog"] * 5
    assert len(client.cards("useful")) == 20


def test_retraining_is_an_update_and_the_next_review_goes_on_from_it(
    pictures, places, client_of, tmp_path
):
    with serve(pictures / "run", pictures / "pile", **places) as link:
        client = client_of(link)
        dogs = [card for card in client.cards("useful") if "dog" in folders([card])]
        client.label(dogs[:4], "=dog")
        client.label(client.cards("suspects"), "bee")
        client("retrain")
        changes = client.settled()["retraining"]["changes"]
        assert {card["candidates"][0][0] for card in client("cards", ids=ids(dogs))} == {"=dog"}
        # Suspects go by the held-out scores of the run's own samples, so those must be new too.
        assert "=dog" in dict(client("cards", ids=[0])[0]["candidates"])
        (tmp_path / "labels.csv").write_bytes(client.get("labels.csv"))
    assert (changes["added"], changes["corrected"]) == (4, 1)
    assert ",'=dog" in (tmp_path / "labels.csv").read_text()
    updated = update(pictures / "run", tmp_path / "labels.csv", tmp_path / "updated")
    assert updated.scores == load(places["out"]).scores

    with serve(pictures / "run", pictures / "pile/dog", **places) as link:
        assert folders(client_of(link).cards("predicted", name="=dog")) == ["dog"] * 2
    with serve(pictures / "run", **places) as link:
        state = client_of(link).settled()
    assert (state["queues"]["yours"], state["untrained"], state["notices"]) == (5, False, [])
    with (
        pytest.raises(InputError, match="holds something else"),
        serve(pictures / "run", **places | {"out": updated.folder}),
    ):
        pass


def test_only_the_link_opens_it_and_only_its_samples(client, client_of):
    parts = urlsplit(client.link)
    assert parts.hostname == "127.0.0.1"
    assert client.get("images/0/small").startswith(b"\x89PNG")
    stranger = client_of(f"http://{parts.netloc}/")
    for ask, status in [
        (lambda: stranger.get(""), 403),
        (lambda: stranger.get("another/images/0/small"), 403),
        (lambda: client.get("state", Host="other.example"), 400),
        (lambda: client.get("labels", {"labels": {0: "x"}}, Origin="http://other.example"), 403),
        (lambda: client.get("images/9999/small"), 404),
        (lambda: client.get("page/../server.py"), 404),
        (lambda: client("labels", labels={-1: "ant"}), 404),
        (lambda: client("labels", labels={0: "  "}), 409),
        (lambda: client("queue", queue="other"), 400),
        (lambda: client("queue", queue="class"), 400),
        (lambda: client("queue", queue="like"), 400),
        (lambda: client("remove", ids=[9999]), 404),
        (lambda: client("retrain"), 409),
    ]:
        with pytest.raises(HTTPError) as refusal:
            ask()
        assert refusal.value.code == status
    assert client("state")["revision"] == 0


def test_a_port_in_use_a_missing_path_and_a_foreign_file_are_named(pictures, shell, tmp_path):
    run, labels = pictures / "run", tmp_path / "labels.sqlite"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in shell("review", run, "--port", taken.getsockname()[1])[2]
    assert "gone does not exist" in shell("review", run, "gone", "--labels", labels)[2]
    (mine := tmp_path / "mine.csv").write_text("path,label\n")
    assert "not a" in shell("review", run, "--labels", mine)[2]
    assert mine.read_text() == "path,label\n"
    LabelsFile(labels).close()
    with closing(sqlite3.connect(labels)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "Upgrade rotaframe" in shell("review", run, "--labels", labels)[2]


def test_labels_follow_files_that_move_and_copies_and_faults_are_left_out(
    pictures, places, client_of, tmp_path
):
    pile = shutil.copytree(pictures / "pile/dog", tmp_path / "pile")
    shutil.copy(pictures / "data/cat/0.png", pile / "trained.png")
    (pile / "broken.png").write_text("no image")
    with serve(pictures / "run", pile, **places) as link:
        client = client_of(link)
        cards = sorted(client.cards("useful"), key=lambda card: card["file"])
        assert [card["file"] for card in cards] == [f"{n}.png" for n in range(6)]
        assert "broken.png" in client("state")["notices"][-1]
        client.label(cards[:2], "dog")
    (pile / "0.png").rename(pile / "renamed.png")
    shutil.copy(pictures / "pile/ant/0.png", pile / "1.png")
    with serve(pictures / "run", pile, **places) as link:
        client = client_of(link)
        assert [card["file"] for card in client.cards("yours")] == ["renamed.png"]
        assert "1 saved labels are kept but not used" in client("state")["notices"][-1]


def test_paging_while_labelling_meets_each_sample_once(places, client_of, tmp_path):
    np.savez(tmp_path / "pile.npz", x=blobs([100, 30, 20], noise=2, seed=1)[0])
    train(data := blobs([30, 20, 3], noise=2), tmp_path / "run")
    with serve(tmp_path / "run", tmp_path / "pile.npz", data=data, **places) as link:
        client, shown = client_of(link), []
        while cards := client.cards("useful", shown=shown):
            shown += [card["id"] for card in cards]
            client.label(cards[::2], "0")
    assert sorted(shown) == list(range(53, 203))


def test_rows_show_every_column_and_keep_their_labels_when_renamed_and_sorted(
    places, client_of, tmp_path
):
    patients(60, 0).to_csv(tmp_path / "data.csv", index=False)
    run = train(tmp_path / "data.csv", tmp_path / "run").folder
    new = patients(30, 1).drop(columns="label").assign(note=lambda t: "saw " + t["patient_id"])
    new.to_csv(tmp_path / "new.csv", index=False)
    with serve(run, tmp_path / "new.csv", **places) as link:
        client = client_of(link)
        client.label(cards := client.cards("useful")[:10], "ill")
        whole = [dict(card["cells"]) for card in client("cards", ids=ids(cards), whole=True)]
        surest = client.cards("predicted", name="ill")[0]
        while (because := json.loads(client.get(f"reasons/{surest['id']}"))["because"]) is None:
            time.sleep(0.05)
    assert because
    assert set(because) <= {f"{key} = {float(cell):g}" for key, cell in surest["cells"][1:]}
    given = {cells["patient id"] for cells in whole}
    assert all(cells["note"] == f"saw {cells['patient id']}" for cells in whole)

    (tmp_path / "new.csv").unlink()
    new.sort_values("age").to_csv(tmp_path / "march.csv", index=False)
    with serve(run, tmp_path / "march.csv", **places) as link:
        (tmp_path / "labels.csv").write_bytes(content := client_of(link).get("labels.csv"))
    table = pd.read_csv(io.BytesIO(content))
    assert set(table["patient id"]) == given
    assert (table["note"] == "saw " + table["patient id"]).all()
    assert update(run, tmp_path / "labels.csv", tmp_path / "updated").changes.added == 10


def test_a_tight_group_beside_a_class_is_unknown_though_none_of_it_is_strange(
    places, client_of, tmp_path
):
    data, generator = blobs([60, 60, 60], width=32), np.random.default_rng(0)
    # A typical sample of the first class, ten times over with little scatter.
    unseen = blobs([1], width=32, seed=2)[0] + generator.normal(0, 0.25, (10, 32))
    pile = np.r_[blobs([40, 40, 40], width=32, seed=1)[0], unseen.astype("f")]
    np.savez(tmp_path / "pile.npz", x=pile)
    train(data, tmp_path / "run")
    with serve(tmp_path / "run", tmp_path / "pile.npz", data=data, **places) as link:
        first = client_of(link).groups("unknown")["Group 1"]
    assert set(ids(first)) >= set(range(300, 310))
    assert sum(card["status"] == "unknown" for card in first) < 5


def test_a_fault_of_the_server_is_logged_without_the_token(client, caplog, monkeypatch):
    monkeypatch.setattr("rotaframe.review.routes.rendered", lambda *_: 1 / 0)
    with pytest.raises(HTTPError, match="500"):
        client.get("images/0/small")
    assert "ZeroDivisionError" in caplog.text
    assert urlsplit(client.link).path.strip("/") not in caplog.text


@pytest.mark.parametrize("fixture", ["labels-1", "labels-2"])
def test_each_labels_format_opens_with_a_run_that_has_no_held_out_scores(
    client_of, tmp_path, fixture
):
    release = shutil.copytree(FIXTURES / "release-3", tmp_path / "release")
    shutil.copy(FIXTURES / fixture / "labels.sqlite", release / "table.labels.sqlite")
    with serve(release / "table", data=release / "table.csv") as link:
        client = client_of(link)
        found = {card["file"]: card["label"] for card in client.cards("yours")}
        assert found == {"table.csv[0]": "z", "table.csv[1]": "né"}
        assert [card["file"] for card in client.cards("skipped")] == ["table.csv[3]"]
        assert not client("state")["has_suspects"]
        client("remove", ids=ids(client.cards("yours") + client.cards("skipped")))
    with serve(release / "table", data=release / "table.csv") as link:
        assert client_of(link).cards("yours") == client_of(link).cards("skipped") == []


def test_a_saved_label_survives_a_kill(pictures, places, client_of):
    command = [sys.executable, "-m", "rotaframe", "review", pictures / "run"]
    flags = ["--labels", places["labels"], "--out", places["out"]]
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            client_of(server.stdout.readline().strip()).label([{"id": 0}], "cat")
        finally:
            server.kill()
    with closing(sqlite3.connect(places["labels"])) as database:
        saved = database.execute("SELECT path, label FROM labels").fetchall()
    assert saved == [(str(pictures / "data/ant/0.png"), "cat")]
