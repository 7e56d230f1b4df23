// The header, the sidebar, the heading and the messages.

import { $, button, count, draw, element, line, name, number } from "./dom.js";
import { QUEUES, address, listedQueues, tabs } from "./queues.js";
import { store } from "./store.js";

const LOST = "The review does not answer. Every label shown as saved is on disk. " +
  "If it has stopped, run rotaframe review again and open its new link.";
const OPTIMISTIC = "The model learnt from chosen samples, so its score is optimistic.";

export function drawFrame() {
  drawHeader();
  drawSidebar();
  drawHeading();
  drawMessages();
}

const unsaved = () => new Set(store.outbox.flatMap(write => write.ids)).size;

function drawHeader() {
  const { run, file, progress, retraining, queues, model, untrained } = store.server;
  document.title = `${run} · rotaframe review`;
  draw($("#run"), run);
  draw($("#saved"), `${count(queues.yours, "label")} saved`);
  $("#saved").title = file;
  draw($("#unsaved"), unsaved(), () => unsaved() > 0 && element("b.late", {}, `${number(unsaved())} not saved yet`));
  $("#progress").hidden = !progress || store.isLost;
  if (progress) {
    const { done, total } = progress;
    Object.assign($("#progress progress"), { max: total, value: done });
    draw($("#progress span"), done < total ? `${number(done)} of ${number(total)} ready` : "Grouping…");
  }
  const isRunning = retraining.state === "running" && !store.isLost, hasLabels = queues.yours + unsaved() > 0;
  draw($("#retrain span"), model ? isRunning ? "Retraining…" : "Retrain" : isRunning ? "Training…" : "Train");
  $("#retrain").disabled = isRunning || !(hasLabels || untrained);
  $("#retrain").classList.toggle("main", untrained && !isRunning);
  $("header [data-do=download]").disabled = !hasLabels;
  $("header [data-do=changes]").hidden = !retraining.changes;
}

function drawSidebar() {
  const { view, server: { queues, classes } } = store;
  const link = (to, isOn, ...children) => element("a",
    { href: address(to), "aria-current": isOn, tabindex: -1, "data-do": "go", "data-value": JSON.stringify(to) }, children);
  const size = value => element("span.quiet", {}, number(value));
  draw($("#queues"), [view.queue, queues], () => listedQueues().map(queue =>
    link({ queue }, queue === view.queue, name(QUEUES[queue][0]), size(queues[queue]))));
  // By the sizes that the model learnt from, so that labelling does not move them under the pointer.
  draw($("#classes"), [view.name, classes], () => classes.toSorted((a, b) => (a[2] ?? -1) - (b[2] ?? -1) || a[0].localeCompare(b[0])).map(([text, now, learnt]) => {
    const gain = now - (learnt ?? 0), mark = learnt == null ? "new" : gain > 0 ? `+${gain}` : `−${-gain}`;
    return link({ queue: "class", name: text }, text === view.name,
      name(text), gain !== 0 && element(gain > 0 ? "small.up" : "small.down", {}, mark), size(now));
  }));
}

function drawHeading() {
  const { queue, sample, name } = store.view, [title, hint] = QUEUES[queue], about = store.cards.get(sample);
  if (draw($("#heading h1"), sample == null ? name ?? title : `More like ${about?.file ?? "this"}`))
    $("nav [aria-current=true]")?.scrollIntoView({ block: "nearest" });
  draw($("#heading p"), [hint, about?.text], () => about?.text ? line(about.text, "div") : hint);
  draw($("#tabs"), tabs(), () => tabs().map(([text, to, isOn]) =>
    Object.assign(button("", "go", text, null, to), { ariaPressed: String(isOn) })));
}

function drawMessages() {
  const { server, saveFault, isLost, isLarge, view } = store;
  const faults = [
    saveFault && `${count(unsaved(), "label")} not saved yet. ${isLost ? "" : `${saveFault} Trying again…`}`,
    isLost && LOST,
  ].filter(Boolean);
  const offersCheck = server.is_optimistic && server.queues.random > 0 && view.queue !== "random";
  const notices = [...server.notices, ...offersCheck ? [OPTIMISTIC] : []].filter(text => !store.dismissed.includes(text));
  draw($("#notices"), [faults, notices], () => [
    faults.length > 0 && element("p.fault", { role: "alert" }, faults.join("")),
    notices.map(text => element("p", { role: "status" }, element("span", {}, text),
      text === OPTIMISTIC && button("plain.link", "go", "Check a random sample", null, { queue: "random" }),
      button("plain", "dismiss", "Dismiss", null, text))),
  ]);
  // The large view covers the rest of the page, so it carries the messages.
  const home = $(isLarge ? "#large" : "main"), toast = isLarge && faults.length ? { text: faults.join(""), isFault: true, isLasting: true } : store.toast;
  if ($("#toast").parentNode !== home) home.append($("#toast"));
  Object.assign($("#toast"), { hidden: !toast, className: toast?.isFault ? "fault" : "" });
  draw($("#toast"), toast, () => toast && [element("span", {}, toast.text),
    toast.isFault ? !toast.isLasting && button("plain", "hideToast", "Dismiss", "Esc") : toast.offer && button("plain", ...toast.offer)]);
}
