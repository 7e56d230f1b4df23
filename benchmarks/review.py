"""How much labelling the review page saves, and how fast it is.

    python benchmarks/review.py labelling DATA [--most 8000] [--image-size 112]
    python benchmarks/review.py unknown DATA [--most 8000] [--image-size 112]
    python benchmarks/review.py limits FOLDER [--pile]
    python benchmarks/review.py update FOLDER

DATA has training and test data. At most `--most` training samples get the features that a review
of them would use, and each of three draws takes nine tenths of those.

FOLDER is filled on first use with 100,000 JPEGs of 500 × 375 (0.6 GB), a run on 10,000 of them,
and a cache of synthetic features. What is timed is the product, in processes of its own.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import time
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.request import Request, urlopen

import numpy as np
import psutil
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import normalize

from rotaframe import RotatedFrameClassifier, train
from rotaframe.console import quietly
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.screening import keep_readable
from rotaframe.encoders import extraction
from rotaframe.review import serve
from rotaframe.review.choosing import most_useful
from rotaframe.review.grouping import groups_to_name
from rotaframe.review.queues import PAGE_SIZE
from rotaframe.review.scores import CANDIDATES
from rotaframe.review.similarity import Similarity
from rotaframe.runs.fitting.unlabelled import default_encoders

DRAWS, SHARE_DRAWN, ACTIONS, INVERSE_TEMPERATURE = 3, 0.9, 750, 14
UNSEEN_CLASSES, OF_EACH_UNSEEN, KNOWN_IN_THE_PILE = 3, 10, 300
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


def embed(arguments):
    """The features and class names of the training data and of the test data, and the encoders."""
    splits = read_source(arguments.folder, Reading(), None)
    rows = np.random.default_rng(0).permutation(len(splits["train"]))[: arguments.most]
    pile, test = keep_readable(splits["train"].take(rows)), keep_readable(splits["test"])
    options = {"image_size": arguments.image_size} if arguments.image_size else {}
    encoders, machine, _ = default_encoders(pile, options, len(pile))
    pairs = [
        (extraction.extract_all(encoders, each, machine, None), np.array(each.classes)[each.labels])
        for each in (pile, test)
    ]
    return *pairs, encoders


def draws(features, names):
    for seed in range(DRAWS):
        generator = np.random.default_rng(seed)
        rows = generator.permutation(len(names))[: int(SHARE_DRAWN * len(names))]
        yield features[rows], names[rows], generator


def name_groups(groups, labels, actions, *, name_strays):
    """The rows that get labels, and the actions that are left."""
    rows = []
    for group in groups:
        is_typical = labels[group] == np.bincount(labels[group]).argmax()
        if (cost := 1 + np.count_nonzero(~is_typical)) > actions:
            break
        actions -= cost
        rows += group[is_typical | name_strays].tolist()
    return np.array(rows), actions


def discriminant(vectors, labels, rows):
    """Every row's likeliest classes and their probabilities, by cosines to whitened class means."""
    classes, own = np.unique(labels[rows], return_inverse=True)
    means = np.array([vectors[rows[own == each]].mean(0) for each in range(len(classes))])
    covariance = np.cov((vectors[rows] - means[own]).T)
    covariance += np.eye(len(covariance)) * covariance.diagonal().mean()
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)
    samples, means = (normalize((each - means.mean(0)) @ whitener) for each in (vectors, means))
    probabilities = softmax(INVERSE_TEMPERATURE * samples @ means.T, axis=1)
    best = np.argsort(-probabilities)[:, :CANDIDATES]
    return classes[best], np.take_along_axis(probabilities, best, 1)


def then_most_useful(vectors, labels, rows, actions):
    """Each page needs a new model. A shrunk linear discriminant stands in, being quick to fit."""
    while actions and len(waiting := np.setdiff1d(np.arange(len(labels)), rows)):
        candidates, probabilities = discriminant(vectors, labels, rows)
        counts, size = np.bincount(labels[rows]), min(actions, PAGE_SIZE)
        chosen = most_useful(candidates[waiting], probabilities[waiting], counts, size)
        rows, actions = np.r_[rows, waiting[chosen]], actions - size
    return rows


def ways_to_label(features, labels, encoders):
    """The rows that each way labels, of a pile in a random order."""
    everything, similarity = np.arange(len(labels)), Similarity(len(labels), encoders)
    similarity.add(everything, features)
    groups = groups_to_name(similarity.vectors, everything, everything[:0])

    def from_groups(actions, *, name_strays):
        rows, left = name_groups(groups, labels, actions, name_strays=name_strays)
        return then_most_useful(similarity.vectors, labels, rows, ACTIONS - actions + left)

    return {
        f"{ACTIONS:,} at random": everything[:ACTIONS],
        f"{2 * ACTIONS:,} at random": everything[: 2 * ACTIONS],
        "Groups": from_groups(ACTIONS, name_strays=True),
        "half Groups, half Most useful": from_groups(ACTIONS // 2, name_strays=True),
        "the same, strays only left out": from_groups(ACTIONS // 2, name_strays=False),
    }


def simulate_labelling(arguments):
    """Naming a group is one action, and each of its strays one more, as is each single label."""
    pile, (test, truth), encoders = embed(arguments)
    found = defaultdict(list)
    for features, names, _ in draws(*pile):
        labels = np.unique(names, return_inverse=True)[1]
        for way, rows in ways_to_label(features, labels, encoders).items():
            model = RotatedFrameClassifier().fit(features[rows], names[rows])
            score = 100 * balanced_accuracy_score(truth, model.predict(test))
            found[way].append((score, len(rows), len(model.classes_)))
    print(f"A pile of {len(names):,}; balanced accuracy on {len(truth):,} test samples")
    for way, values in found.items():
        (score, size, met), spread = np.mean(values, 0), np.std(values, 0, ddof=1)[0]
        print(f"{way:36}{score:5.1f} ± {spread:.1f}  {size:6,.0f} labels, {met:.0f} classes")


def find_unknown(arguments):
    """Hide ten samples of each of three classes, which the run never saw, among 300 of its own."""
    for features, names, generator in draws(*embed(arguments)[0]):
        classes, counts = np.unique(names, return_counts=True)
        unseen = generator.choice(classes[counts >= OF_EACH_UNSEEN], UNSEEN_CLASSES, replace=False)
        known = np.flatnonzero(~np.isin(names, unseen))
        hidden = np.concatenate([np.flatnonzero(names == each)[:OF_EACH_UNSEEN] for each in unseen])
        pile, learnt = np.r_[hidden, known[:KNOWN_IN_THE_PILE]], known[KNOWN_IN_THE_PILE:][:2000]
        with TemporaryDirectory() as scratch:
            np.savez(file := Path(scratch, "pile.npz"), x=features[pile])
            run = train(data := (features[learnt], names[learnt]), Path(scratch, "run"), quiet=True)
            with serve(run.folder, file, data=data, quiet=True) as link:
                while Client(link).get("state")["progress"]:
                    time.sleep(0.2)
                cards = Client(link).get("queue", {"queue": "unknown"})["cards"]
        shown = names[pile[[card["id"] - len(learnt) for card in cards]]]
        is_strange = np.array([card["status"] == "unknown" for card in cards], bool)
        print(f"The first page of Unknown has {len(cards)} samples. Of the unseen classes:")
        for name in unseen:
            offered, strange = (shown == name).sum(), (shown[is_strange] == name).sum()
            print(f"  {name}: {offered}, of which {strange} have the status unknown")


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
    if (root / "run/results.json").exists():
        return
    generator, class_of = np.random.default_rng(0), {}
    for name, count, classes in (("data", TRAINED, CLASSES), ("pile", NEW, CLASSES + NEW_CLASSES)):
        shares = 100 ** -np.linspace(0, 1, classes)
        counts = 3 + generator.multinomial(count - 3 * classes, shares / shares.sum())
        labels = generator.permutation(np.repeat(np.arange(classes), counts))
        write_images(root / name, labels, generator)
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
        options = {"image_size": 112, "all_images": True, "mirror": "never"}
        train(root / "data", root / "run", cache=root / "cache", quiet=True, **options)


def time_update(arguments):
    build(root := arguments.folder.resolve())
    generator = np.random.default_rng(1)
    new, old = (
        generator.choice(sorted((root / name).rglob("*.jpg")), count, replace=False)
        for name, count in (("pile", ADDED), ("data", CORRECTED))
    )
    lines = [f"{file},{file.parent.name}" for file in new] + [f"{file},class_0" for file in old]
    (root / "labels.csv").write_text("\n".join(["path,label", *lines]))
    paths = [root / "run", root / "labels.csv", root / "updated"]
    before = sum(os.times()[2:4])
    command = [sys.executable, "-W", "ignore", "-c", TIMED_UPDATE, *paths]
    work = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"update: {work:.1f} s of work, {sum(os.times()[2:4]) - before:.1f} s with imports")


class Client:
    """Asks what the page would. Seconds and work are the server's processor time."""

    def __init__(self, link, pid=None):
        self.link, self.process = link, psutil.Process(pid)

    def get(self, path, body=None):
        content = None if body is None else json.dumps(body).encode()
        with urlopen(Request(self.link + path, content, {"Content-Type": "application/json"})) as r:
            return json.load(r) if r.headers.get_content_subtype() == "json" else r.read()

    def seconds(self):
        return sum(self.process.cpu_times()[:2])

    def wait_for(self, name, is_done):
        waits, peak = [0], 0
        while not is_done(self.get("state")):
            time.sleep(2)
            started = time.perf_counter()
            self.get("queue", {"queue": "groups"})
            waits.append(1000 * (time.perf_counter() - started))
            peak = max(peak, self.process.memory_info().rss / 1e9)
        print(f"{name} after {self.seconds():.0f} s, in {peak:.2f} GB", end="; ")
        print(f"a queue meanwhile: {np.median(waits):.0f} ms, at worst {max(waits):.0f}")

    def time(self, name, ask):
        before, waits = self.seconds(), []
        for _ in range(REPEATS):
            started = time.perf_counter()
            ask()
            waits.append(1000 * (time.perf_counter() - started))
        work = 1000 * (self.seconds() - before) / REPEATS
        print(f"{name:24}{work:5.0f} ms of work; median wait {np.median(waits):.0f} ms")

    def thumbnails(self, cards):
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(self.get, (f"images/{card['id']}/small" for card in cards)))


def time_review(arguments):
    build(root := arguments.folder.resolve())
    (root / "labels.sqlite").unlink(missing_ok=True)
    shutil.rmtree(root / "reviewed", ignore_errors=True)
    as_a_pile = [root / "data", "--unlabelled", "--image-size", "112", "--cache", root / "cache"]
    command = [sys.executable, "-m", "rotaframe", "review", root / "pile"]
    command[4:4] = as_a_pile if arguments.pile else [root / "run"]
    command += ["--labels", root / "labels.sqlite", "--out", root / "reviewed", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = Client(server.stdout.readline().strip(), server.pid)
            print(f"the link after {client.seconds():.0f} s")
            client.wait_for("all ready", lambda state: not state["progress"])
            cards = client.get("queue", {"queue": "groups"})["cards"]
            client.time(f"{len(cards)} thumbnails", lambda: client.thumbnails(cards))
            labels = {card["id"]: Path(card["name"]).parent.name for card in cards}
            client.time("saving their labels", lambda: client.get("labels", {"labels": labels}))
            client.get("retrain", {})
            client.wait_for("trained", lambda state: state["retraining"]["state"] != "running")
            assert client.get("state")["retraining"]["state"] == "done"
            client.wait_for("all scored", lambda state: not state["progress"])
            name = labels[cards[0]["id"]]
            queries = {q: {"queue": q} for q in ("groups", "useful", "check", "unknown", "random")}
            queries |= {q: {"queue": q, "name": name} for q in ("class", "predicted", "like")}
            for queue, query in queries.items():
                client.time(queue, lambda query=query: client.get("queue", query))
        finally:
            server.terminate()
            peak = os.wait4(server.pid, 0)[2].ru_maxrss * 1024 / 1e9
    print(f"peak memory: {peak:.2f} GB")


def main():
    measures = {
        "labelling": simulate_labelling,
        "unknown": find_unknown,
        "limits": time_review,
        "update": time_update,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--most", type=int, default=8000)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--pile", action="store_true", help="start without the run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with quietly():
        measures[arguments.measure](arguments)


if __name__ == "__main__":
    main()
