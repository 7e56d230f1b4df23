// The cards of the open queue.

import { $, button, content, count, draw, element, line, name, number, percent } from "./dom.js";
import { whyEmpty } from "./queues.js";
import { cardOf, disputed, entries, groupAt, namesGroups, store, suggestion, targets } from "./store.js";

const box = $("#grid");
/** The entries that have been built, with their nodes, and what was last scrolled to. */
let built = [], nodes = [], inSight;

export function drawGrid() {
  if (entries()[0] !== built[0]) {
    box.replaceChildren();
    nodes = [];
    $("#scroller").scrollTop = 0;
  }
  built = entries();
  while (nodes.length < built.length) nodes.push(append(nodes.length));

  const chosen = new Set(namesGroups() ? targets().map(card => card.id) : store.selected);
  built.forEach(({ id }, position) => drawCard(nodes[position], cardOf(id), position === store.cursor, chosen.has(id)));
  box.style.setProperty("--zoom", store.zoom);
  box.ariaBusy = String(!store.page || store.isSettling);
  box.setAttribute("aria-activedescendant", nodes[store.cursor]?.id ?? "");
  $("#empty").hidden = built.length > 0;
  draw($("#empty"), whyEmpty(), () => whyEmpty().map((text, at) => element(at ? "p" : "b", {}, text)));
  draw($("#more"), store.page?.remaining > 0 && !store.page.stamp.isEarly && `${number(store.page.remaining)} more`);
  scrollToCursor();
}

function append(position) {
  const { id, group } = built[position], card = cardOf(id);
  if (!position && card.cells.length && !card.image && card.text == null)
    box.append(element("div.column-names", { "aria-hidden": true },
      element("div.cells", {}, card.cells.map(([column]) => line(column)))));
  if (group != null && group !== built[position - 1]?.group) {
    const size = namesGroups() && element("span.quiet", {}, count(groupAt(position).length, "sample"));
    box.append(element("h2", { role: "presentation" }, name(group.split("\n")[0]), size,
      Object.assign(button("plain.link", "selectGroup", "Select", null, position), { tabIndex: -1 })));
  }
  box.classList.toggle("pictures", card.image);
  return box.appendChild(element("div.card", { id: `sample-${id}`, role: "option", "data-do": "point", "data-value": id },
    element("span.tick"), content(card)[0],
    namesGroups() && Object.assign(button("alone", "chooseOne", "Name", null, id), { tabIndex: -1, title: "Name this one alone (O)" }),
    element("div.caption")));
}

function drawCard(node, card, isCurrent, isChosen) {
  const shown = suggestion(card), instead = disputed(card), isLeftOut = store.leftOut.has(card.id) && !card.isDecided;
  const share = card.label == null && card.candidates.find(([text]) => text === shown)?.[1];
  const remark = card.skipped ? "skipped" : isLeftOut ? "left out" : null;
  const kinds = { current: isCurrent, yours: card.yours, unsaved: card.isUnsaved, aside: remark };
  for (const [kind, isOn] of Object.entries(kinds)) node.classList.toggle(kind, Boolean(isOn));
  node.ariaSelected = String(isChosen);
  draw(node.lastChild, [shown, instead, share, remark, card.yours, card.isUnsaved], () => [
    card.yours && element("span.mark", {}, "✓"), shown != null && name(shown),
    card.isUnsaved ? element("span.late", {}, "not saved yet") : remark ? element("span.quiet", {}, remark)
      : share > 0 && element("span.share.quiet", {}, percent(share)),
    instead != null && name(`or ${instead}?`, "instead"),
  ]);
}

function scrollToCursor() {
  const node = nodes[store.cursor], wanted = [node, store.zoom];
  if (!node || wanted.every((each, at) => each === inSight?.[at])) return;
  inSight = wanted;
  const group = namesGroups() ? groupAt(store.cursor).map(entry => nodes[built.indexOf(entry)]) : [];
  for (const each of [group.at(-1), group[0], node]) each?.scrollIntoView({ block: "nearest" });
}

/** The position of the nearest card in the row above (−1) or below (1). */
export function positionInRow(direction) {
  const from = nodes[store.cursor];
  if (!from) return store.cursor;
  const ahead = nodes.filter(node => Math.sign(node.offsetTop - from.offsetTop) === direction);
  const distance = node => 1e4 * Math.abs(node.offsetTop - from.offsetTop) + Math.abs(node.offsetLeft - from.offsetLeft);
  return nodes.indexOf(ahead.sort((a, b) => distance(a) - distance(b))[0] ?? from);
}
