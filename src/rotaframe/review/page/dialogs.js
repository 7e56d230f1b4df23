// The search over names, and the result of retraining.

import { $, count, element, fill, key, name, number } from "./common.js";

const MOST_OPTIONS = 100;
const folded = text => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_-]+/g, " ").trim();

/** Each option is { text, note, run }. `create`, if given, takes a name that is not among them. */
export function pick(prompt, options, create) {
  const dialog = $("#picker"), input = $("#picker input"), list = $("#options");
  let shown, position;
  const take = option => { dialog.close(); option.run(); };
  const highlight = to => {
    position = (to + shown.length) % shown.length;
    [...list.children].forEach((node, at) => node.ariaSelected = String(at === position));
    input.setAttribute("aria-activedescendant", `option-${position}`);
    list.children[position]?.scrollIntoView({ block: "nearest" });
  };
  input.oninput = () => {
    const typed = input.value.trim().normalize(), query = folded(typed);
    const fit = ({ text }) => text === typed ? 0 : folded(text) === query ? 1 : folded(text).startsWith(query) ? 2 : 3;
    shown = options.filter(({ text }) => query.split(" ").every(word => folded(text).includes(word)))
      .sort((a, b) => fit(a) - fit(b)).slice(0, MOST_OPTIONS);
    if (create && typed && shown[0]?.text !== typed)
      shown.push({ text: typed, note: "New class", run: () => create(typed) });
    fill(list, shown.map((option, at) =>
      element("div", { id: `option-${at}`, role: "option", onclick: () => take(option) },
        name(option.text), element("span.quiet", {}, option.note))),
      !shown.length && element("p.quiet", {}, "Nothing has that name."));
    highlight(0);
  };
  input.onkeydown = event => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) highlight(position + step);
    else if (event.key === "Enter" && !event.isComposing && shown.length) take(shown[position]);
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  Object.assign(input, { value: "", placeholder: prompt });
  dialog.showModal();
  input.oninput();
}

const percent = share => share == null ? "–" : (100 * share).toFixed(1);
const fromTo = (before, after) => before === after ? after : `${before} → ${after}`;

function gain(tag, before, after, ...rest) {
  const points = before == null || after == null ? 0 : Math.round(1000 * (after - before)) / 10;
  const text = points ? `${points > 0 ? "+" : "−"}${Math.abs(points).toFixed(1)}` : "";
  return element(`${tag}.${points < 0 ? "down" : "up"}`, {}, text, ...rest);
}

export function showChanges({ changes, measured_on, seconds, warnings }, state) {
  const { before, after, margin } = changes;
  const row = each => element("tr", {},
    element("td.name", { title: each.name }, each.name),
    element("td", {}, fromTo(number(each.samples_before), number(each.samples_after))),
    element("td", {}, fromTo(percent(each.accuracy_before), percent(each.accuracy_after))),
    gain("td", each.accuracy_before, each.accuracy_after));
  const basis = measured_on
    ? `Balanced accuracy (%) on ${measured_on}. The samples that you added are never scored.`
    : "Nothing is held out, so there are no scores. Give test data with --test.";
  fill($("#changes"),
    element("h1", {}, `Retrained in ${seconds.toFixed(1)} s`),
    element("p.quiet", {}, `Against ${state.run}: ${count(changes.added, "sample")} added, ` +
      `${count(changes.corrected, "label")} corrected. Saved in ${state.out}`),
    measured_on && element("p.score", {}, fromTo(percent(before), percent(after)),
      gain("small", before, after, margin > 0 && element("span.quiet", {}, ` ±${percent(margin)}`))),
    element("p.quiet", {}, basis),
    warnings.map(text => element("p.warning", {}, text)),
    element("div.scroll", {}, element("table", {},
      element("tr", {}, ["Class", "Samples", "Accuracy", "Change"].map(t => element("th", {}, t))),
      changes.classes.map(row))),
    element("form", { method: "dialog" }, element("button", { autofocus: "" }, "Close", key("Esc"))));
  $("#changes").showModal();
}
