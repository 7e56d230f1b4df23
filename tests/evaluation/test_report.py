"""The report, as a browser sees it."""

import csv
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import blobs, noisy_image

from rotaframe import train

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
HOSTILE = '<img src=x onerror="document.title=1">&amp;{{7*7}}'

PROBE = """<script>addEventListener("load", () => {
  const rows = () => [...document.querySelectorAll("#classes tbody tr")];
  const column = n => rows().map(row => row.cells[n].textContent);
  const names = column(0), heading = document.querySelectorAll("#classes th")[2];
  const [rising, falling] = [0, 1].map(() => { heading.click(); return column(2).map(Number); });
  document.body.textContent = JSON.stringify({
    names, rising, falling, title: document.title,
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    thumbnails: document.querySelectorAll(".gallery img").length,
    overflow: document.documentElement.scrollWidth > innerWidth,
    height: document.documentElement.scrollHeight });
});</script></body>"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


def seen_in_browser(report, scratch):
    text = report.read_text(encoding="utf-8")
    assert not re.search(r'(src|href)="(?!data:)', text)
    (page := scratch / "probed.html").write_text(text.replace("</body>", PROBE), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        CHROMIUM,
        *flags,
        f"--user-data-dir={scratch / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dump = subprocess.run(
        command, capture_output=True, encoding="utf-8", check=True, timeout=120
    ).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dump, re.DOTALL)[1]))


def test_two_classes_with_hostile_names_and_a_wrong_label(tiny_dino, tmp_path):
    generator = np.random.default_rng(0)
    images = np.stack([noisy_image(label, generator) for label in [0] * 30 + [1] * 12])
    run = train((images, [HOSTILE] * 31 + ["=1+1"] * 11), tmp_path / "run", backbone=tiny_dino)
    seen = seen_in_browser(run.folder / "report.html", tmp_path)
    assert (seen["names"], seen["title"]) == (["=1+1", HOSTILE], "run · rotaframe")
    assert (seen["broken"], seen["thumbnails"], seen["overflow"]) == (0, 1, False)
    suspects = (run.folder / "report.html").read_text(encoding="utf-8").split('id="suspects"')[1]
    assert "the arrays[30], counting from 0" in suspects
    _, (path, label, suggested, _) = csv.reader(
        (run.folder / "suspects.csv").read_text().splitlines()
    )
    assert (path, label, suggested) == ("the arrays[30]", HOSTILE, "'=1+1")


def test_hundreds_of_classes_stay_compact_and_sort_by_number(tmp_path):
    counts = [2 + 200 // rank for rank in range(1, 301)]
    run = train(blobs(counts, width=24), tmp_path / "run")
    seen = seen_in_browser(run.folder / "report.html", tmp_path)
    assert seen["rising"] == seen["falling"][::-1] == sorted(counts)
    assert (seen["broken"], seen["overflow"]) == (0, False)
    assert seen["height"] < 6000
