// Building elements and phrases. Strings only ever become text nodes.

export const $ = selector => document.querySelector(selector);
export const number = value => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = share => `${Math.round(100 * share)}%`;

/** "a.png", "a.png and b.png", or "a.png and 5 more". */
export function some([first, ...rest]) {
  return rest.length ? `${first.file} and ${rest.length > 1 ? `${rest.length} more` : rest[0].file}` : first.file;
}

export function element(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) made[key] = value;
    else if (value != null) made.setAttribute(key, value);
  }
  return fill(made, children);
}

function fill(parent, children) {
  parent.replaceChildren(...[children].flat(3).filter(child => child != null && child !== false));
  return parent;
}

const drawn = new WeakMap();

/** Build a node's children again only if the facts that they show have changed. Says whether. */
export function draw(node, facts, build = () => facts) {
  const text = JSON.stringify(facts) ?? "";
  if (drawn.get(node) === text) return false;
  drawn.set(node, text);
  fill(node, build());
  return true;
}

export const key = text => element("kbd", {}, text);

/** A button for one of `commands`, which gets `value` as its argument. */
export function button(kind, command, text, shortcut, value) {
  return element(`button.${kind}`, { "data-do": command, "data-value": JSON.stringify(value) },
    text, shortcut && key(shortcut));
}

/** A class's name, whole. A line may break after an underscore. */
export function name(text, kind = "") {
  return element(`span.name.${kind}`, {}, text.split(/(?<=_)/).map((part, at) => [at > 0 && element("wbr"), part]));
}

export const line = (text, kind = "span") => element(`${kind}.line`, { title: text }, text);

/** An image, a text, a row's cells, or several of those. */
export function content(card, size = "small") {
  const onerror = event => event.target.replaceWith(element("div.picture", {}, "Cannot be shown"));
  // Smoothing would turn an image of a few pixels into a blur.
  const onload = ({ target }) => target.classList.toggle("tiny", target.naturalWidth < 20);
  const source = { loading: "lazy", src: `images/${card.id}/${size}`, alt: card.file };
  const cell = ([column, value]) => element("span", {}, line(column, "i"), line(value || "–", "b"));
  return [
    card.image && element("img.picture", { ...source, draggable: false, onload, onerror }),
    card.text != null && element("div.text", { dir: "auto" }, card.text || "(empty)"),
    card.cells.length > 0 && element("div.cells", {}, card.cells.map(cell)),
  ].filter(Boolean);
}
