"""Each tutorial's commands run as they are written, on small data of the layout that it shows."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import write_images
from texts import tickets

PAGES = Path(__file__).parents[1] / "docs/tutorials"


@pytest.fixture
def follow(shell, tmp_path, monkeypatch):
    """Runs a page's commands up to `serve`. Gives what they printed, and the other commands."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        lines = re.findall(r"^```sh\n(.*)\n```", (PAGES / name).read_text("utf-8"), re.M)
        commands, printed = list(map(shlex.split, lines)), ""
        while commands and commands[0][1] != "serve":
            status, out, err = shell(*commands.pop(0)[1:])
            assert status == 0, err
            printed += out + err
        return printed, commands

    return run


def test_species(follow, tiny_dino):
    shutil.copytree(tiny_dino, "facebook/dinov2-small")
    write_images(Path("photos"), {"ant": 30, "bee": 12, "cat": 8})
    Path("groups.csv").write_text("label,group\nant,insects\nbee,insects\ncat,mammals\n")
    for site, counts in {"inshore": (2, 2, 6), "offshore": (6, 4, 0)}.items():
        write_images(Path(site), dict(zip(["ant", "bee", "cat"], counts, strict=True)), len(site))
        (folder := Path("survey", site)).mkdir(parents=True)
        for number, file in enumerate(sorted(Path(site).glob("*/*"))):
            file.rename(folder / f"{number}.png")
    printed, _ = follow("species.md")
    assert re.search(r"inshore, by group.*\nmammals +6 ", printed)
    assert len(pd.read_csv("predictions.csv").broader) == len([*Path("sorted").rglob("*.png")])


def test_tickets(follow, tiny_bert):
    shutil.copytree(tiny_bert, "sentence-transformers/all-MiniLM-L6-v2")
    for seed, name in enumerate(["tickets.csv", "held-back.csv"]):
        texts, queues = tickets((90, 50, 30), seed)
        queues[0] = "login"  # A mistake, for suspects.csv to list.
        ids = [f"T-{seed}{number:04}" for number in range(len(texts))]
        pd.DataFrame({"ticket_id": ids, "text": texts, "queue": queues}).to_csv(name, index=False)
    _, (serve, curl) = follow("tickets.md")
    joined = pd.read_csv("routed.csv").merge(pd.read_csv("held-back.csv"), on="ticket_id")
    assert (joined.label == joined.queue).mean() > 0.9

    command = [sys.executable, "-m", *serve[:-1], "0"]  # Any port that is free.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = HTTPConnection(server.stdout.readline().strip().removeprefix("http://"))
            connection.request("POST", curl[1].removeprefix("localhost:8000"), curl[-1])
            answers = json.load(connection.getresponse())["predictions"]
        finally:
            server.terminate()
    assert [each["label"] in queues for each in answers] == [True, True]


def test_rare_event(follow):
    for seed, name in enumerate(["readings.csv", "held-back.csv", "today.csv"]):
        torque, wear = np.random.default_rng(seed).normal([40, 100], [10, 50], (600, 2)).T
        frame = pd.DataFrame({"Product ID": [f"L{seed}{n:04}" for n in range(600)]})
        frame = frame.assign(Torque=torque.round(1), Wear=wear.round(1))
        outcome = np.where(torque + wear / 10 > 68, "failure", "ok")
        (frame if name == "today.csv" else frame.assign(outcome=outcome)).to_csv(name, index=False)
    page = (PAGES / "rare-event.md").read_text("utf-8")
    Path("costs.csv").write_text(re.search(r"true,predicted,cost\n[^`]*", page)[0])
    printed, _ = follow("rare-event.md")
    assert float(re.search(r"Mean cost: (.*)", printed)[1]) < 5
    alarms = pd.read_csv("alarms.csv")
    assert (alarms.label == outcome).mean() > 0.97
    assert alarms.because[alarms.label == "failure"].str.contains("torque").all()
