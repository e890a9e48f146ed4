// Building elements. Strings only ever become text nodes; the policy forbids markup from strings.

export const byId = (id) => document.getElementById(id);

/** `el("p.quiet", {title}, "text", child)`. Children that are null or false are left out. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (classes.includes("theirs")) node.dir = "auto";
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export function button(label, action, kind) {
  const node = el(kind ? `button.${kind}` : "button", { type: "button" }, label);
  onPress(node, action);
  return node;
}

export function onPress(node, action) {
  node.addEventListener("click", () => node.getAttribute("aria-disabled") === "true" || action());
}

/** Not `disabled`, which would throw the keyboard's focus away. */
export function setDisabled(node, disabled) {
  node.setAttribute("aria-disabled", String(disabled));
}

/** Leaves equal text alone, so that a selection survives and a screen reader stays quiet. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** `options` are [value, label] pairs. An open list is not disturbed unless they changed. */
export function setOptions(select, options, value) {
  const shown = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(shown) !== JSON.stringify(options)) {
    fill(select, options.map(([key, label]) => el("option", { value: key }, label)));
  }
  if (select.value !== value) select.value = value;
}

/** Draws a part anew, and gives the focus back to the button with the same `data-place`, or else to `heir()`. */
export function redraw(node, children, heir) {
  const focused = node.contains(document.activeElement) ? document.activeElement : null;
  fill(node, children);
  if (!focused) return;
  const same = [...node.querySelectorAll("[data-place]")].find((each) => each.dataset.place === focused.dataset.place);
  (same ?? heir()).focus({ preventScroll: true });
}

/** A button that `redraw` finds again. `name` tells a screen reader what it acts on. */
export function link(place, label, action, name) {
  const node = button(label, action, "link");
  node.dataset.place = place;
  if (name) node.ariaLabel = `${label} ${name}`;
  return node;
}

export const empty = (heading, ...rest) => el("div.empty", el("h2", heading), ...rest);

/** Our own words, in which `this` is code. */
export const prose = (text = "") => text.split("`").map((piece, index) => (index % 2 ? el("code", piece) : piece));

export const banner = (tone, heading, text, code) =>
  el(`div.banner.${tone}`, el("strong", heading), " ", prose(text), code && " ", code && el("span.code", code));

// Characters that show as nothing, or that reorder their neighbours. Joiners are left alone.
const UNSEEN = /((?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\u{e0100}-\u{e01ef}])/u;

const OVERRIDES = /([\u202d\u202e])/;
const DIRECTIONS = /(\p{Bidi_Control})/u;
const RIGHT_TO_LEFT = /[\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;

/** A title, of at most `length` characters, in its order. Only right-to-left text has a use for direction marks. */
export function titled(text, length = Infinity) {
  return revealed(text.length > length ? `${startOf(text, length)}…` : text, RIGHT_TO_LEFT.test(text) ? OVERRIDES : DIRECTIONS);
}

/** A name as plain text, as for a list of choices. Whichever way it runs, it stays in its own place. */
export function isolated(name) {
  const text = titled(name).map((piece) => piece.textContent ?? piece).join("");
  return RIGHT_TO_LEFT.test(text) ? `\u200e\u2068${text.replace(/[\u2066-\u2069]/g, "")}\u2069` : text;
}

/** Without half a character at its end. */
export const startOf = (text, length) => text.slice(0, length).replace(/[\ud800-\udbff]$/, "");

/** Text in which nothing can hide from whoever approves it. */
export function revealed(text, unseen = UNSEEN) {
  return text.split(unseen).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const point = piece.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    return el("mark", `U+${point}`);
  });
}
