import type { Heading, Picture } from "../document";
import { element } from "../dom";
import { type Context, lazy, Slot, type View } from "../view";
import { choiceList } from "./list";
import { PictureView } from "./picture";

const side = (title: string, picture: Picture) =>
  element("div", "knok-side", element("h4", "", title), new PictureView().show(picture).node);

/** The optimizer's steps in a list, and the chosen one before and after. */
export function rewritesView(context: Context, headings: Heading[], first = 0): View {
  const slot = new Slot(context);
  const explanation = element("p", "knok-about");
  const choose = (number: number) => {
    const words = (headings[number]?.explanation ?? "").split("`");
    explanation.replaceChildren(
      ...words.map((text, k) => (k % 2 ? element("code", "", text) : text)),
    );
    slot.show(String(number), () =>
      lazy(context, "drawing", async () => {
        const { before, after } = await context.library.ask("rewrite", number);
        const isSame = headings.length === 1;
        const sides = isSame
          ? [side("as written", after)]
          : [side("before", before), side("after", after)];
        return { node: element("div", "knok-change", ...sides) };
      }),
    );
  };
  const items = headings.map(({ title, place }, number) => [
    number ? `${number}. ${title}` : title,
    element("small", "", place),
  ]);
  const list = choiceList(items, choose);
  list.press(first);
  choose(first);
  const detail = element("div", "knok-column", explanation, slot.node);
  return { node: element("div", "knok-master", list.node, detail) };
}
