import type { Heading, Host, Picture } from "./document";
import { button, element } from "./dom";
import { pictureView } from "./picture";

const side = (title: string, picture: Picture) =>
  element("div", "knok-side", element("span", "", title), pictureView(picture));

/** The optimizer's steps in a list, and the chosen one before and after. */
export function rewritesView(headings: Heading[], host: Host): HTMLElement {
  const change = element("div", "knok-change");
  let chosen = 0;

  const choose = async (number: number) => {
    chosen = number;
    for (const [place, item] of items.entries()) item.ariaPressed = String(place === number);
    const words = (headings[number]?.explanation ?? "").split("`");
    const marked = words.map((text, place) => (place % 2 ? element("code", "", text) : text));
    const explanation = element("p", "", ...marked);
    const parts = await host.rewrite(number).then(
      ({ before, after }) => [side("before", before), side("after", after)],
      (error: Error) => [element("div", "knok-error", error.message)],
    );
    if (chosen === number) change.replaceChildren(explanation, ...parts);
  };
  const items = headings.map(({ title, place }, number) => {
    const item = button(number ? `${number}. ${title}` : title, "", () => void choose(number));
    item.append(element("small", "", place));
    return item;
  });
  const list = element("div", "knok-steps", ...items);
  list.addEventListener("keydown", (event) => {
    const item = items[chosen + ({ ArrowDown: 1, ArrowUp: -1 }[event.key] ?? Number.NaN)];
    if (!item) return;
    event.preventDefault();
    item.focus();
    item.click();
  });
  void choose(0);
  return element("div", "knok-rewrites", list, change);
}
