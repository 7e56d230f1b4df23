"""The main jobs, and gestures that race with the server, in a real browser."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import write_images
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
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_tab(browser, client_of):
    """Whatever a test does, no script may fail, and nothing may be asked of another address."""
    context, faults = browser.new_context(viewport={"width": 1100, "height": 620}), []
    # Chromium takes a moment to begin intercepting, in which a request slips past a new route.
    # With this one in place before any page loads, later routes hold at once.
    context.route("**/unused", lambda route: route.abort())

    def open_tab(link):
        client_of(link).settled()
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda each: each.url.startswith((link, "blob:")) or faults.append(each.url)
        )
        page.goto(link)
        ready(page)
        return page

    yield open_tab
    context.close()
    assert not faults


@pytest.fixture
def link(pictures, places):
    with serve(pictures / "run", pictures / "pile", **places) as link:
        yield link


@pytest.fixture
def on_disk(link, client_of):
    return lambda: {card["id"]: card["label"] for card in client_of(link).cards("yours")}


def ready(page):
    expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def search(page, key, text):
    press(page, key)
    page.keyboard.type(text)
    press(page, "Enter")


def expect_saved(page, count):
    expect(page.locator("#saved")).to_have_text(f"{count} label{'s' * (count != 1)} saved")
    expect(page.locator("#unsaved")).to_be_empty()


def shown(page):
    """The samples in the inspector."""
    sources = page.locator(".preview img").evaluate_all("all => all.map(each => each.src)")
    return [int(source.split("/")[-2]) for source in sources]


@contextmanager
def held_up(page, route):
    """The server's answers to this route wait until the block ends."""
    held, is_holding = [], True
    page.route(f"**/{route}*", lambda each: held.append(each) if is_holding else each.continue_())
    yield
    is_holding = False
    for each in held:
        each.continue_()


def test_by_keyboard_alone_a_class_is_found_a_label_mended_and_the_model_retrained(
    pictures, places, link, open_tab
):
    page = open_tab(link)
    search(page, "g", "unk")
    expect(page.locator("#grid h2").first).to_contain_text("Group 1")
    press(page, "a")
    search(page, "/", "dog")
    expect_saved(page, 6)
    press(page, "]")
    expect(page.locator(".card")).to_have_text(["antor bee?"])
    expect(page.locator("#examples h2")).to_have_text("Known as bee")
    ready(page)
    press(page, "1", "r")
    expect(page.locator("#changes")).to_contain_text("6 samples added, 1 label corrected")
    expect(page.locator("#changes tr").nth(1)).to_contain_text("dog0 → 6")
    press(page, "Escape")
    expect(page.locator("#empty")).to_contain_text("No suspect labels")
    with page.expect_download() as download:
        press(page, "d")
    table = pd.read_csv(download.value.path())
    given = {Path(path).relative_to(pictures).as_posix(): label for path, label in table.values}
    assert given == {f"pile/dog/{n}.png": "dog" for n in range(6)} | {"data/ant/stray.png": "bee"}
    assert load(places["out"]).classes == ("ant", "bee", "cat", "dog")


def test_by_mouse_with_undo_across_a_reload_and_a_second_tab(link, open_tab):
    page, other = open_tab(link), open_tab(link)
    cards = page.locator(".card")
    cards.nth(1).click()
    cards.nth(5).click(modifiers=["ControlOrMeta"])
    cards.nth(7).click(modifiers=["Shift"])
    page.locator("button", has_text="Other class").click()
    page.locator("#options div", has_text="cat").click()
    expect(other.locator(".card.yours")).to_have_text(["✓cat"] * 4)
    press(page, "s", "f")
    expect(page.locator("#large .preview img")).to_have_js_property("naturalWidth", 16)
    press(page, "Enter", "Escape")
    expect_saved(page, 5)
    page.reload()
    expect(cards).to_have_count(21 - 6)
    page.locator("header [data-do=undo]").click(click_count=3)
    expect(page.locator("#toast")).to_contain_text("and 3 more, not on this page")
    expect(other.locator(".card.yours, .card.aside")).to_have_count(0)
    page.locator("#classes a", has_text="bee").click()
    page.locator("#tabs button", has_text="More like this").click()
    expect(cards).to_have_count(21)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_gesture_labels_once_and_only_what_the_inspector_shows(link, open_tab, on_disk):
    page = open_tab(link)
    for height in (10, 60, 120):  # The large view's candidates come to lie under these.
        page.locator(".preview").dblclick(position={"x": 120, "y": height})
        expect(page.locator("#large")).to_be_visible()
        press(page, "Escape")
    seen = shown(page)
    page.locator(".actions .main").dblclick()
    expect_saved(page, 1)
    assert list(on_disk()) == seen

    selected = shown(page)
    press(page, "Space", "ArrowRight", "ArrowRight")
    assert shown(page) == selected
    press(page, "1")
    expect_saved(page, 2)
    assert set(on_disk()) == {*seen, *selected}

    with held_up(page, "queue"):
        search(page, "g", "suspect")
        press(page, "Enter", "1", ".")
    ready(page)
    last = shown(page)
    press(page, "1", "2", "Enter")
    expect(page.locator(".preview")).to_contain_text("That was the last one")
    press(page, "/", "Enter")
    expect_saved(page, 3)
    assert on_disk()[last[0]] == "bee"

    page.locator("header [data-do=help]").click()
    press(page, "Escape", "Enter")
    expect(page.locator("dialog[open]")).to_have_count(0)


def test_while_saves_are_slow_labels_keep_their_samples_and_are_not_called_saved(
    link, open_tab, on_disk
):
    page = open_tab(link)
    with held_up(page, "labels"):
        press(page, "m")
        expect(page.locator("#heading h1")).to_contain_text("More like")
        ready(page)
        seen = shown(page)
        search(page, "/", "dog")
        for _ in range(2):
            seen += shown(page)
            press(page, "Enter")
        press(page, "u")
        expect(page.locator("#unsaved")).to_have_text("2 not saved yet")
        expect(page.locator("#saved")).to_have_text("0 labels saved")
        expect(page.locator(".card.yours")).to_have_count(0)
        with page.expect_event("dialog") as prompt:
            page.close(run_before_unload=True)
        prompt.value.dismiss()
    expect_saved(page, 2)
    assert on_disk() == dict.fromkeys(seen[:2], "dog")

    press(page, "ArrowLeft", "ArrowLeft", "Shift+ArrowRight", "Shift+ArrowRight")
    press(page, "Shift+ArrowRight", "s")
    expect(page.locator("#toast")).to_contain_text("Skipped 2 samples. Left 2 samples with your")


def test_a_failed_save_is_kept_and_tried_again_and_a_stopped_server_is_named(
    pictures, places, open_tab
):
    with serve(pictures / "run", pictures / "pile", **places) as link:
        page = open_tab(link)
        # SQLite cannot write while a folder stands where its journal should go.
        (journal := Path(f"{places['labels']}-journal")).mkdir()
        press(page, "Enter", "Enter")
        expect(page.locator("#notices")).to_contain_text("2 labels not saved yet. Cannot")
        expect(page.locator(".card.yours")).to_have_count(0)
        press(page, "f")
        expect(page.locator("#large")).to_contain_text("2 labels not saved yet")
        press(page, "Escape")
        journal.rmdir()
        expect_saved(page, 2)
        expect(page.locator("#notices")).to_be_empty()
    expect(page.locator("#notices")).to_contain_text("The review does not answer")
    press(page, "Enter", "d")
    expect(page.locator("#toast")).to_contain_text("Not downloaded")
    search(page, "g", "your")
    expect(page.locator("#empty")).to_contain_text("cannot be loaded")
    expect_saved(page, 2)

    with serve(pictures / "run", pictures / "pile", **places) as link:
        page = open_tab(link)
        page.locator("#queues a", has_text="Your labels").click()
        page.locator("button", has_text="Remove label").click()
        expect_saved(page, 1)


def test_a_save_whose_answer_is_lost_counts_once_and_can_be_undone(link, open_tab, on_disk):
    page = open_tab(link)
    seen = shown(page)
    page.route("**/labels?*", lambda route: (route.fetch(), route.abort()))
    press(page, "Enter")
    expect(page.locator("#notices")).to_contain_text("1 label not saved yet")
    assert list(on_disk()) == seen
    press(page, "u")
    page.unroute_all(behavior="wait")
    expect(page.locator("#toast")).to_contain_text("Undid")
    expect_saved(page, 0)
    assert on_disk() == {}


def test_keys_wait_when_a_new_model_changes_the_queue(link, open_tab, client_of, on_disk):
    page, client = open_tab(link), client_of(link)
    # The first thing to happen after the new queue is drawn is a key, meant for the old one.
    page.evaluate("""new MutationObserver(() => grid.ariaBusy === "true" &&
        grid.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true })))
        .observe(grid, { childList: true })""")
    client.label(given := [{"id": each} for each in shown(page)], "new")
    client("retrain")
    expect(page.locator("#toast")).to_contain_text("the page had just changed")
    assert on_disk() == {given[0]["id"]: "new"}


def test_both_tabs_hear_of_a_conflict_and_undo_spares_the_later_label(link, open_tab, on_disk):
    page, other = open_tab(link), open_tab(link)
    (sample,) = shown(page)
    with held_up(other, "state"):
        search(page, "/", "cat")
        expect_saved(page, 1)
        search(other, "/", "cat")
    expect(page.locator("#toast")).to_contain_text("Another tab has changed")
    expect(other.locator("#toast")).to_contain_text("Another tab had just changed")
    press(page, "Escape", "u")
    expect(page.locator("#toast")).to_contain_text("Nothing was undone")
    assert on_disk() == {sample: "cat"}


def test_a_pile_becomes_a_model_by_naming_groups(tiny_dino, places, open_tab, client_of, tmp_path):
    write_images(tmp_path / "pile", {"a": 10, "b": 10, "c": 4})
    with serve(tmp_path / "pile", backbone=tiny_dino, **places) as link:
        page = open_tab(link)
        group = shown(page)
        page.locator(f"#sample-{group[1]}").click()
        page.locator(f"#sample-{group[2]}").hover()
        page.locator(f"#sample-{group[2]} button").click()
        page.keyboard.type("top_up_cancelled\n")
        assert shown(page) == [group[0], *group[3:]]
        for slip in ("topup", "cancle"):
            press(page, "Enter")
            page.keyboard.type(slip)
            expect(page.locator("#options .name")).to_have_text(["top_up_cancelled", slip])
            press(page, "Escape")
        search(page, "Enter", "first")
        expect(page.locator("#toast")).to_contain_text("The first model is ready")
        labels = {card["id"]: card["label"] for card in client_of(link).cards("yours")}
        assert labels == dict.fromkeys({*group} - {group[1]}, "first") | {
            group[2]: "top_up_cancelled"
        }
        page.locator("#notices button", has_text="Check a random sample").click()
        expect(page.locator("#heading h1")).to_have_text("Random check")
        expect(page.locator(".candidates button, .card .name")).to_have_count(0)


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
