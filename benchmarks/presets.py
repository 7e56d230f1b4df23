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

from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading
from rotaframe.data.screening import keep_readable
from rotaframe.encoders.extraction import extract
from rotaframe.evaluation.metrics import Outcomes, score
from rotaframe.evaluation.plots import BLUE, ORANGE, new_figure
from rotaframe.files import read_json, write_json
from rotaframe.runs.fitting.sampling import rows_used
from rotaframe.runs.stored.model import Model
from rotaframe.runs.stored.runtime import TorchRuntime
from rotaframe.studies.plots import add_legend

FLAGS = {"default": [], "fast": ["--preset", "fast"], "best": ["--preset", "best"]}
LINES = {
    "ours": ("rotaframe", "o-", BLUE, (-14, 7)),
    "peer": ("Tuned logistic regression, on the same features", "s--", ORANGE, (7, -9)),
}
TIMED = 10
"""The peer's extraction is timed on one image in this many."""


class Trial:
    """One run, which is trained if it is not there. Only test images share a cache between runs."""

    def __init__(self, data, name, runs):
        folder, self.test_cache = runs / f"{data.name}-{name}", runs / "test-cache"
        self.cache = runs / f"{folder.name}-cache"
        if not folder.exists():
            flags = ["train", data / "train", "--out", folder, "--cache", self.cache, *FLAGS[name]]
            subprocess.run([sys.executable, "-m", "rotaframe", *map(str, flags)], check=True)
        self.results, self.model = read_json(folder / "results.json"), Model.open(folder / "model")
        self.machine = self.model.machine_for("cpu")
        train, self.test = (read_held_out(data / split, Reading()) for split in ("train", "test"))
        self.used = train.take(rows_used(train, self.results["chosen"]))

    def ours(self):
        model = self.model
        batches = TorchRuntime(model, self.machine, self.test_cache).score([self.test])
        outcomes = Outcomes.of((batch.content for batch in batches), self.test.labels)
        return {
            "minutes": self.results["seconds"] / 60,
            "test": score(outcomes, model.classes.counts),
            "cross_validated": self.results["scores"]["cross_validation"]["balanced_accuracy"],
            "images": len(self.used),
            "input_sizes": {each.title: each.preprocess.size for each in model.encoders},
            "chosen": self.results["chosen"],
        }

    def peer(self):
        train, test = (
            self.model.features(keep_readable(samples, cache), self.machine, cache).numpy()
            for samples, cache in ((self.used, self.cache), (self.test, self.test_cache))
        )
        started = time.monotonic()
        for encoder in self.model.encoders:
            extract(encoder, self.used.take(np.arange(0, len(self.used), TIMED)), self.machine)
        extracting, started = TIMED * (time.monotonic() - started), time.monotonic()
        peer, _ = logistic_regression(train, self.used.labels)
        minutes = (extracting + time.monotonic() - started) / 60
        accuracy = balanced_accuracy_score(self.test.labels, peer.predict(test))
        return {"minutes": minutes, "test": {"balanced_accuracy": accuracy}}


def draw(figures):
    """A panel for each set that has figures on both sides."""
    figures = {title: sides for title, sides in figures.items() if all(sides.values())}
    figure, panels = new_figure(len(figures), width=2 + 4.5 * len(figures), height=3.6)
    for axes, (title, sides) in zip(panels, figures.items(), strict=True):
        for side, (label, style, colour, offset) in LINES.items():
            points = {
                name: (run["minutes"], 100 * run["test"]["balanced_accuracy"])
                for name in FLAGS
                if (run := sides[side].get(name))
            }
            axes.plot(*np.transpose(list(points.values())), style, color=colour, label=label)
            for name, point in points.items():
                axes.annotate(name, point, offset, textcoords="offset points", color=colour)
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
    for side in LINES:
        parser.add_argument(f"--{side}", nargs="*", default=list(FLAGS), choices=FLAGS)
    arguments = parser.parse_args()
    keep_freed_memory()  # As the command does, so that the peer extracts as fast.
    file = arguments.results.with_suffix(".json")
    figures = read_json(file) if file.exists() else {}
    sides = figures.setdefault(arguments.data.name, {side: {} for side in LINES})
    for side, measure in (("ours", Trial.ours), ("peer", Trial.peer)):
        for name in getattr(arguments, side):
            if name not in sides[side]:
                sides[side][name] = measure(Trial(arguments.data, name, arguments.runs))
                write_json(file, figures)
    if all(sides.values()):
        draw(figures).savefig(file.with_suffix(".png"), dpi=130)


if __name__ == "__main__":
    main()
