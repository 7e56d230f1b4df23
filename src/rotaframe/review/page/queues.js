// What can be looked at, and how the address names it.

import { store } from "./store.js";

/** A title and a hint, and then the same for when it is empty. */
export const QUEUES = {
  groups: ["Groups", "Name each stray alone, since it may be of a rare class, or click it to leave it out. Then name the group.",
    "No groups left", "The samples that are left resemble too few others."],
  useful: ["Most useful", "What the model would learn most from, favouring rare classes.",
    "Nothing left to label", "Every new sample has a label or was skipped."],
  check: ["To check", "Answers that the model is not sure of, by class, the rarest first.",
    "Nothing to check", "The model is either sure of the samples that are left, or finds them unknown."],
  unknown: ["Unknown", "Samples and groups that sit apart from the known classes. A group may be a new class.",
    "Nothing unknown", "Every sample that is left looks like a class that the model knows."],
  suspects: ["Suspect labels", "Training samples that a model which never saw them takes for another class.",
    "No suspect labels", "The model has no strong doubt about any label that you have not given here."],
  random: ["Random check", "Label all of these for a fair score. The model's answers are hidden, so as not to sway you.",
    "The check is complete", "Retraining holds these samples out, and scores the model on them."],
  yours: ["Your labels", "The latest first.", "No labels yet", "Press / on a sample to give it a class."],
  skipped: ["Skipped", "Set aside for later.", "Nothing skipped", "Press S on a sample to set it aside."],
  class: ["Labelled", "Samples with this label.", "No samples", "Nothing has this label."],
  predicted: ["Predicted", "Unlabelled samples that the model takes for it, the surest first.",
    "Nothing predicted", "No unlabelled sample is taken for this class. Try More like this."],
  like: ["More like this", "The most alike first, whatever the model takes them for.",
    "Nothing alike", "No unlabelled sample is left to compare."],
};
export const NEED_A_MODEL = ["useful", "check", "unknown", "suspects", "predicted"];
const NO_SCORES = "This model has no held-out scores";

/** Those in the sidebar. */
export const listedQueues = () => Object.keys(QUEUES).filter(queue => queue in store.server.queues);

export const address = view => "#" + new URLSearchParams(Object.entries(view).filter(([, value]) => value != null));

export function addressedView() {
  const given = new URLSearchParams(location.hash.slice(1)), queue = given.get("queue");
  const { has_new, has_run } = store.server, first = !has_new ? "suspects" : has_run ? "useful" : "groups";
  return {
    queue: Object.hasOwn(QUEUES, queue) ? queue : first,
    name: given.get("name"),
    sample: given.has("sample") ? Number(given.get("sample")) : null,
    with_labelled: given.has("with_labelled") ? given.get("with_labelled") === "true" : !has_new,
  };
}

/** Each is a text, a view, and whether that is the open one. */
export function tabs() {
  const { view } = store;
  if (view.sample != null)
    return [["Unlabelled", false], ["All", true]].map(([text, all]) =>
      [text, { ...view, with_labelled: all }, all === view.with_labelled]);
  return view.name == null ? [] : ["class", "predicted", "like"].map(queue =>
    [QUEUES[queue][0], { queue, name: view.name }, queue === view.queue]);
}

export function whyEmpty() {
  const { server, page, view: { queue } } = store, needsStatuses = queue === "check" || queue === "unknown";
  if (store.isLost) return ["This queue cannot be loaded", "The review does not answer."];
  if (!page) return ["Loading…", ""];
  if (page.fault) return ["This queue cannot be loaded", page.fault];
  if (!server.model && NEED_A_MODEL.includes(queue))
    return server.retraining.state === "running" ? ["Training the first model", "This queue fills when it is ready."]
      : ["No model yet", "Name some groups. A model is trained once two classes have labels."];
  if (queue === "suspects" && !server.has_suspects)
    return [NO_SCORES, "So it cannot doubt its own labels. Train it again, with a few samples in each class."];
  if (!server.has_new && ["groups", "useful", "check", "unknown", "predicted"].includes(queue))
    return ["No new samples", "Name files, folders or tables after the run: rotaframe review RUN PATH"];
  if (server.progress && !["suspects", "yours", "skipped", "class"].includes(queue))
    return ["Reading the samples", "They appear here as they become ready."];
  if (needsStatuses && !server.has_statuses)
    return [NO_SCORES, "So it cannot tell how far to trust an answer. Most useful works without them."];
  if (queue === "unknown" && !server.finds_unknowns)
    return ["Too few held-out samples", "This model cannot tell what is unknown. Try Groups, or More like this on an odd sample."];
  return QUEUES[queue].slice(2);
}
