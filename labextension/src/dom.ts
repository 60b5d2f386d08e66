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

export function select(
  label: string,
  choices: [string, string][],
  chosen: string,
  action: (value: string) => void,
): HTMLSelectElement {
  const options = choices.map(([value, text]) => new Option(text, value, false, value === chosen));
  const made = element("select", "", ...options);
  made.ariaLabel = made.title = label;
  made.addEventListener("change", () => action(made.value));
  return made;
}

export function searchBox(label: string, action: () => void): HTMLInputElement {
  const made = element("input", "");
  [made.type, made.placeholder, made.ariaLabel] = ["search", "Search", label];
  made.addEventListener("input", action);
  return made;
}

export function drawn(name: string, settings: Record<string, string | number>, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name) as SVGElement;
  for (const [key, value] of Object.entries(settings)) made.setAttribute(key, String(value));
  made.textContent = text;
  return made;
}

export function factTable(facts: [string, string][]): HTMLElement {
  const cells = facts.flatMap(([name, text]) => [
    element("span", "", name),
    element("code", "", text),
  ]);
  return element("div", "knok-facts", ...cells);
}

export const ARROW_STEPS: Record<string, number> = {
  ArrowDown: 1,
  ArrowRight: 1,
  ArrowUp: -1,
  ArrowLeft: -1,
};

/** Lets the arrow keys move among a container's buttons, and press the one they reach. */
export function withArrowKeys<T extends HTMLElement>(container: T): T {
  container.addEventListener("keydown", (event) => {
    const items = [...container.querySelectorAll<HTMLElement>(":scope > button:not([hidden])")];
    const place = items.indexOf(event.target as HTMLElement);
    const item = place < 0 ? undefined : items[place + (ARROW_STEPS[event.key] ?? Number.NaN)];
    if (!item) return;
    event.preventDefault();
    item.focus();
    item.click();
  });
  return container;
}

/** Scrolls a list alone. `scrollIntoView` would also move the notebook. */
export function scrollWithin(list: HTMLElement, item?: Element | null): void {
  if (!item) return;
  const [outer, inner] = [list.getBoundingClientRect(), item.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    list.scrollTop += inner.top - outer.top - outer.height / 3;
  }
}

export function download(name: string, type: string, text: string): void {
  const link = element("a", "");
  link.href = URL.createObjectURL(new Blob([text], { type }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}

const ELEMENTS =
  /^(svg|g|path|polygon|polyline|ellipse|text|div|span|b|pre|table|tbody|tr|td|img)$/;
const ATTRIBUTES =
  /^(class|style|src|alt|width|height|viewBox|transform|d|points|[cr]?[xy]|id|fill|stroke[-a-z]*|font-[a-z]+|text-anchor)$/;
// Any other CSS function could load something, and an escape could hide one.
const UNKNOWN_FUNCTION = /\\|(?<!\b(?:rgba|scale|rotate|translate))\(/;

/** Parses a document's markup, keeping only what the card itself writes. */
export function parse(markup: string): Element | null {
  const { body } = new DOMParser().parseFromString(markup, "text/html");
  for (const node of body.querySelectorAll("*")) {
    if (!ELEMENTS.test(node.localName)) node.remove();
    for (const { name, value } of [...node.attributes]) {
      const loads =
        name === "src" ? !value.startsWith("data:image/") : UNKNOWN_FUNCTION.test(value);
      if (loads || !ATTRIBUTES.test(name)) node.removeAttribute(name);
    }
  }
  return body.firstElementChild;
}
