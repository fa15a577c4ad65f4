// Builds the page's elements. Any text may come from a sandbox, so all of it passes through here.

const HIDING = /[\p{C}\p{Default_Ignorable_Code_Point}\u2800]|(?! )\p{Z}|\p{M}{3,}/gu;
const NOT_ASCII = /[^ -~]/gu;

const spell = (text) => [...text].map((char) => `\\u{${char.codePointAt(0).toString(16)}}`).join("");

// Spells out the characters that hide, reorder or overprint text.
export const visible = (text) => String(text).replace(HIDING, spell);

export const byId = (id) => document.getElementById(id);

// `tag` may have classes, as in "td.time". Children that are false, null or empty are left out.
export function el(tag, ...children) {
  const [kind, ...classes] = tag.split(".");
  const element = document.createElement(kind);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, ...children);
}

export function fill(element, ...children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return element;
}

export function setText(element, text) {
  if (element.textContent !== visible(text)) fill(element, text);
}

// In a host, a path or a git ref, a letter of another script would pass for a Latin one.
export const name = (text, tag = "span") => el(`${tag}.name`, String(text).replace(NOT_ASCII, spell));

export const chips = (texts, tag = "span") => (texts ?? []).map((text) => name(text, `${tag}.chip`));

export const labels = (pairs) => chips(Object.entries(pairs ?? {}).map((pair) => pair.join("=")));

export function button(tag, text, onclick) {
  return Object.assign(el(tag, text), { type: onclick ? "button" : "submit", onclick });
}

export function input(label, more) {
  return Object.assign(el("input"), { ariaLabel: label, placeholder: label, autocomplete: "off" }, more);
}

// Each row is a term, its value, and perhaps a tag. A row without a value is left out.
export function facts(...rows) {
  const present = rows.filter(([, value]) => value && value.length !== 0);
  return el("dl.facts", present.map(([term, value, tag]) => el(tag ?? "div", el("dt", term), el("dd", value))));
}

// `headings` maps each heading to its tag.
export function table(tag, headings, rows, otherwise) {
  if (!rows.length) return el("p.none", otherwise);
  const cells = Object.entries(headings).map(([text, cell]) => el(cell, text));
  return el(tag, el("thead", el("tr", cells)), el("tbody", rows));
}

const drawn = new WeakMap();

// Draws again only when the data has changed, since that loses the focus and any selection.
export function redraw(element, data, draw) {
  const text = JSON.stringify(data);
  if (drawn.get(element) !== text) fill(element, draw(data));
  drawn.set(element, text);
}

let toastTimer;

export function toast(text, failed = false) {
  fill(byId("toast"), text).className = failed ? "failed" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), failed ? 10_000 : 4000);
}

// With `action`, the dialog has a button that runs it, and stays open if that fails.
export function showDialog(title, content, action) {
  const dialog = document.querySelector("dialog");
  const problem = Object.assign(el("p"), { role: "alert" });
  const close = button("button", action ? "Cancel" : "Close", () => dialog.close());
  const buttons = el("div.controls", close, action && button(action.tag, action.text));
  const form = el("form", Object.assign(el("h2", title), { id: "dialog-title" }), content, problem, buttons);
  form.onsubmit = (event) => {
    event.preventDefault();
    action.run().then(() => dialog.close(), (error) => fill(problem, error.message));
  };
  dialog.onclose = () => dialog.open || fill(dialog); // It may have shown a token.
  dialog.close();
  fill(dialog, form).showModal();
}
