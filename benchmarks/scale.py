"""Time and memory as data grows, start-up, updates and kills. Each command has its own --help."""

import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from cyclopts import App
from PIL import Image

import rotaframe

HERE = Path(__file__).parents[1]

app = App(help=__doc__)


def measured(*arguments, cache, checkout=HERE):
    """Run a command of rotaframe, and say what it took."""
    variables = {"ROTAFRAME_CACHE": str(cache), "PYTHONPATH": str(checkout.resolve() / "src")}
    process = subprocess.Popen(
        [sys.executable, "-m", "rotaframe", *map(str, arguments)],
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    seconds = usage.ru_utime + usage.ru_stime
    return f"{arguments[0]}: {seconds:.1f} processor seconds, {usage.ru_maxrss / 1024:.0f} MB"


def write_images(root, count, classes=20):
    generator = np.random.default_rng(count)
    colours = generator.integers(40, 215, (classes, 3))
    shares = 1 / np.arange(1, classes + 1)
    for label in range(classes):
        (root / str(label)).mkdir(parents=True)
    for number, label in enumerate(generator.choice(classes, count, p=shares / shares.sum())):
        pixels = colours[label] + generator.integers(-40, 40, (32, 32, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(root / str(label) / f"{number}.jpg")


def write_table(file, rows, classes=10):
    """Twelve numbers, one with gaps; two categories; True/False; and a date."""
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(classes, 12)) / 2
    shares = 0.5 ** np.arange(classes)
    labels = generator.choice(classes, rows, p=shares / shares.sum())
    numbers = centres[labels] + generator.normal(size=(rows, 12))
    numbers[generator.random(rows) < 0.05, 0] = np.nan
    days = pd.to_timedelta(generator.integers(1000, size=rows), unit="D")
    pd.DataFrame(numbers.round(3)).add_prefix("x").assign(
        region=np.char.add("r", ((labels + generator.integers(12, size=rows)) % 20).astype(str)),
        plan=generator.choice(["free", "basic", "pro"], rows),
        late=generator.random(rows) < 0.1 + labels / 20,
        opened=pd.Timestamp("2020-01-01") + days,
        label=labels,
    ).to_csv(file, index=False)


def grow(write, name, sizes, *flags):
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            data, run = Path(scratch, name), Path(scratch, "run")
            write(data, size)
            for words in (
                ["inspect", data],
                ["train", data, "--out", run, *flags],
                ["predict", run, data],
            ):
                print(f"{size:,},", measured(*words, cache=Path(scratch, words[0])), flush=True)


@app.command
def images(*sizes: int):
    """`inspect`, `train` and `predict` on so many JPEGs, with a frozen ResNet-20 at 8 px."""
    flags = "--backbone=resnet20", "--tune=frozen", "--image-size=8"
    grow(write_images, "data", sizes or (10_000, 100_000), *flags)


@app.command
def table(*sizes: int):
    """`inspect`, `train` and `predict` on a mixed table of so many rows."""
    grow(write_table, "data.csv", sizes or (100_000, 300_000, 1_000_000))


@app.command
def startup(data: Path, *others: Path):
    """`predict` on one row, text and photo, and `update` of 10,000 cached images.

    Args:
        data: The folder that docs/benchmarks.md describes.
        others: The roots of other checkouts to time too, such as the last release.
    """
    sets = {"row": data / "tables/yeast", "text": data / "text/hint3-curekart"}
    small = ["--image-size", 14, "--all-images", "--mirror", "never"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        jobs = {"photo": ([scratch / "photos", *small], scratch / "photo.jpg")}
        write_images(scratch / "photos", 10_000)
        Image.open(next(scratch.glob("photos/0/*"))).resize((1600, 1200)).save(jobs["photo"][1])
        (labels := scratch / "labels.csv").write_text("path,label\nphoto.jpg,0\n")
        for kind, folder in sets.items():
            jobs[kind] = [folder / "train.csv"], scratch / f"{kind}.csv"
            pd.read_csv(folder / "test.csv").head(1).to_csv(jobs[kind][1], index=False)
        for number, checkout in enumerate([HERE, *others]):
            out = scratch / str(number)
            where = {"checkout": checkout, "cache": out / "cache"}
            for kind, (training, new) in jobs.items():
                measured("train", *training, "--out", out / kind, **where)
                print(f"{checkout}, one {kind},", measured("predict", out / kind, new, **where))
            flags = "--labels", labels, "--out", out / "new"
            updating = measured("update", out / "photo", *flags, **where)
            print(f"{checkout},", updating, flush=True)


@app.command
def update(folder: Path, *, added: float = 0.2, seeds: int = 3):
    """Test accuracy after `update` has added some of the rows, against training on all afresh.

    Args:
        folder: Holds train.csv and test.csv.
        added: The share of each class to add.
        seeds: Of the rows that are added, and of the runs.
    """
    rows, found = pd.read_csv(folder / "train.csv"), []
    for seed in range(seeds):
        late = rows.groupby("label").sample(frac=added, random_state=seed)
        options = {"test": folder / "test.csv", "seed": seed, "split_seed": seed, "quiet": True}
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            rows.drop(late.index).to_csv(scratch / "first.csv", index=False)
            runs = {
                "before": rotaframe.train(scratch / "first.csv", scratch / "before", **options),
                "updated": rotaframe.update(scratch / "before", late, scratch / "new", quiet=True),
                "afresh": rotaframe.train(folder / "train.csv", scratch / "afresh", **options),
            }
            found.append({k: 100 * r.scores["test"]["balanced_accuracy"] for k, r in runs.items()})
    print(pd.DataFrame(found).agg(["mean", "std"]).round(2))


@app.command
def classes(*, rows: int = 437_000, width: int = 512, count: int = 8142):
    """Fit the estimator to synthetic embeddings, by default of iNaturalist 2018's shape."""
    generator = np.random.default_rng(0)
    centres = 0.25 * generator.standard_normal((count, width), dtype=np.float32)

    def embeddings(labels):
        features = generator.standard_normal((len(labels), width), dtype=np.float32)
        for start in range(0, len(labels), 10_000):
            features[start : start + 10_000] += centres[labels[start : start + 10_000]]
        return features

    shares = 1 / (np.arange(count) + 80)
    counts = 2 + generator.multinomial(rows - 2 * count, shares / shares.sum())
    labels = np.repeat(np.arange(count), counts)
    features, started = embeddings(labels), time.process_time()
    model = rotaframe.RotatedFrameClassifier().fit(features, labels)
    seconds = time.process_time() - started
    accuracy = model.score(embeddings(np.arange(count)), np.arange(count))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"classes of {counts.max()} down to {counts.min()}: fitted in {seconds:.1f} s")
    print(f"{peak:.2f} GB for the whole process; {accuracy:.1%} balanced")


@app.command
def kills(count: int = 20):
    """Kill a run at so many random moments, and compare its model with an unbroken run's."""
    from sklearn.datasets import load_digits

    from rotaframe import resume, train
    from rotaframe.tuning import loop

    # Checkpoints at every chance, so that some kills land inside a write.
    loop.SECONDS_BETWEEN_CHECKPOINTS = 0
    # S-OPT and a second stage: the most state that a run can have.
    options = {"backbone": "resnet20", "method": "crt", "tune": "rotate", "augment": "shift"}
    options |= {"rotation": {"sample": 0.25, "round_steps": 13}, "epochs": 8, "batch_size": 32}

    def work(out):
        resume(out) if (out / "run.json").exists() else train(data, out, **options)

    def is_killed(out, seconds=None):
        """Runs in a forked process, which starts at once."""
        process = multiprocessing.get_context("fork").Process(target=work, args=(out,))
        process.start()
        process.join(seconds)
        was_alive = process.is_alive()
        process.kill()
        process.join()
        if not was_alive and process.exitcode:
            sys.exit("A run failed.")
        return was_alive

    def weights(run):
        return [file.read_bytes() for file in sorted((run / "model").rglob("*.safetensors"))]

    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        scratch, digits = Path(name), load_digits()
        np.savez(data := scratch / "digits.npz", x=15 * digits.images[:900], y=digits.target[:900])
        started = time.monotonic()
        is_killed(scratch / "unbroken")
        longest, killed, same = (time.monotonic() - started) / 3, 0, []
        while killed < count:
            out = scratch / f"broken-{len(same)}"
            while is_killed(out, random.uniform(0, longest) if killed < count else None):
                killed += 1
            same.append(weights(out) == weights(scratch / "unbroken"))
        print(f"{killed} kills over {len(same)} runs; identical to the unbroken run: {same}")


if __name__ == "__main__":
    app()
