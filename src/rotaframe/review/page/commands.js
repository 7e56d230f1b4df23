// What a person can do. A key and a button run the same command.

import { count } from "./dom.js";
import { positionInRow } from "./grid.js";
import { QUEUES, address, listedQueues, tabs } from "./queues.js";
import {
  candidates, cardOf, current, entries, groupAt, hasDigitClasses, isLearnt, namesGroups, store, suggestion, targets, toast, update,
} from "./store.js";
import { download, open, retrain, send } from "./sync.js";

const positionOf = id => entries().findIndex(each => each.id === id);
const range = (a, b) => entries().slice(Math.min(a, b), Math.max(a, b) + 1).map(({ id }) => id);
const at = cursor => ({ cursor, anchor: cursor, wasClicked: false, hovered: null });

function toggled(ids, id) {
  const now = new Set(ids);
  return now.delete(id) ? now : now.add(id);
}

function moveTo(position, isExtending = false) {
  if (!entries().length) return;
  const cursor = Math.max(0, Math.min(entries().length - 1, position));
  if (!isExtending || namesGroups()) return update(at(cursor));
  const before = range(store.anchor, store.cursor);
  update({ cursor, selected: new Set([...[...store.selected].filter(id => !before.includes(id)), ...range(store.anchor, cursor)]) });
}

/** The first undecided card after these began. If there is none, the cursor leaves the page. */
function past(ids) {
  // A group is not done with when one of its strays has been named.
  const start = namesGroups() && !store.isLarge ? entries().indexOf(groupAt(positionOf(ids[0]))[0]) : positionOf(ids[0]);
  const last = positionOf(ids.at(-1));
  const isNext = ({ id }, position) => position >= start && !ids.includes(id) && !cardOf(id).isDecided && !store.leftOut.has(id);
  const next = ["yours", "skipped", "class"].includes(store.view.queue) ? last + 1 : entries().findIndex(isNext);
  const selected = new Set(store.isLarge ? [...store.selected].filter(id => !ids.includes(id)) : []);
  return { ...at(next < 0 ? entries().length : next), selected };
}

function mayWrite() {
  if (store.isLost) toast("Nothing was labelled, because the review does not answer.");
  else if (store.isSettling && !store.dialog?.ids) toast("Nothing was labelled, because the page had just changed.");
  else return targets().length > 0;
}

/** `labelOf` gives a card's class, or null to skip it. */
function decide(labelOf) {
  if (!mayWrite()) return;
  const labels = Object.fromEntries(targets().map(card => [card.id, labelOf(card)]));
  const write = { ids: targets().map(card => card.id), labels }, [only, ...others] = new Set(Object.values(labels));
  const text = others.length ? null : only;
  const isNew = text != null && !isLearnt(text);
  send(write, {
    ...past(write.ids), dialog: null, undoable: [...store.undoable, write],
    lastLabel: text ?? store.lastLabel, newClass: isNew ? text : store.newClass,
  });
}

function undo() {
  const undoes = store.undoable.at(-1);
  if (!undoes) return toast("Nothing to undo in this tab. To take a label away, choose Remove label.");
  const here = undoes.ids.filter(id => positionOf(id) >= 0), changes = { undoable: store.undoable.slice(0, -1) };
  if (here.length) Object.assign(changes, at(positionOf(here[0])), { selected: new Set(here.length > 1 && !namesGroups() ? here : []) });
  if (undoes.mayBeSaved || undoes.action) return send({ ids: undoes.ids, undoes }, changes);
  const outbox = store.outbox.filter(write => write !== undoes);
  update({ ...changes, outbox, saveFault: outbox.length ? store.saveFault : null });
  toast(`Took back ${count(undoes.ids.length, "label")} that had not been saved.`);
}

function classOptions(optionOf, cards) {
  const likely = candidates(cards).map(([text]) => text).reverse(), sizes = new Map(store.server.classes);
  for (const text of store.outbox.flatMap(write => Object.values(write.labels ?? {})))
    if (text != null && !sizes.has(text)) sizes.set(text, 0);
  return [...sizes].sort(([a], [b]) => likely.indexOf(b) - likely.indexOf(a) || a.localeCompare(b, "en", { numeric: true }))
    .map(([text, size]) => ({ text, note: count(size, "label"), run: optionOf(text) }));
}

/** No option is chosen at first, or a second Enter would give a class that nobody picked. */
const pick = (prompt, options, ids) => update({ dialog: { id: "picker", prompt, options, ids, typed: "", position: -1 } });

export const commands = {
  label: text => text != null && decide(() => text),
  confirm: () => targets().map(suggestion).includes(undefined) ? commands.choose() : decide(suggestion),
  digit: digit => commands.label(hasDigitClasses()
    ? store.server.classes.find(([text]) => text === digit)?.[0] : candidates()[digit - 1]?.[0]),
  repeat: () => commands.label(store.lastLabel),
  skip: () => decide(() => null),
  remove() {
    const write = { ids: targets().filter(card => card.isDecided).map(card => card.id) };
    if (write.ids.length && mayWrite()) send(write, { undoable: [...store.undoable, write] });
  },
  choose(ids = targets().map(card => card.id)) {
    if (ids.length) pick(`Label ${count(ids.length, "sample")} as…`, classOptions(text => ["label", text], ids.map(cardOf)), ids);
  },
  chooseOne: (id = current()?.id) => id != null && commands.choose([id]),
  undo,

  move: (step, isExtending) => moveTo(store.cursor + step, isExtending),
  moveRow: (direction, isExtending) => moveTo(positionInRow(direction), isExtending),
  nextGroup() {
    const next = entries().findIndex((each, position) => position > store.cursor && each.group !== entries()[store.cursor].group);
    update(at(next < 0 ? entries().length : next));
  },
  point(id, { shiftKey, ctrlKey, metaKey, target }) {
    const position = positionOf(id), isAdding = ctrlKey || metaKey || target.matches(".tick");
    if (namesGroups()) {
      const isInTarget = groupAt(store.cursor).some(each => each.id === id) && !cardOf(id).isDecided;
      return update({ ...at(position), leftOut: isInTarget ? toggled(store.leftOut, id) : store.leftOut });
    }
    if (shiftKey) return moveTo(position, true);
    if (!isAdding) return update({ ...at(position), selected: new Set(), wasClicked: true });
    const isSecond = store.wasClicked && position !== store.cursor;
    update({ ...at(position), selected: toggled(isSecond ? [current().id] : store.selected, id) });
  },
  toggle() {
    const field = namesGroups() ? "leftOut" : "selected";
    if (current()) update({ [field]: toggled(store[field], current().id), wasClicked: false });
  },
  selectGroup(position = store.cursor) {
    const ids = groupAt(position).map(({ id }) => id), undecided = ids.filter(id => !cardOf(id).isDecided);
    if (namesGroups()) update({ ...at(position), leftOut: new Set([...store.leftOut].filter(id => !ids.includes(id))) });
    else update({ ...at(position), selected: new Set(undecided.length ? undecided : ids) });
  },
  deselect: () => update({ ...at(store.cursor), selected: new Set() }),

  enlarge(id = targets().length === 1 ? targets()[0].id : current()?.id) {
    if (store.isLarge || id != null) update({ isLarge: !store.isLarge, ...id != null && at(positionOf(id)) });
  },
  zoom: factor => update({ zoom: Math.max(0.64, Math.min(2.5, store.zoom * factor)) }),
  go(view) {
    history.pushState(null, "", address(view));
    open();
  },
  find: () => pick("Go to a queue or a class…", [
    ...listedQueues().map(queue => ({ text: QUEUES[queue][0], note: "Queue", run: ["go", { queue }] })),
    ...classOptions(name => ["go", { queue: "class", name }]),
  ]),
  stepQueue(step) {
    const queues = listedQueues();
    commands.go({ queue: queues.at((queues.indexOf(store.view.queue) + step) % queues.length) });
  },
  nextTab: () => tabs().length && commands.go(tabs()[(tabs().findIndex(([, , isOn]) => isOn) + 1) % tabs().length][1]),
  like() {
    const card = targets().length === 1 ? targets()[0] : current();
    if (card) commands.go({ queue: "like", sample: card.id });
  },
  back() {
    if (!location.hash) return;
    // The address changes a moment later, and until then no key may reach this queue.
    update({ page: null, selected: new Set(), isLarge: false });
    history.back();
    setTimeout(() => store.page || open(), 500);
  },
  refresh: open,

  retrain,
  download,
  changes: () => store.server.retraining.changes && update({ dialog: { id: "changes" } }),
  help: () => update({ dialog: { id: "help" } }),
  dismiss: text => update({ dismissed: [...store.dismissed, text] }),
  hideToast: () => update({ toast: null }),
  close() {
    if (store.dialog) update({ dialog: null });
    else if (store.isLarge) update({ isLarge: false });
    else update({ ...at(store.cursor), selected: new Set(), toast: null });
  },
};
