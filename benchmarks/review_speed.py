"""Time `update` on 10,000 cached images in 100 classes, and `review` on 100,000.

    python benchmarks/review_speed.py FOLDER [--only update|review]

The first call fills FOLDER with 0.6 GB of 500 × 375 JPEGs, a run of the default backbone, and a
cache of synthetic features. All that is timed is the product as it is, in processes of its own.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch
from urllib.request import Request, urlopen

import numpy as np
import psutil
from PIL import Image

CLASSES, TRAINED, NEW, NEW_CLASSES = 100, 10_000, 90_000, 5
ADDED, CORRECTED, REPEATS, CONNECTIONS = 500, 100, 5, 6

# The libraries are imported first, since that takes as long whatever the data.
TIMED_UPDATE = """
import sys, time
from transformers import AutoModel, BitImageProcessor, Dinov2Model
from rotaframe import update
started = time.process_time()
update(*sys.argv[1:], overwrite=True, quiet=True)
print(time.process_time() - started)
"""


def write_images(folder, labels, generator):
    """Files differ by a number after the image's end, which is enough to tell them apart."""
    pictures = []
    for _ in range(20):
        blocks = Image.fromarray(generator.integers(0, 256, (2, 3, 3), np.uint8))
        blocks.resize((500, 375), Image.BICUBIC).save(content := io.BytesIO(), "JPEG", quality=30)
        pictures.append(content.getvalue())
    for label in np.unique(labels):
        (folder / f"class_{label}").mkdir(parents=True, exist_ok=True)
    for row, label in enumerate(labels):
        content = pictures[row % len(pictures)] + f"{folder.name}{row}".encode()
        (folder / f"class_{label}/{row}.jpg").write_bytes(content)


def build(root):
    from rotaframe import train
    from rotaframe.data.kinds.pictures import ImageFile
    from rotaframe.encoders import extraction

    generator, class_of = np.random.default_rng(0), {}
    for name, count, classes in (("data", TRAINED, CLASSES), ("pile", NEW, CLASSES + NEW_CLASSES)):
        shares = 100 ** -np.linspace(0, 1, classes)
        counts = 3 + generator.multinomial(count - 3 * classes, shares / shares.sum())
        write_images(root / name, np.repeat(np.arange(classes), counts), generator)
        for file in (root / name).rglob("*.jpg"):
            class_of[ImageFile(str(file)).digest()] = int(file.parent.name.removeprefix("class_"))

    look_up, filled = extraction.look_up, set()

    def look_up_synthetic(cache, keys, width):
        if width not in filled:
            centres = generator.normal(0, 0.16, (CLASSES + NEW_CLASSES, width)).astype("f")
            cache.put(
                (key, (centres[label] + generator.standard_normal(width, "f")).tobytes())
                for key, label in class_of.items()
            )
            filled.add(width)
        return look_up(cache, keys, width)

    with patch.object(extraction, "look_up", look_up_synthetic):
        train(root / "data", root / "run", cache=root / "cache", all_images=True, quiet=True)


def time_update(root):
    generator = np.random.default_rng(1)
    new, old = (
        generator.choice(sorted((root / name).rglob("*.jpg")), count, replace=False)
        for name, count in (("pile", ADDED), ("data", CORRECTED))
    )
    lines = [f"{file},{file.parent.name}" for file in new] + [f"{file},class_0" for file in old]
    (root / "labels.csv").write_text("\n".join(["path,label", *lines]))
    arguments = [root / "run", root / "labels.csv", root / "updated"]
    for _ in range(3):
        before = sum(os.times()[2:4])
        command = [sys.executable, "-W", "ignore", "-c", TIMED_UPDATE, *arguments]
        work = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(f"update: {work:.1f} s of work, {sum(os.times()[2:4]) - before:.1f} s with imports")


class Client:
    def __init__(self, server):
        self.link, self.process = server.stdout.readline().strip(), psutil.Process(server.pid)

    def get(self, path, body=None):
        content = None if body is None else json.dumps(body).encode()
        with urlopen(Request(self.link + path, content, {"Content-Type": "application/json"})) as r:
            return json.load(r) if r.headers.get_content_subtype() == "json" else r.read()

    def seconds(self):
        return sum(self.process.cpu_times()[:2])

    def wait_for(self, name, is_done):
        """Asking as the page does meanwhile."""
        waits = []
        while not is_done(self.get("state")):
            time.sleep(1)
            started = time.perf_counter()
            self.get("queue", {"queue": "useful"})
            waits.append(1000 * (time.perf_counter() - started))
        print(f"{name} after {self.seconds():.0f} s", end="; ")
        print(f"a queue meanwhile: {np.median(waits):.0f} ms, at worst {max(waits):.0f}")

    def time(self, name, ask):
        before, waits = self.seconds(), []
        for _ in range(REPEATS):
            started = time.perf_counter()
            ask()
            waits.append(1000 * (time.perf_counter() - started))
        work = 1000 * (self.seconds() - before) / REPEATS
        print(f"{name:24}{work:5.0f} ms of work; median wait {np.median(waits):.0f} ms")

    def page(self, **query):
        cards = self.get("queue", query)["cards"]
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(self.get, (f"images/{card['id']}/small" for card in cards)))


def time_review(root):
    (root / "run.labels.sqlite").unlink(missing_ok=True)
    command = [sys.executable, "-m", "rotaframe", "review", root / "run", root / "pile", "--quiet"]
    shutil.rmtree(root / "run-reviewed", ignore_errors=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = Client(server)
            print(f"the link after {client.seconds():.0f} s")
            client.wait_for("all ready", lambda state: not state["progress"])
            queries = {name: {"queue": name} for name in ("useful", "check", "unknown")}
            queries["a class"] = {"queue": "class", "name": "class_0"}
            queries["like a class"] = {"queue": "like", "name": "class_0"}
            queries["like a sample"] = {"queue": "like", "sample": TRAINED + 1}
            for name, query in queries.items():
                client.time(name, lambda query=query: client.get("queue", query))
                client.time("  and its 60 thumbnails", lambda query=query: client.page(**query))
            cards = client.get("queue", {"queue": "useful"})["cards"]
            labels = {card["id"]: Path(card["name"]).parent.name for card in cards}
            client.time("saving 60 labels", lambda: client.get("labels", {"labels": labels}))
            client.get("retrain", {})
            client.wait_for("retrained", lambda state: state["retraining"]["state"] != "running")
            assert client.get("state")["retraining"]["state"] == "done"
            client.wait_for("all scored again", lambda state: not state["progress"])
        finally:
            server.terminate()
            peak = os.wait4(server.pid, 0)[2].ru_maxrss / 2**20
    print(f"peak memory: {peak:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["update", "review"])
    arguments = parser.parse_args()
    if not ((root := arguments.folder.resolve()) / "run/results.json").exists():
        build(root)
    for name, measure in (("update", time_update), ("review", time_review)):
        if arguments.only in (None, name):
            measure(root)


if __name__ == "__main__":
    main()
