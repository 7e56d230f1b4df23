"""The main jobs, in a real browser."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from texts import tickets

from rotaframe import load, train
from rotaframe.review import serve

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
MARKUP = '<img src=x onerror="document.title=1">&amp;'

pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed"),
    pytest.mark.usefixtures("no_report"),
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_tab(browser, client_of):
    """Whatever a test does, no script may fail, and nothing may be asked of another address."""
    context, faults = browser.new_context(viewport={"width": 1100, "height": 620}), []

    def open_tab(link):
        client_of(link).settled()
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda each: each.url.startswith(link) or faults.append(each.url))
        page.goto(link)
        expect(page.locator("#heading h1")).not_to_be_empty()
        return page

    yield open_tab
    context.close()
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def search(page, key, text):
    press(page, key)
    page.keyboard.type(text)
    press(page, "Enter")


def expect_saved(page, count):
    expect(page.locator("#saved")).to_have_text(f"{count} label{'s' * (count != 1)} saved")


def test_by_keyboard_alone_a_class_is_found_a_label_mended_and_the_model_retrained(
    pictures, places, open_tab
):
    with serve(pictures / "run", pictures / "pile", **places) as link:
        page = open_tab(link)
        search(page, "g", "unk")
        expect(page.locator("#grid h2").first).to_contain_text("Group 1")
        press(page, "a")
        search(page, "/", "dog")
        expect_saved(page, 6)
        press(page, "]")
        expect(page.locator(".card")).to_have_text(["antor bee?"])
        expect(page.locator("#examples h2")).to_have_text("Known as bee")
        press(page, "1", "r")
        expect(page.locator("#changes")).to_contain_text("6 samples added, 1 label corrected")
        expect(page.locator("#changes tr").nth(1)).to_contain_text("dog0 → 6")
        press(page, "Escape")
        with page.expect_download() as download:
            press(page, "d")
        table = pd.read_csv(download.value.path())
    given = {Path(path).relative_to(pictures).as_posix(): label for path, label in table.values}
    assert given == {f"pile/dog/{n}.png": "dog" for n in range(6)} | {"data/ant/stray.png": "bee"}
    assert load(places["out"]).classes == ("ant", "bee", "cat", "dog")


def test_by_mouse_with_undo_across_a_reload_and_a_second_tab(pictures, places, open_tab):
    with serve(pictures / "run", pictures / "pile", **places) as link:
        page, other = open_tab(link), open_tab(link)
        cards = page.locator(".card")
        cards.nth(0).click()
        cards.nth(2).click(modifiers=["Shift"])
        cards.nth(5).click(modifiers=["ControlOrMeta"])
        page.locator(".candidates button", has_text="cat").click()
        expect(other.locator(".card.yours")).to_have_text(["✓cat"] * 4)
        press(page, "s", "f")
        expect(page.locator("#large .preview img")).to_have_js_property("naturalWidth", 16)
        press(page, "Enter", "Escape")
        expect_saved(page, 5)
        page.reload()
        expect_saved(page, 5)
        expect(cards).to_have_count(21 - 6)
        for _ in range(3):
            page.locator("header [data-do=undo]").click()
        expect(other.locator(".card.yours, .card.skipped")).to_have_count(0)
        page.locator("#classes a", has_text="bee").click()
        page.locator("#tabs button", has_text="More like this").click()
        expect(cards).to_have_count(21)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_label_that_is_not_on_disk_is_not_shown_as_saved(pictures, places, open_tab):
    with serve(pictures / "run", pictures / "pile", **places) as link:
        page = open_tab(link)
        # SQLite cannot write while a folder stands where its journal should go.
        os.mkdir(journal := f"{places['labels']}-journal")  # noqa: PTH102
        press(page, "Enter")
        expect(page.locator("#toast")).to_contain_text("Not saved. Cannot write the labels file")
        expect(page.locator(".card.yours")).to_have_count(0)
        Path(journal).rmdir()
        press(page, "Enter")
        expect(page.locator(".card").first).to_contain_class("yours")
    expect(page.locator("#notices")).to_contain_text("The review has stopped")


def test_texts_and_names_stay_text(tiny_bert, places, open_tab, tmp_path):
    texts, labels = tickets()
    data = pd.DataFrame({"text": texts, "label": labels}).replace("login", MARKUP)
    data.to_csv(tmp_path / "data.csv", index=False)
    pd.DataFrame({"text": [MARKUP]}).to_csv(tmp_path / "pile.csv", index=False)
    train(tmp_path / "data.csv", tmp_path / "run", backbone=tiny_bert)
    with serve(tmp_path / "run", tmp_path / "pile.csv", **places) as link:
        page = open_tab(link)
        expect(page.locator(".card .text")).to_have_text([MARKUP])
        search(page, "/", "onerror")
        expect(page.locator(".card.yours .caption")).to_have_text(f"✓{MARKUP}")
        assert page.locator("img").count() == 1
        assert page.title() == "run · rotaframe review"


def test_rows_are_shown_and_empty_queues_say_why(places, open_tab, tmp_path):
    release = shutil.copytree(Path(__file__).parents[1] / "fixtures/release-3", tmp_path / "old")
    with serve(release / "table", data=release / "table.csv", **places) as link:
        page = open_tab(link)
        expect(page.locator("#empty")).to_contain_text("This model has no held-out scores")
        press(page, "[")
        expect(page.locator("#empty")).to_contain_text("No new samples")
        page.locator("#classes a").first.click()
        expect(page.locator(".card").first.locator(".cells b")).to_have_count(3)
