// The commands, their keys, and keeping up with the server.

import { $, ask, count, element, fill, hasDigitClasses, hideToast, key, number, toast } from "./common.js";
import { pick, showChanges } from "./dialogs.js";
import { Grid } from "./grid.js";
import { drawInspector } from "./inspector.js";
import * as views from "./views.js";

let state = await ask("state");
let view, about, lastLabel;
let remaining = 0, isLoading = false, hasActed = false, isStale = false;
/** Requests that change labels go one at a time, in the order of the keys. */
let writing = Promise.resolve();
const undoable = JSON.parse(sessionStorage.getItem(location.pathname) ?? "[]");

const grid = new Grid({
  // For an unknown sample, the likeliest class is too poor a guess to confirm by one key.
  suggest: card => card.label ?? view.name ?? about?.label ??
    (view.queue === "unknown" ? undefined : card.candidates[0]?.[0]),
  onChange: () => drawInspector(grid, state, label),
  onOpen: enlarge,
});

async function load({ more = false } = {}) {
  if (more && (isLoading || !remaining)) return;
  if (!more) view = views.currentView(state);
  const wanted = view, shown = more ? grid.cards.map(card => card.id) : [];
  isLoading = true;
  const page = await ask("queue", { ...view, shown }).catch(error => {
    toast(error.message, { fault: true });
    return { cards: [], remaining: 0 };
  });
  if (wanted !== view) return;
  ({ about, remaining } = page);
  isLoading = false;
  if (!more) {
    hasActed = isStale = false;
    grid.clear();
    views.drawHeading(view, about);
    views.drawSidebar(view, state);
    $("nav [aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }
  grid.append(page.cards, page.headings);
  fill($("#more"), remaining > 0 && `${number(remaining)} more`);
  drawEmpty();
  // Observing anew reports whether the end is still in sight.
  nearTheEnd.disconnect();
  nearTheEnd.observe($("#more"));
}

const nearTheEnd = new IntersectionObserver(
  entries => entries.at(-1).isIntersecting && load({ more: true }),
  { root: $("#scroller"), rootMargin: "300px" });

function drawEmpty() {
  const [title, hint] = views.whyEmpty(view, state);
  $("#empty").hidden = grid.cards.length > 0 || isLoading;
  fill($("#empty b"), title);
  fill($("#empty p"), hint);
}

function adopt(fresh) {
  const { retraining } = fresh, was = state.retraining;
  state = fresh;
  views.drawHeader(state);
  views.drawSidebar(view, state);
  drawEmpty();
  if (retraining.state === was.state && retraining.number === was.number) return;
  if (retraining.state === "failed") toast(`Not retrained. ${retraining.error}`, { fault: true });
  if (retraining.state !== "done") return;
  isStale = true;
  // A dialog must not take the keys of someone who has gone on labelling.
  const action = element("button.plain", { "data-do": "changes" }, "See what changed", key("C"));
  if (hasActed || $("dialog[open]")) toast("Retrained.", { action });
  else commands.changes();
}

async function poll() {
  try {
    await (writing = writing.catch(() => {}).then(catchUp));
  } catch (error) {
    views.drawNotices([error.message]);
  }
  setTimeout(poll, state.progress || state.retraining.state === "running" ? 400 : 1200);
}

async function catchUp() {
  const was = state;
  adopt(await ask("state"));
  const hasMoved = JSON.stringify(was.progress) !== JSON.stringify(state.progress);
  if (!hasMoved && !isStale && was.revision === state.revision) return;
  if (!grid.cards.length || (!state.progress && (hasMoved || isStale) && !hasActed)) return load();
  if (hasMoved) remaining ||= 1;
  if (hasMoved) nearTheEnd.disconnect(), nearTheEnd.observe($("#more"));
  // New suggestions would change what Enter means under the user's finger.
  if (was.revision !== state.revision) {
    const cards = await ask("cards", { ids: grid.cards.map(card => card.id) });
    grid.refresh(cards.map(({ id, label, yours, skipped }) => ({ id, label, yours, skipped })));
  }
}

function write(work, onFault = () => {}) {
  writing = writing.catch(() => {}).then(work).catch(error => {
    onFault();
    $("#large").close();
    toast(`Not saved. ${error.message}`, { fault: true });
  }).then(() => sessionStorage.setItem(location.pathname, JSON.stringify(undoable)));
}

/** `labelOf` gives a card's class, or null to skip it. */
function decide(labelOf) {
  const cards = grid.targets.filter(card => labelOf(card) !== undefined);
  if (!cards.length) return;
  const labels = Object.fromEntries(cards.map(card => [card.id, labelOf(card)]));
  const [only, ...others] = new Set(Object.values(labels)), samples = count(cards.length, "sample");
  lastLabel = others.length ? lastLabel : only ?? lastLabel;
  grid.markSaving(cards, true);
  grid.movePast(cards);
  write(async () => {
    const saved = await ask("labels", { labels }).finally(() => grid.markSaving(cards, false));
    if (saved.action == null) return toast("A sample with your label cannot be skipped. Undo it instead.");
    undoable.push(saved.action);
    adopt(saved.state);
    grid.refresh(saved.cards);
    toast(only == null ? `Skipped ${samples}` : `Saved ${samples}${others.length ? "" : ` as ${only}`}`,
      { action: element("button.plain", { "data-do": "undo" }, "Undo", key("U")) });
  }, () => grid.returnTo(cards));
}

function label(text) {
  decide(() => text);
}

function classOfKey(digit) {
  const found = hasDigitClasses(state) ? state.classes.find(([text]) => text === digit)
    : grid.current?.candidates[digit - 1];
  return found?.[0];
}

function undo() {
  write(async () => {
    if (!undoable.length) return toast("Nothing to undo in this tab");
    const undone = await ask("undo", { action: undoable.at(-1) });
    undoable.pop();
    adopt(undone.state);
    grid.refresh(undone.cards);
    grid.returnTo(undone.cards);
    toast(undone.cards.length ? `Undone for ${count(undone.cards.length, "sample")}`
      : "That has been changed since, so it stays");
  });
}

function enlarge() {
  if ($("#large").open) $("#large").close();
  else if (grid.current) $("#large").showModal();
  grid.onChange();
}

function classOptions(run) {
  const likely = (grid.current?.candidates ?? []).map(([text]) => text).reverse();
  return state.classes
    .toSorted(([a], [b]) => likely.indexOf(b) - likely.indexOf(a) || a.localeCompare(b, "en", { numeric: true }))
    .map(([text, size]) => ({ text, note: number(size), run: () => run(text) }));
}

function stepQueue(step) {
  const queues = Object.keys(views.QUEUES);
  views.go({ queue: queues.at((queues.indexOf(view.queue) + step) % queues.length) });
}

const commands = {
  confirm: () => grid.targets.map(grid.suggest).includes(undefined) ? commands.choose() : decide(grid.suggest),
  skip: () => decide(() => null),
  choose: () => grid.current &&
    pick(`Label ${count(grid.targets.length, "sample")} as…`, classOptions(label), label),
  go: () => pick("Go to a queue or a class…", [
    ...Object.entries(views.QUEUES).map(([queue, [text]]) =>
      ({ text, note: "Queue", run: () => views.go({ queue }) })),
    ...classOptions(name => views.go({ queue: "class", name })),
  ]),
  like: () => grid.current && views.go({ queue: "like", sample: grid.current.id }),
  retrain: () => write(async () => {
    if (!state.queues.yours) return toast("Label some samples first");
    hasActed = false;
    adopt(await ask("retrain", {}));
  }),
  changes: () => state.retraining.changes && showChanges(state.retraining, state),
  download: () => write(() => element("a", { href: "labels.csv", download: "" }).click()),
  help: () => $("#help").showModal(),
  undo,
  enlarge,
};

const KEYS = {
  enter: commands.confirm, "/": commands.choose, s: commands.skip, u: undo, m: commands.like,
  f: enlarge, g: commands.go, r: commands.retrain, c: commands.changes, d: commands.download,
  "?": commands.help, t: views.nextTab,
  ".": () => label(lastLabel),
  ...Object.fromEntries([..."0123456789"].map(digit => [digit, () => label(classOfKey(digit))])),
  arrowleft: extend => grid.moveTo(grid.position - 1, { extend }),
  arrowright: extend => grid.moveTo(grid.position + 1, { extend }),
  arrowup: extend => grid.moveRow(-1, { extend }),
  arrowdown: extend => grid.moveRow(1, { extend }),
  " ": () => grid.toggle(),
  a: () => grid.selectGroup(),
  escape: () => { grid.deselect(); hideToast(); },
  "[": () => stepQueue(-1),
  "]": () => stepQueue(1),
  b: () => location.hash && history.back(),
  n: () => load(),
  "+": () => grid.zoom(1.25),
  "=": () => grid.zoom(1.25),
  "-": () => grid.zoom(0.8),
};

addEventListener("keydown", event => {
  let pressed = event.key.toLowerCase();
  // Some keyboards need AltGr, which is Ctrl with Alt, for their brackets.
  if ((event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(pressed))
    pressed = event.altKey || event.shiftKey ? "" : { z: "u", a: "a" }[pressed];
  const isForButton = event.target.matches("button:focus-visible") && ["enter", " "].includes(pressed);
  const isForDialog = $("dialog[open]:not(#large)") || ($("#large").open && pressed === "escape");
  if (!Object.hasOwn(KEYS, pressed) || isForButton || isForDialog) return;
  event.preventDefault();
  // A key that is held down must not label a run of samples unseen.
  if (event.repeat && !pressed.startsWith("arrow")) return;
  hasActed = true;
  KEYS[pressed](event.shiftKey);
});

addEventListener("click", event => {
  hasActed ||= !event.target.closest("dialog");
  commands[event.target.closest("[data-do]")?.dataset.do]?.();
  // After a click, Enter should confirm a sample, and not press the same button again.
  if (event.detail && !$("dialog[open]")) $("#grid").focus({ preventScroll: true });
});
addEventListener("hashchange", () => load());
$("#large").addEventListener("close", () => grid.onChange());

views.drawHeader(state);
await load();
$("#grid").focus();
poll();
