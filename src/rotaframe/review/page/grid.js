// The cards on the page, the current one, and the selection.

import { $, content, disputed, element, fill, name } from "./common.js";

const box = $("#grid");

export class Grid {
  cards = [];
  selected = new Set();
  position = 0;
  #anchor = 0;
  #zoom = 1;
  #nodes = new Map();

  /** `suggest` gives the class that Enter would confirm for a card, if there is one. */
  constructor({ suggest, onChange, onOpen }) {
    Object.assign(this, { suggest, onChange, onOpen });
  }

  get current() {
    return this.cards[this.position];
  }

  /** What a command applies to. */
  get targets() {
    if (this.selected.size) return this.cards.filter(card => this.selected.has(card.id));
    return this.current ? [this.current] : [];
  }

  clear() {
    this.cards = [];
    this.position = this.#anchor = 0;
    this.selected.clear();
    this.#nodes.clear();
    fill(box);
    $("#scroller").scrollTop = 0;
  }

  append(cards, headings) {
    if (!this.cards.length && cards[0]?.cells.length && !cards[0].image && cards[0].text == null)
      box.append(element("div.column-names", { "aria-hidden": true },
        element("div.cells", {}, cards[0].cells.map(([column]) => name(column)))));
    cards.forEach((card, index) => {
      card.group = headings?.[index];
      if (card.group !== undefined && card.group !== this.cards.at(-1)?.group) {
        const onclick = () => this.selectGroup(card);
        box.append(element("h2", { role: "presentation" }, name(card.group),
          element("button.plain", { onclick, tabindex: -1 }, "Select")));
      }
      const position = this.cards.push(card) - 1;
      const node = element("div.card", {
        id: `sample-${card.id}`, role: "option",
        onclick: event => this.#click(event, position), ondblclick: this.onOpen,
      }, element("span.tick"), content(card).find(Boolean), element("div.caption"));
      this.#nodes.set(card.id, node);
      this.#caption(card);
      box.classList.toggle("pictures", card.image);
      box.append(node);
    });
    this.#draw();
  }

  /** Take the server's word for these cards. They keep their places. */
  refresh(cards) {
    const fresh = new Map(cards.map(card => [card.id, card]));
    for (const card of this.cards.filter(each => fresh.has(each.id)))
      this.#caption(Object.assign(card, fresh.get(card.id)));
    this.onChange();
  }

  markSaving(cards, isSaving) {
    for (const card of cards) this.#nodes.get(card.id)?.classList.toggle("saving", isSaving);
  }

  moveTo(position, { extend = false } = {}) {
    if (!this.cards.length) return;
    const was = this.position;
    this.position = Math.max(0, Math.min(this.cards.length - 1, position));
    if (extend) {
      this.#range(this.#anchor, was).forEach(card => this.selected.delete(card.id));
      this.#range(this.#anchor, this.position).forEach(card => this.selected.add(card.id));
    } else this.#anchor = this.position;
    this.#draw();
    this.#nodes.get(this.current.id).scrollIntoView({ block: "nearest" });
  }

  /** To the nearest card of the row above (−1) or below (1). */
  moveRow(direction, options) {
    if (!this.current) return;
    const node = position => this.#nodes.get(this.cards[position].id);
    const from = node(this.position), across = at => Math.abs(node(at).offsetLeft - from.offsetLeft);
    let best;
    for (let at = this.position + direction; this.cards[at]; at += direction) {
      if (node(at).offsetTop === from.offsetTop) continue;
      if (best !== undefined && node(at).offsetTop !== node(best).offsetTop) break;
      if (best === undefined || across(at) < across(best)) best = at;
    }
    this.moveTo(best ?? this.position, options);
  }

  /** To the first card that is still undecided, from where these began. */
  movePast(cards) {
    const done = new Set(cards), start = this.cards.indexOf(cards[0]);
    const next = this.cards.findIndex((card, at) =>
      at > start && !done.has(card) && !card.yours && !card.skipped);
    this.selected.clear();
    this.moveTo(next < 0 ? this.cards.indexOf(cards.at(-1)) + 1 : next);
  }

  /** To these cards, selected if there are several. */
  returnTo(cards) {
    const ids = new Set(cards.map(card => card.id)), here = this.cards.filter(c => ids.has(c.id));
    if (!here.length) return;
    this.selected = new Set(here.length > 1 ? here.map(card => card.id) : []);
    this.moveTo(this.cards.indexOf(here[0]));
  }

  zoom(factor) {
    this.#zoom = Math.max(0.64, Math.min(2.5, this.#zoom * factor));
    box.style.setProperty("--zoom", this.#zoom);
    this.#nodes.get(this.current?.id)?.scrollIntoView({ block: "nearest" });
  }

  toggle() {
    if (this.current && !this.selected.delete(this.current.id)) this.selected.add(this.current.id);
    this.#draw();
  }

  selectGroup(member = this.current) {
    const group = this.cards.filter(card => card.group === member?.group);
    const undecided = group.filter(card => !card.yours && !card.skipped);
    this.selected = new Set((undecided.length ? undecided : group).map(card => card.id));
    if (member !== this.current) this.moveTo(this.cards.indexOf(member));
    this.#draw();
  }

  deselect() {
    this.selected.clear();
    this.#anchor = this.position;
    this.#draw();
  }

  #click(event, position) {
    const isToggle = event.ctrlKey || event.metaKey || event.target.matches(".tick");
    if (!isToggle && !event.shiftKey) this.selected.clear();
    this.moveTo(position, { extend: event.shiftKey });
    if (isToggle) this.toggle();
  }

  #range(first, last) {
    return this.cards.slice(Math.min(first, last), Math.max(first, last) + 1);
  }

  #caption(card) {
    const node = this.#nodes.get(card.id), shown = this.suggest(card), instead = disputed(card, shown);
    const share = card.candidates.find(([text]) => text === shown)?.[1];
    const remark = card.skipped ? "skipped" : card.label == null && shown != null &&
      (share === undefined ? "?" : `${Math.round(100 * share)}%`);
    node.classList.toggle("yours", card.yours);
    node.classList.toggle("skipped", card.skipped);
    fill(node.lastChild, card.yours && "✓", shown == null ? name("unknown", "quiet") : name(shown),
      remark && element("span.quiet", {}, remark), instead != null && name(`or ${instead}?`, "instead"));
  }

  #draw() {
    for (const [id, node] of this.#nodes) {
      node.classList.toggle("current", id === this.current.id);
      node.ariaSelected = String(this.selected.has(id));
    }
    if (this.current) box.setAttribute("aria-activedescendant", `sample-${this.current.id}`);
    this.onChange();
  }
}
