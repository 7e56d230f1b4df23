import json
import time
from dataclasses import dataclass
from urllib.request import Request, urlopen

import pytest
from support import write_images

from rotaframe import train


@dataclass
class Client:
    """Asks the server what the page would."""

    link: str

    def get(self, path, body=None, **headers):
        content = None if body is None else json.dumps(body).encode()
        request = Request(self.link + path, content, {"Content-Type": "application/json"} | headers)
        with urlopen(request, timeout=60) as response:
            return response.read()

    def __call__(self, path, **body):
        return json.loads(self.get(path, None if path.startswith("state") else body))

    def settled(self):
        for _ in range(2400):
            state = self("state")
            if not state["progress"] and state["retraining"]["state"] != "running":
                assert "stopped reading" not in str(state["notices"])
                return state
            time.sleep(0.05)
        raise TimeoutError(state)

    def cards(self, queue, **query):
        self.settled()
        return self("queue", queue=queue, **query)["cards"]

    def groups(self, queue="groups"):
        self.settled()
        page, groups = self("queue", queue=queue), {}
        for card, heading in zip(page["cards"], page["headings"], strict=False):
            groups.setdefault(heading, []).append(card)
        return groups

    def label(self, cards, name):
        return self("labels", labels={card["id"]: name for card in cards})


@pytest.fixture(scope="session")
def client_of():
    return Client


@pytest.fixture(scope="package")
def pictures(tmp_path_factory, tiny_dino):
    """A run that has a bee among its ants, and a pile with a class that it lacks. Do not change."""
    root = tmp_path_factory.mktemp("pictures")
    write_images(root / "data", {"ant": 40, "bee": 25, "cat": 12})
    (root / "data/bee/0.png").rename(root / "data/ant/stray.png")
    write_images(root / "pile", {"ant": 8, "bee": 4, "cat": 3, "dog": 6}, seed=1)
    train(root / "data", root / "run", backbone=tiny_dino)
    return root


@pytest.fixture
def places(tmp_path):
    return {"labels": tmp_path / "labels.sqlite", "out": tmp_path / "reviewed"}
