// The samples that a label would go to, with what can be done to them.

import { $, button, content, count, draw, element, key, line, name, percent } from "./dom.js";
import {
  candidates, current, disputed, entries, hasDigitClasses, isBlind, namesGroups, store, suggestion, targets,
} from "./store.js";
import { fetchDetail, fetchReasons } from "./sync.js";

const STATUSES = { sure: "Sure", check: "To check", unknown: "Unknown" };
const box = $("#inspector");

export function drawInspector() {
  const cards = targets(), home = $(store.isLarge ? "#large" : "aside");
  if (box.parentNode !== home) home.append(box);
  drawPreview(cards);
  drawControls(cards);
  drawReasons(cards);
  drawExamples(cards);
}

function drawPreview(cards) {
  const preview = $("#inspector .preview"), [card] = cards;
  const isCut = cards.length === 1 && (card.text != null || card.cells.length > 0);
  if (isCut) fetchDetail("whole", card.id, "cards", { ids: [card.id], whole: true });
  const whole = isCut && store.whole?.key === card.id && store.whole.cards[0];
  const why = !entries().length ? "" : !current() ? "That was the last one on this page." : "Every sample of this group is left out.";
  preview.className = `preview ${cards.length > 1 ? "several" : ""} ${card ? "" : "none"}`;
  preview.style.setProperty("--columns", Math.min(8, Math.ceil(Math.sqrt(1.5 * cards.length))));
  draw(preview, [cards.map(({ id }) => id), Boolean(whole), !card && why], () =>
    !card ? why : cards.length === 1 ? content(whole || card, "large")
      : cards.map(each => element("div", { "data-do": "enlarge", "data-value": each.id }, content(each)[0])));
}

function drawControls(cards) {
  const [card] = cards, classes = [...new Set(cards.map(suggestion))], likely = candidates();
  const verb = cards.every(each => each.label != null) ? "Keep" : "Confirm", isGroup = namesGroups() && cards.length > 1;
  const facts = card && {
    likely, isGroup, isLarge: store.isLarge, lastLabel: store.lastLabel, byDigit: hasDigitClasses(),
    file: card.file, selected: (cards.length > 1 || (store.selected.size > 0 && !store.isLarge)) && cards.length,
    // Beside a button that confirms another class, "Sure" would seem to be said of that.
    status: cards.length === 1 && card.label == null && !isBlind() && [undefined, likely[0]?.[0]].includes(classes[0]) ? card.status : "",
    confirmation: classes.includes(undefined) ? `Name the ${isGroup ? "group" : "class"}`
      : classes.length > 1 ? `${verb} each as shown` : `${verb} ${classes[0]}`,
    removal: cards.some(each => each.isDecided) && (cards.some(each => each.isDecided && !each.skipped) ? "Remove label" : "Unskip"),
    canChoose: !classes.includes(undefined),
  };
  $("#inspector .controls").ariaDisabled = String(store.isSettling);
  draw($("#inspector .controls"), [facts, store.isLarge], () => facts ? controls(facts) : store.isLarge && button("", "close", "Close", "Esc"));
}

function controls({ likely, isGroup, isLarge, lastLabel, byDigit, file, selected, status, confirmation, removal, canChoose }) {
  const candidate = ([text, share], index) => {
    const made = button("", "label", [!byDigit && key(index + 1), name(text), element("span.quiet", {}, percent(share))], null, text);
    made.style.setProperty("--share", percent(share));
    return made;
  };
  return [
    element("div.facts", {}, selected ? element("b", {}, `${count(selected, "sample")} selected`) : line(file, "span.quiet"),
      selected && !namesGroups() ? button("plain.link", "deselect", "Clear") : element(`span.status.${status}`, {}, STATUSES[status])),
    element("div.candidates", {}, likely.map(candidate),
      byDigit && element("small.quiet", {}, "Or press the class's own digit.")),
    element("div.actions", {},
      button("main.wide", "confirm", name(confirmation), "Enter"),
      lastLabel != null && button("wide", "repeat", name(`Again ${lastLabel}`), "."),
      canChoose && button("", "choose", "Other class", "/"),
      isGroup && button("", "nextGroup", "Next group", "J"),
      button("", "skip", "Skip", "S"),
      button("", "like", "More like this", "M"),
      button("", "enlarge", isLarge ? "Close" : "Large view", "F"),
      removal && button("", "remove", removal, "X")),
  ];
}

function drawReasons(cards) {
  const [card] = cards, best = cards.length === 1 && !card.image ? candidates()[0]?.[0] : undefined;
  const wanted = best == null ? null : `${store.server.model} ${card.id} ${best}`;
  fetchReasons(wanted, wanted && card.id);
  const because = store.reasons?.key === wanted ? store.reasons.because : [];
  draw($("#because"), [best, because], () => because.length > 0 &&
    [element("h2", {}, name(`Why the model says ${best}`)), because.map(text => element("span", { dir: "auto" }, text))]);
}

function drawExamples(cards) {
  const [card] = cards, only = cards.length === 1 && card;
  const usual = only && (only.label == null ? suggestion(only) : disputed(only) ?? only.label);
  const text = card && (JSON.parse(store.hovered) ?? (usual || candidates()[0]?.[0]));
  const wanted = `${store.server.revision} ${store.server.model} ${text}`;
  if (text != null) fetchDetail("examples", wanted, `examples?${new URLSearchParams({ class: text })}`);
  // Examples from before the latest label will do until newer ones come.
  const known = (store.examples?.cards ?? []).filter(each => each.label === text), shown = known.slice(0, known[0]?.image ? 6 : 3);
  draw($("#examples"), [text, shown.map(({ id }) => id)], () => shown.length > 0 && [
    element("h2", {}, name(`Known as ${text}`)),
    shown.map(each => element("div", { title: each.text ?? each.file }, content(each)[0])),
  ]);
}
