// Building elements, and asking the server. Strings only ever become text nodes.

export const $ = selector => document.querySelector(selector);
export const number = value => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function element(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) made[key] = value;
    else if (value != null) made.setAttribute(key, value);
  }
  return fill(made, ...children);
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(child => child != null && child !== false));
  return parent;
}

export const key = text => element("kbd", {}, text);

/** Long names often differ only at the end, so one that does not fit loses its middle. */
export function name(text, kind = "") {
  const [, start, end] = /^([ -~]{8,}[_ -])([!-~]{3,11})$/.exec(text) ??
    /^([ -~]{10,})([!-~]{8})$/.exec(text) ?? [];
  if (!end) return element(`span.name.${kind}`, { title: text }, text);
  return element(`span.name.parted.${kind}`, { title: text },
    element("span.name", {}, start), element("span", {}, end));
}

/** The model's class, if it differs from a label from training, or surely from the one shown. */
export function disputed({ label, yours, status, candidates: [best] }, shown) {
  const matters = label == null ? status === "sure" : !yours;
  return matters && best?.[0] !== shown ? best?.[0] : undefined;
}

/** Where classes are called 0 to 9, anyone who presses 5 means that class, and not the fifth. */
export const hasDigitClasses = state =>
  state.classes.every(([text, , was]) => was == null || /^\d$/.test(text));

export const LOST = "The review has stopped. Every label shown as saved is on disk. " +
  "Run rotaframe review again, and open its new link.";

export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(path, body && { ...post, body: JSON.stringify(body) })
    .catch(() => null);
  if (!response || response.status === 403) throw new Error(LOST);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let fading;

/** A fault stays until it is dismissed, whatever succeeds after it. */
export function toast(text, { fault = false, action = null } = {}) {
  const box = $("#toast");
  if (!box.hidden && box.className === "fault" && !fault) return;
  const dismiss = element("button.plain", { onclick: hideToast }, "Dismiss", key("Esc"));
  fill(box, element("span", {}, text), fault ? dismiss : action);
  box.className = fault ? "fault" : "";
  box.hidden = false;
  clearTimeout(fading);
  if (!fault) fading = setTimeout(hideToast, 5000);
}

export function hideToast() {
  $("#toast").hidden = true;
}

/** An image, a text, a row's cells, or several of those. */
export function content(card, size = "small") {
  const onerror = event => event.target.replaceWith(element("div.picture", {}, "File missing"));
  // Smoothing would turn an image of a few pixels into a blur.
  const onload = ({ target }) => target.classList.toggle("tiny", target.naturalWidth < 20);
  const source = { loading: "lazy", src: `images/${card.id}/${size}`, alt: card.file };
  const cell = ([column, value]) => element("span", {},
    element("i.name", { title: column }, column), element("b.name", { title: value }, value || "–"));
  return [
    card.image && element("img.picture", { ...source, draggable: false, onload, onerror }),
    card.text != null && element("div.text", { dir: "auto" }, card.text || "(empty)"),
    card.cells.length > 0 && element("div.cells", {}, card.cells.map(cell)),
  ];
}
