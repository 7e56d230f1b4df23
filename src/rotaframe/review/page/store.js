// All that the page knows, and what follows from it. Views read nothing else, and a command labels
// exactly the `targets()` that they show.

/** Nobody reacts faster, so a gesture this soon after a change was meant for what came before. */
const REACTION_MS = 250;
const TOAST_MS = 6000;

export const store = {
  server: null, // Its latest state.
  isLost: false,
  view: null, // The query of the open queue.
  page: null, // { entries: [{ id, group }], about, remaining, stamp }, or null while it loads.
  cards: new Map(), // The server's word on each sample of the page, by id.
  cursor: 0, // An index into the entries. Past their end there is no target.
  anchor: 0,
  wasClicked: false,
  selected: new Set(),
  leftOut: new Set(), // The strays of groups.
  hasActed: false,
  isSettling: false,
  outbox: [], // Writes that are not on disk yet, in the order of their gestures.
  saveFault: null,
  undoable: [],
  actions: [], // The numbers of all this tab's writes.
  lastLabel: null,
  newClass: null, // The latest class given on this page that the model lacks.
  isAwaitingChanges: false, // Retraining was asked for, and nothing has been labelled since.
  isLarge: false,
  dialog: null, // { id: "picker" | "changes" | "help", ... }
  hovered: null,
  examples: null,
  whole: null,
  reasons: null,
  zoom: 1,
  toast: null,
  dismissed: [],
  ...JSON.parse(sessionStorage.getItem(location.pathname)),
};

const listeners = [];
export const subscribe = (...added) => listeners.push(...added);

export function update(changes = {}) {
  Object.assign(store, changes);
  listeners.forEach(listener => listener());
}

let settling, fading;

/** An update that no gesture asked for just now. If it alters what a key would do, keys wait. */
export function receive(changes) {
  const aim = () => JSON.stringify([targets().map(card => [card.id, suggestion(card)]), candidates().map(([text]) => text)]);
  const before = aim(), isFirst = !store.cards.size;
  Object.assign(store, changes);
  if (!isFirst && aim() !== before) {
    store.isSettling = true;
    clearTimeout(settling);
    settling = setTimeout(() => update({ isSettling: false }), REACTION_MS);
  }
  update();
}

/** `offer` is the arguments of a button. A fault stays until it is dismissed. */
export function toast(text, { isFault = false, offer = null } = {}) {
  if (store.toast?.isFault && !isFault) return;
  clearTimeout(fading);
  if (!isFault) fading = setTimeout(() => update({ toast: null }), TOAST_MS);
  update({ toast: { text, isFault, offer } });
}

export const entries = () => store.page?.entries ?? [];
export const namesGroups = () => store.view.queue === "groups";
/** The model's opinion would sway the labels that are to judge it. */
export const isBlind = () => store.view.queue === "random";
export const isLearnt = text => store.server.classes.some(([each, , learnt]) => each === text && learnt != null);

/** A sample, as it will be once the outbox is empty. It is never `yours` before that. */
export function cardOf(id) {
  const card = store.cards.get(id), write = store.outbox.findLast(each => each.ids.includes(id));
  if (!write) return { ...card, isDecided: card.yours || card.skipped };
  const label = write.labels?.[id];
  return { ...card, label: label ?? card.label, yours: false, isUnsaved: true, isDecided: label !== undefined };
}

export const current = () => entries()[store.cursor] && cardOf(entries()[store.cursor].id);
export const groupAt = position => entries().filter(each => each.group === entries()[position]?.group);

export function targets() {
  if (store.dialog?.ids) return store.dialog.ids.map(cardOf);
  if (!store.isLarge && namesGroups()) {
    if (current()?.isDecided) return [current()];
    return groupAt(store.cursor).map(({ id }) => cardOf(id)).filter(card => !card.isDecided && !store.leftOut.has(card.id));
  }
  if (!store.isLarge && store.selected.size)
    return entries().filter(({ id }) => store.selected.has(id)).map(({ id }) => cardOf(id));
  return current() ? [current()] : [];
}

/** The class that Enter would give a card, if there is one. */
export function suggestion(card) {
  const { queue, name, sample } = store.view;
  if (card.label != null) return card.label;
  if (["groups", "unknown", "random"].includes(queue)) return undefined;
  const alike = sample == null ? null : cardOf(sample).label ?? store.newClass;
  return name ?? alike ?? card.candidates[0]?.[0];
}

/** The model's class, if it differs from a label from training, or surely from the one shown. */
export function disputed(card) {
  const best = card.candidates[0]?.[0];
  const matters = card.label == null ? card.status === "sure" : !card.yours && !card.isUnsaved;
  return matters && suggestion(card) !== undefined && best !== suggestion(card) ? best : undefined;
}

/** The likeliest classes of the targets, with their mean probabilities. */
export function candidates(cards = targets()) {
  const means = new Map();
  for (const [text, share] of isBlind() ? [] : cards.flatMap(card => card.candidates))
    means.set(text, (means.get(text) ?? 0) + share / cards.length);
  return [...means].sort((a, b) => b[1] - a[1]).slice(0, 5);
}

/** Where classes are called 0 to 9, anyone who presses 5 means that class, and not the fifth. */
export function hasDigitClasses() {
  const learnt = store.server.classes.filter(([, , size]) => size != null);
  return learnt.length > 0 && learnt.every(([text]) => /^\d$/.test(text));
}
