"""Time and peak memory of `inspect`, `train` and `predict` as the number of images grows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIZES = (10_000, 100_000)
CLASSES = 20


def write_images(root, count):
    generator = np.random.default_rng(count)
    colours = generator.integers(40, 215, (CLASSES, 3))
    shares = 1 / np.arange(1, CLASSES + 1)
    for label in range(CLASSES):
        (root / str(label)).mkdir(parents=True)
    for number, label in enumerate(generator.choice(CLASSES, count, p=shares / shares.sum())):
        pixels = colours[label] + generator.integers(-40, 40, (32, 32, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(root / str(label) / f"{number}.jpg")


def measure(arguments, cache):
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "rotaframe", *arguments],
        env=os.environ | {"ROTAFRAME_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    processor = usage.ru_utime + usage.ru_stime
    seconds = time.monotonic() - started
    return f"{seconds:.0f} s ({processor:.0f} s of CPU), {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    for count in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            data, run = Path(scratch, "data"), Path(scratch, "run")
            write_images(data, count)
            small = ["--backbone=resnet20", "--tune=frozen", "--image-size=8"]
            for arguments in (
                ["inspect", data],
                ["train", data, "--out", run, *small],
                ["predict", run, data],
            ):
                print(
                    f"{count:,} images, {arguments[0]}:",
                    measure(arguments, Path(scratch, arguments[0])),
                    flush=True,
                )


if __name__ == "__main__":
    main()
