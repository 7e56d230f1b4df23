// From gestures to commands, and from the store to the views.

import { commands } from "./commands.js";
import { drawDialogs, matches, resetFocus } from "./dialogs.js";
import { $ } from "./dom.js";
import { drawFrame } from "./frame.js";
import { drawGrid } from "./grid.js";
import { drawInspector } from "./inspector.js";
import { current, store, subscribe, update } from "./store.js";
import { ask, extend, open, poll } from "./sync.js";

const KEYS = {
  enter: ["confirm"], "/": ["choose"], o: ["chooseOne"], ".": ["repeat"], s: ["skip"], u: ["undo"],
  x: ["remove"], delete: ["remove"],
  ...Object.fromEntries([..."0123456789"].map(digit => [digit, ["digit", digit]])),
  arrowleft: ["move", -1], arrowright: ["move", 1], arrowup: ["moveRow", -1], arrowdown: ["moveRow", 1],
  " ": ["toggle"], a: ["selectGroup"], j: ["nextGroup"], escape: ["close"],
  m: ["like"], f: ["enlarge"], g: ["find"], t: ["nextTab"], b: ["back"], n: ["refresh"],
  "[": ["stepQueue", -1], "]": ["stepQueue", 1], "+": ["zoom", 1.25], "=": ["zoom", 1.25], "-": ["zoom", 0.8],
  r: ["retrain"], c: ["changes"], d: ["download"], "?": ["help"],
};

function run([command, value], ...rest) {
  store.hasActed = true;
  commands[command](value, ...rest);
}

function pressInPicker(event) {
  const { dialog } = store, options = matches(), step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step && event.key !== "Enter") return;
  event.preventDefault();
  const option = event.shiftKey ? options.find(each => each.isNew) : options[dialog.position];
  if (step) update({ dialog: { ...dialog, position: (Math.max(dialog.position, step < 0 ? 0 : -1) + step + options.length) % options.length } });
  else if (option && !event.repeat) run(option.run);
}

addEventListener("keydown", event => {
  if (event.isComposing) return;
  let pressed = event.key.toLowerCase();
  if (store.dialog?.id === "picker" && pressed !== "escape") return pressInPicker(event);
  // Some keyboards need AltGr, which is Ctrl with Alt, for their brackets.
  if ((event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(pressed))
    pressed = event.altKey || event.shiftKey ? "" : { z: "u", a: "a" }[pressed];
  const isForButton = event.target.matches("button:focus-visible") && ["enter", " "].includes(pressed);
  // A key that is held down must not label a run of samples unseen.
  if (event.repeat && (isForButton || Object.hasOwn(KEYS, pressed)) && !pressed.startsWith("arrow")) return event.preventDefault();
  if (!Object.hasOwn(KEYS, pressed) || isForButton || (store.dialog && pressed !== "escape")) return;
  event.preventDefault();
  run(KEYS[pressed], event.shiftKey);
});

let clicked, leftOutBefore;

addEventListener("click", event => {
  const control = event.target.closest("[data-do]"), { do: command, value } = control?.dataset ?? {};
  if (control?.matches("a") && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
  if (control) event.preventDefault();
  // The first click may have put anything under the pointer, so the second of a pair does nothing.
  if (event.detail < 2 || (control === clicked && ["undo", "zoom"].includes(command))) {
    [clicked, leftOutBefore] = [control, store.leftOut];
    if (control) run([command, value && JSON.parse(value)], event);
    else if (event.target.matches("dialog")) commands.close();
  } else if (event.detail === 2 && control === clicked && command === "point") enlargeCard(JSON.parse(value));
  // After a click, Enter should confirm a sample, and not press the same button again.
  if (event.detail) resetFocus();
});

/** A double click only asks for a closer look, so its first click leaves no stray out. */
function enlargeCard(id) {
  store.leftOut = leftOutBefore;
  commands.enlarge(id);
}

addEventListener("pointerover", ({ target }) => {
  const hovered = target.closest(".candidates button")?.dataset.value ?? null;
  if (hovered !== store.hovered) update({ hovered });
});
$("#picker input").addEventListener("input", ({ target: { value: typed } }) =>
  update({ dialog: { ...store.dialog, typed, position: typed.trim() ? 0 : -1 } }));
addEventListener("popstate", open);
addEventListener("beforeunload", event => store.outbox.length && event.preventDefault());

function extendIfNearTheEnd() {
  const { scrollTop, clientHeight, scrollHeight } = $("#scroller");
  if (!store.isLost && (scrollHeight - scrollTop - clientHeight < 300 || !current())) extend();
}
$("#scroller").addEventListener("scroll", extendIfNearTheEnd);

store.server = await ask("state");
subscribe(drawFrame, drawGrid, drawInspector, drawDialogs, extendIfNearTheEnd);
open();
$("#grid").focus();
poll();
