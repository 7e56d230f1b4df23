"""Kill a run twenty times at random moments, and compare its model with an unbroken run's."""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from rotaframe import resume, train
from rotaframe.tuning import loop

KILLS = 20
# S-OPT and a second stage: the most state that a run can have.
OPTIONS = {
    "backbone": "resnet20",
    "method": "crt",
    "tune": "rotate",
    "rotation": {"sample": 0.25, "round_steps": 13},
    "augment": "shift",
    "epochs": 8,
    "batch_size": 32,
}


def work(data, out):
    # Checkpoints at every chance, so that some kills land inside a write.
    loop.SECONDS_BETWEEN_CHECKPOINTS = 0
    resume(out) if (out / "run.json").exists() else train(data, out, **OPTIONS)


def attempt(data, out, seconds=None):
    """Run in a forked process, which starts at once. Return whether it had to be killed."""
    process = multiprocessing.get_context("fork").Process(target=work, args=(data, out))
    process.start()
    process.join(seconds)
    killed = process.is_alive()
    process.kill()
    process.join()
    if not killed and process.exitcode:
        raise SystemExit("A run failed.")
    return killed


def weights(run):
    return [file.read_bytes() for file in sorted((run / "model").rglob("*.safetensors"))]


def main() -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        scratch, digits = Path(name), load_digits()
        np.savez(data := scratch / "digits.npz", x=15 * digits.images[:900], y=digits.target[:900])
        started = time.monotonic()
        attempt(data, scratch / "unbroken")
        longest = (time.monotonic() - started) / 3
        kills, same = 0, []
        while kills < KILLS:
            out = scratch / f"broken-{len(same)}"
            while attempt(data, out, random.uniform(0, longest) if kills < KILLS else None):
                kills += 1
            same.append(weights(out) == weights(scratch / "unbroken"))
        print(f"{kills} kills over {len(same)} runs; identical to the unbroken run: {same}")


if __name__ == "__main__":
    main()
