"""The server, as its clients meet it."""

import io
import json
import subprocess
import sys
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest
from support import blobs
from texts import tickets

from rotaframe import train
from rotaframe.serve.request import Asked
from rotaframe.serve.server import make_app

pytestmark = pytest.mark.usefixtures("no_report")

ROWS = [
    {"size": 1.5, "colour": "red", "item_id": "a1"},
    {"size": 9, "colour": None, "item_id": "a2"},
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    sizes = np.random.default_rng(0).normal(np.repeat([1, 9], 20))
    frame = pd.DataFrame({"size": sizes, "colour": ["red", "blue"] * 20, "label": sizes > 5})
    return train(frame, tmp_path_factory.mktemp("run"), quiet=True)


def client(run, token=None):
    return make_app(run._predictor(False), Asked(), token, ["localhost"]).test_client()


def test_answers_and_options_are_those_of_predict(run):
    options = {"top_k": 2, "explain": True, "prior": {"True": 1, "False": 3}}
    found = client(run).post("/predict", json={"inputs": ROWS, **options}).json["predictions"]
    assert found == json.loads(json.dumps(run.predict(ROWS, **options)))
    health = client(run).get("/health").json
    assert (health["classes"], health["inputs"]["size"]) == (["False", "True"], "number")


def test_a_bad_sample_fails_alone_and_is_not_logged(run, capfd):
    bad = [{"size": "secret", "colour": "red"}, {"colour": "red"}, "secret", None, {"size": [1]}]
    response = client(run).post("/predict", json={"inputs": [ROWS[0], *bad, ROWS[1]]})
    found = response.json["predictions"]
    assert [each["label"] for each in found] == ["False", *[None] * 5, "True"]
    assert [each["path"] for each in found] == [f"input[{n}]" for n in range(7)]
    assert ("secret" in found[1]["error"], "size" in found[2]["error"]) == (True, True)
    assert "secret" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not JSON"),
        ("[1]", "inputs"),
        ('{"inputs": "a"}', "inputs"),
        ('{"inputs": [], "top_k": "x"}', "top-k"),
        ('{"inputs": [], "out": "x.csv"}', "no such option"),
        ('{"inputs": [], "prior": "counts.csv"}', "No file is read"),
        ('{"inputs": [], "taxonomy": "tree.csv"}', "No file is read"),
        ('{"inputs": [{"a": 1}]}', "lacks columns"),
    ],
)
def test_a_bad_body_gets_its_cause(run, body, cause):
    response = client(run).post("/predict", data=body)
    assert (response.status_code, cause in response.json["error"]) == (400, True)


def test_embeddings_are_lists_of_numbers(tmp_path):
    run = train(blobs([9, 9], width=3), tmp_path, quiet=True)
    inputs = {"inputs": [[1, 0, 2], [1, 2], [10**400, 0, 0], [0.5, "x", None]]}
    good, *bad = client(run).post("/predict", json=inputs).json["predictions"]
    assert good == run.predict(np.array([[1, 0, 2]]))[0]
    assert all(each["error"] for each in bad)


def test_a_token_or_a_local_name_is_needed(run, shell, monkeypatch):
    headers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer right"}]
    found = [client(run, "right").get("/health", headers=each).status_code for each in headers]
    assert found == [401, 401, 200]
    assert client(run).get("/health", headers={"Host": "other.test"}).status_code == 400
    monkeypatch.delenv("ROTAFRAME_TOKEN", raising=False)
    assert "ROTAFRAME_TOKEN" in shell("serve", run.folder, "--host", "0.0.0.0")[2]


def test_images_are_uploaded_and_never_named(photo_run, photos):
    path = photos / "test/bee/0.png"
    files = [(io.BytesIO(content), "x.png") for content in (path.read_bytes(), b"broken")]
    good, bad = client(photo_run).post("/predict?top_k=2", data={"f": files}).json["predictions"]
    assert good == photo_run.predict(path, top_k=2)[0] | {"path": "x.png"}
    assert bad["error"]
    for named in (str(path), {"image": str(path)}):
        assert client(photo_run).post("/predict", json={"inputs": [named]}).status_code == 400


def test_a_text_that_names_a_file_is_a_text(tiny_bert, tmp_path):
    for number, (text, label) in enumerate(zip(*tickets((8, 8)), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        (file := tmp_path / "data" / label / f"{number}.txt").write_text(text)
    run = train(tmp_path / "data", tmp_path / "run", backbone=tiny_bert, quiet=True)
    inputs = {"inputs": [str(file), {"text": str(file)}]}
    found = client(run).post("/predict", json=inputs).json["predictions"]
    as_text, as_file = run.predict([str(file), file])
    assert {each["row_hash"] for each in found} == {as_text.row_hash} != {as_file.row_hash}


def test_the_command_serves_and_refuses_a_large_body_before_it_is_sent(run):
    command = [sys.executable, "-m", "rotaframe", "serve", run.folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = HTTPConnection(server.stdout.readline().strip().removeprefix("http://"))
            connection.request("POST", "/predict", json.dumps({"inputs": ROWS}))
            assert json.load(connection.getresponse())["predictions"][1]["label"] == "True"
            connection.request("POST", "/predict", headers={"Content-Length": str(2**24 + 1)})
            assert connection.getresponse().status == 413
        finally:
            server.terminate()
