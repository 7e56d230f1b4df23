// The current sample, large, with what can be done to it.

import { $, ask, content, count, disputed, element, fill, hasDigitClasses, key, name } from "./common.js";

const STATUSES = { sure: "Sure", check: "To check", unknown: "Unknown" };
const examples = element("div", { id: "examples" });
let preview, previewed, exemplified;

export function drawInspector(grid, state, label) {
  const card = grid.current, large = $("#large");
  if (!card) {
    large.close();
    return fill($("aside"));
  }
  const shown = grid.suggest(card), best = card.candidates[0]?.[0];
  const suggested = (card.label == null ? shown : disputed(card, shown) ?? shown) ?? best;
  const showExamples = text => drawExamples(text, state.revision);
  const several = grid.selected.size > 0, targets = grid.targets;
  const classes = new Set(targets.map(grid.suggest));
  const verb = targets.every(each => each.label != null) ? "Keep" : "Confirm";
  const action = (command, text, shortcut, kind = "") =>
    element(`button.${kind}`, { "data-do": command }, name(text), key(shortcut));
  const candidate = ([text, share], index) => {
    const button = element("button", {
      onclick: () => label(text),
      onpointerenter: () => showExamples(text), onpointerleave: () => showExamples(suggested),
    }, !hasDigitClasses(state) && key(index + 1), name(text), element("span.quiet", {}, `${Math.round(100 * share)}%`));
    button.style.setProperty("--share", `${100 * share}%`);
    return button;
  };
  // Beside a button that confirms another class, "Sure" would seem to be said of that.
  const status = card.label == null && !several && suggested === best ? card.status : "";
  const confirmation = classes.has(undefined) ? "Name the class"
    : classes.size > 1 ? `${verb} each as shown` : `${verb} ${[...classes][0]}`;
  const controls = [
    element("div.facts", {},
      several ? element("b", {}, `${count(targets.length, "sample")} selected`)
        : element("span.name.quiet", { title: card.name }, card.file),
      element(`span.status.${status}`, {}, STATUSES[status])),
    element("div.candidates", {}, card.candidates.map(candidate),
      hasDigitClasses(state) && element("small.quiet", {}, "Or press the class's own digit.")),
    element("div.actions", {},
      action("confirm", confirmation, "Enter", "main"),
      action("choose", "Other class", "/"), action("skip", "Skip", "S"),
      action("like", "More like this", "M"), action("enlarge", large.open ? "Close" : "Large view", "F")),
    examples,
  ];
  drawPreview(card);
  if (large.open) {
    fill(large, preview, element("div.side", {}, controls));
    if (!$("#picker").open) large.focus();
  } else fill($("aside"), preview, controls);
  showExamples(suggested);
}

function drawPreview(card) {
  if (previewed === card.id) return;
  previewed = card.id;
  const box = preview = element("div.preview", { "data-do": "enlarge" }, content(card, "large"));
  if (card.text != null || card.cells.length)
    ask("cards", { ids: [card.id], whole: true })
      .then(([whole]) => fill(box, content(whole, "large")), () => {});
}

async function drawExamples(text, revision) {
  const wanted = `${revision} ${text}`;
  if (wanted === exemplified) return;
  exemplified = wanted;
  const path = `examples?${new URLSearchParams({ class: text })}`;
  const cards = text == null ? [] : await ask(path).catch(() => []);
  if (wanted !== exemplified) return;
  const shown = cards.slice(0, cards[0]?.image ? 6 : 3);
  fill(examples, shown.length > 0 && element("h2", {}, `Known as ${text}`),
    shown.map(card => element("div", { title: card.text ?? card.file }, content(card).find(Boolean))));
}
