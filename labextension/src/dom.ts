type Child = Node | string;

export function element<K extends keyof HTMLElementTagNameMap>(
  name: K,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[K] {
  const made = document.createElement(name);
  made.className = className;
  made.append(...children);
  return made;
}

export function button(text: string, label: string, action: () => void): HTMLButtonElement {
  const made = element("button", "", text);
  made.type = "button";
  made.title = label;
  made.addEventListener("click", action);
  return made;
}

const ELEMENTS =
  /^(svg|g|path|polygon|polyline|ellipse|text|div|span|b|pre|table|tbody|tr|td|img)$/;
const ATTRIBUTES =
  /^(class|style|src|alt|width|height|viewBox|transform|d|points|[cr]?[xy]|id|fill|stroke[-a-z]*|font-[a-z]+|text-anchor)$/;

/** Parses a document's markup, keeping only what the card itself writes. */
export function parse(markup: string): Element | null {
  const { body } = new DOMParser().parseFromString(markup, "text/html");
  for (const node of body.querySelectorAll("*")) {
    if (!ELEMENTS.test(node.localName)) node.remove();
    for (const { name, value } of [...node.attributes]) {
      const loads = name === "src" ? !value.startsWith("data:image/") : /url\(/i.test(value);
      if (loads || !ATTRIBUTES.test(name)) node.removeAttribute(name);
    }
  }
  return body.firstElementChild;
}
