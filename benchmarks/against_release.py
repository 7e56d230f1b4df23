"""This checkout beside another, such as the last release: time and accuracy of three commands.

The two take turns, each time with an empty cache of features.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = {
    "demo": ["demo"],
    "frozen": ["train", "DATA", "--out", "run", "--image-size", "112"],
    "tuned": ["train", "DATA", "--out", "run", "--tune", "rotate", "--image-size", "56"],
}


def measure(checkout, arguments, seed):
    """Seconds, and balanced test accuracy."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"PYTHONPATH": str(checkout / "src"), "ROTAFRAME_CACHE": scratch}
        command = [sys.executable, "-m", "rotaframe", *arguments, "--seed", str(seed)]
        started = time.perf_counter()
        printed = subprocess.run(
            command, cwd=scratch, env=os.environ | settings, capture_output=True, check=True
        ).stdout.decode()
        seconds = time.perf_counter() - started
        if arguments == ["demo"]:
            return seconds, float(re.search(r"\(rbl\) +([\d.]+)", printed)[1])
        results = json.loads(Path(scratch, "run/results.json").read_text())
        return seconds, 100 * results["scores"]["test"]["balanced_accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("data", type=Path, help="class folders under train/ and test/")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", nargs="+", default=list(COMMANDS), choices=COMMANDS)
    given = parser.parse_args()
    checkouts = {"other": given.other.resolve(), "this": Path(__file__).resolve().parents[1]}
    for name in given.only:
        arguments = [str(given.data.resolve()) if a == "DATA" else a for a in COMMANDS[name]]
        found = {which: [] for which in checkouts}
        for seed in range(given.seeds):
            for which, checkout in checkouts.items():
                found[which].append(measure(checkout, arguments, seed))
        for which, results in found.items():
            seconds, accuracies = zip(*results, strict=True)
            scores = ", ".join(f"{each:.1f}" for each in accuracies)
            print(f"{name}, {which}: {statistics.mean(seconds):.1f} s; {scores}", flush=True)


if __name__ == "__main__":
    main()
