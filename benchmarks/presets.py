"""The default run and the presets, each from an empty cache, beside tuned logistic regression.

The peer gets the run's own backbones and images. Its minutes are those of extracting their features
and tuning it, so it pays nothing for finding them. Figures go into RESULTS.json as they come, and
are drawn in RESULTS.png. Run it again to go on.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from peers import logistic_regression
from sklearn.metrics import balanced_accuracy_score

from rotaframe import load
from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading
from rotaframe.evaluation.plots import BLUE, ORANGE, new_figure
from rotaframe.files import read_json, write_json
from rotaframe.runs.fitting.rounds import rows_used
from rotaframe.runs.stored.model import Model
from rotaframe.studies.plots import add_legend

FLAGS = {"default": [], "fast": ["--preset", "fast"], "best": ["--preset", "best"]}
SCORES = ("balanced_accuracy", "many", "medium", "few")


def measure(data, name, runs):
    folder, cache = runs / f"{data.name}-{name}", runs / f"{data.name}-{name}-cache"
    if not folder.exists():
        flags = [data / "train", "--out", folder, "--cache", cache, *FLAGS[name]]
        subprocess.run([sys.executable, "-m", "rotaframe", "train", *map(str, flags)], check=True)
    results, model = read_json(folder / "results.json"), Model.open(folder / "model")
    train, test = (read_held_out(data / split, Reading()) for split in ("train", "test"))
    train, machine = train.take(rows_used(train, results["chosen"])), model.machine_for("cpu")

    started = time.monotonic()
    test_features = model.features(test, machine, cache).numpy()
    speed = len(test) / (time.monotonic() - started)
    scores = load(folder).evaluate(data / "test", cache=cache)

    features, started = model.features(train, machine, cache).numpy(), time.monotonic()
    peer, _ = logistic_regression(features, train.labels)
    peer_seconds = time.monotonic() - started + len(train) / speed
    return {
        "minutes": results["seconds"] / 60,
        "images": len(train),
        "input_sizes": {each.title: each.preprocess.size for each in model.encoders},
        "chosen": results["chosen"],
        "test": {key: scores[key] for key in SCORES},
        "logistic_regression": {
            "minutes": peer_seconds / 60,
            "balanced_accuracy": balanced_accuracy_score(test.labels, peer.predict(test_features)),
        },
    }


def draw(figures):
    figure, panels = new_figure(len(figures), width=1 + 4.5 * len(figures), height=3.6)
    for axes, (title, runs) in zip(panels, figures.items(), strict=True):
        runs = {name: runs[name] for name in FLAGS if name in runs}
        ours = [(run["minutes"], 100 * run["test"]["balanced_accuracy"]) for run in runs.values()]
        peers = (run["logistic_regression"] for run in runs.values())
        theirs = [(peer["minutes"], 100 * peer["balanced_accuracy"]) for peer in peers]
        axes.plot(*np.transpose(ours), "o-", color=BLUE, label="rotaframe")
        label = "Tuned logistic regression, on the same features"
        axes.plot(*np.transpose(theirs), "s--", color=ORANGE, label=label)
        for name, point in zip(runs, ours, strict=True):
            axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center")
        axes.margins(0.12)
        axes.set(title=title, xlabel="Minutes on two cores", ylabel="Balanced test accuracy (%)")
        axes.set_xlim(left=0)
    add_legend(figure)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders under train/ and test/")
    parser.add_argument("runs", type=Path, help="a folder for the runs and their caches")
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="+", default=list(FLAGS), choices=FLAGS)
    arguments = parser.parse_args()
    keep_freed_memory()  # As the command does, so that the peer extracts as fast.
    file = arguments.results.with_suffix(".json")
    figures = read_json(file) if file.exists() else {}
    of_this_set = figures.setdefault(arguments.data.name, {})
    for name in arguments.only:
        if name not in of_this_set:
            of_this_set[name] = measure(arguments.data, name, arguments.runs)
            write_json(file, figures)
    draw(figures).savefig(file.with_suffix(".png"), dpi=130)


if __name__ == "__main__":
    main()
