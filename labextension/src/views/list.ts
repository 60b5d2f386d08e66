import { button, element, withArrowKeys } from "../dom";

/** A column of buttons, of which one is chosen. The first starts so. */
export function choiceList(items: (string | Node)[][], choose: (place: number) => void) {
  const press = (chosen: number) => {
    for (const [place, item] of buttons.entries()) item.ariaPressed = String(place === chosen);
  };
  const buttons = items.map((content, place) => {
    const item = button("", "", () => {
      press(place);
      choose(place);
    });
    item.append(...content);
    return item;
  });
  press(0);
  return { node: withArrowKeys(element("div", "knok-list", ...buttons)), buttons, press };
}
