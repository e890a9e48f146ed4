// Building elements. Strings only ever become text nodes; the policy forbids markup from strings.

export const byId = (id) => document.getElementById(id);

/** `el("p.quiet", {title}, "text", child)`. Children that are null or false are left out. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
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

export const empty = (heading, ...rest) => el("div.empty", el("h2", heading), ...rest);

export const banner = (tone, heading, text, code) =>
  el(`p.banner.${tone}`, el("strong", heading), " ", text, code && " ", code && el("code", code));

// Characters that show as nothing, or that reorder their neighbours. Joiners are left alone.
const UNSEEN = /((?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\u{e0100}-\u{e01ef}])/u;

/** Text in which nothing can hide from whoever approves it. */
export function revealed(text) {
  return text.split(UNSEEN).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const point = piece.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    return el("mark", `U+${point}`);
  });
}
