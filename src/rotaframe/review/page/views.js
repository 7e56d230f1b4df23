// What can be looked at, how the address names it, and the frame around it.

import { $, count, element, fill, name, number } from "./common.js";

export const QUEUES = {
  useful: ["Most useful", "What the model would learn most from, favouring rare classes."],
  check: ["To check", "Answers that the model is not sure of, by class, the rarest first."],
  unknown: ["Unknown", "Unlike any known class, grouped by likeness. A group may be a new class."],
  suspects: ["Suspect labels", "Training samples that a model which never saw them takes for another class."],
  yours: ["Your labels", "The latest first."],
  skipped: ["Skipped", "Set aside for later."],
};
const FINISHED = {
  useful: ["Nothing left to label", "Every new sample has a label or was skipped."],
  check: ["Nothing to check", "The model is either sure of the samples that are left, or finds them unknown."],
  unknown: ["Nothing unknown", "Every sample that is left looks like a class that the model knows."],
  suspects: ["No suspect labels", "The model has no strong doubt about any label that is left."],
  yours: ["No labels yet", "Press Enter on a sample to confirm its class, or / to choose another."],
  skipped: ["Nothing skipped", "Press S on a sample to set it aside."],
  class: ["No samples", "Nothing has this label."],
  predicted: ["Nothing predicted", "No unlabelled sample is taken for this class. Try More like this."],
  like: ["Nothing alike", "No unlabelled sample is left to compare."],
};
const NO_SCORES = "This model has no held-out scores";

export function currentView(state) {
  const given = new URLSearchParams(location.hash.slice(1));
  const queue = given.get("queue");
  return {
    queue: Object.hasOwn(FINISHED, queue) ? queue : state.has_new ? "useful" : "suspects",
    name: given.get("name"),
    sample: given.has("sample") ? Number(given.get("sample")) : null,
    with_labelled: given.has("with_labelled") ? given.get("with_labelled") === "true" : !state.has_new,
  };
}

const address = view => "#" + new URLSearchParams(Object.entries(view).filter(([, v]) => v != null));

export function go(view) {
  location.hash = address(view);
}

export function whyEmpty(view, state) {
  const needsStatuses = view.queue === "check" || view.queue === "unknown";
  if (view.queue === "suspects" && !state.has_suspects)
    return [NO_SCORES, "So it cannot doubt its own labels. Train it again, with a few samples in each class."];
  if (!state.has_new && (needsStatuses || ["useful", "predicted"].includes(view.queue)))
    return ["No new samples", "Name files, folders or tables after the run: rotaframe review RUN PATH"];
  if (needsStatuses && !state.has_statuses)
    return [NO_SCORES, "So it cannot tell how far to trust an answer. Most useful works without them."];
  if (view.queue === "unknown" && !state.finds_unknowns)
    return ["Too few held-out samples", "This model cannot tell what is unknown. Try More like this on an odd sample."];
  if (state.progress && !["suspects", "yours", "skipped", "class"].includes(view.queue))
    return ["Reading the samples", "They appear here as they become ready."];
  return FINISHED[view.queue];
}

export function drawHeading(view, about) {
  let [title, hint] = QUEUES[view.queue] ?? [view.name, {
    class: "Samples with this label.",
    predicted: "Unlabelled samples that the model takes for it, the surest first.",
    like: "The most alike first, whatever the model takes them for.",
  }[view.queue]];
  let tabs = [];
  if (view.sample != null) {
    [title, hint] = [`More like ${about?.file ?? "this"}`, about?.text ?? "The most alike first."];
    tabs = [["Unlabelled", false], ["All", true]].map(([text, all]) =>
      [text, { ...view, with_labelled: all }, all === view.with_labelled]);
  } else if (view.name != null) {
    tabs = [["Labelled", "class"], ["Predicted", "predicted"], ["More like this", "like"]].map(
      ([text, queue]) => [text, { queue, name: view.name }, queue === view.queue]);
  }
  fill($("#heading h1"), title);
  fill($("#heading p"), view.sample == null ? hint : element("div.name", {}, hint));
  fill($("#tabs"), tabs.map(([text, to, isOn]) =>
    element("button", { "aria-pressed": isOn, onclick: () => go(to) }, text)));
}

export function nextTab() {
  ($("#tabs [aria-pressed=true] + button") ?? $("#tabs button"))?.click();
}

let drawn;

export function drawSidebar(view, state) {
  const facts = JSON.stringify([view, state.queues, state.classes]);
  if (facts === drawn) return;
  drawn = facts;
  const link = (to, isOn, ...children) =>
    element("a", { href: address(to), "aria-current": isOn, tabindex: -1 }, ...children);
  const size = value => element("span.quiet", {}, number(value));
  fill($("#queues"), Object.entries(QUEUES).map(([queue, [title]]) =>
    link({ queue }, queue === view.queue, name(title), size(state.queues[queue]))));
  // By the sizes that they began with, so that labelling does not move them under the pointer.
  const classes = state.classes.toSorted((a, b) => (a[2] ?? -1) - (b[2] ?? -1));
  fill($("#classes"), classes.map(([text, now, was]) => {
    const gain = now - (was ?? 0), mark = was == null ? "new" : gain > 0 ? `+${gain}` : `−${-gain}`;
    return link({ queue: "class", name: text }, text === view.name,
      name(text), gain !== 0 && element(gain > 0 ? "small.up" : "small.down", {}, mark), size(now));
  }));
}

const dismissed = new Set();

export function drawHeader(state) {
  document.title = `${state.run} · rotaframe review`;
  fill($("#run"), state.run);
  fill($("#saved"), `${count(state.queues.yours, "label")} saved`).title = state.file;
  $("#progress").hidden = !state.progress;
  if (state.progress) {
    const { done, total } = state.progress;
    Object.assign($("#progress progress"), { max: total, value: done });
    fill($("#progress span"), `${number(done)} of ${number(total)} ready`);
  }
  const isRunning = state.retraining.state === "running";
  fill($("#retrain span"), isRunning ? "Retraining…" : "Retrain");
  $("#retrain").disabled = isRunning || !state.queues.yours;
  $("#retrain").classList.toggle("main", state.untrained && state.queues.yours > 0);
  $("[data-do=download]").disabled = !state.queues.yours;
  drawNotices(state.notices);
}

export function drawNotices(notices) {
  const shown = notices.filter(text => !dismissed.has(text));
  if (shown.join() === [...$("#notices").children].map(each => each.firstChild.data).join()) return;
  fill($("#notices"), shown.map(text => element("p", { role: "alert" }, text, element("button.plain",
    { onclick: () => { dismissed.add(text); drawNotices(notices); } }, "Dismiss"))));
}
