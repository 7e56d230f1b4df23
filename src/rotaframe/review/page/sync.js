// Keeping the store and the server in step.

import { count, element, some } from "./dom.js";
import { NEED_A_MODEL, addressedView } from "./queues.js";
import { entries, namesGroups, receive, store, toast, update } from "./store.js";

/** An error's status is 0 if the review is gone, or is another one. */
async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && post).catch(() => null);
  const isLost = !response || response.status === 403;
  if (isLost !== store.isLost) update({ isLost });
  if (response?.ok) return response;
  const message = isLost ? "The review does not answer." : await response.text();
  throw Object.assign(new Error(message), { status: isLost ? 0 : response.status });
}

export const ask = async (path, body) => (await request(path, body)).json();

let turn = Promise.resolve();

/** Whatever brings cards or the state goes one at a time, so an old answer never replaces a newer. */
const inTurn = work => turn = turn.catch(() => {}).then(work);
const withCards = cards => new Map([...store.cards, ...cards.map(card => [card.id, card])]);

/** What the open queue was made from. When this changes, the queue is out of date. */
function stamp() {
  const { model, progress } = store.server, { queue } = store.view;
  const usesModel = NEED_A_MODEL.includes(queue);
  return { model: usesModel && model, isEarly: (usesModel || ["groups", "random", "like"].includes(queue)) && !!progress };
}

const FRESH = () => ({
  cursor: 0, anchor: 0, wasClicked: false, selected: new Set(), leftOut: new Set(), hasActed: false, newClass: null,
});

/** The old queue goes at once, so that no key can reach it. */
export function open() {
  const view = addressedView();
  update({ ...FRESH(), view, page: null, isLarge: false, dialog: null });
  inTurn(() => view === store.view && load());
}

async function load(isStillWanted = () => true) {
  const { view } = store, made = stamp();
  const found = await ask("queue", view).catch(error => ({ cards: [], fault: error.message }));
  if (view !== store.view || !isStillWanted()) return;
  const page = { entries: entriesOf(found), remaining: found.remaining, fault: found.fault, stamp: made };
  receive({ ...FRESH(), page, cards: withCards([...found.cards, ...found.about ? [found.about] : []]) });
}

const entriesOf = ({ cards, headings }) => cards.map(({ id }, at) => ({ id, group: headings?.[at] }));

let isExtending = false;

export function extend() {
  const { page, view } = store;
  if (isExtending || !page?.remaining) return;
  isExtending = true;
  inTurn(async () => {
    const found = await ask("queue", { ...view, shown: page.entries.map(({ id }) => id) });
    if (page !== store.page) return;
    // The server may have regrouped, and a group must not run on from one that is here.
    const added = entriesOf(found).map(each => namesGroups() ? { ...each, group: `${each.group}\n${page.entries.length}` } : each);
    receive({ page: { ...page, entries: [...page.entries, ...added], remaining: found.remaining }, cards: withCards(found.cards) });
  }).catch(() => {}).finally(() => { isExtending = false; });
}

/** Take in the server's state, with the cards of the page if anything about them has changed. */
async function adopt(server, written) {
  const was = store.server, facts = each => [each.revision, each.model, each.progress?.done].join();
  // A write whose answer was lost would be taken for another tab's, so the news wait for it.
  if (store.outbox[0]?.mayBeSaved) return;
  const foreign = server.news.filter(([, action]) => !store.actions.includes(action)).map(([id]) => id);
  // These were given before this tab had heard the news, and are saved after it.
  const latest = new Set([written, ...store.outbox].filter(write => write?.labels).flatMap(write => write.ids));
  const mine = new Set(store.undoable.flatMap(write => write.ids));
  const contested = [...new Set(foreign)].filter(id => mine.has(id));
  const here = [...entries().map(({ id }) => id), ...store.page && store.view.sample != null && !store.page.fault ? [store.view.sample] : []];
  // A write's own answer holds the cards that it changed.
  const isCovered = written && !foreign.length && facts({ ...was, revision: server.revision }) === facts(server);
  const cards = facts(was) === facts(server) || isCovered ? [] : await ask("cards", { ids: [...here, ...contested] });
  receive({ server, cards: withCards(cards) });
  if (contested.length) tellOfConflict(contested.map(id => store.cards.get(id)), latest.has(contested[0]));
  if (server.retraining.state !== was.retraining.state || server.retraining.number !== was.retraining.number)
    tellOfTraining(server.retraining, was.model);
}

function tellOfConflict(cards, isMineLast) {
  const [{ file, label }] = cards;
  toast(isMineLast ? `Another tab had just changed ${some(cards)}. What you gave here comes after that.`
    : `Another tab has changed ${some(cards)} since you did. ${file} is now ${label ?? "unlabelled"}.`, { isFault: true });
}

function tellOfTraining({ state, error }, hadModel) {
  if (state === "failed") toast(`Not trained. ${error}`, { isFault: true });
  if (state !== "done") return;
  // A dialog must not take the keys of someone who has gone on labelling.
  if (store.isAwaitingChanges && !store.dialog && !store.isLarge) update({ dialog: { id: "changes" } });
  else toast(hadModel ? "Retrained." : "The first model is ready, and so are the other queues.", { offer: ["changes", "See its score", "C"] });
}

/** A queue follows a new model unless that would take away a selection. For less, only if untouched. */
function isDueForLoading() {
  const { page } = store, made = stamp();
  if (!page || store.isLarge || store.dialog?.ids || store.selected.size || store.outbox.length) return false;
  if (page.fault || (!page.entries.length && (store.server.progress || store.server.queues[store.view.queue]))) return true;
  return page.stamp.model !== made.model || (!store.hasActed && JSON.stringify(page.stamp) !== JSON.stringify(made));
}

export async function poll() {
  await inTurn(async () => {
    await flush();
    await adopt(await ask(`state?since=${store.server.revision}`));
    if (isDueForLoading()) await load(isDueForLoading);
    else if (store.page?.stamp.isEarly && !store.page.remaining && entries().length) // More may be ready.
      update({ page: { ...store.page, remaining: 1, stamp: stamp() } });
  }).catch(() => {});
  setTimeout(poll, store.server.progress || store.server.retraining.state === "running" ? 400 : 1200);
}

/** A write has `ids`, and `labels` by id, or the write that it `undoes`, or else removes labels. */
export function send(write, changes) {
  update({ ...changes, outbox: [...store.outbox, Object.assign(write, { key: crypto.randomUUID() })], hasActed: true, isAwaitingChanges: false });
  inTurn(flush).catch(() => {});
}

/** A write that the disk or the network fails stays first in the outbox, and is tried again. */
async function flush() {
  for (let write; (write = store.outbox[0]);) {
    const since = store.server.revision, rest = () => store.outbox.filter(each => each !== write);
    const [path, body] = write.labels ? ["labels", { labels: write.labels }]
      : write.undoes ? ["undo", { action: write.undoes.action, own: store.actions }] : ["remove", { ids: write.ids }];
    const wasInDoubt = write.mayBeSaved;
    write.mayBeSaved = true;
    let saved;
    try {
      // What changed nothing needs no undoing.
      saved = path === "undo" && !body.action ? null : await ask(`${path}?since=${since}&key=${write.key}`, body);
    } catch (error) {
      // With no answer, it may have been written all the same. Its key keeps it from counting twice.
      write.mayBeSaved = wasInDoubt || !error.status;
      if (!error.status || error.status === 503) return update({ saveFault: error.message });
      toast(`Not saved. ${error.message}`, { isFault: true });
    }
    write.action = saved?.action;
    const undoable = store.undoable.filter(each => each !== write || write.action);
    const actions = [...store.actions, ...write.action ? [write.action] : []];
    sessionStorage.setItem(location.pathname, JSON.stringify({ actions, undoable: undoable.filter(each => each.action) }));
    receive({ outbox: rest(), saveFault: null, undoable, actions, cards: withCards(saved?.cards ?? []) });
    if (!saved) continue;
    toast(outcome(write, saved.cards), { offer: write.action && !write.undoes ? ["undo", "Undo", "U"] : null });
    await adopt(saved.state, write);
  }
}

/** `cards` are those that the write changed. */
function outcome({ ids, labels, undoes }, cards) {
  const spared = Math.max(0, ids.length - cards.length), [only, ...others] = new Set(Object.values(labels ?? {}));
  const rest = reason => spared ? ` Left ${count(spared, "sample")} ${reason}.` : "";
  if (undoes) {
    const given = new Set(Object.values(undoes.labels ?? {})), [text] = given;
    const what = !given.size ? "the removal" : given.size > 1 ? "the labels" : text ?? "the skip";
    const where = cards.some(card => entries().some(({ id }) => id === card.id)) ? "" : ", not on this page";
    return (cards.length ? `Undid ${what} for ${some(cards)}${where}.` : "Nothing was undone.") + rest("that another tab has changed since");
  }
  if (!labels) return cards.length ? `Removed your decision on ${some(cards)}.` : "There was nothing to remove.";
  if (only === null) return `Skipped ${count(cards.length, "sample")}.${rest("with your label")}`;
  return `Saved ${cards.length > 1 ? count(cards.length, "sample") : cards[0].file}${others.length ? "" : ` as ${only}`}.`;
}

/** Something that must include every label given so far. */
function afterSaving(failure, work) {
  inTurn(async () => {
    await flush();
    if (store.outbox.length) throw new Error("Some labels are not saved yet.");
    await work();
  }).catch(error => toast(`${failure} ${error.message}`, { isFault: true }));
}

export function retrain() {
  update({ isAwaitingChanges: true });
  afterSaving("Not trained.", async () => adopt(await ask(`retrain?since=${store.server.revision}`, {})));
}

export function download() {
  afterSaving("Not downloaded.", async () => {
    const href = URL.createObjectURL(await (await request("labels.csv")).blob());
    element("a", { href, download: "labels.csv" }).click();
  });
}

const asked = {};

/** The server works them out in the background, so ask until it has, or another sample is shown. */
export async function fetchReasons(key, id) {
  if (asked.reasons === key) return;
  asked.reasons = key;
  for (let because; id != null && !because;) {
    await new Promise(done => setTimeout(done, 250));
    if (asked.reasons !== key) return;
    ({ because } = await ask(`reasons/${id}`).catch(() => ({ because: [] })));
    if (because) update({ reasons: { key, because } });
  }
}

/** Fill `store[field]` with what the inspector lacks, unless something else is wanted by then. */
export async function fetchDetail(field, key, path, body) {
  if (asked[field] === key) return;
  asked[field] = key;
  const cards = await ask(path, body).catch(() => []);
  if (asked[field] === key) update({ [field]: { key, cards } });
}
