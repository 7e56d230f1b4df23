"""What serving a model costs, and whether its reasons are faithful.

    python benchmarks/serving.py load RUN TABLE [--requests N]
    python benchmarks/serving.py reasons RUN TABLE
    python benchmarks/serving.py size BUNDLE

RUN is a run folder or a bundle, of texts or of a table, and TABLE holds new rows for it. `load`
starts `rotaframe serve`, and sends one row a request from 1 client and then from 16. `reasons`
deletes the named words, or takes the named cells from other rows, and then as many others.
`size` adds up the installed files of what a bundle requires, and of pip and setuptools.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from packaging.requirements import Requirement

import rotaframe

ROWS, WARM_UP = 200, 400


def load(folder, frame, requests):
    run, rows = rotaframe.load(folder), json.loads(frame.to_json(orient="records"))
    expected = [run.predict([row], cache=False, quiet=True)[0] for row in rows]
    expected, started, times = json.loads(json.dumps(expected)), time.process_time(), []
    for row in rows:
        start = time.perf_counter()
        run.predict([row], cache=False, quiet=True)
        times.append(time.perf_counter() - start)
    own = 1000 * (time.process_time() - started) / len(rows)
    print(f"In the process: median {1000 * np.median(times):.1f} ms, {own:.1f} ms of processor")
    command = [sys.executable, "-m", "rotaframe", "serve", folder, "--port", "0"]
    server = psutil.Popen(command, stdout=subprocess.PIPE, text=True)

    def client(numbers):
        connection, found = HTTPConnection(address), []
        for number in np.mod(numbers, len(rows)):
            start = time.perf_counter()
            connection.request("POST", "/predict", json.dumps({"inputs": [rows[number]]}).encode())
            is_same = json.load(connection.getresponse()).get("predictions") == [expected[number]]
            found.append((time.perf_counter() - start, is_same))
        return found

    def send(count, clients):
        with ThreadPoolExecutor(clients) as pool:
            return np.concatenate([*pool.map(client, np.array_split(range(count), clients))]).T

    try:
        address = server.stdout.readline().strip().removeprefix("http://")
        send(WARM_UP, 16)
        for clients in (1, 16):
            memory, started = server.memory_info().rss, sum(server.cpu_times()[:2])
            times, is_same = send(requests, clients)
            processor = 1000 * (sum(server.cpu_times()[:2]) - started) / requests
            print(
                f"{clients} clients: median {1000 * np.median(times):.1f} ms, {processor:.1f} ms "
                f"of processor; {requests - is_same.sum():.0f} errors or other answers; memory "
                f"{memory / 2**20:.1f} to {server.memory_info().rss / 2**20:.1f} MB",
                flush=True,
            )
    finally:
        server.terminate()


def reasons(folder, frame):
    run, generator = rotaframe.load(folder), np.random.default_rng(0)
    found = run.predict_frame(frame, explain=True, quiet=True)
    answers = np.arange(len(frame)), list(map(run.classes.index, map(str, found.label)))
    named, others = frame.copy(), frame.copy()
    for row, because in found.because.items():
        if "text" in frame:
            gone = [word.lower() for word in because]
            units = set(re.findall(r"\w+(?:'\w+)?", frame.text[row].lower()))
        else:
            keys = {re.sub(r"[\s_]+", " ", name).lower(): name for name in frame}
            gone, units = [keys[each.partition(" = ")[0]] for each in because], set(frame)
        rest = generator.permutation(sorted(units.difference(gone)))[: len(gone)]
        donor = generator.choice(frame.index)
        for edited, chosen in ((named, gone), (others, rest)):
            for unit in chosen:
                if "text" in frame:
                    edited.loc[row, "text"] = re.sub(
                        rf"(?i)\b{re.escape(unit)}\b", "", edited.text[row]
                    )
                else:
                    edited.loc[row, unit] = frame.loc[donor, unit]
    before = run.predict_proba(frame, prior="uniform", quiet=True)[answers]
    for name, edited in {"named": named, "others": others}.items():
        after = run.predict_proba(edited, prior="uniform", quiet=True)
        fall, changed = np.mean(before - after[answers]), np.mean(after.argmax(1) != answers[1])
        print(
            f"Without the {name}: probability falls by {fall:.3f}; {changed:.1%} of labels change"
        )


def size(folder):
    waiting, found = [*(folder / "requirements.txt").read_text().split(), "pip", "setuptools"], {}
    while waiting:
        needed = Requirement(waiting.pop())
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            package = distribution(needed.name)
            if package.name not in found:
                files = {Path(file.locate()) for file in package.files}
                files = filter(Path.exists, files | {file.parent for file in files})
                found[package.name] = sum(file.stat().st_blocks for file in files) / 2048
                waiting += package.requires or []
    own = sum(file.stat().st_size for file in folder.rglob("*")) / 2**20
    print(f"The bundle: {own:.0f} MB. Its environment: {sum(found.values()):.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["load", "reasons", "size"])
    parser.add_argument("run", type=Path)
    parser.add_argument("table", type=Path, nargs="?")
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.part == "size":
        size(arguments.run)
        return
    frame = pd.read_csv(arguments.table).drop(columns="label", errors="ignore")
    frame = frame.sample(min(ROWS, len(frame)), random_state=0)
    if arguments.part == "load":
        load(arguments.run, frame, arguments.requests)
    else:
        reasons(arguments.run, frame)


if __name__ == "__main__":
    main()
