// The search over names, the result of training, and which dialogs are open.

import { $, button, count, draw, element, name, number } from "./dom.js";
import { distance } from "./search.js";
import { store } from "./store.js";

const MOST_OPTIONS = 100;

export function drawDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) {
    const isWanted = dialog.id === "large" ? store.isLarge : dialog.id === store.dialog?.id;
    if (isWanted === dialog.open) continue;
    if (isWanted) dialog.showModal();
    else dialog.close();
    resetFocus();
  }
  if (store.dialog?.id === "picker") drawPicker(store.dialog);
  if (store.dialog?.id === "changes") draw($("#changes > div"), [store.server.retraining.changes, store.server.queues.random], () => changes(store.server));
}

/** Left to itself the browser would focus a button, and the next Enter would press it. */
export function resetFocus() {
  const id = store.dialog?.id ?? (store.isLarge ? "large" : "grid");
  $(id === "picker" ? "#picker input" : `#${id}`).focus({ preventScroll: true });
}

/** The picker's options for what is typed: the nearest first, and a new class last. */
export function matches() {
  const { options, ids } = store.dialog, typed = store.dialog.typed.trim().normalize();
  const found = options.map(option => [typed ? distance(typed, option.text) : 0, option]).filter(([far]) => far < Infinity)
    .sort(([a], [b]) => a - b).slice(0, MOST_OPTIONS).map(([, option]) => option);
  if (ids && typed && found[0]?.text !== typed)
    found.push({ text: typed, note: found.length ? "New class (Shift+Enter)" : "New class", run: ["label", typed], isNew: true });
  return found;
}

function drawPicker({ prompt, typed, position, ids }) {
  const input = $("#picker input"), list = $("#options"), options = matches();
  if (input.value !== typed) input.value = typed;
  input.placeholder = prompt;
  input.setAttribute("aria-activedescendant", position < 0 ? "" : `option-${position}`);
  const isNew = draw(list, [options, position], () => !options.length
    ? element("p.quiet", {}, ids ? "Type the name of the first class." : "Nothing has that name.")
    : options.map(({ text, note, run: [command, value] }, at) => element("div",
      { id: `option-${at}`, role: "option", "aria-selected": at === position, "data-do": command, "data-value": JSON.stringify(value) },
      name(text), element("span.quiet", {}, note))));
  if (isNew) list.children[Math.max(0, position)].scrollIntoView({ block: "nearest" });
}

const points = share => share == null ? "–" : (100 * share).toFixed(1);
const fromTo = (show, before, after) => before == null || before === after ? show(after) : `${show(before)} → ${show(after)}`;

function gain(tag, before, after, ...rest) {
  const change = before == null || after == null ? 0 : Math.round(1000 * (after - before)) / 10;
  const text = change ? `${change > 0 ? "+" : "−"}${Math.abs(change).toFixed(1)}` : "";
  return element(`${tag}.${change < 0 ? "down" : "up"}`, {}, text, rest);
}

function changes({ retraining: { changes }, run, out, has_run, is_optimistic, queues }) {
  const { before, after, margin, measured_on, added, corrected } = changes;
  const row = each => element("tr", {},
    element("td", {}, name(each.name)),
    element("td", {}, fromTo(number, each.samples_before, each.samples_after)),
    has_run && [element("td", {}, fromTo(points, each.accuracy_before, each.accuracy_after)),
      gain("td", each.accuracy_before, each.accuracy_after)]);
  const summary = has_run ? `Against ${run}: ${count(added, "sample")} added, ${count(corrected, "label")} corrected.`
    : `It learnt from ${count(added, "sample")}.`;
  const basis = !measured_on ? `Nothing is held out, so there are no scores. ${has_run ? "Give test data with --test." : "Label more samples."}`
    : `Balanced accuracy (%) on ${measured_on}.${has_run ? " The samples that you added are never scored." : ""}`;
  return [
    element("h1", {}, `${has_run ? "Retrained" : "Trained"} in ${changes.seconds.toFixed(1)} s`),
    element("p.quiet", {}, `${summary} The run and its report.html are in ${out}`),
    measured_on && element("p.score", {}, fromTo(points, before, after),
      gain("small", before, after, margin > 0 && element("span.quiet", {}, ` ±${points(margin)}`))),
    element("p.quiet", {}, basis),
    changes.warnings.map(text => element("p.warning", {}, text)),
    element("div.scroll", {}, element("table", {},
      element("tr", {}, ["Class", "Samples", ...has_run ? ["Accuracy", "Change"] : []].map(text => element("th", {}, text))),
      changes.classes.map(row))),
    element("footer", {},
      is_optimistic && queues.random > 0 && button("", "go", "Check a random sample", null, { queue: "random" }),
      button("", "close", "Close", "Esc")),
  ];
}
